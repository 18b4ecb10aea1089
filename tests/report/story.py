"""A small pipeline with a bit of everything: a rejection and its repair, an outage, a bug, Korean, and markup."""

import re
import sys

from harness.scripted import Raw

MARKUP = '</script><img src=x onerror="document.title=1"><b>굵게</b>'

SUITE = f"""
    from pydantic import BaseModel
    from harness import Rejected, Suite

    class Settings(BaseModel):
        verb: str = "Write"

    topics = {{"adder": "en", "broken": "en", "bug": "en", "down": "en", "markup": "ko", "wrong": "en", "인사": "ko"}}
    suite = Suite(
        "scripts",
        cases=[{{"id": topic, "lang": lang}} for topic, lang in topics.items()],
        settings=Settings,
        summary={{
            "Rejections": "SELECT case_id, count(*) AS n FROM rejections WHERE run_id = getvariable('run') GROUP BY 1",
            "Sides": "SELECT getvariable('baseline') AS old, getvariable('run') AS new",
        }},
    )

    async def glossary(ctx):
        return (await ctx.chat("List the glossary.")).text

    @suite.case
    async def script(ctx, case):
        await ctx.shared("glossary", glossary)
        for style in ("plain", "strict"):
            ctx.plan("review", expected="yes", style=style, lang=case["lang"])

        async def write(rejected):
            verb = ctx.settings.verb if case["id"] == "인사" else "Write"
            advice = f"It was rejected: {{rejected.reason}}" if rejected else ""
            code = (await ctx.chat(f"Be brief.\\n{{verb}} a script on {{case['id']}}.\\n{{advice}}")).text
            args = ["-I", "-S", "-m", "py_compile", "main.py"]
            ran = await ctx.exec({sys.executable!r}, args, files={{"main.py": code}})
            if ran.exit_code:
                raise Rejected("It does not compile.", output=code, by="compiler")
            return code

        with ctx.step("code"):
            code = await ctx.regenerate(write)
        ctx.score("lines", len(code.splitlines()), lang=case["lang"])
        if case["id"] == "bug":
            case["missing"]
        for style in ("plain", "strict"):
            with ctx.step(f"review-{{style}}"):
                reply = await ctx.chat(f"Review {{case['id']}}, {{style}}:\\n{{code}}")
                cell = {{"style": style, "lang": case["lang"]}}
                ctx.verdict("review", expected="yes", actual=reply.text, decided_by="model", **cell)
"""


class Author:
    """The script. It says no to the reviews in `refused`, and drops the first request about `adder`."""

    def __init__(self, refused=("wrong, strict",)):
        self.refused = refused
        self.dropped = False

    def __call__(self, asked):
        prompt = asked.prompt
        if review := re.match(r"Review (.+):", prompt):
            return Raw(502, "Bad Gateway") if "down" in review[1] else "no" if review[1] in self.refused else "yes"
        if "adder" in prompt and not self.dropped:
            self.dropped = True
            return Raw(502, "Bad Gateway")
        if "broken" in prompt and "rejected" not in prompt:
            return "import sys\n\ndef main(:\n    pass\n"
        return f"# {MARKUP}\n" if "markup" in prompt else "def main():\n    print('안녕하세요')\n"

"""A small suite whose answers, prompt and code a test changes between runs."""

import re

from harness.scripted import Raw

SUITE = """
    from harness import Suite

    suite = Suite("quiz", cases=[{"id": f"c{n}"} for n in range(8)])

    @suite.case
    async def case(ctx, case):
        with ctx.step("ask"):
            reply = await ctx.chat(ctx.prompt("ask", id=case["id"], repeat=ctx.repeat))
        ctx.verdict("agrees", expected="yes", actual=reply.text)
        # more
"""
DOWN = Raw(502, "Bad Gateway")
INVALID = ""


class Quiz:
    def __init__(self, project, server):
        self.project, self.server = project, server
        project.write("quiz.py", SUITE)
        project.write("prompts/ask.j2", "Question {{ id }}/{{ repeat }}\nBe kind.\nSay yes or no.")

    def edit(self, old, new):
        self.project.edit("quiz.py", old, new)

    def add(self, *lines):
        self.edit("# more", "\n    ".join([*lines, "# more"]))

    def record(self, name, *options, **answers):
        """Cases answer yes, but for those in `answers`, where a list gives each repeat's answer."""

        def script(asked):
            case, repeat = re.search(r"(c\d+)/(\d+)", asked.prompt).groups()
            answer = answers.get(case, "yes")
            return answer[int(repeat)] if isinstance(answer, list) else answer

        self.server.script = script
        options = ("--name", name, "--cassette", f"{name}.json", "--concurrency", 1, *options)
        return self.project.run("record", "quiz.py", *options, expect=None)["run_id"]

    def diff(self, *options, expect):
        return self.project.harness("diff", "a", "b", *options, expect=expect)

    def table(self, name):
        return self.diff("--table", name, "--format", "json", expect=None).json

    def changes(self, *, expect):
        """The change of each verdict that is not unchanged."""
        rows = self.diff("--format", "json", expect=expect).json
        return {(row["case_id"], row["verdict"]): row["change"] for row in rows if row["change"] != "unchanged"}

    def causes(self):
        return {row["cause"]: row["cases"] for row in self.table("causes")}

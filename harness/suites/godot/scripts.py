"""Classifies an item, and gets scripts for it that pass every check."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from harness import Context, Exhausted, Rejected, Reply
from harness.suites.godot.checks import check_api, check_in_project, check_with_engines, reject_any
from harness.suites.godot.items import Item
from harness.suites.godot.judging import says_yes
from harness.suites.godot.tables import OTHER, SCRIPTS, Scope, Script, Versions, in_words, script_name
from harness.suites.godot.tokens import Token, comments, statements

_REASON_TOKENS = 60
# Shaped like code, so that the English words "await", "export" and "remote" pass.
_RESERVED = {
    3: re.compile(
        r"\byield\s*\(|\bsetget\b|(?<![@\w])(?:onready var|export var|export\()"
        r"|\b(?:remote|master|puppet)(?:sync)? (?:func|var)\b"
    ),
    4: re.compile(r"(?<!\w)@(?:rpc|export\w*|onready|tool|icon)\b|\bawait +(?:\$\w+|\w+(?:\.\w|\())"),
}


async def write(ctx: Context, prompt: str | list[Any], schema: dict[str, Any], rejected: Rejected | None) -> Reply:
    """A first attempt keeps to what is likeliest, and a retry strays enough to differ from it."""
    temperature = 0.7 if rejected else 0.2
    return await ctx.chat(prompt, schema=schema, temperature=temperature, max_tokens=ctx.settings.max_tokens)


async def classify(ctx: Context, item: Item) -> Scope:
    """Only the scope leaves this function, so a wrong explanation cannot become a fact in a later prompt."""

    async def attempt(rejected: Rejected | None) -> Scope:
        prompt = ctx.prompt("godot/classify", topic=item.topic)
        reply = await write(ctx, prompt, ctx.schema("godot_classification"), rejected)
        if (scope := reply.data.get("syntax_scope")) not in ("common", "separate"):
            raise Rejected("syntax_scope must be common or separate.", output=reply.text, by="schema")
        ctx.artifact("classifications.jsonl", {"item": item.id, **reply.data})
        return "common" if scope == "common" else "separate"

    with ctx.step("classify"):
        if item.scope is None:
            return await ctx.regenerate(attempt)
        try:
            ctx.score("classification", await ctx.regenerate(attempt) == item.scope)
        except Exhausted:
            ctx.score("classification", 0)
        return item.scope


async def accepted_scripts(ctx: Context, item: Item, scope: Scope) -> list[Script]:
    scripts: list[Script] = []
    for number, versions in enumerate(SCRIPTS[scope]):
        with ctx.step(f"code/{script_name(versions)}"):
            if item.sources:
                script = Script(item.sources[number].code, versions)
                await check_in_project(ctx, item.sources[number], script)
            else:
                script = await _generate(ctx, item.topic, scope, versions, scripts[0].code if scripts else None)
            ctx.artifact(script_path(ctx, script), script.code)
        scripts.append(script)
    return scripts


def script_path(ctx: Context, script: Script) -> str:
    """Where `export --artifacts` puts it."""
    return f"scripts/{sample_name(ctx)}/{script.name}.gd"


def sample_name(ctx: Context) -> str:
    """The item's id as one part of a path, with the repeat if there are several."""
    name = "".join(c if c.isalnum() or c in "-_" else f"+{ord(c):x}+" for c in ctx.case_id)
    return f"{name}.repeat-{ctx.repeat}" if ctx.repeat else name


async def _generate(ctx: Context, topic: str, scope: Scope, versions: Versions, reference: str | None) -> Script:
    given = {"topic": topic, "target": in_words(versions), "reference": reference}
    examples = json.loads(ctx.prompt("godot/code_examples"))
    tried: list[str] = []

    async def attempt(rejected: Rejected | None) -> Script:
        if rejected and (tried.count(rejected.output) > 1 or rejected.output not in tried):
            # A model that copied what it was shown would do so again, and a broken reply is no script to repair.
            rejected = Rejected(rejected.reason)
        prompt = ctx.prompt("godot/code", **given, scope=scope, versions=versions, rejected=rejected, mentions=mentions)
        reply = await write(ctx, [*examples, {"role": "user", "content": prompt}], ctx.schema("godot_code"), rejected)
        script = Script(reply.data["code"], versions)
        tried.append(script.code)
        await check_with_engines(ctx, script)
        reject_any(list(breaches(script.code, versions)), output=script.code, by="contract")
        await check_api(ctx, script)
        with ctx.step("review"):
            if not await says_yes(ctx, "godot/review", **given, code=script.code, explain=False):
                raise Rejected(await _reviewers_reason(ctx, **given, code=script.code), output=script.code, by="review")
        return script

    return await ctx.regenerate(attempt)


async def _reviewers_reason(ctx: Context, **values: object) -> str:
    """A bare no gives the next attempt nothing to go on."""
    yes, no = ctx.settings.words
    prompt = ctx.prompt("godot/review", **values, explain=True, yes=yes, no=no)
    with ctx.step("reason"):
        reply = await ctx.chat(prompt, max_tokens=_REASON_TOKENS, check=False)
    return f"A review found that the script does not do the task. {' '.join(reply.text.split())}".strip()


def mentions(topic: str, words: Sequence[str]) -> bool:
    """For templates. "between" does not mention a tween, and "tweens" does. So does a Korean word with its particle."""
    return any(re.search(rf"(?<![a-z]){re.escape(word)}(s|e?d|ing)?(?![a-z])", topic.lower()) for word in words)


def breaches(code: str, versions: Sequence[int]) -> Iterator[str]:
    """Of the rules of the code contract that can be checked without a model."""
    lines = statements(code)
    if not lines or lines[0][0].text != "extends":
        yield "The first statement must be `extends`."
    elif len(lines) == 1:
        yield "The script has nothing but `extends`."
    for at, line in enumerate(lines):
        if _is_only_pass(lines, at):
            yield f"line {line[0].line}: A function's body is only `pass`. Use the real API."
    for comment in comments(code):
        for other in (OTHER[version] for version in versions):
            if found := _RESERVED[other].search(comment.text):
                yield f"line {comment.line}: A comment holds Godot {other} syntax: `{found[0]}`."


def _is_only_pass(lines: list[list[Token]], at: int) -> bool:
    header = [token.text for token in lines[at]]
    if "func" not in header or not (header[-1] == ":" or header[-2:] == [":", "pass"]):
        return False
    for number in range(at + 1, len(lines)):
        first, *rest = lines[number]
        if first.column <= lines[at][0].column:
            break
        if rest or not (first.text == "pass" or first.kind == "string"):
            return False
    return True

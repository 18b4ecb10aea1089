"""Classifies an item, and gets scripts for it that pass every check."""

from harness import Context, Exhausted, Rejected
from harness.suites.godot.checks import check_api, check_with_engines, reject_any
from harness.suites.godot.contract import breaches
from harness.suites.godot.items import Item
from harness.suites.godot.judging import says_yes
from harness.suites.godot.tables import SCRIPTS, Scope, Script, Versions, in_words, script_name


async def classify(ctx: Context, item: Item) -> Scope:
    """Only the scope leaves this function, so a wrong explanation cannot become a fact in a later prompt."""

    async def attempt(_: Rejected | None) -> Scope:
        prompt = ctx.prompt("godot/classify", topic=item.topic)
        schema = ctx.schema("godot_classification")
        reply = await ctx.chat(prompt, schema=schema, max_tokens=ctx.settings.max_tokens)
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
            if item.scripts:
                script = await _check_own(ctx, item.scripts[number])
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


async def _check_own(ctx: Context, script: Script) -> Script:
    try:
        await check_with_engines(ctx, script)
        await check_api(ctx, script)
    except Rejected as rejection:
        raise Rejected(f"The {script.name} script is refused. {rejection.reason}", by=rejection.by) from None
    return script


async def _generate(ctx: Context, topic: str, scope: Scope, versions: Versions, reference: str | None) -> Script:
    given = {"topic": topic, "target": in_words(versions), "reference": reference}

    async def attempt(rejected: Rejected | None) -> Script:
        prompt = ctx.prompt("godot/code", **given, scope=scope, versions=versions, rejected=rejected)
        reply = await ctx.chat(prompt, schema=ctx.schema("godot_code"), max_tokens=ctx.settings.max_tokens)
        script = Script(reply.data["code"], versions)
        await check_with_engines(ctx, script)
        reject_any(list(breaches(script.code, versions)), output=script.code, by="contract")
        await check_api(ctx, script)
        with ctx.step("review"):
            if not await says_yes(ctx, "godot/review", **given, code=script.code):
                reason = "The script parses, but a review found that it does not do what the test item asks."
                raise Rejected(reason, output=script.code, by="review")
        return script

    return await ctx.regenerate(attempt)

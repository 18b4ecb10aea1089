"""Whether a record applies to a script: the gates, then the model or the user's validator."""

from typing import Any, NamedTuple

from harness import Backend, BackendError, Context, HarnessError, Rejected
from harness.suites.godot.settings import Settings
from harness.suites.godot.tables import Change, Record, Script, Table, Versions, in_words, without_ids

_ANSWER_TOKENS = 64
"""A Korean word can take nine tokens, and some servers wrap it in JSON."""


class Decision(NamedTuple):
    is_yes: bool
    by: str


async def decide(ctx: Context, table: Table, written_for: Versions, record: Record, script: Script) -> Decision:
    settings: Settings = ctx.settings
    if settings.gates and (gate := closed_gate(table, written_for, record, script)):
        return Decision(False, gate)
    if settings.own_validator:
        question = {"table": table.name, "record": record, "code": script.code, "versions": list(script.versions)}
        return Decision(await _ask_validator(ctx, settings.own_validator, question), "validator")
    filled = {field: value for field, value in without_ids(table, record).items() if value not in ("", [], {})}
    shown = {"table": table.name, "record": filled, "code": script.code}
    return Decision(await says_yes(ctx, "godot/judge", **shown, target=in_words(script.versions)), "model")


def closed_gate(table: Table, written_for: Versions, record: Record, script: Script) -> str | None:
    """The first gate that says no, or None if the judge must decide. Neither knows which answer is expected."""
    if not set(written_for) & set(script.versions):
        return "version_gate"
    if table.is_migration and not Change.of(table, record).is_seen_in(script.code):
        return "evidence_gate"
    return None


async def says_yes(ctx: Context, template: str, **values: object) -> bool:
    """Holds the model to the two words. Anything else is asked again, and is never read as either."""
    yes, no = ctx.settings.words
    prompt = ctx.prompt(template, **values, yes=yes, no=no)

    async def attempt(_: Rejected | None) -> bool:
        reply = await ctx.chat(prompt, choices=[yes, no], temperature=0, max_tokens=_ANSWER_TOKENS)
        return bool(reply.text == yes)

    return await ctx.regenerate(attempt)


async def _ask_validator(ctx: Context, validator: Backend, question: dict[str, Any]) -> bool:
    try:
        answer = await validator.ask(ctx, question)
    except BackendError as error:
        raise HarnessError(f"The validator gave no answer: {error}") from None
    said = answer.get("answer") if isinstance(answer, dict) else answer
    yes, no = ctx.settings.words
    meanings = {"yes": True, "no": False, yes.casefold(): True, no.casefold(): False}
    is_yes = meanings.get(said.strip().casefold()) if isinstance(said, str) else said
    if not isinstance(is_yes, bool):
        raise HarnessError(f"The validator must answer true, false, {yes!r} or {no!r}, not {str(answer)[:200]!r}.")
    return is_yes

"""Has one model hide the arguments in an utterance, and another read them back. Neither is told the truth."""

import re
from dataclasses import dataclass

from harness import Context, Exhausted, Rejected
from harness.suites.oracle.domain import Domain, Values, object_schema
from harness.suites.oracle.grading import ArgumentCells
from harness.suites.oracle.values import shown

EXTRACTOR = "extractor"
NOT_STATED = "not stated"
"""Without this way out, a forced guess would confirm half of the utterances that omit a yes or no."""

_EXTRACTION_ATTEMPTS = 2
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")


@dataclass
class Utterance:
    text: str = ""
    attempts: int = 0
    reading: Values | None = None
    """What the extractor last made of it."""
    rejection: Rejected | None = None
    """Why it is quarantined."""


async def write_utterance(ctx: Context, domain: Domain, cells: ArgumentCells, style: str) -> Utterance:
    file, settings, utterance = domain.file, ctx.settings, Utterance()
    facts = [(one, shown(cells.expected[one.argument])) for one in domain.parameters if one.argument in cells.expected]

    async def attempt(rejection: Rejected | None) -> None:
        utterance.attempts += 1
        prompt = ctx.prompt(
            "oracle/generate",
            domain=file,
            language=file.styles[style].language or file.language,
            instruction=file.styles[style].instruction,
            facts=facts,
            unsaid=[one for one in domain.parameters if one.argument not in cells.expected],
            rejection=rejection,
        )
        with ctx.step("generate"):
            schema = ctx.schema("oracle-utterance")
            reply = await ctx.chat(
                prompt, schema=schema, temperature=settings.temperature, max_tokens=settings.max_tokens
            )
        text = reply.data["utterance"].strip()
        _check_wording(text, domain)
        with ctx.step("extract"):
            reading = await _extract(ctx, domain, text)
        utterance.text, utterance.reading = text, reading
        if differences := cells.differences(reading):
            raise Rejected("; ".join(differences.values()), output=text, by="extraction")

    try:
        await ctx.regenerate(attempt, attempts=settings.attempts)
    except Exhausted as exhausted:
        utterance.rejection = exhausted
    return utterance


def _check_wording(text: str, domain: Domain) -> None:
    if not text or _UNWRITABLE.search(text):
        raise Rejected("it is blank, or holds a broken character", by="wording")
    # No person writes customer_age, and a system would find it too easy.
    if copied := [one.argument for one in domain.parameters if "_" in one.argument and one.argument in text]:
        raise Rejected(f"it copies the field name {copied[0]}", output=text, by="wording")


async def _extract(ctx: Context, domain: Domain, text: str) -> Values:
    """Sees the utterance and the reference date, and not the values that went in."""
    schema = object_schema(
        {one.argument: {"anyOf": [one.argument_schema, {"enum": [NOT_STATED]}]} for one in domain.parameters}
    )
    task = ctx.prompt("oracle/extract", domain=domain.file, parameters=domain.parameters, not_stated=NOT_STATED)
    messages = [{"role": "system", "content": task}, {"role": "user", "content": text}]

    async def attempt(_: Rejected | None) -> Values:
        cap = ctx.settings.max_tokens
        reply = await ctx.chat(messages, schema=schema, endpoint=EXTRACTOR, temperature=0, max_tokens=cap)
        return {name: value for name, value in reply.data.items() if value != NOT_STATED}

    try:
        return await ctx.regenerate(attempt, attempts=_EXTRACTION_ATTEMPTS)
    except Exhausted as exhausted:
        reason = f"the extractor gave no reading. {exhausted.rejections[-1].reason}"
        raise Rejected(reason, output=text, by="extractor") from None

"""Answers a query from its hits, and checks the answer for what it must and must not say."""

from collections.abc import Sequence

from harness import Context, InputError, InvalidReply
from harness.suites.paraphrase.corpus import composed
from harness.suites.paraphrase.golden import Query
from harness.suites.paraphrase.hits import Hit
from harness.suites.paraphrase.scoring import OK
from harness.suites.paraphrase.settings import Settings

PASSAGE_CHARACTERS = 2000
_MAX_TOKENS = 600


async def answer(ctx: Context, query: Query, hits: Sequence[Hit]) -> None:
    passages = [_passage(hit, ctx.settings) for hit in hits if hit.rank <= ctx.settings.narrow]
    prompt = ctx.prompt("paraphrase/answer", query=query.query, passages=list(dict.fromkeys(passages)))
    try:
        reply = await ctx.chat(prompt, temperature=0, max_tokens=_MAX_TOKENS)
        faults, decided_by = _faults(query, reply.text), "phrases"
    except InvalidReply as invalid:
        faults, decided_by = [invalid.reason], invalid.by
    if not query.phrases:
        ctx.not_applicable("answer", message="It has no must_contain or forbidden.")
        return
    actual, message = ("Wrong", "; ".join(faults)) if faults else (OK, None)
    ctx.verdict("answer", expected=OK, actual=actual, decided_by=decided_by, message=message)


def _passage(hit: Hit, settings: Settings) -> str:
    if hit.text is not None:
        return hit.text[:PASSAGE_CHARACTERS]
    if (document := settings.documents.get(hit.doc_id)) is None:
        raise InputError(
            'An answer needs the text of each hit. Have the retriever give a "text" or "snippet", '
            "or give a corpus that holds every document: --set corpus=PATH."
        )
    return f"{document.title}\n{document.text[:PASSAGE_CHARACTERS]}".strip()


def _faults(query: Query, text: str) -> list[str]:
    said = composed(text).casefold()
    lacking = [f"lacks {phrase!r}" for phrase in query.must_contain if phrase.casefold() not in said]
    return lacking + [f"says {phrase!r}" for phrase in query.forbidden if phrase.casefold() in said]

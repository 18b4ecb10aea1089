"""The suite `paraphrase`. A case searches for one query and logs its ranks, recall and class. SQL does the rest."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from harness import Context, InputError, InvalidReply, Suite
from harness.suites.paraphrase.corpus import composed
from harness.suites.paraphrase.golden import Query
from harness.suites.paraphrase.retrievers import Hit, Ranking, best_ranks
from harness.suites.paraphrase.settings import Settings
from harness.suites.paraphrase.tables import SUMMARY

OK = "Ok"
PASSAGE_CHARACTERS = 2000
_MAX_TOKENS = 600


def cases(settings: Settings) -> list[dict[str, Any]]:
    searcher = settings.searcher
    sizes = Counter(query.group for query in settings.queries if query.group)
    return [
        {"id": query.id, "query": query, "wordings": sizes[query.group or ""], "searcher": searcher}
        for query in settings.queries
    ]


suite = Suite("paraphrase", cases=cases, settings=Settings, summary=SUMMARY)


@suite.case
async def search(ctx: Context, case: dict[str, Any]) -> None:
    query: Query = case["query"]
    _keep_golden_row(ctx, query, case["wordings"])
    if query.expected_doc_ids:
        ctx.plan("retrieval", expected=OK)
    if ctx.settings.answer and query.phrases:
        ctx.plan("answer", expected=OK)
    with ctx.step("search"):
        ranking = await case["searcher"].search(ctx, query)
        _score_search(ctx, query, ranking)
    if ctx.settings.answer:
        with ctx.step("answer"):
            await _answer(ctx, query, ranking.hits)


def _keep_golden_row(ctx: Context, query: Query, wordings: int) -> None:
    """So that no report needs the file. What the views count on is in dimensions, which need no JSON parsing."""
    facts = {
        "group": query.group,
        "lang": query.lang,
        "difficulty": query.difficulty,
        "variant": query.variant,
        "written_by": query.written_by,
        "copied_words": len(query.copied_words),
        "wordings": wordings,
        "documents": len(query.expected_doc_ids),
        "chunks": len(query.expected_chunk_ids),
        "phrases": query.phrases,
    }
    ctx.artifact("golden-queries.jsonl", query.as_row(), **{name: fact for name, fact in facts.items() if fact})


def _score_search(ctx: Context, query: Query, ranking: Ranking) -> None:
    hits = ranking.hits
    ctx.score("deepest_rank", hits[-1].rank if hits else 0)
    if query.expected_chunk_ids:
        ctx.score("chunks_returned", sum(hit.chunk_id is not None for hit in hits))
        for rank in best_ranks(((hit.chunk_id, hit.rank) for hit in hits), query.expected_chunk_ids).values():
            ctx.score("chunk_rank", rank)
    if not query.expected_doc_ids:
        ctx.not_applicable("retrieval", message="NoExpected")
        return
    ranks = _document_ranks(query, hits)
    for rank in ranks.values():
        ctx.score("rank", rank)
    narrow, pool = _score_recall(ctx, query, ranks)
    for side, found in ranking.sides.items():
        _score_recall(ctx, query, _document_ranks(query, found), side=side)
    found_as = OK if narrow == 1 else "MisRanked" if pool > narrow else "Missing"
    ctx.verdict("retrieval", expected=OK, actual=found_as, message=_where(query, ranks))


def _document_ranks(query: Query, hits: Sequence[Hit]) -> dict[str, int]:
    return best_ranks(((hit.doc_id, hit.rank) for hit in hits), query.expected_doc_ids)


def _score_recall(ctx: Context, query: Query, ranks: dict[str, int], **side: str) -> tuple[float, float]:
    narrow, pool = (
        sum(rank <= depth for rank in ranks.values()) / len(query.expected_doc_ids)
        for depth in (ctx.settings.narrow, ctx.settings.pool)
    )
    ctx.score("recall_narrow", narrow, **side)
    ctx.score("recall_pool", pool, **side)
    return narrow, pool


def _where(query: Query, ranks: dict[str, int]) -> str:
    places = [
        f"{doc_id} at rank {ranks[doc_id]}" if doc_id in ranks else f"{doc_id} not returned"
        for doc_id in query.expected_doc_ids
    ]
    return "; ".join([*places[:5], f"and {len(places) - 5} more"] if len(places) > 5 else places)


async def _answer(ctx: Context, query: Query, hits: Sequence[Hit]) -> None:
    """Answers the query from its hits, and checks the answer for what it must and must not say."""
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

"""What one search logs: the ranks of what was expected, its recall and its class. SQL does the rest."""

from collections.abc import Sequence

from harness import Context
from harness.suites.paraphrase.golden import Query
from harness.suites.paraphrase.hits import Hit, Ranking, best_ranks

OK = "Ok"


def score_search(ctx: Context, query: Query, ranking: Ranking) -> None:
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

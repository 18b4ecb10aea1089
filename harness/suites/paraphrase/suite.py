"""The suite `paraphrase`: one case for each query."""

from collections import Counter
from typing import Any

from harness import Context, Suite
from harness.suites.paraphrase.answering import answer
from harness.suites.paraphrase.golden import Query
from harness.suites.paraphrase.scoring import OK, score_search
from harness.suites.paraphrase.settings import Settings
from harness.suites.paraphrase.tables import SUMMARY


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
        score_search(ctx, query, ranking)
    if ctx.settings.answer:
        with ctx.step("answer"):
            await answer(ctx, query, ranking.hits)


def _keep_golden_row(ctx: Context, query: Query, wordings: int) -> None:
    """So that no report needs the file. What the views count on is in dimensions, which need no JSON parsing."""
    facts = {
        "group": query.group,
        "lang": query.lang,
        "difficulty": query.difficulty,
        "wordings": wordings,
        "documents": len(query.expected_doc_ids),
        "chunks": len(query.expected_chunk_ids),
        "phrases": query.phrases,
    }
    row = query.model_dump(include=set(Query.model_fields), exclude_defaults=True)
    ctx.artifact("golden-queries.jsonl", row, **{name: fact for name, fact in facts.items() if fact})

"""A TREC run file as a retriever."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from harness import Context, Function, InputError, read_text
from harness.suites.paraphrase.golden import Query
from harness.suites.paraphrase.hits import Ranking, read_hits

MAX_RUN_CHARACTERS = 2_000_000_000
_LAYOUT = "A line is QUERY Q0 DOCUMENT RANK SCORE TAG, with spaces or tabs between."


class TrecRun:
    def __init__(self, name: str, path: Path, k: int) -> None:
        self._path = path
        self._k = k
        self._function = Function(
            name, build=self._build, version=lambda: f"sha256:{hashlib.sha256(self._text.encode()).hexdigest()[:16]}"
        )

    async def search(self, ctx: Context, query: Query) -> Ranking:
        found = await ctx.call(self._function, topic=query.id, k=self._k)
        if found is None:
            # The format cannot tell a search that found nothing from one that failed or has another id.
            raise InputError(
                f"{self._path.name} has no line for this query's id. If the search found nothing, "
                "give it one line that names any other document."
            )
        return Ranking(read_hits(found))

    @cached_property
    def _text(self) -> str:
        return read_text(self._path, MAX_RUN_CHARACTERS)

    def _build(self) -> Callable[..., object]:
        topics = read_run(self._text, self._path.name)

        async def look_up(topic: str, k: int) -> list[str] | None:
            return topics[topic][:k] if topic in topics else None

        return look_up


def read_run(text: str, name: str) -> dict[str, list[str]]:
    """Each topic's documents as trec_eval orders them: by score, then by descending id. It ignores the rank column."""
    scored: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for number, line in enumerate(text.split("\n"), 1):
        fields = line.split()
        if not fields or fields[0].startswith("#"):
            continue
        if len(fields) > 6 and line.count("\t") == 5:
            # Between tabs, an id can hold spaces.
            fields = [field.strip() for field in line.split("\t")]
        if len(fields) != 6:
            raise InputError(f"{name}, line {number}: expected 6 fields, but found {len(fields)}. {_LAYOUT}")
        topic, _, document, rank, score, _ = fields
        if not _number(rank).is_integer():
            raise InputError(f"{name}, line {number}: the rank {rank[:40]!r} is not a whole number. {_LAYOUT}")
        if math.isnan(value := _number(score)):
            raise InputError(f"{name}, line {number}: the score {score[:40]!r} is not a number such as 12.5. {_LAYOUT}")
        scored[topic].append((value, document))
    if not scored:
        raise InputError(f"{name} has no results. {_LAYOUT}")
    return {topic: [document for _, document in sorted(pairs, reverse=True)] for topic, pairs in scored.items()}


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan

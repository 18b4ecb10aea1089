"""A user's own retriever (a function, a URL, a command or a TREC run), and any retriever's answer as ranked hits."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from harness import Backend, BackendError, Context, Function, InputError, read_text
from harness.suites.paraphrase.corpus import composed
from harness.suites.paraphrase.golden import Query

MAX_RUN_CHARACTERS = 2_000_000_000
_LAYOUT = "A line is QUERY Q0 DOCUMENT RANK SCORE TAG, with spaces or tabs between."
_EXAMPLE = "cmd:kebab search --json --k {k} -- {query}"
_LIST_NAMES = ("hits", "results")
_ID_NAMES = ("doc_id", "id", "_id")
_TEXT_NAMES = ("text", "snippet", "content")


class Hit(NamedTuple):
    rank: int
    doc_id: str
    chunk_id: str | None = None
    text: str | None = None


class Ranking(NamedTuple):
    hits: list[Hit]
    """Best first. Several may be chunks of one document."""
    sides: dict[str, list[Hit]] = {}
    """What each side of a fusion found alone."""


def read_hits(answer: Any) -> list[Hit]:
    """Raises InputError for anything but a list of hits, so that a broken search cannot pass for an empty one."""
    listed = answer
    while isinstance(listed, dict):
        if listed.get("error") or listed.get("timed_out"):
            raise InputError(f"The retriever reported a failure: {_shown(listed)}")
        listed = _first(listed, _LIST_NAMES)
    if not isinstance(listed, list):
        raise InputError(f'The retriever should answer with a list of hits, or {{"hits": [...]}}: {_shown(answer)}')
    hits = [Hit(place, composed(hit)) if type(hit) is str else _hit(place, hit) for place, hit in enumerate(listed, 1)]
    ranks = {hit.rank for hit in hits}
    if len(ranks) < len(hits):
        raise InputError("The retriever gave two hits the same rank. Make the ranks distinct, or leave them out.")
    return sorted([hit._replace(rank=hit.rank + 1) for hit in hits] if 0 in ranks else hits)


def best_ranks(found: Iterable[tuple[str | None, int]], expected: Iterable[str]) -> dict[str, int]:
    """The rank of each expected id that was found. `found` is best first, and an id counts once."""
    wanted = set(expected)
    ranks: dict[str, int] = {}
    for found_id, rank in found:
        if found_id in wanted:
            ranks.setdefault(found_id, rank)
    return ranks


def _hit(place: int, given: Any) -> Hit:
    fields = given if isinstance(given, dict) else {"doc_id": given}
    doc_id, rank = _first(fields, _ID_NAMES), fields.get("rank", place)
    if type(doc_id) not in (str, int):
        raise InputError(f'Hit {place} of the retriever is neither an id nor has a "doc_id": {_shown(given)}')
    if type(rank) is not int or rank < 0:
        raise InputError(f"Hit {place} of the retriever has the rank {_shown(rank)}. A rank is a place in the list.")
    chunk_id, text = fields.get("chunk_id"), _first(fields, _TEXT_NAMES)
    return Hit(
        rank,
        composed(str(doc_id)),
        None if chunk_id is None else composed(str(chunk_id)),
        text if isinstance(text, str) else None,
    )


def _first(fields: dict[str, Any], names: Iterable[str]) -> Any:
    for name in names:
        if fields.get(name) is not None:
            return fields[name]
    return None


def _shown(value: object) -> str:
    return repr(value)[:200]


class External:
    def __init__(self, name: str, spec: str, k: int) -> None:
        self._k = k
        self._reads_stdin = spec.startswith("cmd:") and "{query}" not in spec
        try:
            self._backend = Backend(name, spec)
        except InputError as error:
            raise InputError(
                f"{error} For example: '{_EXAMPLE}'. It can also be lexical, vector, hybrid or trec:FILE."
            ) from None

    async def search(self, ctx: Context, query: Query) -> Ranking:
        try:
            return Ranking(read_hits(await self._backend.ask(ctx, {"query": query.query, "k": self._k})))
        except BackendError as error:
            advice = (
                f"\nThe query went to its stdin. To pass it as an argument: '{_EXAMPLE}'" if self._reads_stdin else ""
            )
            raise InputError(f"The search failed: {error}{advice}") from None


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

"""What a retriever answered, as ranked hits."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from harness import InputError
from harness.suites.paraphrase.corpus import composed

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

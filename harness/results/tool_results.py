"""Tells which of a model's parallel tool calls each result answers, since results may come back in any order."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from harness.services.protocols.base import Passage

CALL, RESULT = "tool call", "tool result"
"""The labels that every protocol gives these passages."""


def call_keys(tool_calls: Sequence[Mapping[str, Any]] | None) -> list[str]:
    """What a result names each of an answer's calls by: its id, or its function if the server gave no id."""
    return [call["id"] or call["name"] for call in tool_calls or ()]


def with_numbered_calls(answered: Sequence[Passage]) -> list[Passage]:
    places = [place for place, (label, _) in enumerate(answered) if label == CALL]
    return _numbered(answered, {place: number for number, place in enumerate(places, 1)})


def with_numbered_results(asked: Sequence[Passage], messages: object, keys: list[str]) -> list[Passage]:
    """Gives a request's last results the numbers of their calls, or none if one cannot be matched.

    messages: the JSON that `asked` was read from. keys: of the answer that the request follows.
    """
    backwards = [place for place in reversed(range(len(asked))) if asked[place][0] in (CALL, RESULT)]
    results = list(takewhile(lambda place: asked[place][0] == RESULT, backwards))
    # Where the server keeps the history, a request does not send the calls back.
    calls = list(takewhile(lambda place: asked[place][0] == CALL, backwards[len(results) :]))
    places = sorted(calls + results)
    named = list(_keys_in(messages, keys))[-len(places) :]
    if not results or len(named) != len(places) or named[: len(calls)] not in ([], keys):
        return list(asked)
    numbers = {place: number for number, place in enumerate(sorted(calls), 1)}
    unanswered = dict(enumerate(keys, 1))
    for place, key in zip(sorted(results), named[len(calls) :], strict=True):
        # Calls of one function that have no ids are answered in order.
        if (number := next((number for number in unanswered if unanswered[number] == key), None)) is None:
            return list(asked)
        numbers[place] = number
        del unanswered[number]
    return _numbered(asked, numbers)


def _keys_in(value: object, keys: Collection[str]) -> Iterator[str]:
    """In every protocol, a call or a result is an object with the key in a field whose name ends in "id" or "name"."""
    if isinstance(value, dict):
        own = [item for field, item in value.items() if field.endswith(("id", "name")) and item in keys]
        yield from own[:1] or _keys_in(list(value.values()), keys)
    elif isinstance(value, list):
        for item in value:
            yield from _keys_in(item, keys)


def _numbered(passages: Sequence[Passage], numbers: Mapping[int, int]) -> list[Passage]:
    """numbers: by a passage's place."""
    return [
        (f"{label} {numbers[place]}" if place in numbers else label, text)
        for place, (label, text) in enumerate(passages)
    ]

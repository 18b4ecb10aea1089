"""A stored reply's stream holds each text in one event. A paced replay sends it a word at a time, as a server does."""

import re
from collections.abc import Callable

from harness.encoding import Json, loads
from harness.services.protocols.base import event_stream

_WORD = re.compile(r"\s*\S+|\s+")


def word_by_word(stream: str) -> list[str]:
    """The events of a stream that `Protocol.serve` made, each as its text."""
    events: list[str] = []
    for block in stream.removesuffix("\n\n").split("\n\n"):
        head, _, data = block.partition("data: ")
        if not data.startswith("{"):
            events.append(f"{block}\n\n")
            continue
        for event in _in_words(loads(data)):
            numbered = event | {"sequence_number": len(events)} if "sequence_number" in event else event
            events.append(event_stream([(head.removeprefix("event: ").strip(), numbered)])[1])
    return events


def _in_words(event: Json) -> list[Json]:
    """What else an event says, such as why the reply ended, goes with its last word."""
    match event:
        case {"choices": [{"delta": {"content": str(text)} as delta} as choice]}:
            return _pieces(
                text,
                lambda word: event | {"choices": [choice | {"delta": {"content": word}, "logprobs": None}]},
                lambda word: event | {"choices": [choice | {"delta": delta | {"content": word}}]},
            )
        case {"type": "response.output_text.delta", "delta": str(text)}:
            return _pieces(
                text, lambda word: event | {"delta": word, "logprobs": []}, lambda word: event | {"delta": word}
            )
        case {"type": "content_block_delta", "delta": {"text": str(text)} as delta}:
            return [event | {"delta": delta | {"text": word}} for word in _WORD.findall(text) or [""]]
        case {"candidates": [{"content": {"parts": [{"text": str(text), **rest}]} as content} as candidate]} if (
            not rest
        ):
            return _pieces(
                text,
                lambda word: {"candidates": [{"content": content | {"parts": [{"text": word}]}}]},
                lambda word: event | {"candidates": [candidate | {"content": content | {"parts": [{"text": word}]}}]},
            )
    return [event]


def _pieces(text: str, earlier: Callable[[str], Json], last: Callable[[str], Json]) -> list[Json]:
    *words, last_word = _WORD.findall(text) or [""]
    return [*map(earlier, words), last(last_word)]

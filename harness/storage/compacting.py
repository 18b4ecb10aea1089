"""Stores once what a cassette would repeat, and gives it back to the letter.

A long text becomes a list of pieces, each of which is one of these:

    "..."                               itself
    {"copy": [CALL, START, LENGTH]}     characters of an earlier request of the case, counted from 0
    {"text": HASH}                      one of the cassette's shared texts
    {"numbers": BASE64, "as": FORM}     a JSON list of numbers, such as an embedding
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import from_json, to_json

from harness.encoding import MAX_REPLY_BYTES, Json
from harness.storage.format import SEPARATOR

LARGE = 16_384
"""Less is left as it is, so that stock vcrpy plays an ordinary cassette."""
_SHORTEST_COPY = 100
_LONGEST_TEXT = 8 * MAX_REPLY_BYTES
"""Copies of copies could spell a text of any size in a few lines."""
_NEXT_MESSAGE = '},{"'
_BETWEEN_QUOTES = re.compile(r'(?:[^"\\]++|\\.)++', re.DOTALL)
_NUMBERS = re.compile(r"(\[-?\d\.[-\d.e,]{500,}+\])", re.ASCII)
_IN_PLACE = "This call is stored compactly. `harness export` writes the cassette in full."

Piece = str | dict[str, Any]


def may_shrink(case: bytes, interactions: bytes) -> bool:
    return len(case) > LARGE or len(interactions) > LARGE or b"embed" in interactions


class Compactor:
    """Takes every case through `split`, and then through `settle`, when it is known which texts are repeated."""

    def __init__(self, keep: Callable[[str], str], text: Callable[[str], str], longest: int) -> None:
        """keep: stores a text and names it. text: gives it back. longest: the most characters that one may have."""
        self._keep, self._text, self._longest = keep, text, longest
        self._uses: Counter[str] = Counter()

    def split(self, case: bytes, interactions: bytes) -> bytes:
        fields, calls, earlier = from_json(case), [], _EarlierRequests()
        for finding in fields["findings"]:
            finding |= {name: self._pieces([text]) for name, text in finding.items() if _is_large(text)}
        for line in interactions.split(SEPARATOR) if interactions else ():
            calls.append(call := from_json(line))
            request, body = call["request"], call["response"]["body"]
            asked, answer = earlier.without_copies(request["body"] or ""), body["string"]
            request["body"] = request["body"] and self._pieces(asked)
            body["string"] = self._pieces(_with_packed_numbers(answer) if b"embed" in line else [answer])
        return to_json([fields, calls])

    def settle(self, split: bytes) -> tuple[bytes, bytes, list[str] | None]:
        """The case's line, its interactions, and the texts that it shares. Those are None if it stays as it was."""
        fields, calls = from_json(split)
        references: list[Json] = []
        for finding in fields["findings"]:
            finding |= {name: self._settled(value, references) for name, value in finding.items()}
        for call in calls:
            request, body = call["request"], call["response"]["body"]
            for side, holder, name in (("request", request, "body"), ("response", body, "string")):
                holder[name] = self._settled(holder[name], references)
                if isinstance(holder[name], list):
                    # Stock vcrpy must still load the file, and never take pieces for an answer.
                    call["response"]["harness"][side], holder[name] = holder[name], _IN_PLACE
        texts = sorted({piece["text"] for piece in references if "text" in piece})
        return to_json(fields), SEPARATOR.join(map(to_json, calls)), texts if references else None

    def _pieces(self, pieces: list[Piece]) -> list[Piece]:
        found: list[Piece] = []
        for piece in pieces:
            for part in self._cut(piece) if _is_large(piece) else [piece]:
                if isinstance(part, str) and _is_large(part):
                    self._uses[name := self._keep(part)] += 1
                    found.append({"text": name})
                else:
                    found.append(part)
        return found

    def _cut(self, text: Any) -> Iterator[str]:
        """Around each large JSON string, so that an image is the same piece whatever surrounds it."""
        large = (run.span() for run in _BETWEEN_QUOTES.finditer(text) if run.end() - run.start() >= LARGE)
        start = 0
        for end in (*(edge for span in large for edge in span), len(text)):
            yield from (text[at : min(at + self._longest, end)] for at in range(start, end, self._longest))
            start = end

    def _settled(self, value: Any, references: list[Json]) -> Any:
        if not isinstance(value, list):
            return value
        pieces = [
            self._text(piece["text"]) if isinstance(piece, dict) and self._uses[piece.get("text", "")] == 1 else piece
            for piece in value
        ]
        references += (own := [piece for piece in pieces if isinstance(piece, dict)])
        return pieces if own else "".join(pieces)


def expand_findings(findings: list[Json], text: Callable[[str], str]) -> None:
    """Undoes compacting, in place."""
    for finding in findings:
        finding |= {name: _joined(value, [], text) for name, value in finding.items() if isinstance(value, list)}


def expand_calls(interactions: list[Json], text: Callable[[str], str]) -> None:
    """Undoes compacting, in place."""
    requests: list[str] = []
    for interaction in interactions:
        request, response = interaction["request"], interaction["response"]
        if pieces := response["harness"].pop("request", None):
            request["body"] = _joined(pieces, requests, text)
        if pieces := response["harness"].pop("response", None):
            response["body"]["string"] = _joined(pieces, requests, text)
        requests.append(request["body"] or "")


def _joined(pieces: list[Piece], requests: list[str], text: Callable[[str], str]) -> str:
    parts, size = [], 0
    for piece in pieces:
        parts.append(_spelled(piece, requests, text))
        if (size := size + len(parts[-1])) > _LONGEST_TEXT:
            raise ValueError("its pieces make a text that is longer than any call's")
    return "".join(parts)


def _spelled(piece: Piece, requests: list[str], text: Callable[[str], str]) -> str:
    if isinstance(piece, str):
        return piece
    if "copy" in piece:
        number, start, length = piece["copy"]
        return str(requests[number][start : start + length])
    if "text" in piece:
        return text(piece["text"])
    from harness.storage.numbers import unpacked

    return unpacked(piece["numbers"], piece["as"])


def _is_large(value: object) -> bool:
    return isinstance(value, str) and len(value) >= LARGE


def _with_packed_numbers(text: str) -> list[Piece]:
    pieces: list[Any] = _NUMBERS.split(text)
    if pieces[1:]:
        # Only here, since importing numpy takes a tenth of a second.
        from harness.storage.numbers import packed

        pieces[1::2] = [packed(numbers) or numbers for numbers in pieces[1::2]]
    return pieces


class _EarlierRequests:
    """A conversation sends its messages again in every turn, though what comes before them may change."""

    def __init__(self) -> None:
        self._bodies: list[str] = []
        self._messages: dict[str, tuple[int, int]] = {}
        """The latest request that holds each, and where."""

    def without_copies(self, body: str) -> list[Piece]:
        messages, start = [], 0
        for message in body.split(_NEXT_MESSAGE):
            messages.append((message, start))
            start += len(message) + len(_NEXT_MESSAGE)
        pieces: list[Piece] = []
        done = copied = 0
        for message, start in messages:
            if start < done or message not in self._messages:
                continue
            number, there = self._messages[message]
            if (length := _length_alike(body, start, self._bodies[number], there)) >= _SHORTEST_COPY:
                pieces += (body[done:start], {"copy": [number, there, length]})
                done, copied = start + length, copied + length
        self._messages |= {message: (len(self._bodies), start) for message, start in reversed(messages)}
        self._bodies.append(body)
        return [piece for piece in (*pieces, body[done:]) if piece] if copied >= LARGE else [body]


def _length_alike(text: str, start: int, other: str, other_start: int) -> int:
    """In steps that grow while they match and then shrink, since a loop over the characters would take minutes."""
    length, step = 0, 64
    while step:
        piece = other[other_start + length : other_start + length + step]
        if len(piece) == step and text.startswith(piece, start + length):
            length, step = length + step, step * 2
        else:
            step //= 2
    return length

"""JSON and JSON Lines, with the line of each value.

The standard decoder does the parsing. Pydantic's lets a repeated key through and loses a number's spelling.
"""

import json
import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from harness.encoding import MAX_NESTING, TooDeep, check_nesting
from harness.tables.fields import Spelled, plain, shown
from harness.tables.source import TOO_DEEP, Keys, Source, Tree

_SPACE = re.compile(r"\s*")
_PUNCTUATION = re.compile(r"[\s,:]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class Decoder:
    """Refuses what the standard one lets through and a log cannot hold exactly."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._decode = json.JSONDecoder(
            object_pairs_hook=_object, parse_float=self._float, parse_constant=self._float
        ).raw_decode

    def value(self, text: str, start: int) -> tuple[Any, int]:
        """The value at `start` and where it ends. Raises TooDeep, or another ValueError."""
        try:
            value, end = self._decode(text, start)
        except RecursionError:
            raise TooDeep from None
        # Both checks walk the value, so each runs only if the text shows that it could fail.
        if end - start > 2 * MAX_NESTING and text.count("[", start, end) + text.count("{", start, end) > MAX_NESTING:
            check_nesting(value)
        if "\\" in text and _SURROGATE.search(text, start, end):
            try:
                json.dumps(plain(value), ensure_ascii=False).encode()
            except UnicodeEncodeError as error:
                half = shown(error.object[error.start])
                raise ValueError(f"{half} is half of a character. Complete the pair or remove it.") from None
        return value, end

    def _float(self, text: str) -> float | Spelled:
        value = float(text)
        if not math.isfinite(value):
            raise ValueError(f"{shown(text)} is not a finite number. Write null, or put it in quotes.")
        if repr(value) == text:
            return value
        self._source.needs_plain_copy = True
        return Spelled(text, value)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the key {shown(name)} appears twice. Remove one.")
    return data


def _syntax(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    cause = f"{error.msg.removesuffix(' at')}, found {shown(rest) if rest else 'the end of the line'}"
    if rest.startswith(("]", "}")) and error.doc[: error.pos].rstrip().endswith(","):
        cause = f"remove the comma before {rest[0]}"
    return f"not valid JSON at column {error.colno}: {cause}."


def read_json_lines(source: Source) -> Iterator[tuple[Any, int]]:
    decode = Decoder(source).value
    for number, line in enumerate(source.lines(), 1):
        start = 0
        if line[0] != "{":
            # Files joined end to end keep their byte-order marks.
            start = len(line) - len(line.lstrip("\ufeff").lstrip())
            if start == len(line):
                continue
        line = line.rstrip()
        try:
            value, end = decode(line, start)
            if end < len(line):
                raise json.JSONDecodeError("Extra text after the value", line, end)
        except json.JSONDecodeError as error:
            raise source.error(number, f"{_syntax(error)} Each line must be one whole JSON object.") from error
        except TooDeep as error:
            raise source.error(number, TOO_DEEP) from error
        except ValueError as error:
            raise source.error(number, str(error)) from error
        yield value, number


class _Lines:
    """Finds lines in text already known to be valid, scanning only the containers that are asked about."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._skip = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
        self._scanned: dict[int, dict[str | int, tuple[int, int]]] = {}

    @cached_property
    def _breaks(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self._text)]

    def at(self, offset: int) -> int:
        return bisect_left(self._breaks, offset) + 1

    def find(self, start: int, keys: Keys) -> int:
        offset = start
        for key in keys:
            if start not in self._scanned:
                self._scanned[start] = {name: (at, value_at) for name, at, value_at in self.members(start)}
            if key not in self._scanned[start]:
                break
            offset, start = self._scanned[start][key]
        return self.at(offset)

    def members(self, start: int) -> Iterator[tuple[str | int, int, int]]:
        """Each member's key or index, its offset, and its value's offset."""
        text, index = self._text, 0
        if text[start] not in "[{":
            return
        end = start + 1
        while text[at := _after(_PUNCTUATION, text, end)] not in "]}":
            name, value_at = index, at
            if text[start] == "{":
                name, end = self._skip(text, at)
                value_at = _after(_PUNCTUATION, text, end)
            yield name, at, value_at
            end, index = self._skip(text, value_at)[1], index + 1

    def of_refusal(self, start: int, decoder: Decoder) -> int:
        """The decoder's hooks are told no position, so look for the innermost member that it refuses."""
        # The text after the refused value has not been parsed, and may be anything.
        with suppress(ValueError, IndexError, RecursionError):
            for _, _, value_at in self.members(start):
                try:
                    decoder.value(self._text, value_at)
                except ValueError:
                    return self.of_refusal(value_at, decoder)
        return self.at(start)


def _after(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def read_json(source: Source) -> Iterator[Tree]:
    """Each top-level value: there are several when JSON Lines was saved as `.json`."""
    text, decoder, end = source.text(), Decoder(source), 0
    lines = _Lines(text)
    while (start := _after(_SPACE, text, end)) < len(text):
        try:
            value, end = decoder.value(text, start)
        except json.JSONDecodeError as error:
            raise source.error(error.lineno, _syntax(error)) from error
        except TooDeep as error:
            raise source.error(lines.at(start), TOO_DEEP) from error
        except ValueError as error:
            raise source.error(lines.of_refusal(start, decoder), str(error)) from error
        yield Tree(value, partial(lines.find, start))

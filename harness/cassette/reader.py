"""Reads a cassette a case at a time, through an index, so that its size does not matter."""

import io
import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

from pydantic import ValidationError
from pydantic_core import from_json

from harness.calls import Call
from harness.cassette import format as layout
from harness.cassette.format import CaseKey, CaseLines, Header
from harness.errors import CassetteError
from harness.events import FORMAT
from harness.status import STATUSES

DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
WAY_OUT = "Restore it from git, write it again with `harness export RUN`, or delete it and record."

# For each case: its file, then the start and end of its line and of its interactions.
_SPAN = 5


class ForeignCassette(CassetteError):
    """Sound JSON that this tool did not write."""


class Cassette:
    header: Header

    def __init__(self, path: Path) -> None:
        self.path = path
        self.calls = 0
        self._files: list[IO[bytes]] = []
        self._cases: dict[CaseKey, int] = {}
        self._spans = array("q")
        try:
            self.header = self._add(path)
            for part in self.header.parts:
                self._add(layout.parts_folder(path) / Path(part).name)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[CaseKey]:
        return iter(self._cases)

    def __len__(self) -> int:
        return len(self._cases)

    def close(self) -> None:
        for file in self._files:
            file.close()

    def case(self, key: CaseKey) -> tuple[dict[str, Any], list[Call]] | None:
        """The fields of a case's line, and its calls."""
        if key not in self._cases:
            return None
        line, interactions = self._read(key)
        try:
            return from_json(line), [layout.read_call(item) for item in from_json(b"[%b]" % interactions)]
        except DAMAGE as error:
            raise self.damaged(key, error) from error

    def lines(self, key: CaseKey) -> CaseLines:
        line, interactions = self._read(key)
        case = from_json(line)
        return CaseLines(key, case["status"], case["digest"], line, interactions.replace(b"\r\n", b"\n"))

    def damaged(self, key: CaseKey, error: Exception) -> CassetteError:
        return CassetteError(f"The cassette {self.path} is damaged in case {key[0]!r}: {describe(error)}. {WAY_OUT}")

    def _read(self, key: CaseKey) -> tuple[bytes, bytes]:
        start = self._cases[key]
        number, line_start, line_end, calls_start, calls_end = self._spans[start : start + _SPAN]
        file = self._files[number]
        file.seek(line_start)
        line = file.read(line_end - line_start)
        file.seek(calls_start)
        return line, file.read(calls_end - calls_start)

    def _add(self, path: Path) -> Header:
        try:
            self._files.append(path.open("rb"))
        except FileNotFoundError:
            advice = "Record it first with `harness record`, or name one with --cassette."
            raise CassetteError(f"There is no cassette at {path}. {advice if path == self.path else WAY_OUT}") from None
        except OSError as error:
            raise CassetteError(f"Cannot read the cassette {path}: {error.strerror}.") from error
        before = len(self._cases), self.calls
        try:
            return self._index(path)
        except DAMAGE:
            # Damaged, or sound but laid out otherwise, as after a save by stock vcrpy or a formatter.
            from harness.cassette.stock import laid_out_by_line

            while len(self._cases) > before[0]:
                self._cases.popitem()
            self.calls = before[1]
            self._files.pop().close()
            self._files.append(io.BytesIO(laid_out_by_line(path)))
        try:
            return self._index(path)
        except DAMAGE as error:
            raise CassetteError(f"The cassette {path} is damaged: {describe(error)}. {WAY_OUT}") from error

    def _index(self, path: Path) -> Header:
        file, number, cases, spans = self._files[-1], len(self._files) - 1, self._cases, self._spans
        opening, header_line, cases_line = (file.readline().rstrip(b",\r\n") for _ in range(3))
        if (opening, cases_line) != (layout.OPENING, layout.CASES):
            raise ValueError("it is not laid out by line")
        header = read_header(path, from_json(header_line.removeprefix(layout.HEADER)))
        for start, line in _lines_until(file, layout.INTERACTIONS):
            case = from_json(line, cache_strings="keys")
            key = (case["id"], case["repeat"])
            if key in cases or case["status"] not in STATUSES or (type(key[0]), type(key[1])) != (str, int):
                raise ValueError(f"case {key[0]!r} is repeated or has no valid status")
            cases[key] = len(spans)
            spans.extend((number, start, start + len(line), 0, 0))
        previous = None
        for start, line in _lines_until(file, layout.CLOSING):
            span = cases[layout.interaction_key(from_json(line, cache_strings="keys"))]
            if span != previous:
                if spans[span + 4] or spans[span] != number:
                    raise ValueError("a case's calls are not together")
                spans[span + 3], previous = start, span
            spans[span + 4] = start + len(line)
            self.calls += 1
        if file.read(1024).strip():
            raise ValueError("there is text after its end")
        return header


def _lines_until(file: IO[bytes], end: bytes) -> Iterator[tuple[int, bytes]]:
    offset = file.tell()
    for raw in file:
        line = raw.rstrip(b",\r\n")
        if line == end:
            return
        if line:
            yield offset, line
        offset += len(raw)
    raise ValueError("it ends early")


def read_header(path: Path, fields: dict[str, Any]) -> Header:
    if fields["format"] > FORMAT:
        raise CassetteError(
            f"The cassette {path} has format {fields['format']}; this release reads up to {FORMAT}. "
            "Upgrade replay-harness."
        )
    return Header.model_validate(fields)


def describe(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return f"{error} is missing" if isinstance(error, KeyError) else re.sub(r"\s+", " ", str(error))

"""Reads a cassette a case at a time, through an index, so that its size does not matter."""

import contextlib
import io
import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from harness.encoding import problems_in
from harness.errors import CassetteError
from harness.events import CASSETTE_FORMAT, STATUSES
from harness.services.service import Call
from harness.storage import format as layout
from harness.storage.format import CaseKey, CaseLines, Header
from harness.storage.writer import file_chunks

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
        self.resources = contextlib.ExitStack()
        """Released when it is closed."""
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
        self.resources.close()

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
    if fields["format"] > CASSETTE_FORMAT:
        raise CassetteError(
            f"The cassette {path} has format {fields['format']}; this release reads up to {CASSETTE_FORMAT}. "
            "Upgrade replay-harness."
        )
    return Header.model_validate(fields)


def describe(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = problems_in(error)[0]
        return f"{first.field}: {first.cause}"
    return f"{error} is missing" if isinstance(error, KeyError) else re.sub(r"\s+", " ", str(error))


class _Unserialized:
    """A vcrpy serializer that stops at the dictionary."""

    @staticmethod
    def serialize(cassette: object) -> object:
        return cassette


def laid_out_by_line(path: Path) -> bytes:
    """Reads one of our cassettes in any JSON layout through vcrpy, or says what is wrong with it."""
    from vcr.serialize import deserialize, serialize
    from vcr.serializers import jsonserializer

    try:
        text = path.read_text(encoding="utf-8-sig")
        requests, responses, *rest = deserialize(text, jsonserializer)
    except json.JSONDecodeError as error:
        raise _not_json(path, error) from error
    except DAMAGE as error:
        raise ForeignCassette(f"{path} is not a vcrpy cassette in UTF-8 JSON: {describe(error)}. {WAY_OUT}") from error
    if not (rest and isinstance(rest[0], dict) and "harness" in rest[0]):
        raise ForeignCassette(f"{path} is another project's cassette. `harness import` puts its calls in the log.")
    interactions = serialize({"requests": requests, "responses": responses}, _Unserialized)["interactions"]
    place = "its metadata"
    try:
        header = read_header(path, rest[0]["harness"])
        cases = {(case["id"], case["repeat"]) for case in rest[0]["cases"]}
        by_case = defaultdict(list)
        for number, interaction in enumerate(interactions, 1):
            place = f"interaction {number}"
            if (key := layout.interaction_key(interaction)) not in cases:
                raise ValueError(f"its case {key[0]!r} is not among the cassette's cases")
            by_case[key].append(to_json(interaction))
    except DAMAGE as error:
        raise CassetteError(f"The cassette {path} is damaged in {place}: {describe(error)}. {WAY_OUT}") from error
    return b"".join(file_chunks(header, map(to_json, rest[0]["cases"]), map(layout.SEPARATOR.join, by_case.values())))


def _not_json(path: Path, error: json.JSONDecodeError) -> CassetteError:
    text = error.doc
    if conflict := re.search(r"^(<{7}|={7}|>{7})", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        return CassetteError(
            f"The cassette {path} has a merge conflict at line {line}. "
            "Take either side whole, then run `harness record --reuse` to add what the other side changed."
        )
    if text.startswith("version https://git-lfs"):
        return CassetteError(f"The cassette {path} is a Git LFS pointer. Run `git lfs pull`.")
    if text.strip() and not text.lstrip().startswith("{"):
        return ForeignCassette(f"{path} is not a JSON cassette. `harness import` reads other projects' YAML cassettes.")
    rest = text[error.pos :].strip()
    truncated = "\n" not in rest and (error.msg.startswith("Unterminated") or not rest.endswith("}"))
    cause = "is truncated" if truncated else f"is damaged ({error.msg})"
    return CassetteError(f"The cassette {path} {cause} at line {error.lineno}. {WAY_OUT}")

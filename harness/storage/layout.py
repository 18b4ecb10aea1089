"""How a cassette's JSON is spread over lines, so that git merges it and a reader need not parse it whole.

{"version":1,"metadata":{
"harness":{"format":2,"recipe":{...},"parts":[],"services":{
"default":{
...its facts...
}
}},"cases":[
{"id":"france","repeat":0,
"status":"passed","digest":"...","findings":[...],
...its stamp...,
"calls":2,"check":"..."
}
],"texts":[
{"hash":"...",
"text":"...a large text that several calls share..."
}
]},"interactions":[
{"id":"france","repeat":0,
"request":{...},"response":{...}},
{"request":{...},"response":{...}
}
]}

Git gives up where two changes touch, so each block opens and closes with a line that never changes. Blocks are ordered
by a hash, since two branches would otherwise add their cases at the same place: the end.
"""

import hashlib
import io
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, cast

from pydantic_core import from_json, to_json

from harness.encoding import text_hash
from harness.events import STATUSES, Status
from harness.storage.format import SEPARATOR, CaseKey, Header, Stamp, interaction_key

_OPENING = b'{"version":1,"metadata":{'
_SERVICES = b',"services":{'
_CASES = b'}},"cases":['
_TEXTS = b'],"texts":['
_INTERACTIONS = b']},"interactions":['
_CLOSING = b"]}"
_CHECK = b',"check":"%08x"'
_CHECK_LENGTH = len(_CHECK % 0)
_ENDING = re.compile(rb'"status":"(\w+)","digest":"(\w*)"')
_HAS_PREAD = hasattr(os, "pread")

Span = tuple[int, int]
"""Where some bytes start in a file, and how many they are."""


def read_span(file: IO[bytes], span: Span) -> bytes:
    start, length = span
    if _HAS_PREAD and type(file) is not io.BytesIO:
        # Spans are read in no order, so a buffer would only be filled in vain.
        return os.pread(file.fileno(), length, start)
    position = file.tell()
    file.seek(start)
    content = file.read(length)
    file.seek(position)
    return content


class Edited(ValueError):
    """The lines are laid out as ours, but are not those that were written."""


class Stored(NamedTuple):
    """What a reader must know of the form in which a case is stored."""

    calls: int
    texts: list[str] | None = None
    """The shared texts that it draws on. None if nothing in it is compacted."""
    pieces: list[str] | None = None
    """The texts into which all its lines were cut, if no file could hold them."""


def place_of(key: CaseKey) -> tuple[str, int]:
    return text_hash(key[0]), key[1]


def case_blocks(key: CaseKey, case: bytes, interactions: bytes, stamp: bytes, stored: Stored) -> tuple[bytes, bytes]:
    """Its block among the cases, and that among the interactions, which is empty if it made no call."""
    name = to_json({"id": key[0], "repeat": key[1]})[:-1] + b","
    form = to_json({field: value for field, value in stored._asdict().items() if value is not None})
    block = b"%b\n%b,\n%b,\n%b" % (name, case[len(name) : -1], stamp[1:-1], form[1:-1])
    calls = interactions and b"%b\n%b\n" % (name, interactions[1:-1])
    return b"%b%b\n}" % (block, _CHECK % zlib.crc32(calls, zlib.crc32(block))), calls and calls + b"}"


def name_of_text(text: bytes) -> str:
    """text: as a JSON string."""
    return hashlib.sha256(text).hexdigest()[:32]


def text_block(name: str, text: bytes) -> bytes:
    return b'{"hash":"%b",\n"text":%b\n}' % (name.encode(), text)


def header_fields(header: Header, *, has_cases: bool) -> dict[str, Any]:
    return header.model_dump(mode="json", exclude={"status", "digest", *(["origin"] if has_cases else [])})


def file_chunks(
    header: dict[str, Any], cases: Iterable[bytes], texts: Iterable[bytes], interactions: Iterable[bytes]
) -> Iterator[bytes]:
    services = (
        b"%b:{\n%b\n}" % (to_json(name), to_json(facts)[1:-1])
        for name, facts in sorted(header.get("services", {}).items())
    )
    yield b'%b\n"harness":%b' % (_OPENING, to_json({name: header[name] for name in header if name != "services"})[:-1])
    for opening, blocks in ((_SERVICES, services), (_CASES, cases), (_TEXTS, texts), (_INTERACTIONS, interactions)):
        yield opening
        separator = b"\n"
        for block in blocks:
            yield from (separator, block)
            separator = SEPARATOR
        yield b"\n"
    yield _CLOSING + b"\n"


@dataclass(slots=True)
class Entry:
    """One for each of perhaps a million cases, so its spans are not objects of their own."""

    status: Status
    digest: str
    stamp: Stamp | None
    """Format 1 has none."""
    stored: Stored
    file: IO[bytes]
    case_start: int
    case_bytes: int
    """Without its closing brace."""
    calls_start: int = 0
    calls_bytes: int = 0
    """Without the first and the last brace, in any format."""


class Index:
    """Where one file holds each case and text. Raises ValueError, or another error of parsing, for any other layout."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.cases: dict[CaseKey, Entry] = {}
        self.texts: dict[str, Span] = {}
        self.stamps: dict[bytes, Stamp] = {}
        opening, header = file.readline().rstrip(), file.readline().rstrip()
        if opening != _OPENING:
            raise ValueError("it is not laid out by line")
        self._has_blocks = header.endswith(_SERVICES)
        if self._has_blocks:
            header += b"".join(line for _, line in self._lines_until(_CASES)) + b"}}"
        self.header: dict[str, Any] = from_json(b"{%b}" % header.rstrip(b","))["harness"]

    def read_cases(self) -> None:
        (self._read_blocks if self._has_blocks else self._read_format_1)()
        if self.file.read(1024).strip():
            raise ValueError("there is text after its end")

    def _read_blocks(self) -> None:
        sums = self._read_case_blocks()
        self._read_texts()
        for start, lines in self._blocks_until(_CLOSING):
            if (name := lines[0]) not in sums:
                raise Edited(f"the calls of {name.decode().strip()[1:-1]} are repeated, or their case is gone")
            key, so_far, check = sums.pop(name)
            _check_sum(key, _summed(lines, so_far), check)
            entry = self.cases[key]
            entry.calls_start, entry.calls_bytes = start + len(name), sum(map(len, lines)) - len(name) - 1
        for case in sums.values():
            _check_sum(*case)

    def _read_case_blocks(self) -> dict[bytes, tuple[CaseKey, int, bytes]]:
        """By each case's first line: its key, the sum of its block, and what that must come to with its calls."""
        sums: dict[bytes, tuple[CaseKey, int, bytes]] = {}
        forms: dict[bytes, Stored] = {}
        for start, lines in self._blocks_until(_TEXTS):
            if len(lines) != 4 or lines[0] in sums or not (ending := _ENDING.match(lines[1])):
                raise Edited(f"a line is lost or repeated at {lines[0].decode().strip()[:100]}")
            name, findings, stamp, last = lines
            key = key_of(from_json(name.rstrip(b",\r\n") + b"}"))
            form, check = (last := last.rstrip())[:-_CHECK_LENGTH], last[-_CHECK_LENGTH:]
            sums[name] = key, _summed((name, findings, stamp, form)), check
            if stamp not in self.stamps and self.header["format"] > 1:
                self.stamps[stamp] = Stamp.model_validate_json(b"{%b}" % stamp.rstrip(b",\r\n"))
            if form not in forms:
                forms[form] = Stored(**from_json(b"{%b}" % form))
            status, digest = _status(ending[1].decode()), ending[2].decode()
            span = start, len(name) + findings.rindex(b",")
            self.cases[key] = Entry(status, digest, self.stamps.get(stamp), forms[form], self.file, *span)
        return sums

    def _read_texts(self) -> None:
        for start, (first, line) in self._blocks_until(_INTERACTIONS):
            name, text = first.split(b'"')[3].decode(), line.rstrip().removeprefix(b'"text":')
            if name in self.texts or name != name_of_text(text):
                raise Edited(f"the text {name} was changed or repeated after it was recorded")
            self.texts[name] = start + len(first) + len(b'"text":'), len(text)

    def _read_format_1(self) -> None:
        """It has one case, and then one interaction, a line."""
        if self.file.readline().rstrip() != b'"cases":[' or self.header["format"] != 1:
            raise ValueError("it is not laid out by line")
        cases = self.cases
        for start, line in self._lines_until(_INTERACTIONS):
            case = from_json(line := line.rstrip(b","), cache_strings="keys")
            if (key := key_of(case)) in cases:
                raise ValueError(f"case {key[0]!r} is repeated")
            span = start, len(line) - 1
            cases[key] = Entry(_status(case["status"]), case["digest"], None, _NO_CALLS, self.file, *span)
        previous, first = None, 0
        for start, line in self._lines_until(_CLOSING):
            key = interaction_key(from_json(line := line.rstrip(b","), cache_strings="keys"))
            entry = cases[key]
            if key != previous:
                if entry.stored.calls:
                    raise ValueError("a case's calls are not together")
                previous, first = key, start + 1
            entry.stored = Stored(entry.stored.calls + 1)
            entry.calls_start, entry.calls_bytes = first, start + len(line) - 1 - first

    def _lines_until(self, end: bytes) -> Iterator[tuple[int, bytes]]:
        offset = self.file.tell()
        for raw in self.file:
            if (line := raw.rstrip()) == end:
                return
            if line:
                yield offset, line
            offset += len(raw)
        raise ValueError("it ends early")

    def _blocks_until(self, end: bytes) -> Iterator[tuple[int, list[bytes]]]:
        """Where each starts, and its lines but for the closing one."""
        lines: list[bytes] = []
        start = self.file.tell()
        for line in self.file:
            if line[0] not in b"]}":
                lines.append(line)
            elif not lines and line.rstrip() == end:
                return
            elif line.rstrip() in (b"},", b"}"):
                yield start, lines
                start, lines = start + sum(map(len, lines)) + len(line), []
            else:
                break
        raise ValueError("it ends early")


_NO_CALLS = Stored(0)


def key_of(case: dict[str, Any]) -> CaseKey:
    if (type(case["id"]), type(case["repeat"])) != (str, int):
        raise ValueError(f"case {case['id']!r} has no valid id and repeat")
    return case["id"], case["repeat"]


def _status(text: Any) -> Status:
    if text not in STATUSES:
        raise ValueError(f"{text!r} is no status")
    return cast(Status, sys.intern(text))


def _check_sum(key: CaseKey, found: int, check: bytes) -> None:
    if _CHECK % found != check:
        raise Edited(f"a line of case {key[0]!r} was changed, lost or repeated after it was recorded")


def _summed(lines: Iterable[bytes], so_far: int = 0) -> int:
    """Git may check a file out with Windows line endings."""
    return zlib.crc32(b"".join(lines).replace(b"\r", b""), so_far)

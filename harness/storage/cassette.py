"""Reads a cassette a case at a time, through an index, so that its size does not matter."""

import contextlib
import functools
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import IO, NamedTuple, Self

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from harness.encoding import MALFORMED, MEGABYTE, Json, problems_in
from harness.errors import CassetteError
from harness.events import CASSETTE_FORMAT, SHARED, CaseEvent, CaseFinished, Status, run_digest, worst
from harness.services.service import Call
from harness.storage import git, layout
from harness.storage.compacting import expand_calls, expand_findings
from harness.storage.format import (
    SEPARATOR,
    CaseKey,
    CaseLines,
    Header,
    Stamp,
    case_events,
    interaction_key,
    named_cases,
    parts_folder,
    read_call,
    stamp_of,
)
from harness.storage.layout import Entry, Index, Span, Stored

WAY_OUT = "Restore it from git, write it again with `harness export RUN`, or delete it and record."


class ForeignCassette(CassetteError):
    """Sound JSON that this tool did not write."""


class StoredCase(NamedTuple):
    status: Status
    digest: str
    calls: list[Call]
    findings: Callable[[], list[Json]] = list
    """Read when asked for, since a replay that goes as recorded needs none."""


class Cassette:
    header: Header
    is_large = False
    """Whether its bodies take longer to log again than it takes to ask the log for them."""
    strays: dict[CaseKey, str] = {}
    """The cases that a merge brought in from a run with other models or settings, and how each differs."""

    def __init__(self, path: Path, open_file: Callable[[Path], IO[bytes]] = git.open_file) -> None:
        """path: a file, or REV:PATH."""
        self.path = path
        self._files = contextlib.ExitStack()
        self._open_file = open_file
        self._cases: dict[CaseKey, Entry] = {}
        self._texts: dict[str, tuple[IO[bytes], Span]] = {}
        self._stamps: list[Stamp] = []
        self._reformatted: list[CaseKey] = []
        try:
            fields = self._add(path)
            for part in fields.get("parts", ()):
                self._add(parts_folder(path) / Path(part).name)
            self._settle(fields)
        except BaseException as error:
            self.close()
            if isinstance(error, MALFORMED):
                raise _damaged(path, error) from error
            raise
        entries = self._cases.values()
        self.calls = sum(entry.stored.calls for entry in entries)
        is_compacted = any(entry.stored.texts is not None for entry in entries)
        self.is_large = is_compacted or sum(entry.calls_bytes for entry in entries) > 4 * MEGABYTE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[CaseKey]:
        return iter(sorted(self._cases))

    def __len__(self) -> int:
        return len(self._cases)

    def own_cases(self) -> list[CaseKey]:
        """Without the work that they share."""
        return [key for key in self if not key[0].startswith(SHARED)]

    def close(self) -> None:
        self._files.close()

    def case(self, key: CaseKey) -> StoredCase | None:
        """A stray lacks the calls that another model or version answered."""
        if (entry := self._cases.get(key)) is None:
            return None
        try:
            calls = list(map(read_call, self._interactions(entry)))
        except MALFORMED as error:
            raise self.damaged(key, error) from error
        if key in self.strays and entry.stamp:
            outdated = entry.stamp.outdated_services(self.header)
            calls = [call for call in calls if call.request.service not in outdated]
        return StoredCase(entry.status, entry.digest, calls, functools.partial(self._findings, key))

    def calls_of(self, key: CaseKey) -> list[Call]:
        return found.calls if (found := self.case(key)) else []

    def events(self, key: CaseKey) -> tuple[list[CaseEvent], CaseFinished]:
        """As the log would hold them, with the digest computed afresh."""
        try:
            entry = self._cases[key]
            return case_events(key, self._fields(entry), list(map(read_call, self._interactions(entry))))
        except MALFORMED as error:
            raise self.damaged(key, error) from error

    def digest(self, key: CaseKey) -> str | None:
        return self._cases[key].digest if key in self._cases else None

    def lines(self, key: CaseKey) -> CaseLines:
        entry = self._cases[key]
        try:
            if entry.stamp and entry.stored.texts is None:
                line = self._case_bytes(entry).translate(None, b"\r\n")
                interactions, stamp = self._call_bytes(entry).replace(b"\r", b""), entry.stamp
            else:
                fields, calls = self._fields(entry), self._interactions(entry)
                line, interactions = _case_line(fields), SEPARATOR.join(map(to_json, calls))
                stamp = entry.stamp or stamp_of(self.header, {read_call(call).request.service for call in calls})
        except MALFORMED as error:
            raise self.damaged(key, error) from error
        return CaseLines(key, entry.status, entry.digest, line, interactions, frozenset(stamp.services), stamp)

    def check_is_one_run(self) -> None:
        if self.strays:
            raise CassetteError(
                f"The cassette {self.path} mixes runs: {named_cases(self.strays)} recorded with "
                f"{self.strays[min(self.strays)]}. `harness record --reuse` pays only for what differs."
            )

    def damaged(self, key: CaseKey, error: Exception) -> CassetteError:
        return _damaged(self.path, error, f"case {key[0]!r}")

    def _findings(self, key: CaseKey) -> list[Json]:
        try:
            findings: list[Json] = self._fields(self._cases[key])["findings"]
        except MALFORMED as error:
            raise self.damaged(key, error) from error
        return findings

    def _fields(self, entry: Entry) -> Json:
        fields: Json = from_json(self._case_bytes(entry), cache_strings="keys")
        if entry.stored.texts is not None:
            expand_findings(fields["findings"], self._text)
        return fields

    def _interactions(self, entry: Entry) -> list[Json]:
        interactions: list[Json] = from_json(b"[%b]" % self._call_bytes(entry), cache_strings="keys")
        if entry.stored.texts is not None:
            expand_calls(interactions, self._text)
        return interactions

    def _case_bytes(self, entry: Entry) -> bytes:
        if entry.stored.pieces:
            return self._joined(entry.stored.pieces)[0]
        return layout.read_span(entry.file, (entry.case_start, entry.case_bytes)) + b"}"

    def _call_bytes(self, entry: Entry) -> bytes:
        if entry.stored.pieces:
            return self._joined(entry.stored.pieces)[2]
        span = entry.calls_start, entry.calls_bytes
        return b"{%b}" % layout.read_span(entry.file, span) if entry.stored.calls else b""

    def _joined(self, pieces: list[str]) -> tuple[bytes, bytes, bytes]:
        return "".join(map(self._text, pieces)).encode().partition(b"\n")

    def _text(self, name: str) -> str:
        return str(from_json(layout.read_span(*self._texts[name]), cache_strings=False))

    def _add(self, path: Path) -> Json:
        """Returns the fields of the file's header."""
        try:
            file = self._files.enter_context(self._open_file(path))
        except FileNotFoundError:
            advice = "Record it first with `harness record`, or name one with --cassette."
            raise CassetteError(f"There is no cassette at {path}. {advice if path == self.path else WAY_OUT}") from None
        except OSError as error:
            raise CassetteError(f"Cannot read the cassette {path}: {error.strerror}.") from error
        try:
            index = _index(path, file)
        except MALFORMED as error:
            # Damaged, or sound but laid out otherwise, as after a save by stock vcrpy or a formatter.
            file.seek(0)
            content = _in_our_layout(path, file.read())
            if isinstance(error, layout.Edited):
                raise _damaged(path, error) from error
            index = _index(path, io.BytesIO(content))
            self._reformatted += index.cases if index.header["format"] > 1 else ()
        if repeated := self._cases.keys() & index.cases.keys():
            raise ValueError(f"case {min(repeated)[0]!r} is repeated")
        self._cases |= index.cases
        self._texts |= {name: (index.file, span) for name, span in index.texts.items()}
        self._stamps += index.stamps.values()
        return index.header

    def _settle(self, fields: Json) -> None:
        """Completes the header from the cases, and checks what no single file can show."""
        entries, origins = self._cases.values(), (stamp.origin for stamp in self._stamps)
        summed = {
            "status": worst({entry.status for entry in entries}),
            "digest": run_digest(entry.digest for entry in entries),
            "origin": max(origins, key=attrgetter("started_at", "run_id"), default=None),
        }
        # One branch may have dropped a service that a case of the other calls.
        services = {name: facts for stamp in self._stamps for name, facts in stamp.services.items()}
        services |= fields.get("services", {})
        self.header = Header.model_validate(summed | fields | {"services": dict(sorted(services.items()))})
        differences = {id(stamp): stamp.difference_from(self.header) for stamp in self._stamps}
        self.strays = {key: how for key, entry in self._cases.items() if (how := differences.get(id(entry.stamp)))}
        for key, entry in self._cases.items():
            shared = (entry.stored.texts or []) + (entry.stored.pieces or [])
            if shared and not all(map(self._texts.__contains__, shared)):
                raise CassetteError(
                    f"The cassette {self.path} lacks a text that case {key[0]!r} shares. If it was just merged, run "
                    f"`harness merge {self.path}`. If not: {WAY_OUT}"
                )
        # A formatter changes the bytes that a case's check rests on, but not its digest.
        for key in self._reformatted:
            if self.events(key)[1].outcome_hash != self.digest(key):
                raise self.damaged(key, ValueError("it was changed after it was recorded, or a call lost or repeated"))


def _index(path: Path, file: IO[bytes]) -> Index:
    index = Index(file)
    _check_format(path, index.header)
    index.read_cases()
    return index


def _check_format(path: Path, header: Json) -> None:
    if header["format"] > CASSETTE_FORMAT:
        raise CassetteError(
            f"The cassette {path} has format {header['format']}; this release reads up to {CASSETTE_FORMAT}. "
            "Upgrade replay-harness."
        )


def describe(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = problems_in(error)[0]
        return f"{first.field}: {first.cause}"
    return f"{error} is missing" if isinstance(error, KeyError) else re.sub(r"\s+", " ", str(error))


def _damaged(path: Path, error: Exception, place: str = "") -> CassetteError:
    return CassetteError(f"The cassette {path} is damaged{place and ' in '}{place}: {describe(error)}. {WAY_OUT}")


class _Unserialized:
    """A vcrpy serializer that stops at the dictionary."""

    @staticmethod
    def serialize(cassette: object) -> object:
        return cassette


def _in_our_layout(path: Path, content: bytes) -> bytes:
    """Reads one of our cassettes in any JSON layout through vcrpy, or says what is wrong with it."""
    from vcr.serialize import deserialize, serialize
    from vcr.serializers import jsonserializer

    try:
        requests, responses, *rest = deserialize(content.decode("utf-8-sig"), jsonserializer)
    except json.JSONDecodeError as error:
        raise _not_json(path, error) from error
    except MALFORMED as error:
        raise ForeignCassette(f"{path} is not a vcrpy cassette in UTF-8 JSON: {describe(error)}. {WAY_OUT}") from error
    if not (rest and isinstance(metadata := rest[0], dict) and "harness" in metadata):
        raise ForeignCassette(f"{path} is another project's cassette. `harness import` puts its calls in the log.")
    interactions = serialize({"requests": requests, "responses": responses}, _Unserialized)["interactions"]
    place = "its metadata"
    try:
        _check_format(path, header := metadata["harness"])
        cases = {layout.key_of(case) for case in metadata["cases"]}
        by_case = defaultdict(list)
        for number, interaction in enumerate(interactions, 1):
            place = f"interaction {number}"
            if (key := interaction_key(interaction)) not in cases:
                raise ValueError(f"its case {key[0]!r} is not among the cassette's cases")
            by_case[key].append(to_json(interaction))
        place = "its metadata"
        blocks = [_blocks_of(case, by_case[layout.key_of(case)]) for case in metadata["cases"]]
        texts = [layout.text_block(text["hash"], to_json(text["text"])) for text in metadata.get("texts", ())]
        calls = (block for _, block in blocks if block)
        return b"".join(layout.file_chunks(header, (block for block, _ in blocks), texts, calls))
    except MALFORMED as error:
        raise _damaged(path, error, place) from error


def _case_line(case: Json) -> bytes:
    own = ("id", "repeat", "status", "digest", "message", "findings")
    return to_json({name: case[name] for name in own if name in case})


def _blocks_of(case: Json, interactions: list[bytes]) -> tuple[bytes, bytes]:
    stamp = {name: case[name] for name in Stamp.model_fields if name in case}
    stored = Stored(case["calls"] if "pieces" in case else len(interactions), case.get("texts"), case.get("pieces"))
    return layout.case_blocks(
        layout.key_of(case), _case_line(case), SEPARATOR.join(interactions), to_json(stamp), stored
    )


def _not_json(path: Path, error: json.JSONDecodeError) -> CassetteError:
    text = error.doc
    if conflict := re.search(r"^(<{7}|={7}|>{7})", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        return CassetteError(
            f"The cassette {path} has a merge conflict at line {line}. `harness merge {path}` resolves it offline."
        )
    if text.startswith("version https://git-lfs"):
        return CassetteError(f"The cassette {path} is a Git LFS pointer. Run `git lfs pull`.")
    if text.strip() and not text.lstrip().startswith("{"):
        return ForeignCassette(f"{path} is not a JSON cassette. `harness import` reads other projects' YAML cassettes.")
    rest = text[error.pos :].strip()
    truncated = "\n" not in rest and (error.msg.startswith("Unterminated") or not rest.endswith("}"))
    cause = "is truncated" if truncated else f"is damaged ({error.msg})"
    return CassetteError(f"The cassette {path} {cause} at line {error.lineno}. {WAY_OUT}")

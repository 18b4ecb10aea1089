"""Collects cases as they finish, and writes them as a cassette: in a stable order, and all at once or not at all."""

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, Self

from filelock import FileLock
from pydantic_core import from_json, to_json

from harness.encoding import MEGABYTE
from harness.errors import CassetteError
from harness.events import CASSETTE_FORMAT, Origin, Status, run_digest, worst
from harness.storage import git, layout
from harness.storage.cassette import Cassette
from harness.storage.compacting import Compactor, may_shrink
from harness.storage.format import CaseKey, CaseLines, Header, Stamp, parts_folder, stamp_of, untimed
from harness.storage.layout import Span, Stored

PART_BYTES = 45 * MEGABYTE
"""GitHub warns of a file over 50 MB and refuses one over 100."""
PLAIN_BYTES = MEGABYTE // 4
"""A smaller cassette is never compacted."""

_NOTHING = (0, 0)
_BUFFER = 1 << 18


@dataclass(slots=True)
class _Waiting:
    """A case without its lines, which stand one after the other in the spool. A run may have a million."""

    status: Status
    digest: str
    services: frozenset[str]
    stamp: Stamp | None
    start: int
    case_bytes: int
    interaction_bytes: int


class _Blocks(NamedTuple):
    """What must stand in one file: a case with its calls, or a text."""

    case: Span = _NOTHING
    text: Span = _NOTHING
    interactions: Span = _NOTHING


class CassetteWriter:
    """Cases wait in a nameless file, so memory does not grow with their size."""

    def __init__(self, path: Path, *, in_full: bool = False) -> None:
        """in_full: nothing is compacted, so that stock vcrpy plays every call."""
        if git.is_in_a_revision(path):
            raise CassetteError(f"Cannot write the cassette {path}, which is in git. Name a file with --cassette.")
        self.path = path
        self._in_full = in_full
        self._cases: dict[CaseKey, _Waiting] = {}
        self._service_sets: dict[frozenset[str], frozenset[str]] = {}
        """One copy of each, for all the cases that have it."""
        self._may_shrink: set[CaseKey] = set()
        self._origins: dict[CaseKey, Origin] = {}
        self._texts: dict[str, Span] = {}
        self._is_alone = False
        self._size = self._flushed = 0
        with self._explained():
            if path.is_dir():
                raise IsADirectoryError(0, "it is a folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            self._spool: IO[bytes] = tempfile.TemporaryFile(buffering=_BUFFER, dir=path.parent)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cases.clear()
        with contextlib.suppress(OSError):
            self._spool.close()

    def __contains__(self, key: CaseKey) -> bool:
        return key in self._cases

    def digest(self, key: CaseKey) -> str | None:
        return self._cases[key].digest if key in self._cases else None

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Keeps other writers out, so that what is read of the old cassette inside is what `save` replaces."""
        with contextlib.ExitStack() as held:
            if not self._is_alone:
                with self._explained():
                    held.enter_context(_locked(self.path))
                self._is_alone = True
                held.callback(setattr, self, "_is_alone", False)
            yield

    def add(self, case: CaseLines) -> None:
        """A case that is added again takes the place of the first."""
        try:
            (start, case_bytes), (_, interaction_bytes) = self._put(case.case), self._put(case.interactions)
        except OSError as error:
            raise self._failure(error) from error
        services = self._service_sets.setdefault(case.services, case.services)
        self._cases[case.key] = _Waiting(
            case.status, case.digest, services, case.stamp, start, case_bytes, interaction_bytes
        )
        if may_shrink(case.case, case.interactions):
            self._may_shrink.add(case.key)

    def rewrite(self, change: Callable[[CaseLines], CaseLines]) -> dict[str, str]:
        """Returns the new digest of each case that changed, by its old one."""
        digests = {}
        for key in list(self._cases):
            old = self._case(key)
            if (new := change(old)) != old:
                self.add(new)
                digests[old.digest] = new.digest
        return digests

    def keep_origins(self, old: Cassette, *, must_show: bool) -> None:
        """A case that is as it was, but for its latency, keeps its lines and origin, so that git sees no change.

        must_show: one case names this run even if none has changed, so that the cassette is known as this run's.
        """
        own = sorted(key for key, case in self._cases.items() if case.stamp is None)
        alike = [key for key in own if old.digest(key) == self.digest(key)]
        alike = [key for key in alike if untimed(old.lines(key)) == untimed(self._case(key))]
        for key in alike[1:] if must_show and alike == own else alike:
            before = old.lines(key)
            self.add(before._replace(services=self._cases[key].services, stamp=None))
            self._origins[key] = (before.stamp or old.header).origin

    def completed(self, header: Header) -> Header:
        """With the status and digest of the cases."""
        cases = self._cases.values()
        status, digest = worst({case.status for case in cases}), run_digest(case.digest for case in cases)
        return header.model_copy(update={"format": CASSETTE_FORMAT, "status": status, "digest": digest, "parts": []})

    def save(self, header: Header) -> Header:
        """Returns the header as written."""
        header, folder = self.completed(header), parts_folder(self.path)
        with self.alone(), self._explained():
            first, *others = _split(self._blocks(header))
            # Parts are named for what they hold and the first file goes last, so a kill leaves the old cassette whole.
            names = []
            for number, blocks in enumerate(others, 2):
                content = hashlib.sha256()
                for chunk in self._chunks(header, blocks):
                    content.update(chunk)
                names.append(f"{number}-{content.hexdigest()[:8]}.json")
                folder.mkdir(exist_ok=True)
                write_atomically(folder / names[-1], self._chunks(header, blocks))
            header = header.model_copy(update={"parts": names})
            write_atomically(self.path, self._chunks(header, first))
            for part in folder.glob(f"[0-9]*-{'[0-9a-f]' * 8}.json"):
                if part.name not in names:
                    part.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                folder.rmdir()
        return header

    def _blocks(self, header: Header) -> Iterator[_Blocks]:
        # A text may double in size twice as JSON, and a character takes up to four bytes.
        longest = PART_BYTES // 8
        compactor = Compactor(self._keep_text, lambda name: from_json(self._get(self._texts[name])), longest)
        split = self._split_cases(compactor)
        stamps: dict[tuple[frozenset[str], int], bytes] = {}
        shared: set[str] = set()
        for key in sorted(self._cases, key=layout.place_of):
            case = self._cases[key]
            if key in split:
                line, interactions, texts = compactor.settle(self._get(split[key]))
            else:
                (line, interactions), texts = self._lines(case), None
            stored = Stored(interactions.count(b"\n") + bool(interactions), texts)
            if len(line) + len(interactions) > PART_BYTES and not self._in_full:
                whole = b"\n".join((line, interactions)).decode()
                pieces = [self._keep_text(whole[at : at + longest]) for at in range(0, len(whole), longest)]
                stored, interactions = stored._replace(pieces=pieces), b""
                line = to_json({"id": key[0], "repeat": key[1], "status": case.status, "digest": case.digest})
            shared.update(texts or (), stored.pieces or ())
            origin = self._origins.get(key)
            if (alike := (case.services, id(case.stamp or origin))) not in stamps:
                stamp = case.stamp or stamp_of(header, case.services, origin)
                stamps[alike] = stamp.model_dump_json(exclude_none=True).encode()
            block, calls = layout.case_blocks(key, line, interactions, stamps[alike], stored)
            yield _Blocks(case=self._put(block), interactions=self._put(calls))
        for name in sorted(shared):
            yield _Blocks(text=self._put(layout.text_block(name, self._get(self._texts[name]))))

    def _split_cases(self, compactor: Compactor) -> dict[CaseKey, Span]:
        size = sum(case.case_bytes + case.interaction_bytes for case in self._cases.values())
        if self._in_full or size < PLAIN_BYTES:
            return {}
        cases = (self._case(key) for key in self._cases if key in self._may_shrink)
        return {case.key: self._put(compactor.split(case.case, case.interactions)) for case in cases}

    def _keep_text(self, text: str) -> str:
        if (name := layout.name_of_text(quoted := to_json(text))) not in self._texts:
            self._texts[name] = self._put(quoted)
        return name

    def _chunks(self, header: Header, blocks: list[_Blocks]) -> Iterator[bytes]:
        cases = (self._get(each.case) for each in blocks if each.case[1])
        texts = (self._get(each.text) for each in blocks if each.text[1])
        interactions = (self._get(each.interactions) for each in blocks if each.interactions[1])
        return layout.file_chunks(layout.header_fields(header, has_cases=bool(self._cases)), cases, texts, interactions)

    def _case(self, key: CaseKey) -> CaseLines:
        case = self._cases[key]
        with self._explained():
            return CaseLines(key, case.status, case.digest, *self._lines(case), case.services, case.stamp)

    def _lines(self, case: _Waiting) -> tuple[bytes, bytes]:
        both = self._get((case.start, case.case_bytes + case.interaction_bytes))
        return both[: case.case_bytes], both[case.case_bytes :]

    def _put(self, content: bytes) -> Span:
        self._size += self._spool.write(content)
        return self._size - len(content), len(content)

    def _get(self, span: Span) -> bytes:
        if sum(span) > self._flushed:
            self._spool.flush()
            self._flushed = self._size
        return layout.read_span(self._spool, span)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._failure(error) from error

    def _failure(self, error: OSError) -> CassetteError:
        way_out = "`harness resume` or `harness export RUN` then writes it" if self._size else "run the command again"
        return CassetteError(
            f"Cannot write the cassette {self.path}: {error.strerror}. What it held is unchanged, and finished "
            f"calls are in the log. Free some space or choose another --cassette; {way_out}."
        )


def _split(blocks: Iterable[_Blocks]) -> list[list[_Blocks]]:
    parts: list[list[_Blocks]] = [[]]
    size = 0
    for each in blocks:
        length = each.case[1] + each.text[1] + each.interactions[1]
        if size and size + length > PART_BYTES:
            parts.append([])
            size = 0
        parts[-1].append(each)
        size += length
    return parts


@contextlib.contextmanager
def _locked(cassette: Path) -> Iterator[None]:
    """Locks the folder: the cassette itself is replaced or absent, and a lock file would show in git."""
    if sys.platform == "win32":
        # Windows cannot lock a folder, but there a lock file is removed with its lock.
        with FileLock(cassette.with_name(f".{cassette.name}.lock")):
            yield
    else:
        import fcntl

        folder = os.open(cassette.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(folder, fcntl.LOCK_UN)
            os.close(folder)


def write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    _remove_abandoned_drafts(path.parent.absolute())
    draft = path.with_name(f".{path.name}.{os.getpid()}.{os.urandom(3).hex()}.draft")
    try:
        with draft.open("wb", _BUFFER) as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@functools.cache
def _remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(f".*.[0-9]*.{'[0-9a-f]' * 6}.draft"):
        import psutil

        writer = draft.name.split(".")[-3]
        if writer.isdigit() and not psutil.pid_exists(int(writer)):
            draft.unlink(missing_ok=True)

"""Collects cases as they finish, and writes them as a cassette: in a stable order, and all at once or not at all."""

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Self

from filelock import FileLock

from harness.encoding import MEGABYTE, text_hash
from harness.errors import CassetteError
from harness.events import Status, run_digest, worst
from harness.storage import format as layout
from harness.storage.format import CaseKey, CaseLines, Header

PART_BYTES = 45 * MEGABYTE
"""GitHub warns of a file over 50 MB and refuses one over 100."""


class CassetteWriter:
    """Cases wait in a nameless file, so memory does not grow with their size."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._spans: dict[CaseKey, tuple[int, int, int]] = {}
        self._digests: dict[CaseKey, str] = {}
        self._statuses: dict[CaseKey, Status] = {}
        self._is_alone = False
        self._size = 0
        with self._explained():
            if path.is_dir():
                raise IsADirectoryError(0, "it is a folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            self._spool: IO[bytes] = tempfile.TemporaryFile(buffering=MEGABYTE // 4, dir=path.parent)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._spool.close()

    def __contains__(self, key: CaseKey) -> bool:
        return key in self._spans

    def digest(self, key: CaseKey) -> str | None:
        return self._digests.get(key)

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
            self._spool.write(case.case + case.interactions)
        except OSError as error:
            raise self._failure(error) from error
        self._spans[case.key] = (self._size, len(case.case), len(case.interactions))
        self._size += len(case.case) + len(case.interactions)
        self._digests[case.key], self._statuses[case.key] = case.digest, case.status

    def rewrite(self, change: Callable[[CaseLines], CaseLines]) -> dict[str, str]:
        """Returns the new digest of each case that changed, by its old one."""
        digests = {}
        for key, (start, line, length) in list(self._spans.items()):
            with self._explained():
                lines = self._read(start, line), self._read(start + line, length)
            old = CaseLines(key, self._statuses[key], self._digests[key], *lines)
            if (new := change(old)) != old:
                self._spool.seek(self._size)
                self.add(new)
                digests[old.digest] = new.digest
        return digests

    def completed(self, header: Header) -> Header:
        """With the status and digest of the cases."""
        status, digest = worst(set(self._statuses.values())), run_digest(self._digests.values())
        return header.model_copy(update={"status": status, "digest": digest})

    def save(self, header: Header) -> Header:
        """Returns the header as written."""
        header = self.completed(header)
        first, *others = self._split()
        # Parts are named for what they hold and the first file goes last, so a kill leaves the old cassette whole.
        edition = text_hash(header.digest, header.origin.run_id)[:8]
        names = [f"{number}-{edition}.json" for number in range(2, len(others) + 2)]
        folder = layout.parts_folder(self.path)
        with self.alone(), self._explained():
            for name, keys in zip(names, others, strict=True):
                folder.mkdir(exist_ok=True)
                self._write(folder / name, header.model_copy(update={"parts": []}), keys)
            header = header.model_copy(update={"parts": names})
            self._write(self.path, header, first)
            for part in folder.glob(f"[0-9]*-{'[0-9a-f]' * 8}.json"):
                if part.name not in names:
                    part.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                folder.rmdir()
        return header

    def _split(self) -> list[list[CaseKey]]:
        parts: list[list[CaseKey]] = [[]]
        size = 0
        for key in sorted(self._spans):
            _, line, interactions = self._spans[key]
            if size and size + line + interactions > PART_BYTES:
                parts.append([])
                size = 0
            parts[-1].append(key)
            size += line + interactions
        return parts

    def _write(self, path: Path, header: Header, keys: list[CaseKey]) -> None:
        spans = [self._spans[key] for key in keys]
        cases = (self._read(start, line) for start, line, _ in spans)
        interactions = (self._read(start + line, length) for start, line, length in spans if length)
        write_atomically(path, file_chunks(header, cases, interactions))

    def _read(self, start: int, length: int) -> bytes:
        self._spool.seek(start)
        return self._spool.read(length)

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


def file_chunks(header: Header, cases: Iterable[bytes], interactions: Iterable[bytes]) -> Iterator[bytes]:
    yield b"%b\n%b%b,\n" % (layout.OPENING, layout.HEADER, header.model_dump_json().encode())
    for opening, lines in ((layout.CASES, cases), (layout.INTERACTIONS, interactions)):
        yield opening
        separator = b"\n"
        for line in lines:
            yield separator + line
            separator = layout.SEPARATOR
        yield b"\n"
    yield layout.CLOSING + b"\n"


def write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    _remove_abandoned_drafts(path.parent.absolute())
    draft = path.with_name(f".{path.name}.{os.getpid()}.{os.urandom(3).hex()}.draft")
    try:
        with draft.open("wb") as file:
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

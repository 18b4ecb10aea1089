"""A run's own append-only files beside the log, so that a run never holds the log itself."""

import contextlib
import os
import sys
import threading
from datetime import datetime, timedelta
from pathlib import Path
from time import time_ns
from typing import Any, BinaryIO, cast

from filelock import FileLock

from harness.encoding import MEGABYTE
from harness.errors import LogError
from harness.events import LOG_FORMAT, CallFinished, Event
from harness.services.secrets import Secrets

SEGMENT_BYTES = 2 * MEGABYTE
"""Bounds the smallest step of a fold, and what a query during a run reads again."""
_BUFFERED_BYTES = MEGABYTE // 2
_WRITER_BITS = 32
"""Each writer of a run numbers its events from `writer << 32`. read_journal.sql relies on it."""
_BODIES = {"request", "response", "answer"}
READ_BY_A_REPLAY = {"target", "request", "headers", "response"}
"""A call's stored copy comes masked, with the names that a replay restores its secrets by."""


def now_us() -> int:
    """The real time, by which runs are ordered, even where a suite has frozen the clock or moved it."""
    if (machine := sys.modules.get("time_machine")) and machine.escape_hatch.is_travelling():
        return int(machine.escape_hatch.time.time_ns()) // 1000
    if freezer := sys.modules.get("freezegun.api"):
        return int(freezer.real_time_ns()) // 1000
    return time_ns() // 1000


def now() -> datetime:
    """`now_us` in UTC, with no zone."""
    return datetime(1970, 1, 1) + timedelta(microseconds=now_us())


def journal_folder(store: Path) -> Path:
    return store.with_name(store.name + ".journal")


def new_run_id() -> str:
    return os.urandom(6).hex()


def run_lock(folder: Path, journal: str) -> FileLock:
    """Held while a journal is written. The system releases it when the process dies, however it dies."""
    return FileLock(folder / f"{journal}.lock", thread_local=False)


def without_secrets[E: Event](event: E, secrets: Secrets | None, left_out: set[str] | None = None) -> tuple[E, bytes]:
    """The event as it is logged, and its JSON."""
    line = event.__pydantic_serializer__.to_json(event, exclude_none=True, exclude=left_out)
    if secrets is None:
        return event, line
    is_a_call = type(event) is CallFinished
    if not is_a_call and (said := _free_text(vars(event))):
        secrets.add_shapes(said)
    if secrets.appear_in(line, or_masks=not is_a_call):
        cleaned = secrets.remove_within(event.model_dump(exclude=READ_BY_A_REPLAY))
        event = cast(E, event.model_validate(event.model_dump(include=READ_BY_A_REPLAY) | cleaned))
        line = event.__pydantic_serializer__.to_json(event, exclude_none=True, exclude=left_out)
    return event, line


def _free_text(fields: dict[str, Any]) -> str:
    expected, actual, message = fields.get("expected"), fields.get("actual"), fields.get("message")
    if actual == expected and not message:
        return expected or ""
    return f"{expected or ''} {actual or ''} {message or ''}"


class Journal:
    """`append` never raises, so no case can swallow a full disk: `check` does."""

    in_the_log: frozenset[str] = frozenset()
    """The hashes of bodies that need not be written again. No prune runs while a journal is open."""

    def __init__(
        self, store: Path, run_id: str, *, secrets: Secrets | None = None, clock_us: int | None = None, writer: int = 0
    ) -> None:
        """writer: tells apart the processes that write one run. Writer 0 logs its start."""
        self._secrets = secrets
        self._folder = journal_folder(store)
        self._name = f"{run_id}.w{writer}" if writer else run_id
        self._clock_us = clock_us
        self._line = f'{{"run_id":"{run_id}","format":{LOG_FORMAT},"seq":%d,"logged_at":%d,%b\n'.encode()
        self._mutex = threading.Lock()
        self._lines: list[bytes] = []
        self._buffered = 0
        self._seq = writer << _WRITER_BITS
        self._size = 0
        self.segments: list[Path] = []
        """The last is being written. A fold may have taken the others."""
        self._failure: OSError | None = None
        self.way_out = "run the command again"
        """What to do about a full disk, once there is space."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._lock = run_lock(self._folder, self._name)
            self._lock.acquire()
            self._file = self._next_segment()
        except OSError as error:
            raise LogError(
                f"Cannot write the log's journal in {self._folder}: {error.strerror}. "
                "Free some space or make the folder writable and run the command again, or choose another log with "
                "--store."
            ) from error

    def append[E: Event](self, event: E) -> E:
        """Every event passes here, and is returned as it was logged: without secrets."""
        event, line = without_secrets(event, self._secrets, _BODIES if self._is_in_the_log(event) else None)
        self.write(line)
        return event

    def write(self, line: bytes) -> None:
        """Takes an event that `append` has made ready."""
        with self._mutex:
            self._lines.append(self._line % (self._seq, self._clock_us or now_us(), line[1:]))
            self._seq += 1
            self._buffered += len(line)
        if self._buffered > _BUFFERED_BYTES:
            self.flush()

    def flush(self, *, ends_segment: bool = False) -> None:
        """After this, `kill -9` loses nothing that was appended."""
        with self._mutex:
            pending = memoryview(b"".join(self._lines))
            self._lines.clear()
            self._buffered = 0
            try:
                while pending and self._failure is None:
                    written = self._file.write(pending)
                    self._size += written
                    pending = pending[written:]
                if (ends_segment or self._size > SEGMENT_BYTES) and self._failure is None:
                    self.sync()
                    self._file.close()
                    self._file = self._next_segment()
            except OSError as error:
                self._failure = error

    def sync(self) -> None:
        """After this, a power cut loses nothing either. It is slow, so a thread calls it now and then."""
        # The segment may be closed meanwhile; the next sync takes the new one.
        with contextlib.suppress(OSError, ValueError):
            os.fsync(self._file.fileno())

    def check(self) -> None:
        if self._failure is not None:
            raise LogError(
                f"Cannot write the log's journal in {self._folder}: {self._failure.strerror}. "
                f"Free some space, then {self.way_out}."
            ) from self._failure

    def close(self) -> None:
        self.in_the_log = frozenset()
        self.flush()
        self._file.close()
        self._lock.release()

    def discard(self) -> None:
        self._file.close()
        for segment in self.segments:
            segment.unlink(missing_ok=True)
        self._lock.release()

    def _is_in_the_log(self, event: Event) -> bool:
        held = self.in_the_log
        return type(event) is CallFinished and event.request_hash in held and event.response_hash in held

    def _next_segment(self) -> BinaryIO:
        self._size = 0
        self.segments.append(self._folder / f"{self._name}.{len(self.segments) + 1:06}.jsonl")
        return self.segments[-1].open("wb", buffering=0)

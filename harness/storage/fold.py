"""Moves journals into the log, by run and sequence number, so that folding twice is harmless."""

import contextlib
import logging
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import duckdb
from filelock import Timeout

from harness.encoding import MEGABYTE
from harness.errors import LogError
from harness.events import LOG_FORMAT
from harness.storage import database
from harness.storage.database import Connection
from harness.storage.journal import SEGMENT_BYTES, journal_folder, now_us, run_lock

logger = logging.getLogger("harness")

_STEPS = 16
_LARGEST_STEP = 32 * MEGABYTE

# Threads share one DuckDB instance, so its file lock does not keep them apart.
_folding = threading.Lock()


class _Segment(NamedTuple):
    """What is kept of one that has been read. Its lines would add a whole step to the fold's memory."""

    format: int
    is_cut: bool


def segments(store: Path) -> list[Path]:
    return sorted(journal_folder(store).glob("*.jsonl"))


def fold(store: Path, *, patience: float) -> None:
    """Brings the log up to date with every journal, running or not. Raises LogHeld if it cannot get the file."""

    def update(connection: Connection) -> None:
        database.finish_creating(connection, store)
        if not database.views_are_current(connection, store):
            database.upgrade(connection)
        fold_into(connection, store)

    try:
        if not store.exists():
            database.create(store)
        with _folding:
            database.frugally(lambda: database.connect(store, read_only=False, patience=patience), update)
    except (OSError, duckdb.Error) as error:
        raise LogError(
            f"Cannot update the log {store}: {str(error).splitlines()[0]}\n"
            f"Its events are kept in {journal_folder(store)}. Free some space or make it writable, then try again."
        ) from error


def logged_bodies(store: Path, cassette: str) -> frozenset[str]:
    """The hashes of those that the cassette's latest runs left in the log. None if it cannot be asked at once."""
    sql = """
        SELECT string_agg(hash, ' ') FROM bodies WHERE hash IN (
            SELECT unnest([request_hash, response_hash]) FROM events WHERE type = 'CallFinished' AND run_id IN (
                SELECT run_id FROM events WHERE seq = 0 AND (data ->> 'cassette') = ? ORDER BY logged_at DESC LIMIT 2
            )
        )
    """
    if store.exists():
        with contextlib.suppress(LogError, duckdb.Error), database.connect(store, read_only=True, patience=0) as log:
            [(hashes,)] = log.execute(sql, [cassette]).fetchall()
            return frozenset((hashes or "").split())
    return frozenset()


def fold_into(connection: Connection, store: Path) -> None:
    folder = journal_folder(store)
    is_open = {journal: _is_open(folder, journal) for journal in dict.fromkeys(map(_journal_of, segments(store)))}
    # Listed again after the locks are tried: until then a run could still add a segment, or a writer.
    listed = segments(store)
    running = {_run_of(file) for file in listed if is_open.get(_journal_of(file), True)}
    files = [file for file in listed if _journal_of(file) in is_open]
    last_of_run = {_run_of(file): file for file in files}
    last_of_journal = {_journal_of(file): file for file in files}
    for batch in _batches(files):
        read = _insert_sound_lines(connection, batch)
        if any(segment.format == 1 for segment in read.values()):
            database.add_missing_answers(connection)
        if ended := {_run_of(file) for file in read if file == last_of_run[_run_of(file)]} - running:
            parameters = {"runs": ",".join(ended), "now": now_us()}
            connection.execute(database.sql_file("abandon.sql"), parameters)
        for file, segment in read.items():
            run_id, journal = _run_of(file), _journal_of(file)
            is_last = file == last_of_journal[journal]
            if is_last and run_id in running:
                continue
            if segment.is_cut:
                logger.warning(
                    "%s ends in half an event, which was dropped. `harness resume %s` finishes the run.", file, run_id
                )
            file.unlink()
            if is_last:
                with contextlib.suppress(OSError):
                    (folder / f"{journal}.lock").unlink()


def _run_of(segment: Path) -> str:
    return segment.name.partition(".")[0]


def _journal_of(segment: Path) -> str:
    """A run has a journal for each process that writes it."""
    return segment.stem.rpartition(".")[0]


def _is_open(folder: Path, journal: str) -> bool:
    try:
        with run_lock(folder, journal).acquire(blocking=False):
            return False
    except Timeout:
        return True


def _batches(files: list[Path]) -> Iterator[list[Path]]:
    """An import can leave thousands of tiny journals, and a statement for each would scan the log as often."""
    batch: list[Path] = []
    size = 0
    # Small steps keep an ordinary run's memory low; large ones keep a huge run from scanning the log too often.
    full = min(max(len(files) * SEGMENT_BYTES // _STEPS, 3 * SEGMENT_BYTES), _LARGEST_STEP)
    for file in files:
        with _unless_taken_back():
            size += file.stat().st_size
            batch.append(file)
        if size >= full:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _unless_taken_back() -> contextlib.suppress:
    """An import that fails takes its journal back."""
    return contextlib.suppress(FileNotFoundError)


def _format_of(file: Path, lines: bytes) -> int:
    stated = lines[:80].partition(b'"format":')[2].partition(b",")[0]
    version = int(stated) if stated.isdigit() else LOG_FORMAT
    if version > LOG_FORMAT:
        raise LogError(f"The journal {file} has format {version}; this release reads up to {LOG_FORMAT}. Upgrade it.")
    return version


def _insert_sound_lines(connection: Connection, batch: list[Path]) -> dict[Path, _Segment]:
    read: dict[Path, _Segment] = {}

    def whole_lines(file: Path) -> bytes:
        with _unless_taken_back():
            content = file.read_bytes()
            end = content.rfind(b"\n") + 1
            read[file] = _Segment(_format_of(file, content), is_cut=end < len(content))
            return content[:end]
        return b""

    if _insert(connection, list(map(_run_of, batch)), map(whole_lines, batch)):
        return read
    for file in batch:
        lines = whole_lines(file)
        if _insert(connection, [_run_of(file)], [lines]):
            continue
        kept = shutil.copyfile(file, file.with_suffix(".damaged"))
        logger.warning(
            "%s is damaged at line %s. Its other events are in the log, and a copy is in %s. "
            "`harness resume` repeats any call that was lost.",
            file,
            ", ".join(map(str, _insert_around_damage(connection, _run_of(file), lines.splitlines(True))[:5])),
            kept.name,
        )
    return read


def _insert_around_damage(connection: Connection, run_id: str, lines: list[bytes], first: int = 1) -> list[int]:
    """Halves what DuckDB refuses, so that one bad line does not cost a run its other calls. Returns the bad lines."""
    if not any(f'"{run_id}"'.encode() in line for line in lines):
        return list(range(first, first + len(lines)))
    if _insert(connection, [run_id], lines):
        return []
    if not (half := len(lines) // 2):
        return [first]
    earlier = _insert_around_damage(connection, run_id, lines[:half], first)
    return earlier + _insert_around_damage(connection, run_id, lines[half:], first + half)


def _insert(connection: Connection, run_ids: list[str], pieces: Iterable[bytes]) -> bool:
    """Returns False, with nothing inserted, if a line is not an event."""
    # A copy, since a journal may be growing, and DuckDB reads `*` and `[` in a path as a pattern.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "events.jsonl")
        with copy.open("wb") as file:
            longest = max(map(file.write, pieces), default=0)
        parameters = {"runs": ",".join(run_ids), "path": str(copy), "longest": longest + 1024}
        connection.begin()
        try:
            connection.execute(database.sql_file("read_journal.sql"), parameters)
            connection.execute(database.sql_file("fold.sql"))
        except duckdb.InvalidInputException, duckdb.ConstraintException, duckdb.ConversionException:
            connection.rollback()
            return False
    connection.commit()
    return True

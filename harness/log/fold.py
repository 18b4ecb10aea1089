"""Moves journals into the log, by run and sequence number, so that folding twice is harmless."""

import contextlib
import json
import logging
import tempfile
import threading
import time
from itertools import groupby
from pathlib import Path

import duckdb
from filelock import Timeout

from harness.errors import LogError
from harness.events import FORMAT
from harness.log import database
from harness.log.database import Connection
from harness.log.journal import journal_folder, run_lock

logger = logging.getLogger("harness")

# Threads share one DuckDB instance, so its file lock does not keep them apart.
_folding = threading.Lock()


def segments(store: Path) -> list[Path]:
    return sorted(journal_folder(store).glob("*.jsonl"))


def fold(store: Path, *, patience: float) -> None:
    """Brings the log up to date with every journal, running or not. Raises LogHeld if it cannot get the file."""
    try:
        if not store.exists():
            database.create(store)
        with _folding, database.connect(store, read_only=False, patience=patience) as connection:
            if not database.views_are_current(connection, store):
                database.install_views(connection)
            fold_into(connection, store)
    except (OSError, duckdb.Error) as error:
        raise LogError(
            f"Cannot update the log {store}: {str(error).splitlines()[0]}\n"
            f"Its events are kept in {journal_folder(store)}. Free some space or make it writable, then try again."
        ) from error


def fold_into(connection: Connection, store: Path) -> None:
    folder = journal_folder(store)
    for run_id, _ in groupby(segments(store), key=lambda path: path.name.partition(".")[0]):
        lock = run_lock(folder, run_id)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            running = True
        else:
            running = False
        try:
            # Listed after the lock is tried: until then the run could still add a segment.
            _fold_run(connection, run_id, sorted(folder.glob(f"{run_id}.*.jsonl")), running=running)
        finally:
            lock.release()
        if not running:
            with contextlib.suppress(OSError):
                Path(lock.lock_file).unlink()


def _fold_run(connection: Connection, run_id: str, files: list[Path], *, running: bool) -> None:
    for file in files:
        last = file == files[-1]
        lines, newline, torn = file.read_bytes().rpartition(b"\n")
        if newline:
            _check_format(file, lines)
            try:
                _insert(connection, run_id, lines)
            except duckdb.InvalidInputException:
                connection.rollback()
                _insert(connection, run_id, _set_damage_aside(file, lines))
        if running and last:
            return
        if torn:
            logger.warning(
                "%s ends in half an event, which was dropped. `harness resume %s` finishes the run.", file, run_id
            )
        if last:
            connection.execute(database.sql_file("abandon.sql"), {"run": run_id, "now": time.time_ns() // 1000})
        file.unlink()


def _check_format(file: Path, lines: bytes) -> None:
    version = lines[:80].partition(b'"format":')[2].partition(b",")[0]
    if version.isdigit() and int(version) > FORMAT:
        raise LogError(f"The journal {file} has format {int(version)}; this release reads up to {FORMAT}. Upgrade it.")


def _insert(connection: Connection, run_id: str, lines: bytes) -> None:
    # A copy, since a journal may be growing, and DuckDB reads `*` and `[` in a path as a pattern.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "events.jsonl")
        copy.write_bytes(lines)
        connection.begin()
        connection.execute(
            database.sql_file("read_journal.sql"), {"run": run_id, "path": str(copy), "longest": len(lines) + 1024}
        )
    connection.execute(database.sql_file("fold.sql"))
    connection.commit()


def _set_damage_aside(file: Path, lines: bytes) -> bytes:
    """Returns the sound lines, so that one bad line does not cost a run its other calls."""
    sound, damaged = [], []
    for number, line in enumerate(lines.split(b"\n"), 1):
        try:
            json.loads(line.decode())["seq"]
        except (ValueError, LookupError, TypeError):
            damaged.append(number)
        else:
            sound.append(line)
    kept = file.with_suffix(".damaged")
    kept.write_bytes(lines)
    logger.warning(
        "%s is damaged at line %s. Its other events are in the log, and a copy is in %s. "
        "`harness resume` repeats any call that was lost.",
        file,
        ", ".join(map(str, damaged[:5])),
        kept.name,
    )
    return b"\n".join(sound)

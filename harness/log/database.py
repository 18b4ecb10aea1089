"""Opens the DuckDB file, and keeps its tables and views in step with the SQL in store/."""

import functools
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import duckdb
from filelock import FileLock

from harness.encoding import text_hash
from harness.errors import LogError
from harness.events import FORMAT
from harness.log.journal import journal_folder
from harness.paths import BUNDLED

Connection = duckdb.DuckDBPyConnection
T = TypeVar("T")

_FRUGAL_MEMORY = "320MB"
_NO_LIMITS = "RESET threads; RESET memory_limit"

_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    # Gives memory back at once, which takes a tenth off a run's peak.
    "allocator_flush_threshold": "1MB",
    "allocator_bulk_deallocation_flush_threshold": "1MB",
    "python_enable_replacements": False,
    # The oldest storage with zstd, so that DuckDB clients from 1.2 on open the file.
    "storage_compatibility_version": "v1.2.0",
}


class LogHeld(LogError):
    pass


def sql_file(name: str) -> str:
    return (BUNDLED / "store" / name).read_text(encoding="utf-8")


@functools.cache
def _views() -> tuple[str, str]:
    files = sorted((BUNDLED / "store" / "views").glob("*.sql"))
    script = "\n".join(file.read_text(encoding="utf-8") for file in files)
    return script, text_hash(script)


def connect(store: Path, *, read_only: bool, patience: float) -> Connection:
    """Waits up to `patience` seconds for whoever holds the file."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return duckdb.connect(store.absolute(), read_only=read_only, config=_CONFIG)
        except duckdb.Error as error:
            cause = str(error).splitlines()[0]
            held = isinstance(error, duckdb.ConnectionException) or any(
                sign in cause for sign in ("set lock", "already open", "another process", "already attached")
            )
            if not held:
                raise LogError(f"Cannot open the log {store}: {cause}\nRepair or move it, or use --store.") from error
            if time.monotonic() >= deadline:
                raise LogHeld(
                    f"The log {store} is held by another program. Close that connection and try again; "
                    f"runs keep their events in the journal meanwhile.\n{cause.partition('. See also')[0]}"
                ) from error
        time.sleep(random.uniform(0.02, 0.1))


def frugally(connection: Callable[[], Connection], work: Callable[[Connection], T]) -> T:
    """Left alone, DuckDB keeps what it touches in most of the machine's memory. Work that needs more is done again."""
    try:
        with connection() as limited:
            limited.execute(f"SET threads = 1; SET memory_limit = '{_FRUGAL_MEMORY}'")
            done = work(limited)
            limited.execute(_NO_LIMITS)
            return done
    except (duckdb.OutOfMemoryException, duckdb.FatalException, duckdb.TransactionException):
        with connection() as free:
            free.execute(_NO_LIMITS)
            return work(free)


def create(store: Path) -> None:
    """Builds the file under another name, so that a kill never leaves half a log."""
    draft = journal_folder(store) / "new.duckdb"
    with FileLock(draft.with_suffix(".creating")):
        if store.exists():
            return
        draft.unlink(missing_ok=True)
        draft.with_name(draft.name + ".wal").unlink(missing_ok=True)
        with duckdb.connect(draft.absolute(), config=_CONFIG) as connection:
            _build(connection)
        draft.replace(store)


def in_memory() -> Connection:
    connection = duckdb.connect(config=_CONFIG)
    _build(connection)
    return connection


def views_are_current(connection: Connection, store: Path) -> bool:
    try:
        [(version, views)] = connection.execute("SELECT format, views FROM log_format").fetchall()
    except duckdb.CatalogException:
        raise LogError(f"{store} is a DuckDB file, but not a harness log. Choose another with --store.") from None
    if version > FORMAT:
        raise LogError(f"The log {store} has format {version}; this release reads up to {FORMAT}. Upgrade it.")
    return bool(views == _views()[1])


def install_views(connection: Connection) -> None:
    script, version = _views()
    connection.execute(f"BEGIN; {script}; UPDATE log_format SET views = '{version}'; COMMIT")


def _build(connection: Connection) -> None:
    connection.execute(f"BEGIN; {sql_file('tables.sql')}; INSERT INTO log_format VALUES ({FORMAT}, ''); COMMIT")
    install_views(connection)

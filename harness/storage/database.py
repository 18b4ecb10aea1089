"""Opens the DuckDB file, and keeps its tables and views in step with the SQL of store/ and of the bundled suites."""

import functools
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
from filelock import FileLock
from pydantic_core import to_json

from harness.clock import monotonic
from harness.encoding import text_hash
from harness.errors import LogError
from harness.events import LOG_FORMAT
from harness.manifest import bundled_manifest
from harness.project import BUNDLED
from harness.services.service import Request, Response, model_fields
from harness.storage.journal import journal_folder

Connection = duckdb.DuckDBPyConnection

_STORAGE = "v1.2.0"
"""The oldest with zstd, so that DuckDB clients from 1.2 on open the file."""
_FRUGAL_MEMORY = "320MB"
_NO_LIMITS = "RESET threads; RESET memory_limit"

_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    # Gives memory back at once, which takes a tenth off a run's peak.
    "allocator_flush_threshold": "1MB",
    "allocator_bulk_deallocation_flush_threshold": "1MB",
    "python_enable_replacements": False,
    "storage_compatibility_version": _STORAGE,
}


class LogHeld(LogError):
    pass


def sql_file(name: str) -> str:
    return (BUNDLED / "store" / name).read_text(encoding="utf-8")


def view_files() -> list[Path]:
    """The SQL that every log holds, so that any DuckDB client can use it: the core's, then the bundled suites'."""
    suites = bundled_manifest()
    return [*sorted((BUNDLED / "store" / "views").glob("*.sql")), *(Path(suites.folder, name) for name in suites.views)]


def label_rows(views: list[str]) -> str:
    """A query for the case labels that these views give."""
    columns = ", ".join(f"{column}::VARCHAR AS {column}" for column in ("run_id", "case_id", "label", "value"))
    quoted = (view.replace('"', '""') for view in views)
    return " UNION ALL ".join(f'SELECT {columns} FROM "{view}"' for view in quoted)


@functools.cache
def _views() -> tuple[str, str]:
    script = "\n".join(file.read_text(encoding="utf-8") for file in view_files())
    script += f"CREATE OR REPLACE VIEW case_labels AS {label_rows(bundled_manifest().labels)}"
    return script, text_hash(script)


def connect(store: Path, *, read_only: bool, patience: float) -> Connection:
    """Waits up to `patience` seconds for whoever holds the file."""
    deadline = monotonic() + patience
    while True:
        try:
            before = _file_id(store)
            connection = duckdb.connect(store.absolute(), read_only=read_only, config=_CONFIG)
            if before in (None, _file_id(store)):
                return connection
            # `rewrite` replaced the file meanwhile, and what went into the old one would be lost.
            connection.close()
        except duckdb.Error as error:
            cause = str(error).splitlines()[0]
            held = isinstance(error, duckdb.ConnectionException) or any(
                sign in cause for sign in ("set lock", "already open", "another process", "already attached")
            )
            if not held:
                raise LogError(f"Cannot open the log {store}: {cause}\nRepair or move it, or use --store.") from error
            if monotonic() >= deadline:
                raise LogHeld(
                    f"The log {store} is held by another program. Close that connection and try again; "
                    f"runs keep their events in the journal meanwhile.\n{cause.partition('. See also')[0]}"
                ) from error
        time.sleep(random.uniform(0.02, 0.1))


def _file_id(path: Path) -> int | None:
    return path.stat().st_ino if path.exists() else None


def frugally[T](connection: Callable[[], Connection], work: Callable[[Connection], T]) -> T:
    """Left alone, DuckDB keeps what it touches in most of the machine's memory. Work that needs more is done again."""
    try:
        with connection() as limited:
            limited.execute(f"SET threads = 1; SET memory_limit = '{_FRUGAL_MEMORY}'")
            done = work(limited)
            limited.execute(_NO_LIMITS)
            return done
    except duckdb.OutOfMemoryException, duckdb.FatalException, duckdb.TransactionException:
        with connection() as free:
            free.execute(_NO_LIMITS)
            return work(free)


def create(store: Path) -> None:
    """Builds the file under another name, so that neither a kill nor a full disk leaves half a log."""
    draft, write_ahead = _draft_files(store)
    with FileLock(draft.with_suffix(".creating")):
        if store.exists():
            return
        draft.unlink(missing_ok=True)
        write_ahead.unlink(missing_ok=True)
        try:
            with duckdb.connect(draft.absolute(), config=_CONFIG) as connection:
                _build(connection)
                # Closing would do this too, but would keep quiet about a full disk.
                connection.execute("CHECKPOINT")
            draft.replace(store)
        finally:
            draft.unlink(missing_ok=True)
            write_ahead.unlink(missing_ok=True)


def rewrite(connection: Connection, store: Path) -> None:
    """Replaces the log by a copy, and closes the connection. DuckDB would keep freed space, and the bytes in it."""
    draft = (file := store.resolve()).with_name(f"{file.name}.draft")
    drafts = (draft, draft.with_name(f"{draft.name}.wal"))
    [(name,)] = connection.execute("SELECT current_database()").fetchall()
    quoted_name, quoted_draft = name.replace('"', '""'), str(draft).replace("'", "''")
    try:
        for left in drafts:
            left.unlink(missing_ok=True)
        # The first checkpoint empties the old file's write-ahead log, which would be applied to the new one.
        connection.execute(f"""
            CHECKPOINT; ATTACH '{quoted_draft}' AS "the copy" (TYPE duckdb, STORAGE_VERSION '{_STORAGE}');
            COPY FROM DATABASE "{quoted_name}" TO "the copy"; CHECKPOINT "the copy"; DETACH "the copy"
        """)
        shutil.copymode(file, draft)
        if sys.platform == "win32":
            connection.close()  # It replaces no open file.
        draft.replace(file)
        connection.close()
    finally:
        for left in drafts:
            left.unlink(missing_ok=True)


def finish_creating(connection: Connection, store: Path) -> None:
    """On a full disk, the first release left a log with no tables, and its draft's write-ahead file."""
    _, write_ahead = _draft_files(store)
    if write_ahead.exists() and not connection.execute("FROM duckdb_tables()").fetchall():
        _build(connection)
        write_ahead.unlink()


def _draft_files(store: Path) -> tuple[Path, Path]:
    return journal_folder(store) / "new.duckdb", journal_folder(store) / "new.duckdb.wal"


def in_memory() -> Connection:
    connection = duckdb.connect(config=_CONFIG)
    _build(connection)
    return connection


def views_are_current(connection: Connection, store: Path) -> bool:
    try:
        [(version, views)] = connection.execute("SELECT format, views FROM log_format").fetchall()
    except duckdb.CatalogException:
        raise LogError(f"{store} is a DuckDB file, but not a harness log. Choose another with --store.") from None
    if version > LOG_FORMAT:
        raise LogError(f"The log {store} has format {version}; this release reads up to {LOG_FORMAT}. Upgrade it.")
    return bool(version == LOG_FORMAT and views == _views()[1])


def upgrade(connection: Connection) -> None:
    """Brings the tables of an older log to this format, and its views to this release's."""
    [(version,)] = connection.execute("SELECT format FROM log_format").fetchall()
    if version == 1:
        connection.begin()
        connection.execute(sql_file("upgrade_to_2.sql"))
        connection.execute(sql_file("answers.sql"))
        add_missing_answers(connection)
        connection.commit()
    _install_views(connection)


def add_missing_answers(connection: Connection) -> None:
    """Format 1 kept a model's reply only as its body."""
    lacking = """
        SELECT response_hash, target, text FROM bodies JOIN (
            SELECT DISTINCT response_hash, target FROM events
            WHERE format = 1 AND type = 'CallFinished' AND kind = 'chat'
        ) ON hash = response_hash ANTI JOIN answers USING (response_hash)
    """
    with tempfile.TemporaryDirectory() as folder:
        path, longest = Path(folder, "answers.jsonl"), 1
        with path.open("wb") as file:
            found = connection.execute(lacking)
            while rows := found.fetchmany(1024):
                for response_hash, target, body in rows:
                    if fields := model_fields(Request("chat", "", target, "{}"), Response(200, body)):
                        row = {"response_hash": response_hash, "model": fields["model"], **fields["answer"]}
                        longest = max(longest, file.write(to_json(row) + b"\n"))
        columns = dict(connection.execute("SELECT column_name, column_type FROM (DESCRIBE answers)").fetchall())
        read = f"read_json(?, format = 'newline_delimited', maximum_object_size = ?, columns = {columns})"
        connection.execute(f"INSERT INTO answers FROM {read}", [str(path), longest + 1024])


def _install_views(connection: Connection) -> None:
    script, version = _views()
    connection.execute(f"BEGIN; {script}; UPDATE log_format SET views = '{version}'; COMMIT")


def _build(connection: Connection) -> None:
    tables = sql_file("tables.sql") + sql_file("answers.sql")
    connection.execute(f"BEGIN; {tables}; INSERT INTO log_format VALUES ({LOG_FORMAT}, ''); COMMIT")
    _install_views(connection)

"""Read-only access to the log."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import duckdb

from harness.errors import HarnessError, LogError
from harness.events import RunInfo
from harness.storage import database
from harness.storage.database import Connection
from harness.storage.fold import fold, segments
from harness.storage.project_views import ProjectViews

PATIENCE = 8.0
"""Seconds that a reader waits for the file. Our own folds are far shorter."""


class Rows(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]

    def dicts(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def column_names(result: Connection) -> list[str]:
    return [column[0] for column in result.description]


def in_batches(result: Connection) -> Iterator[tuple[Any, ...]]:
    while batch := result.fetchmany(1024):
        yield from batch


class Log:
    """An open log. It keeps runs from folding their journals, so close it soon."""

    def __init__(self, connection: Connection, name: str) -> None:
        self.connection = connection
        self.name = name
        self._variables: list[str] = []
        self._narrow = False
        self._project_views = ProjectViews(connection)
        self._project_views.warn()

    @staticmethod
    def exists(store: Path) -> bool:
        return store.exists() or bool(segments(store))

    @classmethod
    def open(cls, store: Path, *, patience: float = PATIENCE) -> Self:
        """Folds every journal first: the answer is current, or there is an error."""
        if segments(store):
            fold(store, patience=patience)
        elif not store.exists():
            raise LogError(f"There is no log at {store}. Record, replay or import a run, or name a log with --store.")
        connection = database.connect(store, read_only=True, patience=patience)
        try:
            if database.views_are_current(connection, store):
                return cls(connection, str(store))
        except LogError:
            connection.close()
            raise
        connection.close()
        fold(store, patience=patience)
        return cls(database.connect(store, read_only=True, patience=patience), str(store))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with self.connection:
            if isinstance(error, duckdb.Error):
                # The project's labels are the only SQL of a user's that our own queries read.
                self._project_views.check_labels()

    def select(self, sql: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> Rows:
        """Runs our own SQL."""
        result = self.connection.execute(sql, parameters)
        return Rows(column_names(result), result.fetchall())

    def stream(self, sql: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> Iterator[dict[str, Any]]:
        """As `select`, a row at a time."""
        with self.connection.cursor() as cursor:
            columns = column_names(cursor.execute(sql, parameters))
            yield from (dict(zip(columns, row, strict=True)) for row in in_batches(cursor))

    def query(self, sql: str, /, **variables: object) -> Rows:
        """Runs anyone's SQL: one SELECT that can write nothing and read no file. It sees `getvariable(name)`."""
        with self.confined(variables):
            return self.select("FROM query(?)", [sql])

    @contextlib.contextmanager
    def confined(self, variables: Mapping[str, object], *, writable: Path | None = None) -> Iterator[Connection]:
        """For running anyone's SQL through `query(?)`. From here on, this log can touch no file but `writable`."""
        try:
            if writable:
                self.connection.execute("SET allowed_paths = ?", [[str(writable)]])
            # A read-only connection still allows COPY over the log itself; query() allows only a SELECT.
            self.connection.execute("SET enable_external_access = false")
            for name in {*self._variables, *variables}:
                quoted = name.replace('"', '""')
                self.connection.execute(f'SET VARIABLE "{quoted}" = ?', [variables.get(name)])
            self._variables = list(variables)
            yield self.connection
        except duckdb.Error as error:
            cause = re.split(r"\n\nLINE 1: (?:COPY \()?FROM query", str(error))[0]
            if "single SELECT" in cause or "PIVOT statements without explicit IN" in cause:
                cause = "only one SELECT is allowed, since the log is read-only. Give a PIVOT its IN (...) list."
            raise HarnessError(f"The query failed: {cause}") from error

    @contextlib.contextmanager
    def narrowed(self, run_ids: Sequence[str]) -> Iterator[bool]:
        """Inside, `select` sees these runs alone, so that many queries cost a large log one scan.

        Yields False within an outer `narrowed`, which stays in force. Temporary objects end with it.
        """
        if self._narrow:
            yield False
            return
        self.connection.begin()
        self._narrow = True
        try:
            # Every view finds the temporary table before the log's own.
            sql = "CREATE TEMP TABLE events AS FROM events WHERE run_id IN (SELECT unnest(?::VARCHAR[]))"
            self.connection.execute(sql, [list(run_ids)])
            yield True
        finally:
            self._narrow = False
            self.connection.rollback()

    def resolve(self, run: str) -> str:
        """The id that `run` names: `latest` or a label (its newest run), either with `~N`, or an id or its prefix."""
        labelled = "(data ->> 'label') = ?"
        if back := re.fullmatch(r"latest(?:~(\d{1,9}))?", run):
            found = self._newest("true", [], limit=1, offset=int(back[1] or 0))
        else:
            found = self._newest(labelled, [run], limit=1)
            if not found and (back := re.fullmatch(r"(.+)~(\d{1,9})", run)):
                found = self._newest(labelled, [back[1]], limit=1, offset=int(back[2]))
            found = found or (self._newest("starts_with(run_id, ?)", [run], limit=5) if run else [])
        if len(found) > 1:
            raise HarnessError(f"{run!r} begins several run ids: {', '.join(found)}. Give more of it.")
        if not found:
            [(count,)] = self.select("SELECT count(*) FROM events WHERE seq = 0").rows
            raise HarnessError(f"No run {run!r} among the {count} in {self.name}. `harness runs` lists them.")
        return found[0]

    def _newest(self, where: str, parameters: list[str], *, limit: int, offset: int = 0) -> list[str]:
        # With a limit, DuckDB starts at the newest rows and skips most of a large log.
        order = f"ORDER BY logged_at DESC, run_id LIMIT {limit} OFFSET {offset}"
        found = self.select(f"SELECT run_id FROM events WHERE seq = 0 AND {where} {order}", parameters)
        return [run_id for (run_id,) in found.rows]

    def info(self, run_id: str) -> RunInfo:
        [(data,)] = self.select("SELECT data FROM events WHERE run_id = ? AND seq = 0", [run_id]).rows
        return RunInfo.model_validate_json(data)

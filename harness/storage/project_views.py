"""The views, macros and case labels that the project's manifest adds to an open log.

They are temporary objects of one connection, and are never written to the file. So a mistake in them cannot harm the
log or a run, and projects that share a log neither see nor rebuild each other's.
"""

import functools
import logging
import re
from pathlib import Path

import duckdb

from harness.encoding import for_terminal
from harness.errors import InputError
from harness.manifest import Manifest, bundled_manifest, project_manifest
from harness.project import relative
from harness.storage.database import Connection, label_rows
from harness.tables import read_text

logger = logging.getLogger("harness")

_COMMENTS = re.compile(r"(?:\s+|--[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_DEFINITION = re.compile(
    r"""CREATE \s+ (?:OR\s+REPLACE\s+)? (?:TEMP(?:ORARY)?\s+)?
    (?P<kind>VIEW|MACRO|FUNCTION) \s+ (?:IF\s+NOT\s+EXISTS\s+)? (?P<name>\w+|"\w+") (?=[\s(])(?!\s*\.)""",
    re.IGNORECASE | re.VERBOSE,
)
# `journal` is the temporary table through which a cassette is read.
_VIEW_NAMES = "SELECT view_name FROM duckdb_views() UNION SELECT table_name FROM duckdb_tables() UNION SELECT 'journal'"
_MACRO_NAMES = "SELECT DISTINCT function_name FROM duckdb_functions()"


class ProjectViews:
    def __init__(self, connection: Connection) -> None:
        """Adds whatever is sound, and keeps a message for each thing that is not."""
        self._connection = connection
        self._labels: list[str] = []
        self.problems: list[str] = []
        try:
            self._manifest: Manifest = project_manifest()
        except InputError as error:
            self.problems.append(str(error))
            return
        for name in self._manifest.views:
            self._add_file(Path(self._manifest.folder, name))
        self._add_labels()

    def warn(self) -> None:
        for problem in self.problems:
            _warn_once(problem)

    def check_labels(self) -> None:
        """Raises InputError if a view of labels fails on this log's rows, which creating it cannot show."""
        for view in self._labels:
            try:
                self._connection.execute(f"SELECT max(own) FROM ({label_rows([view])}) AS own").fetchall()
            except duckdb.Error as error:
                raise self._label_error(view, error) from error

    def _add_file(self, path: Path) -> None:
        self._connection.begin()
        try:
            self._define_all(read_text(path), relative(path))
        except InputError as error:
            self._connection.rollback()
            self.problems.append(str(error))
        else:
            self._connection.commit()

    def _define_all(self, script: str, file: str) -> None:
        try:
            statements = self._connection.extract_statements(script)
        except duckdb.Error as error:
            line = re.search(r"^LINE (\d+):", str(error), re.MULTILINE)
            raise InputError(
                f"{file}, line {line[1]}: {_cause(error)}" if line else f"{file}: {_cause(error)}"
            ) from None
        end = 0
        for statement in statements:
            sql = _COMMENTS.sub("", statement.query, count=1)
            # DuckDB makes statements of its own for a PIVOT, and those are not in the script.
            start = max(script.find(sql, end), end)
            end = start + len(sql)
            try:
                self._define(sql)
            except (duckdb.Error, InputError) as error:
                line_number = script.count("\n", 0, start) + 1
                raise InputError(f"{file}, line {line_number}: {_cause(error)}") from None

    def _define(self, sql: str) -> None:
        definition = _DEFINITION.match(sql)
        if definition is None:
            raise InputError("only CREATE VIEW name and CREATE MACRO name are allowed. Give a PIVOT its IN (...) list.")
        kind, name = definition["kind"].upper(), definition["name"].strip('"')
        # A temporary object would hide the log's own from every matrix, diff and gate.
        if name.lower() in (self._view_names if kind == "VIEW" else self._macro_names):
            raise InputError(f"the name {name} is taken by the log or by DuckDB. Choose another.")
        self._connection.execute(f"CREATE TEMP {kind} {sql[definition.start('name') :]}")

    @functools.cached_property
    def _view_names(self) -> set[str]:
        return {name.lower() for (name,) in self._connection.execute(_VIEW_NAMES).fetchall()}

    @functools.cached_property
    def _macro_names(self) -> set[str]:
        return {name.lower() for (name,) in self._connection.execute(_MACRO_NAMES).fetchall()}

    def _add_labels(self) -> None:
        for view in self._manifest.labels:
            if view.lower() == "case_labels":
                self.problems.append(
                    str(self._manifest.error("labels", "case_labels is where labels go. List your own."))
                )
                continue
            try:
                self._connection.execute(f"DESCRIBE {label_rows([view])}")
            except duckdb.Error as error:
                self.problems.append(str(self._label_error(view, error)))
            else:
                self._labels.append(view)
        if not self._labels:
            return
        # The matrix needs one value for each label of a case, and a view may give one for each verdict or repeat.
        self._connection.execute(f"""
            CREATE TEMP VIEW case_labels AS
            SELECT run_id, case_id, label, string_agg(DISTINCT value, ', ' ORDER BY value) AS value
            FROM ({label_rows([*bundled_manifest().labels, *self._labels])})
            WHERE label IS NOT NULL AND value IS NOT NULL GROUP BY ALL
        """)

    def _label_error(self, view: str, error: duckdb.Error) -> InputError:
        return self._manifest.error("labels", f"{view} must give run_id, case_id, label and value. {_cause(error)}")


def _cause(error: Exception) -> str:
    return str(error).partition("\n\nLINE ")[0].replace("\n", " ").strip()


@functools.cache
def _warn_once(problem: str) -> None:
    """One command may open the log several times."""
    logger.warning("%s\nThe log is read without what that would add.", for_terminal(problem))

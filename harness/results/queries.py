"""Named queries, and writing a query's rows or a run's as Parquet, CSV or JSONL."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from harness.errors import HarnessError, InputError
from harness.project import BUNDLED, relative
from harness.results.rows import csv_text, json_text
from harness.storage.database import Connection
from harness.storage.log import Log, Rows, column_names


class NamedQuery(NamedTuple):
    name: str
    sql: str

    @property
    def description(self) -> str:
        """Its first line, if that is a comment."""
        first = self.sql.partition("\n")[0]
        return first.removeprefix("--").strip() if first.startswith("--") else ""


def variables_in(sql: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"(?i)getvariable\(\s*'([^']+)'\s*\)", sql)))


def named_queries() -> list[NamedQuery]:
    return [named_query(name) for name in sorted(_files())]


def named_query(name: str) -> NamedQuery:
    files = _files()
    if name not in files:
        raise HarnessError(f"There is no query named {name!r}. Choose from {', '.join(sorted(files))}.")
    try:
        return NamedQuery(name, files[name].read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {relative(files[name])} as UTF-8 text: {error}") from None


def _files() -> dict[str, Path]:
    return {file.stem: file for root in (BUNDLED, Path.cwd()) for file in (root / "store" / "queries").glob("*.sql")}


TABLE_ENDINGS = ".parquet, .csv or .jsonl"

_EVENTS = """
    WITH own AS (FROM whole_events WHERE run_id = getvariable('run')),
    texts AS (FROM bodies_of((SELECT flatten(list([request_hash, response_hash, content_hash])) FROM own)))
    SELECT own.*, requests.text AS request, responses.text AS response, contents.text AS content
    FROM own
    LEFT JOIN texts AS requests ON requests.hash = request_hash
    LEFT JOIN texts AS responses ON responses.hash = response_hash
    LEFT JOIN texts AS contents ON contents.hash = content_hash
    ORDER BY seq
"""


def is_table_file(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".csv", ".jsonl")


def check_free(path: Path, store: Path, *, force: bool) -> None:
    if path.exists() and store.exists() and path.samefile(store):
        raise HarnessError(f"{path} is the log itself. Choose another name.")
    if path.exists() and not force:
        raise HarnessError(f"{path} exists. Give --force to replace it.")


def export_query(log: Log, sql: str, variables: Mapping[str, object], path: Path) -> None:
    """The file's ending sets its format. A query that fails leaves an earlier file as it was."""
    if not is_table_file(path):
        raise HarnessError(f"Cannot tell the format of {path}: end its name in {TABLE_ENDINGS}.")
    ending = path.suffix.lower()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent.resolve()) as folder:
            draft = Path(folder, "rows")
            with log.confined(variables, writable=draft) as connection:
                if ending == ".parquet":
                    copy = "COPY (FROM query($sql)) TO $file (FORMAT parquet, COMPRESSION zstd)"
                    connection.execute(copy, {"sql": sql, "file": str(draft)})
                else:
                    with draft.open("w", encoding="utf-8", newline="") as file:
                        file.writelines(_lines(connection.execute("FROM query(?)", [sql]), as_csv=ending == ".csv"))
            draft.replace(path)
    except OSError as error:
        raise HarnessError(f"Cannot write {path}: {error.strerror}.") from error


def export_view(log: Log, run_id: str, view: str, path: Path) -> None:
    """`events` comes with its bodies."""
    listed = log.select(
        "SELECT table_name, list(column_name) FROM duckdb_columns() WHERE NOT internal GROUP BY ALL ORDER BY ALL"
    )
    views = {name: columns for name, columns in listed.rows if "run_id" in columns}
    if view not in views:
        raise HarnessError(f"There is no view {view!r} of a run. Choose from {', '.join(views)}.")
    order = [column for column in ("run_id", "case_id", "repeat", "position") if column in views[view]]
    sql = f"""FROM "{view}" WHERE run_id = getvariable('run') ORDER BY {", ".join(order)}"""
    export_query(log, _EVENTS if view == "events" else sql, {"run": run_id}, path)


def _lines(result: Connection, *, as_csv: bool) -> Iterator[str]:
    columns = column_names(result)
    if as_csv:
        yield csv_text([columns])
    while batch := result.fetchmany(1024):
        yield csv_text(batch) if as_csv else "".join(f"{json_text(row)}\n" for row in Rows(columns, batch).dicts())

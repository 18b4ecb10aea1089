"""The listings in docs/sql.md, from the SQL that a log holds."""

import re
from pathlib import Path

import duckdb

from harness.results.queries import named_queries
from harness.storage import database

ROOT = Path(__file__).parents[1]

DEFINITION = re.compile(
    r"((?:^--.*\n)*)^CREATE (?:OR REPLACE )?(TABLE|VIEW|MACRO) (\w+)(?:\((.*?)\) AS( TABLE)?)?", re.MULTILINE
)
# What to give a table macro so that DuckDB tells its columns. Any other parameter gets NULL.
SAMPLE = "'sample'"
ARGUMENTS = {"samples": SAMPLE, "outcomes": SAMPLE, "differences": SAMPLE}
ARGUMENTS["pairs"] = "'paired'"
ARGUMENTS |= {"run_ids": "['']", "hashes": "['']", "cutoffs": "[1]"}


def columns(connection: duckdb.DuckDBPyConnection, name: str, parameters: str | None) -> str:
    if parameters is not None:
        required = [parameter for parameter in parameters.split(", ") if re.fullmatch(r"\w+", parameter)]
        name += f"({', '.join(ARGUMENTS.get(parameter, 'NULL::VARCHAR') for parameter in required)})"
    return ", ".join(f"`{row[0]}`" for row in connection.execute(f"DESCRIBE FROM {name}").fetchall())


def reference() -> str:
    lines = []
    with database.in_memory() as connection:
        connection.execute("CREATE TABLE sample (measure VARCHAR, case_id VARCHAR, value DOUBLE)")
        connection.execute("CREATE TABLE paired (measure VARCHAR, case_id VARCHAR, label BOOLEAN, judged BOOLEAN)")
        for file in [
            ROOT / "store" / "tables.sql",
            ROOT / "store" / "answers.sql",
            *database.view_files(),
        ]:
            lines += [f"### {file.relative_to(ROOT).as_posix()}", "", "| Name | Gives | Columns |", "|---|---|---|"]
            for found in DEFINITION.finditer(file.read_text(encoding="utf-8")):
                comment, kind, name, parameters, is_table = found.groups()
                described = " ".join(line.removeprefix("--").strip() for line in comment.splitlines())
                listed = columns(connection, name, parameters) if kind != "MACRO" or is_table else "(a value)"
                signature = name if parameters is None else f"{name}({parameters})"
                lines.append(f"| `{signature}` | {described.replace('|', '&#124;')} | {listed} |")
            lines.append("")
    return "\n".join(lines)


def queries() -> str:
    rows = (f"| `{query.name}` | {query.description} |\n" for query in named_queries())
    return "".join(["| Name | Gives |\n|---|---|\n", *rows])


def refreshed(page: str) -> str:
    for listing in (queries, reference):
        start, end = f"<!-- {listing.__name__} -->\n", f"<!-- end of {listing.__name__} -->"
        page = f"{page[: page.index(start)]}{start}\n{listing()}\n{page[page.index(end) :]}"
    return page

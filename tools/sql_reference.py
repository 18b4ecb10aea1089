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
ARGUMENTS |= {"run_ids": "['']", "cutoffs": "[1]"}

KEYS = ["run_id", "case_id", "repeat", "step", "position"]
"""The columns that most views begin with. The page explains how they are shortened."""

HEADINGS = {
    "store/tables.sql": "Tables",
    "store/views/00_core.sql": "Runs, cases and calls",
    "store/views/10_matrix.sql": "Matrices and statistics",
    "store/views/12_diff.sql": "Diffs",
    "store/views/14_agreement.sql": "A judge's agreement",
    "harness/suites/godot/views.sql": "The bundled suites",
}
"""By the first file under each."""

HELPERS = {
    *("long_values", "log_format", "bodies_of", "label_of", "t_for", "t_975", "sign_test", "kappa"),
    *("cut_short", "diff_findings", "diff_partings", "is_tool_result", "parts_of_field", "request_fields"),
    *("oracle_labels", "paraphrase_labels", "paraphrase_index_cost", "paraphrase_gain_and_cost", "paraphrase_remedy"),
}
"""These exist for other views and for the commands, so the page only names them."""


def columns(connection: duckdb.DuckDBPyConnection, name: str, parameters: str | None) -> str:
    if parameters is not None:
        required = [parameter for parameter in parameters.split(", ") if re.fullmatch(r"\w+", parameter)]
        name += f"({', '.join(ARGUMENTS.get(parameter, 'NULL::VARCHAR') for parameter in required)})"
    names = [row[0] for row in connection.execute(f"DESCRIBE FROM {name}").fetchall()]
    for count in range(len(KEYS), 2, -1):
        if names[:count] == KEYS[:count]:
            names[:count] = [f"{KEYS[0]}…{KEYS[count - 1]}"]
    return ", ".join(names)


def reference() -> str:
    lines, helpers = [], []
    with database.in_memory() as connection:
        connection.execute("CREATE TABLE sample (measure VARCHAR, case_id VARCHAR, value DOUBLE)")
        connection.execute("CREATE TABLE paired (measure VARCHAR, case_id VARCHAR, label BOOLEAN, judged BOOLEAN)")
        for file in [ROOT / "store" / "tables.sql", ROOT / "store" / "answers.sql", *database.view_files()]:
            if heading := HEADINGS.get(file.relative_to(ROOT).as_posix()):
                lines += ["", f"### {heading}", ""]
            for found in DEFINITION.finditer(file.read_text(encoding="utf-8")):
                comment, kind, name, parameters, is_table = found.groups()
                if name in HELPERS:
                    helpers.append(f"`{name}`")
                    continue
                described = " ".join(line.removeprefix("--").strip() for line in comment.splitlines())
                signature = name if parameters is None else f"{name}({parameters})"
                lines.append(f"- **`{signature}`**: {described}")
                if kind != "MACRO" or is_table:
                    lines[-1] += f"\\\n  `{columns(connection, name, parameters)}`"
    lines += [
        "",
        "### Helpers",
        "",
        f"These serve the rest, and their SQL files describe them: {', '.join(helpers)}.",
        "",
    ]
    return "\n".join(lines).lstrip()


def queries() -> str:
    return "".join(f"- `{query.name}`: {query.description}\n" for query in named_queries())


def refreshed(page: str) -> str:
    for listing in (queries, reference):
        start, end = f"<!-- {listing.__name__} -->\n", f"<!-- end of {listing.__name__} -->"
        page = f"{page[: page.index(start)]}{start}\n{listing()}\n{page[page.index(end) :]}"
    return page

"""The pages on SQL and diffs say what is so."""

import re

from harness.storage import database
from tests.support import ROOT
from tools import reference

SQL_PAGE = (ROOT / "docs" / "sql.md").read_text(encoding="utf-8")


def test_the_generated_pages_are_current(project):
    for name, text in reference.pages().items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text, "run python -m tools.reference"


def test_the_listing_has_everything_that_a_log_holds():
    with database.in_memory() as connection:
        held = connection.execute("""
            SELECT table_name FROM duckdb_columns() WHERE NOT internal
            UNION SELECT function_name FROM duckdb_functions() WHERE NOT internal
        """).fetchall()
    listing, _, helpers = SQL_PAGE.partition("<!-- reference")[2].partition("### Helpers")
    described = re.findall(r"^- \*\*`(\w+)(?:\(.*\))?`\*\*: \S", listing, re.MULTILINE)
    assert sorted(described + re.findall(r"`(\w+)`", helpers)) == sorted(name for (name,) in held)


def test_each_worked_query_finds_rows_in_the_demo(project):
    project.harness("demo")
    queries = re.findall(r"```sql\n(.*?)```", SQL_PAGE, re.DOTALL)
    assert queries
    for query in queries:
        assert project.sql(query), query


def test_the_example_diff_is_real(quiz, project):
    quiz.edit("range(8)", "range(20)")
    quiz.record("a")
    project.edit("prompts/ask.j2", "kind", "strict")
    quiz.record("b", **{f"c{n}": "no" for n in range(1, 8)})
    shown = quiz.diff(expect=1).stdout
    example = re.search(r"```\n(Regression.*?)```", (ROOT / "docs" / "diff.md").read_text(encoding="utf-8"), re.DOTALL)
    for passage in example[1].split("\n\n"):
        assert passage in shown

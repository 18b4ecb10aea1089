"""Verdicts as a grid."""

import pytest

from tests.analysis.quiz import DOWN, INVALID
from tests.support import ROOT


@pytest.fixture
def engines(quiz):
    quiz.add("for engine in (4, 3): ctx.verdict('parses', expected=1, actual=int(engine == 4), engine=engine)")
    return quiz


def test_a_row_for_each_case_and_a_column_for_each_verdict(engines, project):
    engines.record("a", c1="no")
    rows = project.harness("matrix", "a", "--format", "json").json
    assert len(rows) == 8
    assert list(rows[1].items()) == [
        ("case_id", "c1"),
        ("agrees", "failed"),
        ("parses engine=4", "passed"),
        ("parses engine=3", "failed"),
    ]
    assert project.harness("matrix", "a.json", "--format", "json").json == rows
    shown = project.harness("matrix").stdout
    assert "scripted answers, not a model" in shown
    assert ["all", "7/8", "8/8", "0/8"] in map(str.split, shown.splitlines())


def test_a_case_with_no_verdict_keeps_its_row(quiz, project):
    quiz.record("a", c1=INVALID, c7=DOWN)
    rows = project.harness("matrix", "--format", "csv").stdout.splitlines()
    assert (rows[0], rows[2], rows[8]) == ("case_id,agrees,(case)", "c1,,failed", "c7,,blocked")
    assert "6 of 7 decided verdicts passed" in project.harness("matrix").stdout


def test_any_dimension_is_an_axis_and_runs_stand_side_by_side(engines, project):
    engines.record("a")
    engines.record("b", c1="no")
    rows = project.harness("matrix", "a", "b", "--rows", "engine", "--columns", "name", "--format", "json").json
    assert [row["engine"] for row in rows] == [None, "3", "4"]
    assert (rows[0]["agrees [A]"], rows[0]["agrees [B]"]) == ("passed (8 of 8 passed)", "failed (7 of 8 passed)")
    assert "no dimension 'motor'. Choose from" in project.harness("matrix", "--rows", "motor", expect=2).stderr


@pytest.mark.parametrize(("width", "label"), [(100, "두번째"), (52, "┌ a long name kind=두번째 number=0  (0/8)")])
def test_long_titles_stand_above_their_columns_within_the_terminal(quiz, project, monkeypatch, width, label):
    monkeypatch.setenv("COLUMNS", str(width))
    quiz.add(
        "for kind in ('first', '두번째'):",
        "    for n in range(8 if kind == 'first' else 7):",
        "        ctx.verdict('a long name', expected=True, actual=(kind, n) != ('두번째', 0), kind=kind, number=n)",
    )
    quiz.record("a")
    lines = project.harness("matrix").stdout.splitlines()
    row = next(line for line in lines if line.startswith("c0"))
    assert next(line for line in lines if label in line).index(label) == row.index("✗")
    assert len(row) <= width


def test_a_long_matrix_keeps_the_failures_and_says_what_it_leaves_out(quiz, project):
    quiz.edit("range(8)", "range(70)")
    quiz.record("a", c68="nope")
    shown = project.harness("matrix").stdout
    assert ["c68", "✗", "yes", "nope"] in map(str.split, shown.splitlines())
    assert "Left out, passing ones first: 20 rows" in shown
    assert "69/70" in shown
    assert project.harness("matrix", "--all").stdout.count("✓") == 69 + 1


def test_a_bundled_suites_case_labels_are_axes_and_split_no_default_column(project):
    def matrix(name, *axes):
        return project.harness("matrix", ROOT / "cassettes" / f"{name}.json", *axes, "--format", "json").json

    by_style = {row["style"]: row["customer_age"] for row in matrix("oracle-eval", "--rows", "style")}
    assert by_style["ko-slang"] == "failed (15 of 18 passed)" and len(by_style) == 4
    assert len(matrix("oracle-inject", "--rows", "style")) == 4
    by_group = matrix("paraphrase", "--rows", "group", "--columns", "lang")
    assert by_group[1] == {"group": "canary", "lang=en": "failed (0 of 3 passed)", "lang=ko": "passed"}
    assert list(matrix("paraphrase")[0]) == ["case_id", "retrieval"]

"""Every way of comparing two runs gives one answer, and every total counts only what was decided."""

import pytest
from junitparser import JUnitXml

import harness
from tests.analysis.quiz import DOWN, INVALID

VERDICT = 'ctx.verdict("agrees", expected="yes", actual=reply.text)'


def judged_everywhere(quiz, project, code, **answers):
    """Records B against the baseline A. Returns the first line of the diff."""
    quiz.record("b", **answers)
    first_line = quiz.diff(expect=code).stdout.splitlines()[0]
    headline = first_line.partition(": ")[0]
    assert quiz.diff("--format", "markdown", expect=code).stdout.startswith(f"## {headline}\n")
    gated = ("--cassette", "b.json", "--baseline", "a", "--junit", "junit.xml")
    assert first_line in project.harness("replay", "quiz.py", *gated, expect=code).stdout
    [gate] = [test for suite in JUnitXml.fromfile("junit.xml") for test in suite if test.name == "(--baseline)"]
    assert gate.is_passed == (code == 0)
    result = harness.diff("a", "b")
    assert (result.exit_code, bool(result.regressions)) == (code, code == 1)
    project.harness("report", "a", "b")
    assert f"</i>{headline}</h2>" in project.read("report.html")
    return first_line


@pytest.mark.parametrize(
    ("old", "new"),
    [("# more", "ctx.verdict('short', expected=True, actual=case['id'] > 'c2')"), ("range(8)", "range(11)")],
    ids=["a new check", "new cases"],
)
def test_a_new_verdict_that_fails_is_a_regression(quiz, project, old, new):
    quiz.record("a")
    quiz.edit(old, new)
    line = judged_everywhere(quiz, project, 1, c8="no", c9="no", c10="no")
    assert line.startswith("Regression: 0 regressed") and "(3 failing)" in line
    assert [row["status_b"] for row in quiz.table("verdicts")[:3]] == ["failed"] * 3


@pytest.mark.parametrize("instead", ["None", "ctx.not_applicable('agrees')"])
@pytest.mark.parametrize("before", ["yes", "no"])
def test_a_case_that_lost_all_its_verdicts_is_a_regression(quiz, project, instead, before):
    quiz.record("a", c3=before)
    quiz.edit(VERDICT, f"{VERDICT} if case['id'] != 'c3' else {instead}")
    assert judged_everywhere(quiz, project, 1).startswith("Regression, 1 case left with no verdict (c3): ")


def test_a_new_pass_and_a_check_that_was_dropped_are_no_regression(quiz, project):
    quiz.add("ctx.verdict('old', expected=1, actual=1)")
    quiz.record("a", c1="no")
    quiz.edit("'old'", "'new'")
    assert judged_everywhere(quiz, project, 0, c1="no").startswith("No regression: ")


def test_removed_cases_are_named_in_the_first_line(quiz, project):
    quiz.record("a", "--repeat", 2, c7="no")
    quiz.edit("range(8)", "range(6)")
    quiz.record("twice", "--repeat", 2)
    assert project.harness("diff", "a", "twice").stdout.startswith("No regression, 2 cases removed (c6, c7): ")
    quiz.edit("range(6)", "range(1)")
    line = judged_everywhere(quiz, project, 0)
    assert line.startswith("No regression, 7 cases removed (c1, c2, c3, c4, c5 and 2 more): ")


def test_a_failure_that_the_baseline_never_ran_is_no_pass(quiz, project):
    quiz.record("a")
    quiz.record("b", "--repeat", 2, c1=["yes", "no"])
    assert "1 of those did not pass in B" in quiz.diff(expect=3).stdout
    project.harness("replay", "quiz.py", "--cassette", "b.json", "--baseline", "a", expect=3)
    project.harness("diff", "b", "a")


def test_no_total_counts_an_undecided_verdict_as_a_failure(quiz, project):
    quiz.edit("    with ctx", "    ctx.plan('agrees', expected='yes')\n    with ctx")
    quiz.record("a", "--repeat", 2, c1=["no", "yes"], c7=["yes", DOWN])
    shown = project.harness("matrix").stdout
    rows = [line.split() for line in shown.splitlines()]
    assert ["all", "14/15"] in rows and ["undecided", "1"] in rows
    assert ["c7", "?", "1/1", "(1", "undecided)"] in rows
    assert "14 of 15 decided verdicts passed" in shown and "1 undecided verdict is left out" in shown
    assert project.harness("matrix", "--format", "json").json[7]["agrees"] == "blocked (1 of 1 passed, 1 undecided)"
    [listed] = [row for row in project.harness("show", "--format", "json").json if row["status"] == "blocked"]
    assert (listed["verdicts_passed"], listed["verdicts"], listed["undecided"]) == (0, 0, 1)
    totals = project.sql("SELECT passed, decided, undecided FROM matrix([(SELECT run_id FROM runs)], []::VARCHAR[])")
    assert totals == [{"passed": 14, "decided": 15, "undecided": 1}]


def test_a_case_with_no_verdict_does_not_lift_the_pass_rate(quiz, project):
    quiz.edit(VERDICT, f"{VERDICT} if case['id'] < 'c2' else None")
    quiz.record("a", c1="no")
    said = project.harness("replay", "quiz.py", "--cassette", "a.json", "--fail-under", "80%", expect=1).stdout
    assert "1 of 2 verdicts passed (50%), which is under 80%. 6 cases that passed with no verdict are left out" in said
    assert "1 of 2 decided verdicts passed" in project.harness("matrix").stdout
    assert "Pass rate over 2 verdicts in 2 cases: A 50.0%" in project.harness("diff").stdout
    assert {row["rate"] for row in project.harness("sql", "--query", "pass-rates", "--format", "json").json} == {0.5}
    project.harness("report")
    assert "1 of 2 decided verdicts" in project.read("report.html")


def test_a_suite_of_plain_asserts_is_counted_in_cases(quiz, project):
    quiz.edit(VERDICT, "assert reply.text == 'yes'")
    quiz.record("a", c1=INVALID)
    said = project.harness("replay", "quiz.py", "--cassette", "a.json", "--fail-under", "80%").stdout
    assert "7 of 8 cases passed (87.5%), which is at least 80%. No case gave a verdict." in said
    assert "7 of 8 decided cases passed" in project.harness("matrix").stdout
    assert "Pass rate over 8 whole cases: " in project.harness("diff").stdout
    project.harness("report")
    assert "7 of 8 decided cases" in project.read("report.html")


def test_an_output_whose_check_crashed_was_not_accepted(quiz, project):
    quiz.add(
        "async def attempt(_):",
        "    return (await ctx.chat(f\"{case['id']}/0\")).text, 1 / (case['id'] != 'c2')",
        "await ctx.regenerate(attempt)",
        "if case['id'] == 'c4': ctx.score('later', 1); 1 / 0",
    )
    quiz.record("a")
    rows = project.harness("sql", "--query", "attempts", "--format", "json").json
    assert {row["outcome"]: row["cases"] for row in rows} == {"accepted": 7, "undecided": 1}

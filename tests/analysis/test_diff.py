"""What changed between two runs."""

import shutil

import duckdb
import pytest

import harness
from harness.run.selection import shard_of
from tests.analysis.quiz import DOWN, INVALID


def test_each_verdict_falls_in_its_class(quiz):
    quiz.edit("range(8)", "range(6)")
    quiz.record("a", c1="no", c2="no")
    quiz.edit("range(6)", "(0, 1, 2, 3, 6, 5)")
    quiz.record("b", c0="no", c2="never", c5=DOWN, c6="no")
    assert quiz.changes(expect=1) == {
        ("c0", "agrees"): "regressed",
        ("c1", "agrees"): "fixed",
        ("c2", "agrees"): "still_failing",
        ("c4", "agrees"): "removed",
        ("c5", "agrees"): "not_comparable",
        ("c6", "agrees"): "added",
    }
    shown = quiz.diff(expect=1).stdout
    counts = "1 regressed, 1 fixed, 1 still failing, 1 unchanged, 1 added (1 failing), 1 removed, 1 not comparable"
    assert f"Regression, 1 case removed (c4): {counts} (1 blocked in B)" in shown
    assert "1 verdict changed in value but not in status" in shown
    assert shown.count("scripted answers, not a model") == 2


def test_a_run_does_not_differ_from_itself_or_its_replay(quiz, project):
    quiz.record("a", c1="no")
    project.harness("replay", "quiz.py", "--cassette", "a.json", "--name", "b", expect=1)
    assert quiz.changes(expect=0) == {("c1", "agrees"): "still_failing"}
    assert quiz.causes() == {}
    assert "No regression: 0 regressed, 0 fixed, 1 still failing, 7 unch" in project.harness("diff", "a", "a").stdout


@pytest.mark.parametrize("blocked", ["a", "b"])
def test_an_outage_is_neither_a_regression_nor_a_pass(quiz, blocked):
    for name in "ab":
        quiz.record(name, **({"c7": DOWN} if name == blocked else {}))
    assert quiz.changes(expect=3) == {("c7", "agrees"): "not_comparable"}
    assert quiz.causes() == {"no answer from the model": 1}
    assert quiz.table("stats")[0]["pairs"] == 7


def test_a_case_that_fails_before_its_verdict_has_regressed_and_can_be_fixed(quiz, project):
    quiz.record("a")
    quiz.record("b", c3=INVALID)
    assert quiz.changes(expect=1) == {("c3", "agrees"): "regressed"}
    assert harness.diff("b", "a").counts["fixed"] == 1


def test_a_case_that_fails_after_its_verdicts_has_regressed(quiz):
    quiz.record("a")
    quiz.add("from harness import Rejected", "if case['id'] == 'c2': raise Rejected('too long')")
    quiz.record("b")
    assert quiz.changes(expect=1) == {("c2", "(case)"): "regressed"}
    assert "failed: too long" in quiz.diff(expect=1).stdout


def test_cases_with_no_verdicts_are_compared_by_their_status(quiz):
    quiz.edit('ctx.verdict("agrees", expected="yes", actual=reply.text)', "pass")
    quiz.record("a", c1=INVALID)
    quiz.record("b", c2=INVALID)
    assert quiz.changes(expect=1) == {("c1", "(case)"): "fixed", ("c2", "(case)"): "regressed"}


def test_a_failure_cannot_hide_behind_a_dimension_that_follows_the_answer(quiz):
    quiz.edit("actual=reply.text", "actual=reply.text, said=reply.text")
    quiz.record("a")
    quiz.record("b", c1="no")
    assert quiz.changes(expect=1)["c1", "(case)"] == "regressed"


def test_a_new_check_that_fails_is_added_not_regressed(quiz):
    quiz.record("a")
    quiz.add("ctx.verdict('short', expected=2, actual=len(reply.text))")
    quiz.record("b")
    assert set(quiz.changes(expect=1).values()) == {"added"}


def test_a_crash_is_not_a_removed_verdict(quiz):
    quiz.record("a")
    quiz.edit("ctx.verdict(", "1 / (case['id'] != 'c4'); ctx.verdict(")
    quiz.record("b")
    assert quiz.changes(expect=2) == {("c4", "agrees"): "not_comparable"}


def test_a_diverged_replay_names_the_prompt_and_exits_4(quiz, project):
    quiz.record("a")
    project.edit("prompts/ask.j2", "kind", "strict")
    project.harness("replay", "quiz.py", "--cassette", "a.json", "--name", "b", expect=4)
    assert set(quiz.changes(expect=4).values()) == {"not_comparable"}
    assert quiz.causes() == {"prompts/ask changed": 8}


def test_cases_that_a_killed_run_lacks_are_not_removed(quiz, project):
    quiz.record("a")
    quiz.edit("    with ctx", "    if case['id'] == 'c5': __import__('os')._exit(9)\n    with ctx")
    project.spawn("record", "quiz.py", "--name", "b", "--concurrency", 1, expect=9)
    changes = quiz.changes(expect=3)
    assert set(changes.values()) == {"not_comparable"}
    assert {"c5", "c6", "c7"} <= {case for case, _ in changes}
    assert "B has not run all its cases" in quiz.diff(expect=3).stdout


@pytest.mark.parametrize(
    ("options", "cases"),
    [(("--only", "c2"), {"c2"}), (("--shard", "2/3"), {f"c{n}" for n in range(8) if shard_of(f"c{n}", 3) == 2})],
)
def test_only_the_cases_that_both_runs_selected_are_compared(quiz, options, cases):
    quiz.record("a")
    quiz.record("b", *options)
    assert {(row["case_id"], row["change"]) for row in quiz.table("verdicts")} == {(c, "unchanged") for c in cases}
    assert f"Compared only the {len(cases)} case" in quiz.diff(expect=0).stdout
    assert [row["calls"] for row in quiz.table("costs")] == [len(cases)] * 2


def test_runs_with_no_case_in_common_do_not_pass(quiz):
    quiz.record("a", "--only", "c1")
    quiz.record("b", "--only", "c2")
    assert "no case in common" in quiz.diff(expect=2).stderr


def test_exact_repeats_of_a_verdict_pair_by_position(quiz):
    quiz.add("ctx.verdict('agrees', expected='yes', actual='yes')", "ctx.not_applicable('agrees', engine=3)")
    quiz.record("a")
    quiz.record("b", c0="no")
    rows = [(row["nth"], row["dimensions"], row["change"]) for row in quiz.table("verdicts") if row["case_id"] == "c0"]
    assert rows == [(1, {}, "regressed"), (2, {}, "unchanged"), (1, {"engine": "3"}, "unchanged")]


def test_changed_scores_and_artifacts_show(quiz):
    quiz.add("ctx.score('length', len(reply.text))", "ctx.artifact('truth.jsonl', {'id': 1, 'said': reply.text})")
    quiz.record("a", c1="no")
    quiz.record("b", c1="maybe")
    [score], [artifact], [means] = (quiz.table(name) for name in ("scores", "artifacts", "score-stats"))
    assert (score["case_id"], score["value_a"], score["value_b"], score["difference"]) == ("c1", 2, 5, 3)
    assert (means["mean_a"], means["mean_b"], means["cases_up"]) == (23 / 8, 26 / 8, 1)
    assert artifact["content_b"] == '{"id":1,"said":"maybe"}'
    rows = [line.split() for line in quiz.diff(expect=0).stdout.splitlines()]
    assert ["changed", "c1", "truth.jsonl", "said", "no", "maybe"] in rows


def test_a_suites_comparison_shows_at_once_and_its_summaries_with_all(quiz):
    summary = {
        "Noes": "SELECT count(*) AS noes FROM verdicts WHERE run_id = getvariable('run') AND actual = 'no'",
        "Hurt": "SELECT case_id FROM diff_causes(getvariable('baseline'), getvariable('run'))",
    }
    quiz.edit("range(8)]", f"range(8)], summary={summary!r}")
    quiz.record("a")
    quiz.record("b", c6="no")
    brief, full = quiz.diff(expect=1).stdout, quiz.diff("--all", expect=1).stdout
    assert "Hurt\ncase_id\n───────\nc6\n" in brief
    assert "Noes" not in brief
    assert "--all adds each run's own summary tables" in brief
    assert "Noes (A)\nnoes\n────\n   0\n\nNoes (B)\nnoes\n────\n   1" in full


def test_a_long_diff_says_what_it_leaves_out(quiz):
    quiz.edit("range(8)", "range(25)")
    quiz.record("a")
    quiz.record("b", **{f"c{n}": "no" for n in range(25)})
    assert "15 more rows left out" in quiz.diff(expect=1).stdout
    assert quiz.diff("--all", expect=1).stdout.count("✗ no") == 25


def test_two_cassettes_need_no_log_and_give_markdown_in_which_a_models_text_stays_text(quiz, project):
    quiz.record("a")
    quiz.record("b", c0="```\n<b>|@me #1\x1b[2J")
    shutil.rmtree(project.folder / "store")
    shown = project.harness("diff", "a.json", "b.json", "--format", "markdown", expect=1).stdout
    assert not (project.folder / "store").exists()
    assert shown.startswith("## Regression\n")
    assert "````diff\n@@ reply\n- yes\n+ ```\n+ <b>|@me #1\\x1b[2J\n````" in shown
    assert r"| ✗ \`\`\`<br>\<b\>\|@&#8288;me #&#8288;1\\x1b\[2J |" in shown


def test_python_and_any_duckdb_client_get_the_commands_figures(quiz, project):
    a, b = quiz.record("a"), quiz.record("b", c2="no")
    result = harness.diff("a", project.folder / "b.json")
    assert (result.status, result.exit_code, result.counts["unchanged"]) == ("failed", 1, 7)
    assert [(row["case_id"], row["cause"]) for row in result.regressions] == [("c2", "drift in the model")]
    assert result.stats == quiz.table("stats")[0]
    assert harness.query("SELECT count(*) AS runs FROM runs") == [{"runs": 2}]
    with duckdb.connect("store/events.duckdb", read_only=True) as client:
        assert client.execute("SELECT difference FROM diff_stats(?, ?)", [a, b]).fetchall() == [(-1 / 8,)]


def test_an_outage_changes_no_score_and_no_artifact(quiz):
    quiz.add("ctx.score('length', len(reply.text))", "ctx.artifact('reply.txt', reply.text)")
    quiz.record("a")
    quiz.record("b", c7=DOWN)
    assert [row["changed"] for row in quiz.table("score-stats")] == [0]
    shown = quiz.diff(expect=3).stdout
    assert "Scores" not in shown and "Artifacts" not in shown

"""What a CI system sees of a run: its exit code and its JUnit file."""

import signal
import subprocess
import threading

import pytest
from junitparser import JUnitXml

from harness.scripted import Raw
from tests.support import ECHO_SUITE, HARNESS


@pytest.fixture
def misses(project, server):
    """The words that the model gets wrong, which a test may change."""
    project.write("echo.py", ECHO_SUITE)
    wrong = {"1", "2", "3"}
    server.script = lambda asked: "no idea" if asked.prompt.split()[-1] in wrong else asked.prompt.upper()
    return wrong


def read_junit():
    [suite] = JUnitXml.fromfile("junit.xml")
    results = {case.name: case.result[0] for case in suite if case.result}
    kinds = [type(result).__name__ for result in results.values()]
    assert (suite.tests, suite.failures, suite.errors) == (len(list(suite)), *map(kinds.count, ("Failure", "Error")))
    return suite, results


def test_fail_under_passes_at_the_rate_and_fails_just_over_it(project, misses):
    project.harness("record", "echo.py", expect=1)
    for rate, code in {"0.75": 0, "75%": 0, "75": 0, "0": 0, "0.7501": 1, "1": 1, "1%": 0}.items():
        assert (
            "9 of 12 verdicts passed (75%)"
            in project.harness("replay", "echo.py", "--fail-under", rate, expect=code).stdout
        )
    for rate in ("101", "-1", "nan", "most", "0,9"):
        assert "is not a rate" in project.harness("replay", "echo.py", "--fail-under", rate, expect=2).stderr
    assert project.value("SELECT list(DISTINCT status) FROM runs") == ["failed"]


def test_a_case_rejected_before_its_verdict_counts_against_both_gates(project, server, misses):
    misses.clear()
    project.harness("record", "echo.py")
    server.script = lambda asked: "" if asked.prompt.endswith("7") else asked.prompt.upper()
    outcome = project.harness("record", "echo.py", "--fail-under", "95%", "--baseline", "latest", expect=1)
    assert "--fail-under failed. 11 of 12" in outcome.stdout
    assert "--baseline failed" in outcome.stdout


@pytest.mark.parametrize("baseline", ["latest", "first", "cassettes/echo.json"])
def test_a_baseline_fails_on_regressions_alone(project, misses, baseline):
    project.harness("record", "echo.py", "--name", "first", expect=1)
    misses.remove("1")
    assert "0 regressed, 1 fixed" in project.harness("record", "echo.py", "--baseline", baseline).stdout
    project.harness("replay", "echo.py", "--baseline", baseline, "--fail-under", "90%", expect=1)
    misses.symmetric_difference_update({"2", "3", "9"})
    summary = project.run("record", "echo.py", "--baseline", baseline, "--fail-under", "90%", expect=1)
    assert summary["failed"] == 1


def test_a_baseline_that_could_hide_a_regression_is_refused_before_any_call(project, server, misses):
    def refusal(baseline):
        server.asked.clear()
        outcome = project.harness("record", "echo.py", "--baseline", baseline, expect=2)
        assert not server.asked
        return outcome.stderr

    assert "--baseline latest: There is no log" in refusal("latest")
    assert "There is no cassette at gone.json" in refusal("gone.json")
    project.write("other.py", ECHO_SUITE.replace('"echo"', '"other"'))
    project.harness("record", "other.py", expect=1)
    assert "No run 'nightly'" in refusal("nightly")
    assert "the suite 'other', not 'echo'" in refusal("latest")
    project.harness("record", "echo.py", "--only", "c00")
    assert "only some of this run's cases" in refusal("latest")
    server.script = lambda asked: Raw(502)
    project.harness("record", "echo.py", expect=3)
    assert "Its status is blocked" in refusal("latest")


def test_no_gate_turns_an_unfinished_run_green(project, server, misses):
    project.harness("record", "echo.py", "--name", "first", expect=1)
    gates = ("--fail-under", "0", "--baseline", "first", "--junit", "junit.xml")
    answer = server.script
    server.script = lambda asked: Raw(502) if asked.prompt.endswith("11") else answer(asked)
    assert "No gate can pass" in project.harness("record", "echo.py", *gates, expect=3).stdout
    assert read_junit()[1]["c11"].type == "blocked"
    server.script = answer
    project.harness("resume", *gates)
    project.harness("resume", *gates, expect=2)

    project.edit("echo.py", "range(12)", "range(11)")
    project.harness("replay", "echo.py", *gates, expect=4)
    assert read_junit()[1]["c11"].type == "diverged"
    project.edit("echo.py", "actual=reply.text", "actual=reply.text if case['id'] != 'c00' else 1 / 0")
    project.harness("replay", "echo.py", *gates, expect=2)
    assert "ZeroDivisionError" in read_junit()[1]["c00"].message


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_leaves_no_green_junit_file(project, server, misses, sent, code):
    misses.clear()
    project.harness("record", "echo.py", "--junit", "junit.xml")
    asked, released = threading.Event(), threading.Event()
    server.script = lambda _: (asked.set(), released.wait(60), "late")[-1]
    command = [*HARNESS, "record", "echo.py", "--junit", "junit.xml", "--fail-under", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        assert asked.wait(60)
        process.send_signal(sent)
        assert process.wait(60) == code
    released.set()
    assert list(read_junit()[1]) == ["(run)"]


def test_junit_keeps_a_models_text_as_text_and_says_who_answered(project, server, misses):
    hostile = '</failure>]]><x a="&"/>\x00\x1b[31m\uffff 서울'
    project.edit("echo.py", "actual=reply.text", "actual=reply.text, message=reply.text")
    project.edit("echo.py", 'f"c{n:02}"', 'f"<c{n:02}\\x01>"')
    server.script = lambda asked: hostile if asked.prompt.endswith(" 1") else asked.prompt.upper()
    project.harness("record", "echo.py", "--repeat", 2, "--junit", "junit.xml", "--fail-under", "0.5")
    suite, results = read_junit()
    assert (suite.name, suite.tests, list(results)) == ("echo", 25, ["<c01\\x01>", "<c01\\x01> [repeat 1]"])
    assert '</failure>]]><x a="&"/>\\x00\\x1b[31m\ufffd 서울' in results["<c01\\x01>"].text
    assert "scripted answers" in {entry.name: entry.value for entry in suite.properties()}["answered_by"]


def test_junit_reports_a_refused_run_and_overwrites_only_xml(project, server, misses):
    project.harness("replay", "echo.py", "--junit", "junit.xml", expect=2)
    assert "There is no cassette" in read_junit()[1]["(run)"].message
    assert "would overwrite echo.py" in project.harness("record", "echo.py", "--junit", "echo.py", expect=2).stderr
    assert "Cannot write the JUnit" in project.harness("record", "echo.py", "--junit", "echo.py/a", expect=2).stderr
    assert not server.asked

"""No finished call is paid for twice, and no recording is lost."""

import pytest

from harness.scripted import Raw
from tests.support import ECHO_SUITE

CASSETTE = "cassettes/echo.json"


def dying_after(count, server):
    healthy, start = server.script, len(server.asked)
    server.script = lambda asked: healthy(asked) if len(server.asked) <= start + count else Raw(502, "<html></html>")
    return lambda: setattr(server, "script", healthy)


def calls_in(text):
    return sorted(
        (line for line in text.splitlines() if '"request":' in line), key=lambda line: line.split('"case"')[1]
    )


@pytest.fixture(autouse=True)
def suite(project):
    project.write("echo.py", ECHO_SUITE)


def test_resume_finishes_a_blocked_run_with_the_digest_of_an_unbroken_one(project, server):
    unbroken = project.run("record", "echo.py", "--cassette", "unbroken.json")
    recover = dying_after(4, server)
    blocked = project.harness("record", "echo.py", "--concurrency", 1, "--name", "nightly", expect=3)
    assert "4 passed, 0 failed, 0 error, 8 blocked, 0 diverged" in blocked.stdout
    assert "harness resume " in blocked.stderr
    assert "harness replay echo.py" in blocked.stderr
    assert project.run("replay", "echo.py", expect=3)["blocked"] == 8

    recover()
    recover = dying_after(3, server)
    assert project.run("resume", "--concurrency", 1, expect=3)["passed"] == 7
    recover()
    server.asked.clear()
    finished = project.run("resume", "nightly")
    assert (finished["digest"], len(server.asked)) == (unbroken["digest"], 5)
    assert project.run("replay", "echo.py")["digest"] == unbroken["digest"]
    assert "nothing to resume" in project.harness("resume").stderr


def test_resume_refuses_another_model(project, server):
    recover = dying_after(4, server)
    project.run("record", "echo.py", "--concurrency", 1, expect=3)
    recover()
    server.asked.clear()
    server.models = lambda _: Raw(200, {"data": [{"id": "other", "owned_by": "scripted"}]})
    assert "recorded with the model 'scripted'" in project.harness("resume", expect=2).stdout
    assert server.asked == []


def test_a_blocked_or_errored_run_leaves_the_cassette_as_it_was(project, server):
    project.run("record", "echo.py")
    before = project.read(CASSETTE)
    recover = dying_after(2, server)
    assert "is unchanged" in project.harness("record", "echo.py", expect=3).stdout
    recover()
    project.edit("echo.py", "reply.text", "reply.text if case['id'] != 'c05' else 1 / 0")
    project.run("record", "echo.py", expect=2)
    assert project.read(CASSETTE) == before


def test_reuse_pays_only_for_what_changed_and_leaves_other_lines_alone(project, server):
    project.run("record", "echo.py")
    before = calls_in(project.read(CASSETTE))
    project.edit("echo.py", '"word": f"word {n}"', '"word": f"word {n}" if n != 5 else "five"')
    summary = project.run("record", "echo.py", "--reuse")
    assert (summary["live_calls"], summary["recorded_calls"], summary["mode"]) == (1, 11, "reuse")
    after = calls_in(project.read(CASSETTE))
    assert [number for number in range(12) if before[number] != after[number]] == [5]


def test_reuse_needs_no_server_when_nothing_changed_but_never_serves_another_model(project, server):
    first = project.run("record", "echo.py")
    server.stop()
    before = project.read(CASSETTE)
    assert project.run("record", "echo.py", "--reuse")["digest"] == first["digest"]
    assert project.read(CASSETTE) == before
    assert project.run("record", "echo.py", "--reuse", "--model", "other", expect=3)["recorded_calls"] == 0


def test_only_keeps_the_other_cases(project, server):
    whole = project.run("record", "echo.py")
    assert project.run("record", "echo.py", "--only", "c03")["live_calls"] == 1
    assert project.run("replay", "echo.py")["digest"] == whole["digest"]
    assert "--seed 0" in project.harness("record", "echo.py", "--only", "c03", "--seed", 1, expect=2).stderr
    assert "Did you mean c03" in project.harness("record", "echo.py", "--only", "c033", expect=2).stderr


def test_a_cassette_of_some_cases_replays_those_and_says_so(project, server):
    project.run("record", "echo.py", "--only", "c03")
    project.run("record", "echo.py", "--only", "c07")
    outcome = project.harness("replay", "echo.py")
    assert "2 cases: 2 passed" in outcome.stdout
    assert "part of the suite" in outcome.stdout


def test_a_replaced_cassette_stays_in_the_log_even_if_it_came_from_elsewhere(project, server):
    old = project.run("record", "echo.py", "--store", "elsewhere.duckdb")
    server.script = lambda asked: "no"
    project.run("record", "echo.py", expect=1)
    assert [run["status"] for run in project.harness("runs", "--format", "json").json] == ["failed", "passed"]
    project.harness("export", "latest~1", "-o", "old.json")
    assert project.run("replay", "echo.py", "--cassette", "old.json")["digest"] == old["digest"]


def test_on_outage_the_cassette_answers_and_the_run_never_passes_for_live(project, server):
    project.run("record", "echo.py")
    before = project.read(CASSETTE)
    dying_after(4, server)
    outcome = project.harness("record", "echo.py", "--on-outage", "replay", "--concurrency", 1)
    assert "4 live, 8 from a recording" in outcome.stdout
    assert "not a live run" in outcome.stdout
    assert project.harness("runs", "--format", "json").json[0]["mode"] == "fallback"
    assert project.read(CASSETTE) == before
    server.stop()
    assert project.run("record", "echo.py", "--on-outage", "replay")["recorded_calls"] == 12


def test_live_reruns_one_tool_against_recorded_model_output(project, server):
    project.write("check.sh", "echo old")
    project.write(
        "checked.py",
        """
        from pathlib import Path
        from harness import Suite, Tool
        suite = Suite("checked", cases=[{"id": 1}], tools=[Tool("checker", ["sh", "check.sh"], cwd=Path.cwd())])

        @suite.case
        async def case(ctx, case):
            result = await ctx.exec("checker", stdin=(await ctx.chat("hi")).text)
            ctx.verdict("checked", expected="old\\n", actual=result.stdout)
        """,
    )
    project.run("record", "checked.py")
    server.stop()
    project.write("check.sh", "echo new")
    project.run("replay", "checked.py")
    rerun = project.run("replay", "checked.py", "--live", "checker", expect=1)
    assert (rerun["mode"], rerun["live_calls"], rerun["recorded_calls"]) == ("rerun", 1, 1)
    assert "calls go to checker, default" in project.harness("replay", "checked.py", "--live", "x", expect=2).stderr
    assert project.run("record", "checked.py", "--reuse", expect=1)["live_calls"] == 1


@pytest.mark.parametrize(
    ("options", "live_calls"), [(["--reuse"], 0), (["--reuse", "--only", "c03"], 0), (["--only", "c03"], 1)]
)
def test_a_recording_that_builds_on_the_cassette_keeps_its_volatile_patterns(project, server, options, live_calls):
    project.edit("echo.py", "from harness", "import os\nfrom harness")
    project.edit("echo.py", 'f"say ', 'f"req-{os.urandom(4).hex()} say ')
    server.script = lambda asked: asked.prompt.partition(" ")[2].upper()
    project.run("record", "echo.py", "--volatile", "req-[0-9a-f]{8}")
    assert project.run("record", "echo.py", *options)["live_calls"] == live_calls
    assert project.run("replay", "echo.py")["passed"] == 12

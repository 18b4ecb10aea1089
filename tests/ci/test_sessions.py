"""A pytest session is one run, in which each test is a case."""

import json
import shutil
from pathlib import Path

import pytest

from harness.scripted import Raw

TESTS = """
    import os
    import pytest

    @pytest.mark.parametrize("word", ["one", "two", "three"])
    def test_word(ctx, word):
        assert ctx.chat(word).text == word.upper() and word not in os.environ.get("BROKEN", "")

    @pytest.mark.skip
    def test_skipped(ctx):
        pass

    def test_unrelated():
        assert "unrelated" not in os.environ.get("BROKEN", "")
"""

RELEASED_TESTS = """
    import pytest

    @pytest.mark.parametrize("word", ["a/b"])
    def test_word(ctx, word):
        assert ctx.chat(word).text == word.upper()

    async def test_shares(ctx):
        assert (await ctx.shared("index", lambda ctx: ctx.chat("index"))).text == "INDEX"

    def test_asks_nothing(ctx):
        ctx.verdict("sum", expected=2, actual=1 + 1)
"""

KILLED = """
    import os
    import signal

    def test_first(ctx):
        ctx.chat("one")

    def test_second(ctx):
        ctx.chat("two")
        if "KILL" in os.environ:
            os.kill(os.getpid(), signal.SIGKILL)
        ctx.chat("three")
"""

TOKEN = "q7Zt41mVx9Lw03Kd82Rb"


def cassettes(project):
    return {path.name: path.read_bytes() for path in (project.folder / "cassettes").rglob("*.json")}


def changes(project, *runs, expect=0):
    rows = json.loads(project.harness("diff", *runs, "--format", "json", expect=expect).stdout)
    return {row["case_id"]: row["change"] for row in rows if row["change"] != "unchanged"}


def test_two_sessions_compare_test_by_test_however_they_were_spread(project, server, run_pytest, monkeypatch):
    project.write("tests/test_words.py", TESTS)
    run_pytest("--harness=record", "-n2", plugins=["xdist"])
    session = run_pytest(folder="tests")
    runs = project.sql("SELECT status, cases, passed, digest, live_calls + recorded_calls AS calls FROM runs")
    assert runs == [{"status": "passed", "cases": 4, "passed": 4, "digest": runs[0]["digest"], "calls": 3}] * 2
    assert project.value("SELECT count(*) FROM services") == 2
    assert not list((project.folder / "store").rglob("*.jsonl"))
    assert "Not watched: fixtures, subprocesses and tests that do not use ctx" in session.output

    monkeypatch.setenv("BROKEN", "two")
    run_pytest("-n2", plugins=["xdist"], expect=1)
    assert changes(project, "pytest~1", "pytest", expect=1) == {"tests/test_words.py::test_word[two]": "regressed"}
    assert "2 of 3" in project.harness("matrix").stdout.replace("/", " of ")
    project.harness("report", "latest~1", "latest")

    run_pytest("-k", "one")
    assert changes(project) == {}


def test_a_baseline_excuses_the_failures_that_it_had_and_no_others(project, server, run_pytest, monkeypatch):
    project.write("test_words.py", TESTS)
    monkeypatch.setenv("BROKEN", "two")
    run_pytest("--harness=record", "--harness-name=main", expect=1)
    project.harness("export", "main", "-o", "main.json")
    assert not json.loads(project.harness("diff", "main.json", "main", "--table", "cases", "--format", "json").stdout)
    shutil.rmtree(project.folder / "store")

    session = run_pytest("--harness-baseline=main.json", "-n2", plugins=["xdist"])
    assert (session.named("failed"), "--harness-baseline passed" in session.output) == (["test_word[two]"], True)
    monkeypatch.setenv("BROKEN", "two three")
    assert "--harness-baseline failed" in run_pytest("--harness-baseline=main", expect=1).output
    monkeypatch.setenv("BROKEN", "unrelated")
    assert "--harness-baseline passed" in run_pytest("--harness-baseline=main", expect=1).output
    assert "--harness-baseline nope: No run 'nope'" in run_pytest("--harness-baseline=nope", expect=4).output


def test_cassettes_of_the_first_release_replay_and_are_left_as_they_are(project, server, run_pytest):
    project.write("test_words.py", RELEASED_TESTS)
    shutil.copytree(Path(__file__).with_name("released"), project.folder / "cassettes/pytest/test_words")
    before = cassettes(project)
    for options in ([], ["--harness=reuse"], ["--harness=reuse", "--harness-capture"]):
        assert len(run_pytest(*options).named("passed")) == 3
    assert (cassettes(project), server.asked) == (before, [])

    run_pytest("--harness=record")
    after = cassettes(project)
    for name in before:
        old, new = (json.loads(text)["metadata"]["cases"] for text in (before[name], after[name]))
        assert [(case["id"], case["digest"]) for case in new] == [(case["id"], case["digest"]) for case in old]


@pytest.mark.parametrize("workers", [[], ["-n1"]], ids=["alone", "xdist"])
def test_a_killed_session_is_finished_without_paying_twice(project, server, run_pytest, monkeypatch, workers):
    project.write("test_killed.py", KILLED)
    monkeypatch.setenv("KILL", "1")
    run_pytest("--harness=record", *workers, plugins=["xdist"], expect=1 if workers else -9)
    assert project.sql("SELECT status, passed, live_calls FROM runs") == [
        {"status": "interrupted", "passed": 1, "live_calls": 2}
    ]
    for command in (["resume"], ["export", "latest"]):
        assert "`pytest --harness=resume` finishes" in project.harness(*command, expect=2).stderr

    monkeypatch.delenv("KILL")
    run_pytest("--harness=resume", *workers, plugins=["xdist"])
    assert [asked.prompt for asked in server.asked] == ["one", "two", "three"]
    assert len(run_pytest().named("passed")) == 2
    assert "is passed, so it cannot be resumed" in run_pytest("--harness=resume", expect=4).output


@pytest.mark.parametrize("sent_by", ["the same test", "a later test"])
def test_a_token_that_is_recognised_late_is_in_no_file(project, server, run_pytest, sent_by):
    tests = """
        import os

        URL = os.environ["HARNESS_BASE_URL"]
        issued = []

        def test_login(ctx):
            issued.append(ctx.http("POST", f"{URL}/chat/completions", json={"login": 1}).json()["ticket"])
        SPLIT
            ctx.http("POST", f"{URL}/chat/completions", json={}, headers={"authorization": f"Bearer {issued[0]}"})
    """
    project.write("test_token.py", tests.replace("SPLIT", "def test_use(ctx):" if sent_by == "a later test" else ""))
    server.script = lambda asked: Raw(200, {"ticket": TOKEN} if "login" in asked.body else {})
    run_pytest("--harness=record")
    run_pytest()
    assert project.value("SELECT count(*) FROM calls WHERE response LIKE '%ticket%[redacted]%'") == 2
    assert not project.value(f"SELECT count(*) FROM bodies WHERE text LIKE '%{TOKEN}%'")
    assert not [name for name, text in cassettes(project).items() if TOKEN.encode() in text]
    assert sent_by == "a later test" or project.value("SELECT count(DISTINCT digest) FROM runs") == 1


def test_fresh_values_are_renamed_but_a_parameter_is_not(project, server, run_pytest, monkeypatch):
    tests = """
        import os
        import uuid
        import pytest

        def test_fresh(ctx):
            ctx.chat(f"{uuid.uuid4()} in job-{os.getpid()}")

        @pytest.mark.parametrize("ticket", [uuid.uuid4()], ids=["ticket"])
        def test_given(ctx, ticket):
            ctx.chat(f"close {ticket}")
    """
    project.write("test_fresh.py", tests)
    project.write("pyproject.toml", "[tool.pytest.ini_options]\nharness_volatile = ['job-\\d+']")
    server.script = lambda asked: "done"
    run_pytest("--harness=record")
    session = run_pytest(expect=1)
    assert session.outcomes == {"test_fresh": "passed", "test_given[ticket]": "error"}
    assert "renamed: 1 UUID, 1 volatile value" in session.output
    assert "is not a regular expression" in run_pytest("-o", "harness_volatile=(", expect=4).output


def test_a_session_can_be_queried_while_its_workers_write(project, server, run_pytest):
    tests = """
        from pathlib import Path
        import pytest
        from harness.storage.log import Log

        @pytest.mark.parametrize("number", range(8))
        def test_looks(ctx, number):
            ctx.chat(str(number))
            with Log.open(Path("store/events.duckdb"), patience=60) as log:
                assert log.select("SELECT status FROM runs").rows == [("running",)]
    """
    project.write("test_looks.py", tests)
    run_pytest("--harness=record", "-n2", plugins=["xdist"])
    assert project.sql("SELECT status, passed, live_calls FROM runs") == [
        {"status": "passed", "passed": 8, "live_calls": 8}
    ]
    assert project.value("SELECT count(*) - count(DISTINCT seq) FROM events") == 0

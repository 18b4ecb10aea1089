"""The log as its readers meet it."""

import subprocess
import sys
import threading

import duckdb
import pytest

from tests.support import ECHO_SUITE, HARNESS


@pytest.fixture
def recorded(project, server):
    project.write("echo.py", ECHO_SUITE)
    return project.run("record", "echo.py", "--name", "first")


def test_plain_duckdb_opens_the_log_and_every_view(project, recorded):
    with duckdb.connect("store/events.duckdb", read_only=True) as plain:
        for (view,) in plain.sql("SELECT view_name FROM duckdb_views() WHERE NOT internal").fetchall():
            plain.sql(f"FROM {view}").fetchall()
        assert plain.sql("SELECT run_id, suite, mode, status, digest FROM runs").fetchall() == [
            (recorded["run_id"], "echo", "record", "passed", recorded["digest"])
        ]
        reply = plain.sql("SELECT response ->> '$.choices[0].message.content' FROM calls WHERE case_id = 'c01'")
        assert reply.fetchall() == [("SAY WORD 1",)]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM events",
        "SELECT 1; DROP TABLE events",
        "COPY (SELECT 1) TO 'store/events.duckdb'",
        "WITH x AS (COPY (SELECT 1) TO 'store/events.duckdb') SELECT 1",
        "ATTACH 'other.duckdb'",
    ],
)
def test_sql_cannot_change_the_log(project, recorded, query):
    before = (project.folder / "store/events.duckdb").read_bytes()
    project.harness("sql", query, expect=2)
    assert (project.folder / "store/events.duckdb").read_bytes() == before


def test_a_run_is_named_by_id_prefix_label_age_or_cassette(project, recorded):
    replayed = project.run("replay", "echo.py")
    first = recorded["run_id"]
    for name in (first, first[:6], "first", "latest~1", "cassettes/echo.json"):
        assert project.harness("show", name).stdout.startswith(f"Run {first}")
    assert project.harness("show", "latest").stdout.startswith(f"Run {replayed['run_id']}")
    assert "No run 'latest~2' among the 2" in project.harness("show", "latest~2", expect=2).stderr


def test_a_replay_stores_no_body_a_second_time(project, recorded):
    project.run("replay", "echo.py")
    assert project.sql("SELECT count(*) AS bodies, (SELECT count(request) FROM calls) AS calls FROM bodies") == [
        {"bodies": 24, "calls": 24}
    ]


def test_a_query_sees_two_runs_in_progress(project, server):
    project.write("echo.py", ECHO_SUITE)
    healthy, release, waiting = server.script, threading.Event(), threading.Semaphore(0)
    server.script = lambda asked: (
        (waiting.release(), release.wait(60), "")[2] if "word 5" in asked.prompt else healthy(asked)
    )
    command = [*HARNESS, "record", "echo.py", "--concurrency", "1", "--cassette"]
    recorders = [subprocess.Popen([*command, name], stdout=subprocess.DEVNULL) for name in ("a.json", "b.json")]
    try:
        assert all(waiting.acquire(timeout=60) for _ in recorders)
        assert project.sql("SELECT status, live_calls FROM runs") == [{"status": "running", "live_calls": 5}] * 2
        assert "still running" in project.harness("resume", expect=2).stderr
    finally:
        release.set()
        for recorder in recorders:
            recorder.wait()
    assert project.sql("SELECT status, live_calls FROM runs") == [{"status": "failed", "live_calls": 12}] * 2


def test_text_from_a_model_cannot_drive_the_terminal(project, server):
    project.write("echo.py", ECHO_SUITE)
    server.script = lambda asked: "\x1b]0;owned\x07\x1b[2J"
    outputs = [project.spawn("record", "echo.py", expect=1).output]
    outputs += [project.spawn(*command).output for command in (["show", "latest", "c01"], ["sql", "FROM verdicts"])]
    assert all("\\x1b]0;owned" in output and "\x1b" not in output for output in outputs)


def test_help_and_a_replay_import_only_what_they_use(project, recorded):
    def imported(*args):
        timing = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "harness", *args], capture_output=True, text=True
        )
        return {line.rpartition("|")[2].strip().partition(".")[0] for line in timing.stderr.splitlines()}

    assert not imported("--help") & {"duckdb", "pydantic", "asyncio"}
    assert imported("replay", "echo.py") & {"duckdb", "httpx", "vcr", "jsonschema", "tenacity", "rich"} == {"duckdb"}


def test_long_verdict_values_are_stored_once_and_come_back_whole(project, server):
    project.write("echo.py", ECHO_SUITE.replace('f"word {n}"', 'f"word {n}" * 50'))
    server.script = lambda asked: asked.prompt.upper().replace("WORD 3", "WORD THREE")
    project.run("record", "echo.py", expect=1)
    project.run("replay", "echo.py", expect=1)
    assert project.value("SELECT count(*) FROM long_values") == 13
    whole = {"expected": "SAY " + "WORD 3" * 50, "actual": "SAY " + "WORD THREE" * 50}
    assert project.sql("SELECT DISTINCT expected, actual FROM verdicts WHERE status = 'failed'") == [whole]
    assert whole["actual"] in project.harness("show", "latest", "c03").stdout.partition("verdict echoed")[2]
    project.harness("export", "latest~1", "-o", "again.json")
    assert project.read("again.json") == project.read("cassettes/echo.json")
    mixed = project.harness("diff", "latest", "again.json", "--format", "json").json
    assert (mixed[0]["actual_a"], mixed[0]["actual_b"]) == (whole["actual"],) * 2

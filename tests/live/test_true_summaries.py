"""What is said of a run that was stopped, and what is left of one that was killed."""

import os
import signal
import threading

import pytest

from tests.live.test_stopping import CHECK, SUITE, has_ended, recording, until
from tests.support import ECHO_SUITE


def test_an_interrupted_run_counts_the_calls_of_its_unfinished_cases(project, server):
    project.write("echo.py", ECHO_SUITE.replace("ctx.verdict(", "await ctx.chat('wait'); ctx.verdict("))
    released = threading.Event()
    server.script = lambda asked: (asked.prompt == "wait" and released.wait(60), "late")[-1]
    with recording("echo.py") as process:
        until(lambda: len(server.asked) == 16)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[0]
    released.set()
    assert "calls: 8 live" in said
    assert project.value("SELECT live_calls FROM runs") == 8


def test_a_suites_own_table_does_not_call_an_unfinished_case_an_error(project, server):
    released = threading.Event()
    server.script = lambda _: (released.wait(60), "late")[-1]
    with recording("oracle-inject", "--concurrency", "1") as process:
        until(lambda: server.asked)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[0]
    released.set()
    assert "0 error" in said
    assert project.sql("SELECT outcome FROM oracle_records") == [{"outcome": "unfinished"}]


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_tool_and_its_folder_go_when_the_harness_is_killed(project, server, monkeypatch, kill):
    project.write("checked.py", SUITE)
    project.write("check.sh", CHECK.replace("sleep 300", "sleep 90"))
    project.write("hang", "")
    scratch = project.write("scratch/kept", "").parent
    monkeypatch.setenv("TMPDIR", str(scratch))
    with recording("checked.py", "--concurrency", "1") as process:
        until((project.folder / "pids").exists)
        kill(process.pid, signal.SIGKILL)
    until(lambda: all(map(has_ended, project.read("pids").split())))
    until(lambda: [path.name for path in scratch.iterdir()] == ["kept"])

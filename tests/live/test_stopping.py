"""A run that is stopped, and a tool that ends, leave no process behind."""

import contextlib
import os
import signal
import subprocess
import time

import psutil
import pytest

from harness import Blocked, Tool
from harness.scripted import Raw
from tests.support import HARNESS

SUITE = """
    from pathlib import Path
    from harness import Suite, Tool

    checker = Tool("checker", ["sh", "check.sh"], cwd=Path.cwd())
    suite = Suite("checked", cases=[{"id": n} for n in range(6)], tools=[checker])

    @suite.case
    async def case(ctx, case):
        reply = await ctx.chat(f"word {case['id']}")
        ctx.verdict("checked", expected=0, actual=(await ctx.exec("checker", [reply.text])).exit_code)
"""
# One child stays with the script, and one is orphaned.
CHECK = """
    if [ "$1" = "WORD 3" ] && [ -e hang ]; then
        (sleep 300 & echo $! > pids.new)
        sleep 300 &
        echo $! $$ >> pids.new
        mv pids.new pids
        wait
    fi
"""


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def recording(*arguments):
    """In a process group of its own, to which a terminal would send Ctrl-C."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*HARNESS, "record", *arguments], start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_ends_the_tools_and_leaves_the_run_resumable(project, server, monkeypatch, number):
    project.write("checked.py", SUITE)
    project.write("check.sh", CHECK)
    unbroken = project.run("record", "checked.py", "--cassette", "unbroken.json")
    hang, scratch = project.write("hang", ""), project.write("scratch/kept", "").parent
    monkeypatch.setenv("TMPDIR", str(scratch))
    server.asked.clear()
    with recording("checked.py", "--concurrency", "1") as process:
        until((project.folder / "pids").exists)
        os.killpg(process.pid, number)
        output = process.communicate(timeout=60)[0]
    assert process.returncode == 130, output
    assert "3 passed, 0 failed, 0 error, 0 blocked, 0 diverged, 3 not run" in output
    assert "harness resume " in output
    assert "Traceback" not in output
    until(lambda: all(map(has_ended, project.read("pids").split())))
    assert [path.name for path in scratch.iterdir()] == ["kept"]

    hang.unlink()
    assert project.run("resume")["digest"] == unbroken["digest"]
    assert [asked.prompt for asked in server.asked].count("word 3") == 1
    assert len(server.asked) == 6


def test_ctrl_c_ends_a_wait_for_the_service(project, server, echo):
    server.script = lambda _: Raw(503, "", {"retry-after": "100"})
    with recording("echo.py", "--wait", "1h") as process:
        assert "Waiting up to 100 s" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert "12 not run" in process.communicate(timeout=60)[0]


def test_a_tool_that_times_out_is_ended_with_its_children(project, outcome):
    project.write("check.sh", CHECK)
    project.write("hang", "")
    checker = Tool("checker", ["sh", "check.sh"], cwd=project.folder, timeout=2)
    assert isinstance(outcome(lambda ctx: ctx.exec(checker, ["WORD 3"])), Blocked)
    until(lambda: all(map(has_ended, project.read("pids").split())))


def test_what_a_tool_leaves_running_is_ended(outcome):
    result = outcome(lambda ctx: ctx.exec("sh", ["-c", "sleep 300 & echo $!"]))
    until(lambda: has_ended(result.stdout))

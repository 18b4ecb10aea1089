"""Whenever the disk fills, the command that the error names finishes the run, and no answer is paid for twice."""

import re

import duckdb
import pytest

from harness import Refused
from tests.live.test_storage import with_files_up_to

pytestmark = pytest.mark.usefixtures("echo", "server")

# From the journal's first line, through the cassette and the new log's write-ahead file, to the log's own blocks.
SIZES = [100, 2_000, 9_000, 14_000, 20_000, 60_000, 200_000, 280_000, 600_000, 1_100_000]


@pytest.mark.parametrize("size", SIZES)
def test_a_first_recording_recovers(project, server, size):
    code, said = with_files_up_to(size, "record", "echo.py", "--concurrency", "1")
    assert not list(project.folder.glob("store/*/new.duckdb*"))
    if "run the command again" in said:
        assert (code, server.asked) == (2, [])
        project.harness("record", "echo.py")
    else:
        project.harness("resume", *re.findall(r"`harness resume (\w+)`", said)[:1])
    assert len(server.asked) <= 12 + 1
    assert project.run("replay", "echo.py")["passed"] == 12
    assert project.value("SELECT count(*) FROM runs WHERE status = 'passed'") == 2


def test_a_log_that_a_full_disk_left_empty_is_built_again(project):
    with_files_up_to(2_000, "record", "echo.py")
    duckdb.connect("store/events.duckdb").close()
    assert "not a harness log" in project.harness("runs", expect=2).stderr
    project.write("store/events.duckdb.journal/new.duckdb.wal", "left by the first release")
    assert project.run("resume")["passed"] == 12


def test_what_a_tool_printed_to_a_full_disk_is_no_answer(outcome):
    result = outcome(lambda ctx: ctx.exec("sh", ["-c", "ln -s /dev/full ../space; echo cut sho"]))
    assert isinstance(result, Refused) and "No space left on device" in str(result)

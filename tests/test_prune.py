"""Old runs leave the log, and nothing else does."""

import os
import subprocess
import sys

import pytest

import harness
from harness.project import DEFAULT_STORE
from harness.scripted import Raw
from harness.storage.journal import Journal
from tests.support import ECHO_SUITE


@pytest.fixture
def runs(project, server):
    """Oldest first: a large one, a labelled one, a blocked one and two more."""
    project.write("echo.py", ECHO_SUITE)
    echo, ids = server.script, []
    for script, name in ((lambda _: os.urandom(200_000).hex(), None), (echo, "release"), (lambda _: Raw(502), None)):
        server.script = script
        ids.append(harness.record("echo.py", name=name).run_id)
    server.script = echo
    return [*ids, harness.replay("echo.py").run_id, harness.replay("echo.py").run_id]


def left(project):
    return project.value("SELECT list(run_id ORDER BY started_at) FROM runs")


def test_it_says_what_goes_spares_what_matters_and_gives_the_space_back(project, runs):
    size, calls = DEFAULT_STORE.stat().st_size, f"FROM calls WHERE run_id = '{runs[4]}' ORDER BY case_id"
    before = project.sql(calls)
    said = project.harness("prune", "--keep", 1, "--dry-run").stdout
    assert [run in said for run in runs] == [True, False, False, True, False]
    assert "1 labelled run" in said and "1 resumable run" in said
    assert "Give --yes" in project.harness("prune", "--keep", 1, expect=2).stderr
    project.harness("prune", "--older-than", "1d", "--yes")
    assert left(project) == runs

    project.harness("prune", "--keep", 1, "--yes")
    assert (left(project), project.sql(calls)) == ([runs[1], runs[2], runs[4]], before)
    assert DEFAULT_STORE.stat().st_size < size - 2_000_000
    project.harness("prune", "release", "--yes")
    project.harness("prune", "--older-than", "0m", "--resumable", "--yes")
    assert project.value("SELECT (SELECT count(*) FROM events) + (SELECT count(*) FROM bodies)") == 0
    assert project.run("replay", "echo.py")["passed"] == 12


def test_it_waits_for_no_run_in_progress_and_needs_to_be_told_what_to_remove(project, runs):
    assert "Name the runs" in project.harness("prune", "--yes", expect=2).stderr
    journal = Journal(DEFAULT_STORE, "0" * 12)
    assert "A run is writing" in project.harness("prune", runs[0], "--yes", expect=2).stderr
    journal.discard()
    assert left(project) == runs


@pytest.mark.parametrize("step", ["harness.storage.database.sql_file", "shutil.copymode"])
def test_a_kill_in_the_middle_loses_nothing_else(project, runs, step):
    script = f"""if True:
        import os, shutil, harness.cli, harness.storage.database
        {step} = lambda *_: os._exit(9)
        harness.cli.main()
    """
    assert subprocess.run([sys.executable, "-c", script, "prune", runs[0], "--yes"]).returncode == 9
    assert left(project) == (runs if "sql_file" in step else runs[1:])
    assert project.value("SELECT count(*) FROM calls WHERE response IS NULL") == 0
    project.harness("prune", "--keep", 4, "--yes")
    assert (left(project), list(project.folder.glob("store/*draft*"))) == (runs[1:], [])

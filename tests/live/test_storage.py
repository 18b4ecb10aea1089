"""Trouble with the disk, the log or a cassette names the file and the way out, and loses nothing."""

import contextlib
import resource
import shutil
import subprocess
import sys

import pytest

import harness
from harness.project import DEFAULT_STORE
from harness.run.execute import execute
from harness.run.plan import plan_record
from harness.storage import log as reading
from harness.storage.fold import segments
from harness.suite import load_suite
from tests.support import HARNESS

CASSETTE = "cassettes/echo.json"

pytestmark = pytest.mark.usefixtures("echo", "server")


def with_files_up_to(size, *arguments):
    """To the process, a limit on the size of its files is a full disk."""
    done = subprocess.run(
        [*HARNESS, *arguments],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr and "a fault in harness" not in done.stderr, done.stderr
    return done.returncode, done.stdout + done.stderr


@contextlib.contextmanager
def another_program_holding_the_log(read_only):
    code = f"import duckdb; log = duckdb.connect('{DEFAULT_STORE}', {read_only}); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as notebook:
        assert notebook.stdout.readline()
        try:
            yield notebook.pid
        finally:
            notebook.kill()


def unfolded_run():
    """The id and the journal of a run that is not in the log yet."""
    plan = plan_record(load_suite("echo.py"), concurrency=1, cassette=f"{len(segments(DEFAULT_STORE))}.json")
    plan.fold = False
    run_id = execute(plan).run_id
    return run_id, next(path for path in segments(DEFAULT_STORE) if path.name.startswith(run_id))


def test_a_full_disk_stops_the_paying_and_the_run_is_resumable(project, server):
    unbroken = project.run("record", "echo.py")
    before = project.read(CASSETTE)
    server.asked.clear()
    code, output = with_files_up_to(7000, "record", "echo.py", "--concurrency", "1")
    assert code == 2
    assert "Cannot write the log's journal in store/events.duckdb.journal: File too large" in output
    assert "Free some space, then run `harness resume " in output
    assert 2 < len(server.asked) < 8
    assert project.read(CASSETTE) == before
    assert project.run("resume")["digest"] == unbroken["digest"]
    assert len(server.asked) <= 12 + 1


@pytest.mark.parametrize("log_exists", [False, True])
def test_a_disk_too_full_for_the_log_keeps_the_run_in_its_journal(project, log_exists):
    if log_exists:
        project.run("record", "echo.py")
    code, output = with_files_up_to(100_000, "record", "echo.py")
    assert code == 0
    assert log_exists or "Cannot update the log store/events.duckdb" in output
    recordings = project.sql("SELECT status, live_calls FROM runs WHERE mode = 'record'")
    assert recordings == [{"status": "passed", "live_calls": 12}] * (1 + log_exists)


def test_a_disk_that_fills_as_the_cassette_is_written_keeps_the_old_one(project, server, monkeypatch):
    def no_space(_):
        raise OSError(28, "No space left on device")

    project.run("record", "echo.py")
    before = project.read(CASSETTE)
    server.script = lambda _: "changed"
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", no_space)
        said = project.harness("record", "echo.py", expect=2).stderr
    assert f"Cannot write the cassette {CASSETTE}: No space left on device" in said
    assert [path.name for path in (project.folder / "cassettes").iterdir()] == ["echo.json"]
    assert project.read(CASSETTE) == before
    assert project.run("resume", expect=1)["live_calls"] == 0
    assert "changed" in project.read(CASSETTE)


@pytest.mark.parametrize(
    ("option", "way_out"), [("--store", "another log with --store"), ("--cassette", "another --cassette")]
)
def test_a_place_that_cannot_be_written_is_found_before_anything_is_paid(project, server, option, way_out):
    # Permissions do not stop root, but a file in place of the folder does.
    project.write("taken", "")
    said = project.harness("record", "echo.py", option, "taken/file", expect=2).stderr
    assert "taken/file" in said
    assert way_out in said
    assert server.asked == []


def test_a_log_that_is_not_one_is_left_alone_and_the_run_waits(project):
    project.write("store/events.duckdb", "my notes " * 1000)
    assert "This run waits in the journal" in project.harness("record", "echo.py").stdout
    said = project.harness("runs", expect=2).stderr
    assert "Cannot open the log store/events.duckdb" in said
    assert "Repair or move it" in said
    (project.folder / DEFAULT_STORE).rename("notes")
    assert project.read("notes") == "my notes " * 1000
    assert project.value("SELECT live_calls FROM runs") == 12


@pytest.mark.parametrize("read_only", [False, True])
def test_a_held_log_neither_stops_a_recording_nor_gives_a_stale_answer(project, monkeypatch, read_only):
    monkeypatch.setitem(reading.Log.open.__kwdefaults__, "patience", 0.1)
    project.run("record", "echo.py")
    with another_program_holding_the_log(read_only) as pid:
        assert project.harness("runs", expect=None).exit_code == (0 if read_only else 2)
        recorded = project.harness("record", "echo.py", "--name", "meanwhile").stdout
        refused = project.harness("runs", expect=2).stderr
    assert "This run waits in the journal" in recorded
    assert "The log store/events.duckdb is held by another program. Close that connection" in refused
    assert f"PID {pid}" in refused
    assert project.value("SELECT live_calls FROM runs WHERE label = 'meanwhile'") == 12


@pytest.mark.parametrize("filler", [b"", b"\0" * 300], ids=["cut", "zeros after a power cut"])
def test_a_torn_journal_keeps_its_whole_events_and_resumes(project, caplog, filler):
    run_id, journal = unfolded_run()
    content = journal.read_bytes()
    journal.write_bytes(content[: content.index(b"say word 7")] + filler)
    assert project.sql("SELECT status, live_calls FROM runs") == [{"status": "interrupted", "live_calls": 7}]
    assert f"{journal} ends in half an event, which was dropped. `harness resume {run_id}`" in caplog.text
    assert project.run("resume", run_id)["live_calls"] == 5


@pytest.mark.parametrize(
    "spoil",
    [
        lambda line: line[:50],
        lambda line: b"\0\xff" * 40,
        lambda line: b"{}",
        lambda line: line.replace(b'"seq"', b'"qes"'),
        lambda line: line.replace(b'"status_code":200', b'"status_code":"two"'),
    ],
)
def test_a_damaged_line_costs_only_itself(project, caplog, spoil):
    _, journal = unfolded_run()
    unfolded_run()
    lines = journal.read_bytes().split(b"\n")
    number = next(number for number, line in enumerate(lines) if b"say word 7" in line)
    lines[number] = spoil(lines[number])
    journal.write_bytes(b"\n".join(lines))
    assert [run["live_calls"] for run in project.sql("FROM runs ORDER BY started_at")] == [11, 12]
    assert f"{journal} is damaged at line {number + 1}." in caplog.text
    assert journal.with_suffix(".damaged").read_bytes() == b"\n".join(lines)


def test_a_journal_of_a_newer_format_is_left_for_a_newer_release(project):
    _, journal = unfolded_run()
    journal.write_bytes(journal.read_bytes().replace(b'"format":2,', b'"format":99,'))
    assert f"The journal {journal} has format 99" in project.harness("runs", expect=2).stderr
    assert journal.exists()


def test_many_journals_fold_together_and_folding_twice_is_harmless(project, monkeypatch):
    monkeypatch.setattr("harness.storage.journal.SEGMENT_BYTES", 3000)
    monkeypatch.setattr("harness.storage.fold.SEGMENT_BYTES", 20_000)
    for _ in range(4):
        folder = unfolded_run()[1].parent
    assert len(segments(DEFAULT_STORE)) > 12
    shutil.copytree(folder, "copy")
    events = project.sql("FROM events ORDER BY run_id, seq")
    assert not list(folder.glob("*.lock")) + segments(DEFAULT_STORE)
    shutil.copytree("copy", folder, dirs_exist_ok=True)
    assert project.sql("FROM events ORDER BY run_id, seq") == events
    assert project.sql("SELECT status, live_calls FROM runs") == [{"status": "passed", "live_calls": 12}] * 4


def conflicted(text):
    *start, line, last, end = text.splitlines()
    return "\n".join([*start, "<<<<<<< HEAD", line, "=======", line, ">>>>>>> theirs", last, end])


@pytest.mark.parametrize(
    ("spoil", "cause", "way_out"),
    [
        (lambda text: text[: len(text) // 2], "is truncated", "Restore it from git"),
        (lambda text: text.rpartition("]}")[0], "is truncated", "Restore it from git"),
        (lambda text: "", "is truncated", "Restore it from git"),
        (conflicted, "has a merge conflict at line 103", "harness merge"),
        (lambda text: text.replace('"format":2', '"format":99'), "has format 99", "Upgrade"),
    ],
)
def test_a_spoilt_cassette_is_named_by_every_command_and_never_overwritten(project, server, spoil, cause, way_out):
    harness.record("echo.py")
    spoilt = spoil(project.read(CASSETTE))
    (project.folder / CASSETTE).write_text(spoilt)
    for command in (
        "replay echo.py",
        "record echo.py",
        "record echo.py --reuse",
        f"import {CASSETTE}",
        f"show {CASSETTE}",
    ):
        said = project.harness(*command.split(), expect=2).stderr
        assert f"{CASSETTE} {cause}" in said, command
        assert way_out in said, command
    assert (project.read(CASSETTE), len(server.asked)) == (spoilt, 12)

"""Several processes write one cassette at once, and each one's work is kept."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import harness
from harness.storage.writer import CassetteWriter
from tests.support import ECHO_SUITE, HARNESS

CASSETTE = "cassettes/echo.json"
# A slow disk, which leaves a writer time to read what another is about to replace.
SLOW = "import os, time; os.fsync = lambda _: time.sleep(0.3)\n"
SUITE = ECHO_SUITE.replace("actual=reply.text", "actual=reply.text, passed=True")


def answers(project, cassette=CASSETTE):
    cases = json.loads(project.read(cassette))["metadata"]["cases"]
    return {case["id"]: case["findings"][0]["actual"] for case in sorted(cases, key=lambda case: case["id"])}


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("through", ["record", "pytest"])
def test_four_recordings_of_different_cases_are_all_kept(project, server, through, exists):
    project.write("pyproject.toml", "")
    project.write("echo.py", SUITE)
    if exists:
        project.harness("record", "echo.py")
    project.write("echo.py", SLOW + project.read("echo.py"))
    together, cases = threading.Barrier(4, timeout=100), ["c00", "c01", "c02", "c03"]
    server.script = lambda _: (together.wait(), "new")[-1]
    command = {
        "record": [*HARNESS, "record", "echo.py", "--only"],
        "pytest": [sys.executable, "-m", "pytest", "echo.py", "--harness=record", "-k"],
    }[through]
    writers = [subprocess.Popen([*command, case], stdout=subprocess.PIPE, text=True) for case in cases]
    for writer in writers:
        said = writer.communicate(timeout=120)[0]
        assert writer.returncode == 0, said
    assert [case for case, answer in answers(project).items() if answer == "new"] == cases
    assert [path.name for path in (project.folder / "cassettes").iterdir()] == ["echo.json"]
    assert project.run("replay", "echo.py")["passed"] == (12 if exists else 4)


def meanwhile(server, project, prompt, *arguments):
    """Runs another command while the answer to `prompt` is awaited."""
    server.script = lambda asked: (asked.prompt == prompt and project.spawn(*arguments), "new")[-1]


def test_a_reuse_does_not_put_back_what_was_recorded_meanwhile(project, server):
    project.write("echo.py", SUITE)
    project.harness("record", "echo.py")
    project.edit("echo.py", "range(12)", "range(13)")
    meanwhile(server, project, "say word 12", "record", "echo.py", "--only", "c00")
    project.harness("record", "echo.py", "--reuse")
    assert [case for case, answer in answers(project).items() if answer == "new"] == ["c00", "c12"]
    assert "as recorded" in project.harness("replay", "echo.py").stdout


def test_cases_recorded_meanwhile_with_another_seed_are_not_mixed_in(project, server):
    project.write("echo.py", SUITE)
    meanwhile(server, project, "say word 1", "record", "echo.py", "--only", "c00", "--seed", 7)
    said = project.harness("record", "echo.py", "--only", "c01", expect=2).stderr
    assert "was written meanwhile by a run that differs in seed" in said
    assert list(answers(project)) == ["c00"]
    command = said.split("`")[1].replace("FILE", "other.json").split()[1:]
    assert project.run(*command)["live_calls"] == 0


def test_a_merge_waits_for_another_writer_and_logs_what_that_one_wrote(project, server):
    project.write("echo.py", SUITE)
    for shard in ("1/2", "2/2"):
        harness.record("echo.py", shard=tuple(map(int, shard.split("/"))))
    server.script = lambda _: "new"
    theirs = harness.record("echo.py", cassette="theirs.json", store="theirs.duckdb").run_id
    shards = sorted(project.folder.glob("cassettes/*.json"))
    with ThreadPoolExecutor() as pool:
        with CassetteWriter(project.folder / CASSETTE) as other, other.alone():
            merging = pool.submit(project.harness, "merge", *shards)
            with pytest.raises(TimeoutError):
                merging.result(timeout=1)
            project.write(CASSETTE, project.read("theirs.json"))
        merging.result()
    assert "new" not in answers(project).values()
    assert project.value(f"SELECT passed FROM runs WHERE run_id = '{theirs}'") == 12


def test_a_shards_leftover_file_is_not_taken_for_a_newer_recording(project, server):
    project.write("echo.py", SUITE)
    project.harness("record", "echo.py", "--shard", "1/2")
    server.script = lambda _: "new"
    project.harness("record", "echo.py")
    project.harness("record", "echo.py", "--shard", "1/2", "--reuse")
    assert set(answers(project, "cassettes/echo.shard-1-of-2.json").values()) == {"new"}

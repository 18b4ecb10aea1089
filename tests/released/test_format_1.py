"""A cassette, a log and a killed run's journal, as format 1 was released. Never write them again."""

import gzip
import shutil
from pathlib import Path

import pytest

from tests.support import recorded_in

FROZEN = Path(__file__).parent / "format-1"
DIGEST = "217abada4d949103b3bc56a689a411ff"
SPLIT_DIGEST = "e105148bdbd3ef426f94cbc8c868eb08"


@pytest.fixture(autouse=True)
def frozen(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "another-0123456789-key")
    project.write("agent.py", (FROZEN / "agent.py").read_text())
    project.write("cassettes/agent.json", (FROZEN / "agent.json").read_text())


@pytest.fixture
def log(project):
    store = project.write("store/events.duckdb", "")
    store.write_bytes(gzip.decompress((FROZEN / "events.duckdb.gz").read_bytes()))


def test_the_cassette_replays_with_its_digest(project):
    summary = project.run("replay", "agent.py", expect=1)
    assert (summary["digest"], summary["passed"], summary["recorded_calls"]) == (DIGEST, 4, 15)


def test_a_cassette_in_parts_replays_with_its_digest_and_changes_format_only_when_recorded_again(project, server):
    shutil.copy(FROZEN / "split.py", project.folder)
    shutil.copy(FROZEN / "split.json", "cassettes")
    shutil.copytree(FROZEN / "split.parts", "cassettes/split.parts")
    assert project.run("replay", "split.py")["digest"] == SPLIT_DIGEST
    project.run("record", "split.py", "--reuse")
    assert (project.read("cassettes/split.json"), server.asked) == ((FROZEN / "split.json").read_text(), [])

    project.run("record", "split.py", "--only", "c3")
    assert '"format":2' in project.read("cassettes/split.json")
    assert (project.run("replay", "split.py")["digest"], len(server.asked)) == (SPLIT_DIGEST, 2)


def test_the_cassette_is_imported_and_exported_as_it_was(project):
    project.harness("import", "cassettes/agent.json")
    assert project.value("SELECT digest FROM runs") == DIGEST
    project.harness("export", "latest", "-o", "again.json")
    assert recorded_in("again.json") == recorded_in("cassettes/agent.json")


def test_the_log_opens_whole_and_takes_new_runs(project, log):
    project.harness("export", "frozen", "-o", "again.json")
    assert recorded_in("again.json") == recorded_in("cassettes/agent.json")
    assert "reply: number 0" in project.harness("show", "frozen", "chat").stdout
    assert project.value("SELECT count(*) FROM answers WHERE text = 'number 0'") == 1
    project.run("replay", "agent.py", expect=1)
    assert project.value("SELECT list(digest) FROM runs") == [DIGEST] * 3
    assert project.harness("diff", "frozen", "latest", "--table", "causes", "--format", "json").json == []


def test_the_journal_of_a_killed_run_opens_whole(project):
    [journal] = FROZEN.glob("*.jsonl")
    shutil.copy(journal, project.write("store/events.duckdb.journal/kept", "").parent)
    assert project.sql("SELECT status, passed, live_calls FROM runs") == [
        {"status": "interrupted", "passed": 2, "live_calls": 8}
    ]
    assert project.value("SELECT count(*) FROM events") == len(journal.read_text().splitlines()) + 1
    assert "reply: HELLO" in project.harness("show", "latest", "chat").stdout


def test_calls_that_are_now_fitted_to_their_server_still_match(project):
    project.write("dialects.py", (FROZEN / "dialects.py").read_text())
    project.write("cassettes/dialects.json", (FROZEN / "dialects.json").read_text())
    assert project.run("replay", "dialects.py")["digest"] == "a62497e017da28ee4629f025a6bc7776"

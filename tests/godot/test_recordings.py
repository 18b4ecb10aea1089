"""The shipped recordings, and what a replay of this suite promises."""

import re
from pathlib import Path

import pytest

from harness.scripted import Raw
from harness.suites.godot import judging
from tests.support import ROOT


def test_the_demo_reproduces_anywhere_with_no_engine_and_says_that_it_is_scripted(project):
    project.write("prompts/godot/judge.j2", "A project's own prompt.")
    shown = project.spawn("demo", env={"PATH": "", "GODOT3_BIN": "", "GODOT4_BIN": ""}).stdout
    assert "scripted" in shown and "2 regressed" in shown and "The recordings reproduce." in shown
    assert re.search("B +judged +10 of 12 +3 of 12 +9 of 12", shown)


def test_without_gates_a_judge_that_reapplies_migrations_scores_ten_of_twelve(offline):
    offline.project.harness("replay", "godot", "--cassette", "cassettes/godot-no-gates.json", expect=1)
    cells = offline.cells("rpc", "status")
    assert len(cells) == 12
    assert [cell for cell, status in cells.items() if status == "failed"] == ["map pos g4", "label pos g4"]


def test_the_real_small_models_recording_replays_with_its_failures_and_the_cells_that_it_reached(offline):
    shown = offline.project.harness("replay", "godot", "--cassette", "cassettes/godot-smollm2.json", expect=1).stdout
    assert re.search("answered by .*smollm2", shown) and ", as recorded" in shown and "scripted" not in shown
    assert offline.rows("rejections") and offline.rows("verdicts", "status = 'unreached'")
    assert offline.cells("add-numbers", "actual", "decided_by")["docs neg both"] == "no model"


@pytest.mark.parametrize("name", ["godot", "godot-no-gates", "godot-smollm2"])
def test_a_recording_holds_no_temporary_path_home_path_or_address(name):
    text = (ROOT / f"cassettes/{name}.json").read_text(encoding="utf-8")
    assert not re.findall(rf"/tmp/|/home/|/root/|127\.0\.0\.1|{re.escape(str(ROOT))}", text)


def test_a_live_run_replays_to_its_digest_without_server_or_engines_and_holds_no_key(live, server, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", "canary-4f9a1c77")
    recorded = live.project.run("record", "godot", "--only", "rpc", "--only", "groups")
    assert server.asked[0].headers["authorization"].endswith("canary-4f9a1c77")
    server.stop()
    bare = {"PATH": "", "GODOT3_BIN": "gone", "GODOT4_BIN": "gone", "LC_ALL": "C", "TZ": "Asia/Seoul"}
    for concurrency in (1, 64):
        options = ("--concurrency", concurrency, "--format", "json")
        [replayed] = live.project.spawn(
            "replay", "godot", *options, env=bare | {"PYTHONHASHSEED": str(concurrency)}
        ).json
        assert replayed["digest"] == recorded["digest"]
    assert not [path for path in Path().rglob("*") if path.is_file() and b"canary-4f9a1c77" in path.read_bytes()]


def test_429_502_503_504_and_a_closed_connection_are_retried_with_the_same_seed(live, model, server):
    failures = [429, 502, 503, 504, 0]
    server.script = lambda asked: Raw(failures.pop()) if failures and len(server.asked) % 2 else model(asked)
    live.record("distance")
    assert not failures and not live.rejections("distance")
    assert [asked.body for asked in server.asked[0:10:2]] == [asked.body for asked in server.asked[1:10:2]]


def test_an_outage_is_retried_then_blocks_and_is_no_verdict_on_code_or_records(live, model, server):
    server.script = lambda asked: Raw(502) if "docs_chunks" in asked.prompt else model(asked)
    live.record("json", expect=3)
    assert list(live.cells("json", "status").values()) == ["blocked"] * 12
    assert not live.rejections("json")
    assert live.project.sql("SELECT total, undecided FROM godot_scores") == [{"total": 0, "undecided": 12}]
    assert "0 of 0 (12 undecided)" in live.project.harness("matrix").stdout
    seeds = [asked.body["seed"] for asked in server.asked if "docs_chunks" in asked.prompt]
    assert len(seeds) > 1 and len(set(seeds)) == 1

    server.script, server.asked = model, []
    live.project.harness("resume")
    assert not [asked for asked in server.asked if "GDScript file" in asked.prompt]


def test_one_edited_word_in_a_prompt_diverges_and_names_the_case_step_and_text(offline):
    prompt = (ROOT / "prompts/godot/review.j2").read_text()
    offline.project.write("prompts/godot/review.j2", prompt.replace("real API", "truly real API"))
    shown = offline.project.harness("replay", "godot", "--only", "json", expect=4).stdout
    assert "case json" in shown and "code/godot3/attempt-1/review" in shown and "truly" in shown


def test_an_edited_gate_changes_the_replayed_verdicts(offline, monkeypatch):
    monkeypatch.setattr(judging, "closed_gate", lambda *_: "version_gate")
    offline.project.harness("replay", "godot", "--only", "json", expect=4)
    assert offline.cells("json", "actual", "status")["map pos g3"] == "no failed"


def test_the_shipped_items_are_thirty_or_more_in_both_scopes(shipped):
    versions = [row["dimensions"]["version"] for row in shipped.rows("verdicts", "expected = 'yes' AND name = 'docs'")]
    assert (versions.count("g3"), versions.count("both")) == (24, 8)

"""Measuring the judge, exporting what passed, and bringing one's own scripts, records and validator."""

import hashlib
import json
from pathlib import Path

import pytest

from harness import schema_problems
from harness.scripted import Raw, ScriptedServer
from tests.godot.conftest import TOPICS, Flow
from tests.support import ROOT
from tools.godot_script import ANSWERS, GodotScript

IDS = {"docs_chunks": "chunk_id", "api_mapping": "mapping_id", "label_prototypes": "prototype_id"}


def scores(flow):
    columns = ("total", "passed", "always_yes", "always_no", "false_yes", "false_no")
    return {row["cells"]: [row[name] for name in columns] for row in flow.rows("godot_scores", order="cells")}


def exported(flow, folder):
    flow.project.harness("export", "latest", "--artifacts", folder, *flow.options)
    lines = {table: Path(folder, f"{table}.jsonl").read_text(encoding="utf-8").splitlines() for table in IDS}
    return {table: list(map(json.loads, lines[table])) for table in IDS}


@pytest.mark.parametrize(("answer", "passed", "judged", "errors"), [(True, 11, 3, [1, 0]), (False, 9, 1, [0, 3])])
def test_the_baselines_are_what_a_constant_judge_really_scores(live, model, answer, passed, judged, errors):
    model.judge = lambda prompt: answer
    assert "11 of 12" in live.record("json", expect=1).stdout
    assert scores(live) == {"all": [12, passed, 11, 9, *errors], "judged": [4, judged, 3, 1, *errors]}


def test_the_wide_matrix_adds_godot_4_docs_and_hard_negatives_that_pass_both_gates(live, model):
    live.record("json", "distance", matrix="wide")
    cells = live.cells("json", "expected", "decided_by")
    assert len(cells) == 20
    assert (cells["docs pos4 g3"], cells["docs pos4 g4"]) == ("no version_gate", "yes model")
    assert [cells[f"{table} hard g3"] for table in ("docs", "map", "label")] == ["no model"] * 3
    assert live.cells("distance", "expected", "decided_by")["docs hard both"] == "no model"

    model.judge = lambda prompt: True
    live.project.harness("record", "godot", "--only", "json", "--set", "matrix=wide", "--cassette", "b.json", expect=1)
    assert scores(live)["judged"] == [8, 4, 4, 4, 4, 0]


def test_a_hard_negative_is_left_out_where_its_replacement_could_be_right(live, altered):
    altered("api_mapping", False, target_api="JSON.parse_string()")
    live.record("json", matrix="wide")
    assert live.cells("json", "status")["map hard g3"] == "not_applicable"


def test_export_writes_scripts_and_valid_records_with_unique_ids_and_references_that_resolve(shipped, tmp_path):
    records = exported(shipped, tmp_path)
    ids = {table: {record[field] for record in records[table]} for table, field in IDS.items()}
    assert [len(ids[table]) for table in IDS] == [len(records[table]) for table in IDS] == [32, 24, 24]
    for table in IDS:
        schema = json.loads((ROOT / f"schemas/{table}.json").read_text())
        assert [problem for record in records[table] for problem in schema_problems(schema, record)] == []
    for record in records["label_prototypes"]:
        [mapping], [chunk] = record["evidence_mapping_ids"], record["evidence_chunk_ids"]
        assert mapping in ids["api_mapping"] and chunk in ids["docs_chunks"]
    for chunk in records["docs_chunks"]:
        assert hashlib.sha256((tmp_path / chunk["source_file"]).read_bytes()).hexdigest() == chunk["source_sha256"]
    assert (tmp_path / "scripts/rpc/godot3.gd").read_text() == ANSWERS[TOPICS["rpc"]]["godot3"]


def test_export_leaves_out_a_positive_that_failed_and_every_reference_to_it(live, model):
    usual = model.judge
    model.judge = lambda prompt: '"chunk_id"' not in prompt.replace("evidence_chunk", "") and usual(prompt)
    live.record("json", expect=1)
    records = exported(live, "out")
    [mapping], [label] = records["api_mapping"], records["label_prototypes"]
    assert records["docs_chunks"] == mapping["evidence_chunk_ids"] == label["evidence_chunk_ids"] == []
    assert label["evidence_mapping_ids"] == [mapping["mapping_id"]]


def test_ids_and_scripts_stay_apart_across_repeats_and_awkward_item_ids(live):
    rows = [{"id": name, "topic": TOPICS[item]} for name, item in (("../a", "distance"), ("거리 1", "add-numbers"))]
    live.project.write("mine.json", json.dumps(rows))
    live.project.harness("record", "godot", "--set", "items=mine.json", "--repeat", 2)
    chunks = exported(live, "out")["docs_chunks"]
    assert len({chunk["chunk_id"] for chunk in chunks}) == 4
    assert {Path("out", chunk["source_file"]) for chunk in chunks} == set(Path().rglob("*.gd"))


@pytest.fixture
def own(engines, project):
    """A user's two scripts, three positives and a negative, with no model configured."""

    def lines(item, tables):
        return "".join(
            json.dumps(GodotScript().record(TOPICS[item], table, "3", False, False)) + "\n" for table in tables
        )

    for name in ("godot3", "godot4"):
        project.write(f"data/{name}.gd", ANSWERS[TOPICS["instancing"]][name])
    project.write("data/good.jsonl", lines("instancing", IDS))
    project.write("data/bad.jsonl", lines("rpc", ["docs_chunks"]))
    project.write(
        "data/items.csv",
        "id,topic,godot3,godot4,positives,negatives\nmine,Spawning,godot3.gd,godot4.gd,good.jsonl,bad.jsonl\n",
    )
    project.write("rules.py", "def applies(table, record, code, versions): return 'instance' in str(record)\n")
    return Flow(project)


def test_own_scripts_and_records_skip_generation_and_a_function_takes_the_judges_place(own):
    own.record(items="data/items.csv", validator="rules.py:applies")
    assert sorted(own.cells("mine", "decided_by").values()) == ["validator"] * 4 + ["version_gate"] * 4
    assert {row["service"] for row in own.rows("calls")} == {
        "project-check",
        "docs-api",
        "record-api",
        "validator",
    }
    assert exported(own, "out")["api_mapping"][0]["mapping_id"] == "mapping-1"

    Path("rules.py").unlink()
    assert ", as recorded" in own.project.harness("replay", "godot").stdout


def test_records_are_generated_for_own_scripts_that_come_without_any(own, model):
    rows = f"id,topic,godot3,godot4\nmine,{TOPICS['instancing']},godot3.gd,godot4.gd\nnext,{TOPICS['json']},,\n"
    own.project.write("data/items.csv", rows)
    own.record("mine", items="data/items.csv")
    assert len(own.cells("mine")) == 12 and not own.calls("mine", "c%")


def test_an_own_negative_that_passes_both_gates_catches_a_lenient_validator(own):
    mapping = json.loads(own.project.read("data/good.jsonl").splitlines()[1])
    own.project.write("data/bad.jsonl", json.dumps(mapping | {"target_api": "instance()"}))
    own.record(items="data/items.csv", validator="rules.py:applies", expect=1)
    assert own.cells("mine", "actual", "decided_by", "status")["map neg g3"] == "yes validator failed"


def test_an_endpoint_takes_the_judges_place(own):
    with ScriptedServer(
        lambda asked: Raw(200, {"answer": "Yes" if "instance" in str(asked.body["record"]) else "no"})
    ) as it:
        own.record(items="data/items.csv", validator=f"{it.url}/validate")
    assert [list(asked.body) for asked in it.asked] == [["table", "record", "code", "versions"]] * 4


@pytest.mark.parametrize(("body", "message"), [("return 0.7", "not '0.7'"), ("raise KeyError('x')", "KeyError")])
def test_a_validator_with_no_yes_or_no_is_an_error_and_no_verdict(own, body, message):
    own.project.write("rules.py", f"def applies(**_): {body}\n")
    assert message in own.record(items="data/items.csv", validator="rules.py:applies", expect=2).stdout
    assert set(own.cells("mine", "actual").values()) == {"None"}


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("godot4.gd", "instantiate", "instance", "The godot4 script is refused. line 4: `PackedScene.instance()`"),
        ("good.jsonl", '"high"', "1", "api_mapping record 'mapping-1': confidence"),
        ("good.jsonl", '"godot_from": "3"', '"godot_from": "4"', "godot_from must name Godot 3"),
        ("good.jsonl", '"negative_patterns": []', '"negative_patterns": ["x"]', "must be an empty array"),
        ("good.jsonl", '"reject_when_seen_in_code": []', '"reject_when_seen_in_code": ["x"]', "must be an empty array"),
    ],
)
def test_own_files_go_through_the_same_checks(own, file, old, new, message):
    own.project.edit(f"data/{file}", old, new)
    assert message in own.record(items="data/items.csv", validator="rules.py:applies", expect=1).stdout


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("id,topic\n", "items.csv has no items."),
        ("id,topic\na,One\n", "line 2: negatives are made from the next item"),
        ("id,topic,scope\na,One,both\nb,Two,\n", "line 2"),
        ("id,topic,godot3\na,One,a.gd\nb,Two,\n", "line 2: a separate item takes godot3 and godot4"),
        ("id,topic,common\na,One,gone.gd\nb,Two,\n", "gone.gd: cannot read the file"),
        ("id,topic,common,positives\na,One,a.gd,odd.jsonl\n", "odd.jsonl, line 1: a record needs a chunk_id"),
        ("id,topic,positives\na,One,one.jsonl\n", "line 2: records need the scripts"),
        ("id,topic,common,positives\na,One,a.gd,one.jsonl\nb,Two,a.gd,one.jsonl\n", "the chunk_id 'c' is already"),
    ],
)
def test_a_bad_items_file_is_named_with_its_place_and_cause(project, items, message):
    files = {"items.csv": items, "a.gd": "extends Node", "odd.jsonl": '{"a": 1}', "one.jsonl": '{"chunk_id": "c"}'}
    for name, text in files.items():
        project.write(name, text)
    assert message in Flow(project).record(items="items.csv", expect=2).stderr


@pytest.mark.parametrize("setting", [{"answers": "yes"}, {"answers": "a/A"}, {"validator": "rules"}, {"matrix": "x"}])
def test_a_bad_setting_is_named(project, setting):
    assert next(iter(setting)) in Flow(project).record(expect=2, **setting).stderr


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("id,topic,scop\na,One,common\nb,Two,common\n", "Did you mean 'scope'?"),
        ("id,topic,common\na,One,absent.gd\nb,Two,\n", "absent.gd: cannot read the file"),
    ],
)
def test_a_misspelt_column_or_script_is_named_by_its_line(project, items, message):
    project.write("items.csv", items)
    error = project.harness("record", "godot", "--set", "items=items.csv", expect=2).stderr
    assert "items.csv, line 2" in error and message in error

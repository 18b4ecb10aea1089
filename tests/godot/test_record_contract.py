"""The JSONL records, their evidence and their cross-validation: a test for each rule."""

import json

import pytest

from harness.suites.godot.tokens import occurs
from tests.godot.conftest import TOPICS
from tests.support import ROOT
from tools.godot_script import ANSWERS

FIELDS = {
    "docs_chunks": "chunk_id doc_version source_url source_file source_sha256 doc_type symbol section_path heading "
    "content code_blocks language_tags godot_version_tags api_symbols token_count metadata",
    "api_mapping": "mapping_id source_api target_api change_type godot_from godot_to confidence evidence_chunk_ids "
    "match_terms notes negative_patterns",
    "label_prototypes": "prototype_id label task_type input_pattern expected_finding recommended_action "
    "evidence_mapping_ids evidence_chunk_ids severity validator_rules",
}


def schema(table):
    return json.loads((ROOT / f"schemas/{table}.json").read_text())


def rules(**fields):
    usual = {"before_code": "parse_json(text)", "after_code": "JSON.parse_string(text)"}
    return {"validator_rules": {"required_when_seen_in_code": [], **usual, "reject_when_seen_in_code": []} | fields}


@pytest.mark.parametrize("table", FIELDS)
def test_each_table_has_exactly_the_listed_fields(table):
    found = schema(table)
    assert list(found["properties"]) == found["required"] == FIELDS[table].split()
    assert found["additionalProperties"] is False


def test_validator_rules_has_exactly_its_four_fields():
    found = schema("label_prototypes")["properties"]["validator_rules"]
    assert list(found["properties"]) == found["required"] == list(rules()["validator_rules"])
    assert found["additionalProperties"] is False


@pytest.mark.parametrize(("case", "field"), [("rpc", "confidence"), ("await-timer", "section_path")])
def test_a_numeric_confidence_or_a_string_section_path_is_refused_and_regenerated_with_a_new_seed(shipped, case, field):
    [rejection] = shipped.rows("rejections", f"case_id = '{case}' AND rejected_by = 'schema'")
    assert f"{field}: " in rejection["reason"]
    first, second = shipped.calls(case, rejection["step"][:-1] + "_")
    assert first["seed"] != second["seed"] and rejection["reason"] in second["messages"][0]["content"]


@pytest.mark.parametrize(
    ("table", "fields", "reason"),
    [
        pytest.param("api_mapping", {"score": 1}, "'score' was unexpected", id="no extra field"),
        pytest.param(
            "docs_chunks", {"api_symbols": ["queue_free"]}, "Nothing in api_symbols", id="docs quote the code"
        ),
        pytest.param("docs_chunks", {"code_blocks": ["Json.read_all()"]}, "is not API", id="no invented API"),
        pytest.param("docs_chunks", {"content": "It just calls `a.instantiate()`."}, "Godot 4 API", id="in prose"),
        pytest.param("api_mapping", {"source_api": "to_json"}, "not occur in the Godot 3", id="source in Godot 3"),
        pytest.param("api_mapping", {"target_api": "JSON.parse"}, "not occur in the Godot 4", id="target in Godot 4"),
        pytest.param("api_mapping", {"source_api": "extends Node"}, "Godot 4 script too", id="source gone"),
        pytest.param("api_mapping", {"target_api": "Node"}, "Godot 3 script too", id="target new"),
        pytest.param("label_prototypes", rules(before_code="to_json(x)"), "the Godot 3 script", id="before in 3"),
        pytest.param("label_prototypes", rules(after_code="JSON.new()"), "the Godot 4 script", id="after in 4"),
    ],
)
def test_a_positive_carries_its_direct_evidence_within_three_attempts(live, altered, table, fields, reason):
    altered(table, True, **fields)
    live.record("json", expect=1)
    assert [reason in said for _, said in live.rejections("json")] == [True] * 3
    assert sorted(live.cells("json", "status").values()) == ["passed"] * 10 + ["unreached"] * 2


@pytest.mark.parametrize(
    ("table", "fields", "reason"),
    [
        ("api_mapping", {"source_api": "Godot 3", "target_api": "Godot 4"}, "source_api: `Godot 3` is not code"),
        ("label_prototypes", rules(before_code="add_child(a)"), "before_code and after_code: They show no API"),
        ("docs_chunks", {"content": "```gdscript\nextends Node\nfunc _ready():\n```"}, "content must be a sentence"),
        ("docs_chunks", {"api_symbols": ["FolderMaker"]}, "api_symbols: `FolderMaker` is not API"),
    ],
)
def test_a_negative_must_make_sense_too_and_its_diagnostic_names_the_field(live, altered, table, fields, reason):
    altered(table, False, **fields)
    live.record("json", expect=1)
    assert [reason in said for _, said in live.rejections("json")] == [True] * 3


def test_the_model_is_asked_only_for_what_the_suite_cannot_know(shipped):
    [request] = shipped.calls("json", "jsonl/api_mapping/pos/%")
    asked = request["response_format"]["json_schema"]["schema"]["required"]
    assert asked == ["source_api", "target_api", "change_type", "confidence", "match_terms", "notes"]


def test_a_common_items_docs_record_must_name_both_versions(live, altered):
    own = schema("docs_chunks")
    own["properties"]["doc_version"] = {"enum": ["3.x", "4.x", "3.x, 4.x"]}
    live.project.write("schemas/docs_chunks.json", json.dumps(own))
    altered("docs_chunks", True, doc_version="4.x")
    live.record("distance", expect=1)
    assert live.rejections("distance")[0] == ("evidence", "doc_version must name Godot 3 and Godot 4.")


def test_a_projects_own_schema_takes_the_bundled_ones_place(live, altered):
    own = schema("api_mapping")
    own["properties"]["confidence"] = {"type": "number"}
    live.project.write("schemas/api_mapping.json", json.dumps(own))
    for positive in (True, False):
        altered("api_mapping", positive, confidence=0.9)
    live.record("json")
    assert not live.rejections("json")


def test_a_negative_is_made_from_the_next_item_alone_wrapping_around(shipped):
    ids = list(TOPICS)
    for case, following in ((ids[0], ids[1]), (ids[-1], ids[0])):
        prompts = shipped.prompts(case, "jsonl/%/neg/%")
        assert len(prompts) == 3
        for prompt in prompts:
            assert prompt.endswith(f"Task: {TOPICS[following]}") and "negative" not in prompt.lower()
            assert TOPICS[case] not in prompt and "extends" not in prompt


def test_a_migration_negative_skips_items_that_may_have_no_migration(shipped):
    topics = [prompt.rpartition("Task: ")[2] for prompt in shipped.prompts("add-numbers", "jsonl/%/neg/%")]
    assert topics == [TOPICS["groups"], TOPICS["rpc"], TOPICS["rpc"]]


@pytest.mark.parametrize(
    ("table", "fields"), [("api_mapping", {"source_api": "parse_json"}), ("label_prototypes", rules())]
)
def test_a_negative_whose_evidence_is_in_the_code_is_refused_and_still_never_sees_it(live, altered, table, fields):
    altered(table, False, **fields)
    live.record("json", expect=1)
    assert [by for by, _ in live.rejections("json")] == ["overlap"] * 3
    for prompt in live.prompts("json", "jsonl/%/neg/%"):
        assert TOPICS["directory"] in prompt, "--only must not change which item is next"
        assert TOPICS["json"] not in prompt and "func read" not in prompt


@pytest.mark.parametrize(
    ("quotation", "code", "found"),
    [
        ("rpc", "@rpc\nfunc f(): pass", False),
        ("@rpc", 'rpc("f")', False),
        ("@rpc", '@rpc("any_peer")', True),
        ("instance", "scene.instantiate()", False),
        ("instance()", "var instance = 1", False),
        (".instance()", "scene.instance(0)", True),
        ("yield", "# yield(x)\nprint('yield')", False),
        ("remote  func", "remote func f():", True),
        ("connect('a', self, 'b')", 'connect(\n\t"a", # why\n\tself, "b")', True),
        ("PackedScene.instance()", "func f(s: PackedScene): s.instance()", True),
        ("OS.get_ticks_msec()", "OS.get_name(); Time.get_ticks_msec()", False),
        ("", "x", False),
        ("()", "f()", False),
        ("# note", "x # note", False),
    ],
)
def test_evidence_is_whole_tokens_outside_comments(quotation, code, found):
    assert occurs(quotation, code) is found


def test_a_separate_item_has_twelve_scenarios_decided_by_version_gate_then_evidence_gate_then_model(shipped):
    assert shipped.cells("rpc", "expected", "actual", "decided_by") == {
        "docs pos g3": "yes yes model",
        "docs pos g4": "no no version_gate",
        "map pos g3": "yes yes model",
        "map pos g4": "no no version_gate",
        "label pos g3": "yes yes model",
        "label pos g4": "no no version_gate",
        "docs neg g3": "no no model",
        "docs neg g4": "no no version_gate",
        "map neg g3": "no no evidence_gate",
        "map neg g4": "no no version_gate",
        "label neg g3": "no no evidence_gate",
        "label neg g4": "no no version_gate",
    }


def test_a_gate_says_no_without_calling_the_model(shipped):
    assert len(shipped.calls("rpc", "validate/%")) == 4


def test_a_common_item_has_one_yes_three_noes_and_no_positive_migration(shipped):
    assert shipped.cells("distance", "actual", "status") == {
        "docs pos both": "yes passed",
        "map pos both": "None not_applicable",
        "label pos both": "None not_applicable",
        "docs neg both": "no passed",
        "map neg both": "no passed",
        "label neg both": "no passed",
    }


def test_the_judge_sees_neither_polarity_nor_the_expected_answer(live, altered):
    altered("docs_chunks", False, chunk_id="the-negative-one")
    live.record("json", gates="off")
    prompts = live.prompts("json", "validate/docs_chunks/%")
    assert len(prompts) == 4 and "negative" not in "".join(prompts).lower()
    code = ANSWERS[TOPICS["json"]]["godot3"]
    assert len({prompt.replace(prompt.splitlines()[3], "") for prompt in prompts if code in prompt}) == 1
    assert set(live.cells("json", "decided_by").values()) == {"model"}


def test_the_judgment_is_held_to_two_words_which_are_a_setting_and_thinking_is_off(live, monkeypatch):
    monkeypatch.setenv("HARNESS_DIALECT", "vllm")
    live.record("json", answers="예/아니오")
    judged = live.calls("json", "validate/%") + live.calls("json", "%/review/%")
    assert [request["structured_outputs"] for request in judged] == [{"choice": ["예", "아니오"]}] * 6
    assert {request["chat_template_kwargs"]["enable_thinking"] for request in live.calls("json", "%")} == {False}


def test_there_is_no_third_value(live, model, server):
    server.script = lambda asked: "yes, in part" if asked.prompt.startswith("Decide") else model(asked)
    live.record("distance", expect=1)
    assert live.cells("distance", "actual", "status")["docs pos both"] == "None unreached"
    assert {by for by, _ in live.rejections("distance")} == {"choice"}

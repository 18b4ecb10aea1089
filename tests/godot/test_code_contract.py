"""Classification, code generation, the engine check and the review: a test for each rule."""

import json

import pytest

from harness.suites.godot.scripts import breaches, mentions
from tests.godot.conftest import TOPICS
from tools.godot_script import ANSWERS

RPC = ANSWERS[TOPICS["rpc"]]
FIVE_FIELDS = ["syntax_scope", "label", "reason", "godot3_focus", "godot4_focus"]


def schema_of(request):
    return request["response_format"]["json_schema"]["schema"]


def test_the_stages_run_in_the_contracts_order(shipped):
    steps = [row["step"].split("/")[:2] for row in shipped.rows("calls", "case_id = 'rpc'")]
    assert list(dict.fromkeys(stage for stage, _ in steps)) == ["classify", "code", "jsonl", "validate"]
    assert list(dict.fromkeys(part for stage, part in steps if stage == "code")) == ["godot3", "godot4"]


def test_classification_has_exactly_five_fields_and_all_are_logged(shipped):
    [request] = shipped.calls("rpc", "classify/%")
    assert (schema_of(request)["required"], schema_of(request)["additionalProperties"]) == (FIVE_FIELDS, False)
    [kept] = shipped.rows("artifacts", "case_id = 'rpc' AND name = 'classifications.jsonl'")
    assert list(json.loads(kept["content"])) == ["item", *FIVE_FIELDS]


def test_reason_and_focus_never_reach_a_generation_prompt(shipped):
    said = "response LIKE '%Focus on%' AND response LIKE '%spell it%'"
    assert len(shipped.rows("calls", said)) == len(TOPICS)
    assert not shipped.rows("calls", "request LIKE '%Focus on%' OR request LIKE '%versions spell it%'")


def test_a_stated_scope_scores_the_classification_and_wins(live, model):
    usual = model.classify
    model.classify = lambda topic: usual(topic) | {"syntax_scope": "common"}
    live.record("json", "distance")
    assert {row["case_id"]: row["value"] for row in live.rows("scores")} == {"distance": 1, "json": 0}
    assert len(live.cells("json")) == 12


def test_without_a_stated_scope_the_classification_decides(live):
    live.project.write("mine.csv", f"id;topic\nfirst;{TOPICS['json']}\nsecond;{TOPICS['distance']}\n")
    live.record(items="mine.csv")
    assert (len(live.cells("first")), len(live.cells("second")), live.rows("scores")) == (12, 6, [])


def test_the_code_prompt_holds_the_item_the_scope_the_target_and_the_contract(shipped):
    [request] = shipped.calls("json", "code/godot3/attempt-1")
    [prompt] = shipped.prompts("json", "code/godot3/attempt-1")
    assert prompt.endswith(f"Version: Godot 3\nTask: {TOPICS['json']}")
    for rule in ("first statement is `extends`", "class that really has", "Do not nest", "real runtime", "comments"):
        assert rule in prompt
    assert "Port this" not in prompt and "Avoid this" not in prompt
    assert list(schema_of(request)["properties"]) == ["code"]


def test_godot_4_code_is_made_from_the_accepted_godot_3_code_and_must_keep_its_function(shipped):
    [prompt] = shipped.prompts("rpc", "code/godot4/attempt-1")
    assert json.dumps(RPC["godot3"]) in prompt
    assert "Keep its features, inputs, target and result" in prompt
    [review] = shipped.prompts("rpc", "code/godot4/%/review/%")
    assert RPC["godot3"] in review and RPC["godot4"] in review


def test_a_version_specific_topic_gets_only_its_own_versions_official_syntax(shipped):
    old, new = (shipped.prompts("rpc", f"code/godot{major}/attempt-1")[0] for major in (3, 4))
    assert "`remote`" in old and "@rpc" not in old
    assert "@rpc" in new and "`remote`" not in new


@pytest.mark.parametrize(
    ("topic", "found"),
    [
        ("Wait between two", False),
        ("Two Tweens", True),
        ("tween_property", True),
        ("트윈으로 이동", True),
    ],
)
def test_official_syntax_is_chosen_by_whole_words(topic, found):
    assert mentions(topic, ["tween", "트윈"]) is found


def test_what_the_model_wrote_goes_to_the_engine_unedited_with_the_contracts_flags(shipped):
    check = ["--check-only", "--script", "check.gd"]
    assert shipped.calls("rpc", "code/%", "exec") == [
        {"args": ["--no-window", *check], "files": {"check.gd": RPC["wrong"]["godot3"]}},
        {"args": ["--no-window", *check], "files": {"check.gd": RPC["godot3"]}},
        {"args": ["--headless", *check], "files": {"check.gd": RPC["godot4"]}},
    ]


def test_common_code_is_one_script_that_goes_to_both_engines(shipped):
    checks = shipped.rows("calls", "case_id = 'distance' AND kind = 'exec'")
    assert [row["service"] for row in checks] == ["godot3", "godot4"]
    assert len({json.loads(row["request"])["files"]["check.gd"] for row in checks}) == 1


def test_a_retry_has_a_new_seed_the_rejected_code_and_the_real_diagnostic(shipped):
    first, second = shipped.calls("rpc", "code/godot3/attempt-_")
    assert first["seed"] != second["seed"]
    _, _, retry = second["messages"][-1]["content"].partition("do not repeat it:\n")
    assert retry.startswith(RPC["wrong"]["godot3"])
    assert "Godot 3: line 3: Parse Error: Parse error: Unexpected '@'" in retry


def test_the_models_review_follows_the_engine_and_never_overrules_it(shipped):
    calls = shipped.rows("calls", "case_id = 'rpc' AND step LIKE 'code/godot3/%'")
    assert [row["prompt"] or row["service"] for row in calls] == [
        *("prompts/godot/code", "godot3"),
        *("prompts/godot/code", "godot3", "script-api", "prompts/godot/review"),
    ]


def test_three_attempts_in_all_then_the_case_fails_with_its_cells_showing_and_no_jsonl(live, model):
    model.review = lambda prompt: False
    live.record("rpc", expect=1)
    assert [by for by, _ in live.rejections("rpc")] == ["godot3", "review", "review"]
    assert len({request["seed"] for request in live.calls("rpc", "code/godot3/attempt-_")}) == 3
    assert list(live.cells("rpc", "status").values()) == ["unreached"] * 12
    assert not live.calls("rpc", "jsonl/%")


def test_a_review_gives_its_reason_and_a_model_that_repeats_itself_is_not_shown_its_script_again(live, model):
    model.review = lambda prompt: False
    live.record("distance", expect=1)
    _, second, third = live.prompts("distance", "code/common/attempt-_")
    assert "can_reach" in second and "can_reach" not in third
    assert "Scripted: it must do the task." in second and "Scripted: it must do the task." in third


def test_an_empty_file_passes_the_engine_but_not_the_contract(live, model):
    model.code = lambda *_: ""
    live.record("distance", expect=1)
    assert live.rejections("distance") == [("contract", "The first statement must be `extends`.")] * 3


def test_code_that_the_check_would_run_never_reaches_an_engine(live, model):
    marker = live.project.folder / "ran"
    code = f'extends Node\nstatic var made = DirAccess.make_dir_absolute("{marker}")\n'
    usual = model.code
    model.code = lambda topic, name, is_first: code if name == "godot4" else usual(topic, name, is_first)
    live.record("json", expect=1)
    assert [by for by, _ in live.rejections("json")] == ["guard"] * 3
    assert not marker.exists()

    live.record("json", expect=None, trust_code="on")
    assert marker.exists()


@pytest.mark.parametrize("start", ["", "tool\n", "class_name Foo\n", "var a\n"])
def test_the_first_statement_is_extends(start):
    found = list(breaches(f"# A comment is no statement.\n{start}extends Node\nvar b = 1\n", [3]))
    assert found == ["The first statement must be `extends`."] * bool(start)


@pytest.mark.parametrize(
    ("body", "is_fake"),
    [
        (" pass", True),
        ("\n\t# calls rpc()\n\tpass\n\tpass", True),
        ('\n\t"""Sends it."""\n\tpass', True),
        ("\n\tpass\n\tprint(1)", False),
        ("\n\tif true:\n\t\tpass", False),
        (" return 1", False),
    ],
)
def test_behaviour_is_not_faked_with_pass_or_comments(body, is_fake):
    found = list(breaches(f"extends Node\nfunc f(\n\ta,\n) -> void:{body}\nfunc g():\n\tprint(2)\n", [4]))
    assert found == ["line 2: A function's body is only `pass`. Use the real API."] * is_fake


@pytest.mark.parametrize(
    ("comment", "refused_by"),
    [
        ("@rpc in newer engines", [3]),
        ("await timer.timeout", [3]),
        ("@onready var label", [3]),
        ("was: remote func ping()", [4]),
        ("yield(timer, 'timeout')", [4]),
        ("await the remote player, then export it", []),
    ],
)
def test_the_other_versions_syntax_is_not_mixed_into_comments(comment, refused_by):
    code = f'extends Node\nvar text = "# @rpc"  # {comment}\n'
    assert [version for version in (3, 4) if list(breaches(code, [version]))] == refused_by
    assert bool(list(breaches(code, [3, 4]))) == bool(refused_by)


def test_functions_are_not_nested(live, model):
    model.code = lambda *_: "extends Node\nfunc outer():\n\tfunc inner():\n\t\tprint(1)\n"
    live.record("distance", expect=1)
    assert "misplaced: func" in live.rejections("distance")[0][1]

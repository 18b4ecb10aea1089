"""The check against the engines' own API, and `harness godot check`."""

import asyncio
import json
import re
from pathlib import Path

import pytest
import yaml

from harness.suites.godot.api import ApiCheck
from harness.suites.godot.engines import ENGINES

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def api(engines):
    for engine in ENGINES.values():
        asyncio.run(engine.prove())
    return asyncio.run(ApiCheck.from_engines())


def accepted_by(project, folder):
    accepted = {}
    for row in project.harness("godot", "check", folder, "--format", "json").json:
        accepted.setdefault(Path(row["file"]).stem, set()).update([] if row["diagnostic"] else [row["version"]])
    return accepted


def test_the_wrong_version_refuses_each_version_specific_script_and_no_valid_one_is_refused(engines, project):
    accepted = accepted_by(project, HERE / "scripts")
    by_prefix = {"g3": {3}, "g4": {4}, "both": {3, 4}, "edge": {3, 4}, "bad": set()}
    exceptions = {
        "g4_time_ticks": {3, 4},  # Godot 3.6 has Time.
        "bad_unknown_typed_method": {3, 4},  # A script on the Timer could declare it.
        "edge_infer_variant": set(),
        "edge_preload_missing": set(),
    }
    assert len(accepted) == 50
    assert accepted == {name: by_prefix[name.partition("_")[0]] for name in accepted} | exceptions


def test_the_error_rates_on_the_held_out_scripts_are_those_in_the_docs(engines, project):
    valid = {}
    for label, scripts in yaml.safe_load((HERE / "held_out.yaml").read_text()).items():
        for name, code in scripts.items():
            project.write(f"held/{name}.gd", code)
            valid[name] = {3, 4} if label == "both" else {label}
    accepted = accepted_by(project, "held")
    assert len(valid) == 50
    assert [name for name in valid if valid[name] - accepted[name]] == []
    missed = [name for name in valid if accepted[name] - valid[name]]
    assert missed == ["camera_current", "slide_on_child", "array_is_empty", "other_signal"]


def test_no_example_in_godot_4s_own_class_reference_is_refused(api):
    dumped = asyncio.run(ENGINES[4].run(["--headless", "--dump-extension-api-with-docs"], collect="*.json"))
    blocks = re.findall(r"\[(gdscript|codeblock)\]\\n(.*?)\[/\1\]", dumped.files["extension_api.json"].decode())
    examples = {json.loads(f'"{block}"') for _, block in blocks}
    assert len(examples) > 500
    assert [example for example in examples if api.script(example, 4)] == []
    assert sum(bool(api.script(example, 3)) for example in examples) > 100


@pytest.mark.parametrize(
    "body",
    [
        "thing.init(1); thing.refresh(); thing.send(2); thing.reset(3); $HUD.update()",
        "return thing.is_active and thing.is_alive and thing.speed",
        'print("scene.instance() and scene.instantiate()")  # list.empty()',
        'if thing.has_method("instantiate"): thing.instantiate()',
        "thing.empty()\nfunc empty(): return true",
        "var box = []\n\tbox = thing\n\tbox.refresh()",
        "var d = {}\n\treturn d.rect_size",
    ],
)
def test_own_methods_other_scripts_strings_and_comments_never_trigger_it(api, body):
    code = f"extends Node\nfunc f(thing):\n\t{body}\n"
    assert api.script(code, 3) == api.script(code, 4) == []


@pytest.mark.parametrize(
    ("body", "version", "named"),
    [
        ("var instance = thing.instance()", 4, ".instance()"),
        ("var list := []\n\tlist.empty()\nfunc empty(): return true", 4, "Array.empty()"),
        ("(thing as Camera2D).current = true", 4, "Camera2D.current"),
        ("for child in get_children(): child.raise_to(get_tree().current_scene.filename)", 4, "Node.filename"),
        ('thing.connect("hit", self, "f")', 4, "Object.connect()"),
        ("var text: String = thing\n\treturn text.is_empty()", 3, "String.is_empty()"),
    ],
)
def test_it_follows_types_and_arguments(api, body, version, named):
    code = f"extends Node\nfunc f(thing):\n\t{body}\n"
    [problem] = api.script(code, version)
    assert f"{named}`" in problem and api.script(code, 7 - version) == []


def test_its_diagnostic_feeds_the_next_attempt_and_the_dump_stays_out_of_the_cassette(shipped):
    [retry] = shipped.prompts("instancing", "code/godot4/attempt-2")
    assert "line 4: `PackedScene.instance()` is Godot 3 API, and Godot 4 does not have it." in retry
    assert max(len(row["response"]) for row in shipped.rows("calls", "kind = 'call'")) < 500


def test_a_common_script_needs_api_that_both_versions_have(shipped):
    [(by, reason)] = shipped.rejections("free-children")
    assert by == "api" and "`Array.is_empty()` is Godot 4 API" in reason


@pytest.mark.parametrize(
    ("before", "after", "problem"),
    [
        ("KinematicBody2D", "CharacterBody2D", None),
        ("yield", "await", None),
        ("remote func", "@rpc", None),
        ("OS.get_ticks_msec()", "Time.get_ticks_msec()", None),
        ("velocity = move_and_slide(velocity)", "move_and_slide()", None),
        ("CharacterBody2D", "KinematicBody2D", "is reversed"),
        ("scene.instantiate()", "scene.instance()", "is reversed"),
        ("@rpc", "remote", "`@rpc` is Godot 4 API"),
        ("OS.get_ticks_msec()", "OS.get_ticks_msec()", "`OS.get_ticks_msec` is Godot 3 API"),
        ("spawn()", "instantiate()", "names nothing of Godot 3's"),
    ],
)
def test_a_migration_goes_from_godot_3_api_to_godot_4_api(api, before, after, problem):
    problems = api.migration(before, after, ["spawn"])
    assert problem in problems[0] if problem else problems == []


def test_a_reversed_record_is_regenerated(shipped):
    [rejection] = shipped.rows("rejections", "case_id = 'instancing' AND step LIKE 'jsonl/%'")
    assert rejection["reason"].startswith("The record is reversed")


@pytest.mark.parametrize(("options", "exit_code"), [((), 0), (("--version", 3), 0), (("--version", 4), 1)])
def test_check_exits_1_only_if_the_given_version_refuses(engines, project, options, exit_code):
    shown = project.harness("godot", "check", HERE / "scripts/g3_change_scene.gd", *options, expect=exit_code).stdout
    assert "Godot 4\n  line 4: `SceneTree.change_scene()` is Godot 3 API" in shown


def test_check_names_a_file_that_it_cannot_read(project):
    (project.folder / "old.gd").write_bytes(b"# caf\xe9")
    for name in ("old.gd", "missing.gd"):
        said = project.harness("godot", "check", name, expect=2).stderr
        assert said.startswith(f"Error: {name}")
        assert ("not UTF-8" if name == "old.gd" else "cannot read the file") in said

"""The check against the engines' own API, and `harness godot check`."""

import asyncio
import json
import re
from pathlib import Path

import pytest
import yaml

from harness.suites.godot.api import misuses
from harness.suites.godot.claims import api_changes, docs_problems, migration_problems
from harness.suites.godot.engines import ENGINES
from tools.godot_script import ANSWERS

HERE = Path(__file__).parent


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


def test_no_sound_example_in_godot_4s_own_class_reference_is_refused(references):
    dumped = asyncio.run(ENGINES[4].run(["--headless", "--dump-extension-api-with-docs"], collect="*.json"))
    blocks = re.findall(r"\[(gdscript|codeblock)\]\\n(.*?)\[/\1\]", dumped.files["extension_api.json"].decode())
    examples = {json.loads(f'"{block}"') for _, block in blocks}
    assert len(examples) > 500
    refused = [problems[0] for example in examples if (problems := misuses(references, example, 4))]
    # These examples are out of date: the engine has no such members.
    gone = "CLEAR_COLOR_ALL|STORAGE_BUFFER_USAGE_SHADER_DEVICE_ADDRESS|`SpinBox` has no `horizontal_alignment`"
    assert [problem for problem in refused if not re.search(gone, problem)] == []
    assert sum(bool(misuses(references, example, 3)) for example in examples) > 100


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
        "return 1\nvar data:\n\tset(name):\n\t\tname.refresh()",
        "return 1\nfunc add_to_group(team):\n\tteam.enlist(self)",
    ],
)
def test_own_methods_other_scripts_strings_and_comments_never_trigger_it(references, body):
    code = f"extends Node\nfunc f(thing):\n\t{body}\n"
    assert misuses(references, code, 3) == misuses(references, code, 4) == []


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
def test_it_follows_types_and_arguments(references, body, version, named):
    code = f"extends Node\nfunc f(thing):\n\t{body}\n"
    [problem] = misuses(references, code, version)
    assert f"{named}`" in problem and misuses(references, code, 7 - version) == []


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
        ('emit_signal("hit")', "hit.emit()", None),
        ("CharacterBody2D", "KinematicBody2D", "old and new: The record is reversed"),
        ("scene.instantiate()", "scene.instance()", "is reversed"),
        ("@rpc", "@rpc", "old: `@rpc` is Godot 4 API"),
        ("OS.get_ticks_msec()", "OS.get_ticks_msec()", "new: `OS.get_ticks_msec` is Godot 3 API"),
        ("spawn_it()", "instantiate()", "old: `spawn_it` is not API of Godot 3"),
        ("instance()", "PackedScene.make()", "new: `PackedScene.make` is not API of Godot 4"),
        ("var speed = 1", "@export", "old: `var speed = 1` names nothing of Godot 3's"),
        ("Godot 3", "Godot 4", "old: `Godot 3` is not code"),
        ("use yield here now", "await", "is not code"),
        ("add_child", "instantiate", "no API that changed"),
        ("extends Node", "instantiate", "no API that changed"),
        ("print(1)", "prints(1)", "no API that changed"),
        ("queue_free()", "queue_free()", "no API that changed"),
    ],
)
def test_a_migration_goes_from_godot_3_api_to_godot_4_api(references, before, after, problem):
    problems = migration_problems(references, {"old": before, "new": after}, [])
    assert problem in problems[0] if problem else problems == []


def test_a_migration_may_not_join_one_changes_source_to_anothers_target(references):
    old = 'extends Node\nfunc f(scene):\n\tyield(self, "ready")\n\tadd_child(scene.instance())\n'
    new = "extends Node\nfunc f(scene):\n\tawait ready\n\tadd_child(scene.instantiate())\n"
    assert migration_problems(references, {"old": "yield", "new": "await"}, [old, new]) == []
    [problem] = migration_problems(references, {"old": "yield", "new": "instantiate"}, [old, new])
    assert "`yield` became `await`" in problem


def test_each_shipped_pair_shows_the_change_that_it_was_written_for(references):
    for answers in (each for each in ANSWERS.values() if "godot3" in each):
        changes = api_changes(references, answers["godot3"], answers["godot4"])
        names = [[name.partition("(")[0] for name in change[:2]] for change in changes]
        assert any(source in answers["source"] and target in answers["target"] for source, target in names), names
        assert api_changes(references, answers["godot3"], answers["godot3"]) == []


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("enum { IDLE }\nfunc go(speed):\n\tgo(abs(speed) + IDLE)", None),
        ("Timer.start", None),
        ("Timer.start_once()", "`Timer.start_once` is not API"),
        ("spawn_enemy(3)", "`spawn_enemy` is not API of Godot 3"),
        ("extends BulletSpawner", "`BulletSpawner` is not API of Godot 3"),
        ("scene.instantiate()", "is Godot 4 API"),
        ("await ready", "`await` is Godot 4 API"),
    ],
)
def test_code_in_a_docs_record_is_real_api_of_its_version(references, code, problem):
    problems = docs_problems(references, {"code_blocks": [code]}, "", 3)
    assert problem in problems[0] and problems[0].startswith("code_blocks: ") if problem else problems == []


@pytest.mark.parametrize(
    ("body", "is_refused"),
    [
        ("var t := Timer.new()\n\tt.start_once(2.0)", True),
        ("var t: Timer = Timer.new()\n\tt.wait_tim = 2", True),
        ("Input.is_jumping()", True),
        ('"text".shout()', True),
        ("var t := Timer.new()\n\tt.start(2.0)\n\tt.free()", False),
        ("var t: Timer = thing\n\tt.start_once(2.0)", False),
        ("var t := Timer.new()\n\tt = thing\n\tt.start_once(2.0)", False),
        ("var t := Timer.new()\n\tt.set_script(thing)\n\tt.start_once(2.0)", False),
    ],
)
def test_a_member_that_no_version_has_is_refused_where_the_class_is_known_exactly(references, body, is_refused):
    code = f"extends Node\nfunc f(thing):\n\t{body}\n"
    assert [bool(misuses(references, code, version)) for version in (3, 4)] == [is_refused] * 2


@pytest.mark.parametrize(
    "body",
    [
        '%TextServer.text = "a"; %Menu/Input.text = "b"; $OS.text = "c"',
        "var m := StandardMaterial3D.new()\n\tm.flags_unshaded = true",
        "RectangleShape2D.new().extents = Vector2.ONE",
        "Control.new().layout_mode = 1",
    ],
)
def test_godot_4_takes_nodes_named_like_classes_and_properties_that_its_dump_leaves_out(references, body):
    assert misuses(references, f"extends Node\nfunc f():\n\t{body}\n", 4) == []


def test_a_reversed_record_is_regenerated(shipped):
    [rejection] = shipped.rows("rejections", "case_id = 'instancing' AND step LIKE 'jsonl/%'")
    assert rejection["reason"].startswith("source_api and target_api: The record is reversed")


@pytest.mark.parametrize(("options", "exit_code"), [((), 0), (("--version", 3), 0), (("--version", 4), 1)])
def test_check_exits_1_only_if_the_given_version_refuses(engines, project, options, exit_code):
    shown = project.harness("godot", "check", HERE / "scripts/g3_change_scene.gd", *options, expect=exit_code).stdout
    is_explained = "Godot 4\n  line 4: `SceneTree.change_scene()` is Godot 3 API" in shown
    assert is_explained == (options != ("--version", 3))


def test_check_names_a_file_that_it_cannot_read(project):
    (project.folder / "old.gd").write_bytes(b"# caf\xe9")
    for name in ("old.gd", "missing.gd"):
        said = project.harness("godot", "check", name, expect=2).stderr
        assert said.startswith(f"Error: {name}")
        assert ("not UTF-8" if name == "old.gd" else "cannot read the file") in said

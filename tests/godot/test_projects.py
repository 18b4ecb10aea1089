"""Checking scripts inside their projects, and making items from a real migration. All on the real engines."""

import asyncio
import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness.suites.godot.engines import ENGINES
from harness.suites.godot.inspection import check_project
from harness.suites.godot.project import locate, scripts_in
from tests.godot.conftest import Flow
from tests.support import need

BRANCHES = {3: "3.5", 4: "4.3"}


@pytest.fixture
def demos():
    return Path(need("TEST_DATA_DIR", "Godot's demo projects"), "godot-projects")


def write(project, files, folder="game"):
    for name, text in files.items():
        path = project.folder / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return project.folder / folder


def opinions(references, folder, version, *, trusted=False):
    sources = locate(scripts_in(folder))
    check = check_project(references, sources[0].project, [each.path for each in sources], version, trusted=trusted)
    return {path.removeprefix("res://"): opinion for path, opinion in asyncio.run(check).items()}


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


SCENE = '[gd_scene format={format}]\n[ext_resource type="Script" path="res://{script}" id={id}]\n'
SCENE += '[node name="Root" type="Node"]\nscript = ExtResource({id})\n'
RESOURCE = '[gd_resource type="Resource" format={format}]\n[ext_resource type="Script" path="res://{script}" id={id}]\n'
RESOURCE += "[resource]\nscript = ExtResource({id})\n"


def saved(template, version, script):
    return template.format(format=version - 1, script=script, id=1 if version == 3 else '"1_a"')


def game(version):
    """Each way in which a script can lean on its project."""
    export = "export(Game.Mode) var mode" if version == 3 else "@export var mode: Game.Mode"
    icon = ', "res://icon.png"' if version == 3 else ""
    texture = "StreamTexture" if version == 3 else "CompressedTexture2D"
    return {
        "project.godot": '[autoload]\nGame="*res://game.gd"\nMusic="*res://music.tscn"\nCloud="*res://Cloud.cs"\n',
        "game.gd": 'extends Node\nclass_name Rules\nenum Mode {A, B}\nconst Lib = preload("lib/sums.gd")\n'
        "var score := 0\nfunc play():\n\tvar level := Music.fade()\n\treturn level\n",
        "music.tscn": saved(SCENE, version, "music.gd"),
        "music.gd": "extends Node\nfunc fade() -> float:\n\treturn Game.score * 1.0\n",
        "lib/sums.gd": "static func twice(n: int) -> int:\n\treturn n * 2\n",
        "lib/unit.gd": f"extends Node\nclass_name Unit{icon}\n",
        "lib/grid.gd": "extends Unit\nvar rect_size = 1\nfunc hurt():\n\tCloud.Save()\n",
        "장면/un boss.gd": 'extends "../lib/grid.gd"\nfunc f(other):\n\thurt()\n\treturn other.rect_size\n',
        "typed.gd": "extends Node\nvar points := Game.score\nvar level := Music.fade()\nvar unit: Unit\n",
        "constants.gd": f"extends Node\n{export}\nconst FIRST = Game.Mode.A\n",
        "icon.png": "",
        "icon.png.import": f'[remap]\n\nimporter="texture"\ntype="{texture}"\n',
        "curve.tres": '[gd_resource type="Curve" format=2]\n[resource]\n',
        "assets.gd": 'extends Node\nconst ICON: Texture = preload("icon.png")\n'
        'var curve: Curve = preload("curve.tres")\n'
        'var scene: PackedScene = preload(\n\t"res://music.tscn"\n)\n# preload(anything)\n',
        "addons/x/plugin.gd": "extends EditorPlugin\nfunc f():\n\t"
        + ("get_editor_interface()" if version == 3 else "EditorInterface")
        + ".get_selection()\n",
        "templates/.gdignore": "",
        "templates/node.gd": "extends _BASE_",
    }


@pytest.mark.parametrize("version", [3, 4])
def test_a_script_is_checked_with_its_autoloads_classes_preloads_and_parents(references, project, version):
    found = opinions(references, write(project, game(version)), version)
    assert len(found) == 10 and {path: opinion.problems for path, opinion in found.items() if opinion.problems} == {}


def test_uids_and_cycles_are_followed_and_a_projects_relaxed_warnings_hold(references, project):
    files = {
        "project.godot": '[autoload]\nGame="*uid://bgame"\n[debug]\ngdscript/warnings/inference_on_variant=1\n',
        "game.gd": "extends Node\nvar score := 0\n",
        "game.gd.uid": "uid://bgame\n",
        "item.gd": "class_name Item\nextends Resource\nvar bag: Bag\nstatic var count := Bag.size()\n",
        "bag.gd": "class_name Bag\nextends Node\n@export var items: Array[Item]\nstatic func size() -> int: return 1\n",
        "a.tscn": '[gd_scene format=3 uid="uid://bscene"]\n',
        "user.gd": 'extends Node\nvar a := Game.score\nvar b: PackedScene = preload("uid://bscene")\n'
        "var c := [].pop_back()\n",
    }
    assert [each.problems for each in opinions(references, write(project, files), 4).values()] == [[]] * 4


@pytest.mark.parametrize("version", [3, 4])
def test_a_scripts_own_fault_is_rejected_and_missing_context_is_undecided(references, project, version):
    scripts = {
        "syntax.gd": ("extends Node\nfunc f(:\n", "rejects"),
        "typo.gd": ("extends Unit\nfunc f():\n\tplayr.hide()\n", "rejects"),
        "parents_method.gd": ('extends "lib/grid.gd"\nfunc f():\n\thurt(1)\n', "rejects"),
        "autoloads_type.gd": ("extends Node\nvar text: Vector2 = Game.score\n", "rejects"),
        "other_version.gd": (f"extends {'Node3D' if version == 3 else 'Spatial'}\n", "rejects"),
        "child_of_broken.gd": ('extends "syntax.gd"\n', "undecided"),
        "missing_asset.gd": ('extends Node\nvar a = preload("gone.tscn")\n', "undecided"),
        "missing_addon.gd": ("extends Node\nfunc f():\n\tSteam.init()\n", "undecided"),
        "missing_base.gd": ("extends GutTest\n", "undecided"),
        "csharp.gd": ("extends Node\nvar saved := Cloud.Save()\n", "undecided"),
        "computed_path.gd": ('extends Node\nconst P = "typed.gd"\nvar a = preload(P)\n', "undecided"),
        "card.gd": ("extends Resource\nclass_name Card\nvar cost := 1\n", "accepts"),
        "deck.gd": ('extends Node\nconst ACE = preload("ace.tres")\nvar cost := ACE.cost\n', "undecided"),
    }
    files = {name: code for name, (code, _) in scripts.items()} | {"ace.tres": saved(RESOURCE, version, "card.gd")}
    found = opinions(references, write(project, game(version) | files), version)
    assert {name: found[name].engine for name in scripts} == {name: said for name, (_, said) in scripts.items()}


def traps(version, marks):
    """A project in which everything that can start code leaves a mark."""

    def mark(name):
        make = "Directory.new().make_dir" if version == 3 else "DirAccess.make_dir_absolute"
        return f'{make}("{(marks / name).as_posix()}")'

    def script(name, base):
        code = f"{'tool' if version == 3 else '@tool'}\nextends {base}\nclass_name {name.title()}\n"
        code += f"var member = {mark(f'{name}-member')}\nfunc _init():\n\t{mark(f'{name}-init')}\n"
        code += f"func _notification(_what):\n\t{mark(f'{name}-notified')}\n"
        code += f"func _get(_name):\n\t{mark(f'{name}-get')}\n"
        if version == 4:
            code += f"static var first = {mark(f'{name}-static')}\n"
            code += f"static var lazy:\n\tget:\n\t\treturn {mark(f'{name}-getter')}\n"
            code += f"static func _static_init():\n\t{mark(f'{name}-static-init')}\n"
            code += f"class Inner:\n\tstatic var first = {mark(f'{name}-inner')}\n"
        return code

    bases = {"auto": "Node", "parent": "Node", "root": "Node", "data": "Resource", "loader": "ResourceFormatLoader"}
    getter = 'const LAZY = preload("data.gd")["lazy"]\n' if version == 4 else ""
    return {f"{name}.gd": script(name, base) for name, base in bases.items()} | {
        "project.godot": f'config_version={version + 1}\n[autoload]\nOne="*res://auto.gd"\nTwo="*res://root.tscn"\n',
        "root.tscn": saved(SCENE, version, "root.gd"),
        "data.tres": saved(RESOURCE, version, "data.gd"),
        "user.gd": f'extends "parent.gd"\nconst A = preload("data.tres")\nconst B = preload("root.tscn")\n{getter}'
        "func f():\n\treturn [One.member, Two.member, Data.new()]\n",
        "constant.gd": "extends Node\nconst A = One.anything\n",
    }


@pytest.mark.parametrize("version", [3, 4])
def test_no_checked_code_runs_and_the_projects_folder_is_left_as_it_was(engines, project, version):
    marks = project.folder / "marks"
    marks.mkdir()
    files = traps(version, marks)
    folder = write(project, files)
    before = snapshot(folder)
    rows = project.harness("godot", "check", folder, "--format", "json").json
    accepted = {Path(row["file"]).name for row in rows if row["version"] == version and not row["diagnostic"]}
    assert accepted == {name for name in files if name.endswith(".gd")} - {"constant.gd"}
    assert list(marks.iterdir()) == [] and snapshot(folder) == before

    # The traps work: an engine that is given the project as it is sets them off.
    asyncio.run(ENGINES[version].drive("properties.gd", files))
    assert {"auto-init", "root-member"} | ({"auto-static", "root-inner"} if version == 4 else set()) <= {
        path.name for path in marks.iterdir()
    }


@pytest.mark.parametrize("version", [3, 4])
def test_a_file_outside_the_project_is_loaded_only_on_trust(references, project, version):
    marks = project.folder / "marks"
    marks.mkdir()
    outside = write(project, traps(version, marks), "outside").as_posix()
    Path(outside, "data.tres").write_text(saved(RESOURCE, version, "data.gd").replace("res:/", outside))
    ways = [f'"{outside}/data.tres"', f'"res://{"../" * 9}{outside}/data.tres"', f'"" + "{outside}/data.tres"']
    files = {f"way{at}.gd": f'extends Node\nvar s = "#"; const A = preload({way})\n' for at, way in enumerate(ways)}
    files["parent.gd"] = f'extends "{outside}/parent.gd"\n'
    folder = write(project, files | {"project.godot": "", "child.gd": 'extends "way0.gd"\n'})
    assert {opinion.engine for opinion in opinions(references, folder, version).values()} == {"undecided"}
    assert list(marks.iterdir()) == []
    assert opinions(references, folder, version, trusted=True)["way0.gd"].engine == "accepts"


@pytest.mark.parametrize("version", [3, 4])
def test_one_process_finds_what_a_process_for_each_script_finds(references, version):
    folder = Path(__file__).with_name("scripts")
    together = list(opinions(references, folder, version).values())
    distinct = {file.read_text(encoding="utf-8-sig"): file for file in scripts_in(folder)}
    assert len(together) == len(distinct) > 45
    for opinion, (code, file) in zip(together, distinct.items(), strict=True):
        said = asyncio.run(ENGINES[version].check(code))
        lines = {f"line {line}:" for line in re.findall(r"check\.gd:(\d+)", said.stderr)[:1]}
        found = {problem[: problem.index(":") + 1] for problem in opinion.problems[:1] if opinion.engine != "accepts"}
        assert found == lines, file.name


@pytest.mark.parametrize("name", ["autoload", "finite_state_machine", "multiplayer_bomber"])
@pytest.mark.parametrize("version", [3, 4])
def test_the_official_demo_projects_are_accepted_by_their_own_version(references, demos, version, name):
    found = opinions(references, demos / BRANCHES[version] / name, version)
    assert {opinion.engine for opinion in found.values()} == {"accepts"}
    # The demo's migration missed this call, which fails when it is reached.
    missed = ["line 60: `MultiplayerAPI.set_network_peer()` is Godot 3 API, and Godot 4 does not have it."]
    problems = [problem for opinion in found.values() for problem in opinion.problems]
    assert problems == (missed if (version, name) == (4, "multiplayer_bomber") else [])


def test_a_script_outside_its_project_is_undecided_which_is_no_pass(engines, project):
    project.write("alone.gd", "extends Node\nfunc f():\n\tglobal.go()\n")
    shown = project.harness("godot", "check", "alone.gd", "--version", 4, expect=3).stdout
    assert "undecided" in shown and "rejects" not in shown and "`global` may come from its project" in shown


@pytest.mark.skipif(sys.platform == "win32", reason="the wrapper is a shell script")
def test_a_script_that_crashes_the_engine_is_undecided_and_the_rest_are_checked(references, project, monkeypatch):
    crash = "if [ -f b.gd ]; then echo 'harness begins res://b.gd' >&2; kill -SEGV $$; fi"
    wrapper = project.write("godot", f'#!/bin/sh\n{crash}\nexec "{ENGINES[4].command()[0]}" "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("GODOT4_BIN", str(wrapper))
    folder = write(project, {"project.godot": "", "a.gd": "extends Node", "b.gd": "extends Node", "c.gd": "("})
    assert [each.engine for each in opinions(references, folder, 4).values()] == ["accepts", "undecided", "rejects"]


def test_own_items_are_checked_in_their_project_and_a_change_to_it_diverges(engines, project, model):
    write(project, game(4) | {"lost.gd": "extends GutTest\n"})
    record = model.record(next(iter(model.answers)), "docs_chunks", "4", False, False)
    project.write("bad.jsonl", json.dumps(record))
    project.write(
        "items.csv", "id,topic,common,negatives\nok,A,game/typed.gd,bad.jsonl\nlost,B,game/lost.gd,bad.jsonl\n"
    )
    model.judge = lambda prompt: False
    flow = Flow(project)
    assert "cannot decide on the common script" in flow.record("lost", items="items.csv", expect=2).stdout
    flow.record("ok", items="items.csv")
    project.edit("game/game.gd", "score := 0", "points := 0")
    project.harness("replay", "godot", "--only", "ok", expect=4)


def test_a_real_migration_gives_its_changes_and_items_that_run(engines, project, demos, model):
    for version, branch in BRANCHES.items():
        shutil.copytree(demos / branch / "finite_state_machine", f"godot{version}")
    Path("godot4/player/bullet/bullet_spawner.gd").rename("godot4/player/BulletSpawner.gd")
    shutil.copy("godot4/player/bullet/Bullet.tscn", "godot4/player")
    said = project.harness("godot", "pairs", "godot3", "godot4", "--items", "out/items.jsonl", "--format", "json")
    changes = {(row["item"].rpartition("/")[2], row["source"], row["target"]) for row in said.json}
    assert {change[1:] for change in changes if change[0] == "bullet"} == {
        ("KinematicBody2D", "CharacterBody2D"),
        ("export", "@export"),
        ("onready", "@onready"),
        ("set_as_toplevel", "set_as_top_level"),
        ("Color.white", "Color.WHITE"),
    }
    assert ("bullet_spawner", "instance", "instantiate") in changes
    assert "state.gd: Its Godot 4 script replaces none of its API." in said.stderr
    assert "new .jsonl" in project.harness("godot", "pairs", ".", ".", "--items", "out/items.jsonl", expect=2).stderr

    topics = [json.loads(line)["topic"] for line in project.read("out/items.jsonl").splitlines()]
    instancing, other = ({"source": "instance", "target": "instantiate"}, {"source": "yield", "target": "await"})
    model.answers = {topic: instancing if "spawner" in topic else other for topic in topics}
    project.write("rules.py", "def applies(record, **_): return 'yield' not in str(record)\n")
    flow = Flow(project)
    flow.record("player/bullet/bullet_spawner", items="out/items.jsonl", validator="rules.py:applies")
    assert list(flow.cells("player/bullet/bullet_spawner", "status").values()) == ["passed"] * 12

"""A project.godot that was edited by hand is read as the engines read it, or refused."""

import asyncio
import json
import re

import pytest

from harness import InputError
from harness.suites.godot.engines import ENGINES
from harness.suites.godot.project import locate
from harness.suites.godot.project_settings import read_project_settings
from tests.godot.test_projects import opinions, write

GAME = 'Game="*res://game.gd"'
WARNING = "gdscript/warnings/inference_on_variant"
SCRIPTS = {
    "game.gd": "extends Node\nvar score := 0\n",
    "user.gd": 'extends Node\nvar a := Game.score\nvar d := {}\nvar x := d.get("a")\n',
}
LIST_AUTOLOADS = """extends SceneTree
func _init():
\tfor each in ProjectSettings.get_property_list():
\t\tif each.name.begins_with("autoload/"):
\t\t\tprint(each.name, " ", ProjectSettings.get(each.name))
\tquit()
"""
COMPILE = 'extends SceneTree\nfunc _init():\n\tprint("compiles ", load("res://a.gd").can_instantiate())\n\tquit()\n'


def printed(version, script, files):
    """By the real engine, in the project as it is."""
    engine = ENGINES[version]
    return asyncio.run(
        engine.run([engine.check_args[0], "--script", "ask.gd"], files=files | {"ask.gd": script})
    ).stdout


def engines_autoloads(version, text):
    said = printed(version, LIST_AUTOLOADS, SCRIPTS | {"project.godot": text})
    return dict(re.findall(r"^autoload/(\w+) \*(.*)$", said, re.MULTILINE))


def read(project, text):
    return read_project_settings(write(project, {"project.godot": text}) / "project.godot")


HAND_EDITED = """\ufeff; Saved with a byte order mark.
config_version = 4
autoload/Early = "*res://game.gd"
[application]
config/description = "A \\" ; and
[autoload]
Quoted=\\"*res://game.gd\\""
# This swallows a setting that no check reads.
config/name = "Game"
config/tags = [ Vector2( 1, -2e-05 ), ; ]
[ "]" ], { "a": true } ]
flags = [true]
run/low_processor_mode = true
 [ autoload ] ; a comment
\tIndented = "*res://game.gd" ; a comment
"InQuotes"="*res://game.gd"
"게임"="*res://game.gd"
;Off="*res://game.gd"
#AlsoOff="*res://game.gd"
Wrapped = ; a comment
    "*res://game.gd" SameLine="*res://game.gd"
NoSingleton="res://game.gd"
Removed="*res://game.gd"
Removed=null
[other]
Elsewhere="*res://game.gd"
# The end.
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("version", [3, 4])
def test_the_autoloads_are_those_that_the_engine_finds(engines, project, version, newline):
    text = HAND_EDITED.replace("\n", newline)
    expected = dict.fromkeys(["Early", "Indented", "InQuotes", "게임", "Wrapped", "SameLine"], "res://game.gd")
    assert read(project, text).autoloads == engines_autoloads(version, text) == expected


@pytest.mark.parametrize(
    ("text", "compiles"),
    [
        (f"[debug] \n  {WARNING} = 1 ; a warning only\r\n", True),
        (f'[debug]\n"{WARNING}"="0"', True),
        (f"debug/{WARNING}=true", True),
        (f"[debug]\n{WARNING}.debug=1.0", True),
        ("[debug]\ngdscript/warnings/enable = false", True),
        ('[debug]\ngdscript/warnings/directory_rules={\n"res://": 0\n}', True),
        (f"[debug]\n{WARNING}=1\n{WARNING}=2", False),
        (f"[debug]\n;{WARNING}=1\n#{WARNING}=1", False),
        (f"[application]\n{WARNING}=1", False),
    ],
)
def test_a_warning_is_relaxed_where_the_engine_relaxes_it(references, project, text, compiles):
    files = {"project.godot": text, "a.gd": 'extends Node\nvar d := {}\nvar x := d.get("a")\n'}
    assert f"compiles {json.dumps(compiles)}" in printed(4, COMPILE, files)
    assert opinions(references, write(project, files), 4)["a.gd"].engine == ("accepts" if compiles else "rejects")


def test_the_command_accepts_what_leans_on_hand_edited_settings_and_scenes(engines, project):
    files = {
        "project.godot": f'[autoload] \n  Game = "*game.tscn"\n"게임"="*res://game.gd"\n[debug]\n{WARNING} = 1\n',
        "game.tscn": '[gd_scene format=3]\n [ext_resource type="Script" path = "res://game.gd" id = "1"]\n'
        ' [node name="Root" type="Node"]\n  script=ExtResource("1")\n',
        "korean.gd": "extends Node\nvar a := 게임.score\n",
    }
    project.harness("godot", "check", write(project, SCRIPTS | files), "--version", 4)


def test_hand_edited_resources_keep_their_class_and_uid(project):
    files = {
        "project.godot": "",
        "icon.png": "",
        "icon.png.import": '[remap]\n  type = "Texture2D"\n  uid = "uid://bicon"\n',
        "curve.tres": '[gd_resource format=3 type = "Curve"]\n[resource]\n',
        "card.tres": '[gd_resource type="Resource"]\n[resource]\n  script=ExtResource("1")\n',
        "a.gd": 'var a = [preload("uid://bicon"), preload("curve.tres"), preload("card.tres")]',
    }
    [source] = locate([write(project, files) / "a.gd"])
    classes = {"res://icon.png": "Texture2D", "res://curve.tres": "Curve", "res://card.tres": None}
    assert source.project.resources == classes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            f"[autoload]\n# Ours\n{GAME}",
            "line 2: Godot takes this line as part of the next name, and so loses autoload/Game",
        ),
        (f"a=1 # One\n\n[autoload]\n{GAME}", "line 1: Godot takes this line as part of the next name"),
        (f"\ufeff; Ours\n[autoload]\n{GAME}", "line 1: Godot takes the byte order mark as part of the next name"),
        ('[autoload]\n놀이="*res://game.gd"', "line 2: Godot misreads a name that is not ASCII"),
        ("[autoload]\nGame='*res://game.gd'", "line 2: Godot cannot read this value"),
        (f"a=\n[autoload]\n{GAME}", "line 1: Godot cannot read this value"),
        (f"on=True\n[autoload]\n{GAME}", "line 1: Godot cannot read this value"),
        (f"a=[1,\n[autoload]\n{GAME}", "line 1: Godot cannot read this value"),
        ('a="open\n[autoload]\nGame=', "line 1: Godot cannot read this value"),
    ],
)
def test_an_edit_that_makes_the_engine_lose_a_setting_is_refused_with_its_line(engines, project, text, message):
    assert engines_autoloads(3, text) == engines_autoloads(4, text) == {}
    with pytest.raises(InputError, match=re.escape(f"project.godot, {message}")):
        read(project, text)


def test_no_setting_reaches_the_engine_that_could_load_a_file_or_make_a_warning_an_error(project):
    values = {"a": 'Resource("res://a.tres")', "b": '{"x": Object(Node)}', "c": 2, "treat_warnings_as_errors": "true"}
    text = "[debug]\n" + "".join(f"gdscript/warnings/{name}={value}\n" for name, value in (values | {"d": 0}).items())
    assert read(project, text).warnings == ["gdscript/warnings/d=0"]

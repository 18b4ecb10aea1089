"""Finding and proving the engines, their faults, and the guard against code that their check would run."""

import asyncio
import sys
import tempfile

import psutil
import pytest

from harness.suites.godot import engines as engine_module
from harness.suites.godot.engines import ENGINES
from harness.suites.godot.guard import hazard
from tests.godot.conftest import Flow

posix = pytest.mark.skipif(sys.platform == "win32", reason="the stub engines are shell scripts")

STUB = """
    #!/bin/sh
    case "$*" in *--version*) echo {version}.stub; exit 255;; esac
    if grep -q '_ready(:' check.gd; then {on_bad}; exit 0; fi
    if grep -q 'print(1)' check.gd; then exit 0; fi
    {on_other}
"""
PARSE_ERROR = "echo 'SCRIPT ERROR: Parse Error: stub says no' >&2"


@pytest.fixture
def stubs(project, model, monkeypatch):
    """Engines that pass their proof, then do what a test says with the model's script."""

    def install(on_other="exit 0", on_bad=PARSE_ERROR, folder="bin", versions=("3.5", "4.2")):
        for major, version in zip((3, 4), versions, strict=True):
            path = project.write(
                f"{folder}/godot{major}", STUB.format(version=version, on_bad=on_bad, on_other=on_other)
            )
            path.chmod(0o755)
            monkeypatch.setenv(f"GODOT{major}_BIN", str(path))
        return Flow(project)

    return install


@posix
def test_engines_are_found_by_variable_then_in_the_user_data_folder_then_on_path(stubs, project, monkeypatch):
    from platformdirs import user_data_path

    monkeypatch.setenv("HOME", str(project.folder))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    data = user_data_path("replay-harness") / "godot"
    for folder in ("on-path", data, "stated"):
        stubs(folder=folder)
    monkeypatch.setenv("PATH", str(project.folder / "on-path"))
    assert ENGINES[4].command() == [str(project.folder / "stated/godot4")]
    monkeypatch.delenv("GODOT4_BIN")
    assert ENGINES[4].command() == [str(data / "godot4")]
    (data / "godot4").unlink()
    assert ENGINES[4].command() == [str(project.folder / "on-path/godot4")]


@posix
@pytest.mark.parametrize(
    ("stub", "message"),
    [
        ({"versions": ("4.2", "4.2")}, "for Godot 3 is version 4.2.stub"),
        ({"on_bad": "true"}, "accepts a broken script"),
    ],
)
def test_each_engine_is_proven_before_anything_is_paid_for(stubs, server, stub, message):
    assert message in stubs(**stub).record("json", expect=2).stderr
    assert not server.asked


@posix
def test_a_missing_engine_is_an_error_and_no_verdict(stubs, server, monkeypatch):
    flow = stubs()
    monkeypatch.setenv("GODOT4_BIN", "/no/such/godot")
    assert "GODOT4_BIN names godot, which is missing" in flow.record("json", expect=2).stderr
    assert "GODOT4_BIN" in flow.project.harness("godot", "check", flow.project.write("a.gd", "x"), expect=2).stderr
    assert not server.asked


@posix
def test_a_parse_error_that_exits_with_zero_is_a_rejection(stubs):
    flow = stubs(PARSE_ERROR)
    flow.record("json", expect=1)
    assert flow.rejections("json") == [("godot3", "Godot 3: Parse Error: stub says no")] * 3


@posix
def test_an_autoload_is_never_a_silent_pass_and_is_named(stubs):
    flow = stubs("echo 'Compile Error: Identifier not found: Log' >&2")
    flow.record("json", expect=1)
    [(_, reason), *_] = flow.rejections("json")
    assert "Identifier not found: Log" in reason and "without autoloads" in reason


@posix
def test_diagnostics_lose_temporary_and_home_paths(stubs):
    flow = stubs('echo "SCRIPT ERROR: see $PWD/check.gd and $HOME/log" >&2; exit 1')
    flow.record("json", expect=1)
    assert flow.rejections("json")[0][1] == "Godot 3: see ./check.gd and ~/log"


@posix
@pytest.mark.parametrize("crash", [f"{PARSE_ERROR}; kill -SEGV $$", "echo 'no libX11' >&2; exit 127"])
def test_a_crashed_engine_blocks_the_case_and_is_no_verdict(stubs, crash):
    flow = stubs(crash)
    assert "no verdict" in flow.record("json", expect=3).stdout
    assert not flow.rejections("json") and set(flow.cells("json", "status").values()) == {"blocked"}


@posix
def test_an_engine_that_waits_in_its_debugger_is_ended_and_leaves_no_temporary_file(stubs, project, monkeypatch):
    temporary = project.write("temporary/keep", "").parent
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(engine_module, "CHECK_SECONDS", 2)
    flow = stubs(f"echo $$ > {project.folder}/pid; printf 'debug> '; read command; exec sleep 600")
    assert "timed out" in flow.record("json", expect=3).stdout
    assert not psutil.pid_exists(int(project.read("pid")))
    assert [path.name for path in temporary.iterdir()] == ["keep"]
    assert not flow.rejections("json")


RUN = 'static func run():\n\tprint("RAN")\n\treturn 1\n'
RUNS = {
    "static variable": "static var x = run()",
    "continued line": "static \\\n\tvar x = run()",
    "comment in a continued line": "static \\\n# it's here\n var x = run()",
    "value on a continued line": "static var x = 1 \\\n\t+ run()",
    "odd spacing": "static\t  var x:int=run()",
    "after a semicolon": "static var x = 1; static var y = run()",
    "after a # in a string": 'var a = "#"; static var x = run()',
    "after a long string": 'var a = """\n# """; static var x = run()',
    "after a raw string": 'var a = r"\\""; static var x = run() # "',
    "behind an escaped quote": 'static var x = "#\\" #" + str(run())',
    "in a literal": "static var x = [run()]",
    "static constructor": "static func _static_init(): run()",
    "inner class": 'class A:\n\tstatic func _static_init(): print("RAN")',
    "preload": 'const A = preload("OUTSIDE")',
    "preload of a constant": 'const P = "OUT" + "SIDE"\nconst A = preload \\\n (P)',
    "inner extends": 'class A extends "OUTSIDE":\n\tvar y',
    "extends a raw string": 'class A extends \\\n r"OUTSIDE":\n\tvar y',
}
RUNS_NOTHING = {
    "plain static variables": 'static var a\nstatic var b: int = -1  # count\nstatic var c := "x"\nstatic var d = []',
    "words in comments": '# static var x = run(), _static_init and preload("OUTSIDE")',
    "words in names and strings": 'func my_preload(x): return "static noise extends far"',
    "constructor and members": "var x = run()\nfunc _init(): run()",
    "constant call": "const X = run()",
    "constant callable": 'const X = ["RAN"].map(print)',
    "constant object": 'const X = str_to_var("Resource(\\"OUTSIDE\\")")',
    "default argument": "func f(a = run()): return a",
    "annotation argument": "@export_range(0, run()) var x = 1",
    "load": 'var x = load("OUTSIDE")',
}


@pytest.mark.parametrize("name", [*RUNS, *RUNS_NOTHING])
def test_the_guard_refuses_exactly_what_the_real_check_would_run(engines, project, name):
    outside = project.write("outside.gd", f"extends Node\nstatic var x = run()\n{RUN}").as_posix()
    body = (RUNS | RUNS_NOTHING)[name].replace("OUTSIDE", outside).replace('"OUT" + "SIDE"', f'"" + "{outside}"')
    code = f"extends Node\n{body}\n{RUN}"
    ran = "RAN" in asyncio.run(ENGINES[4].check(code)).stdout
    assert ran == bool(hazard(code, 4)) == (name in RUNS)


@pytest.mark.parametrize(
    "code", ['const A = preload("/a.tres")', 'extends "/a.tres"', "extends Node\n\0junk", "\ud800"]
)
def test_godot_3_is_guarded_too_and_no_engine_gets_text_that_it_would_read_in_part(code):
    assert hazard(code, 3)

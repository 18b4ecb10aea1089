"""Suites that are odd but reasonable give the right result, or say what is wrong."""

import os
import subprocess
import textwrap

import pytest

import harness
from harness.scripted import Raw
from tests.support import HARNESS


def write_suite(project, body, top="", arguments=""):
    head = "import asyncio, dataclasses, pathlib, sys\nimport pydantic\nfrom harness import Suite\n"
    suite = (
        f'suite = Suite("s", cases=[{{"id": 1, "turns": []}}], {arguments})\n@suite.case\nasync def case(ctx, case):\n'
    )
    project.write("s.py", f"{head}{textwrap.dedent(top)}\n{suite}{textwrap.indent(textwrap.dedent(body), '    ')}")


def test_sets_inside_models_dataclasses_and_settings_replay_under_any_hash_seed(project):
    top = """
        WORDS = set("abcdefgh")

        @dataclasses.dataclass
        class Plain:
            groups: dict

        class Model(pydantic.BaseModel):
            words: set[str] = pydantic.Field(WORDS, serialization_alias="Words")
            plain: Plain = Plain({"k": [WORDS]})

        class Settings(pydantic.BaseModel):
            words: set[str] = WORDS
    """
    body = "await ctx.call(bool, Model())\nctx.artifact('a', Model())"
    write_suite(project, body, top, "settings=Settings")
    project.spawn("record", "s.py", env={"PYTHONHASHSEED": "1"})
    assert ", as recorded" in project.spawn("replay", "s.py", env={"PYTHONHASHSEED": "2"}).stdout
    assert '"settings":{"words":["a","b","c","d","e","f","g","h"]}' in project.read("cassettes/s.json")


def test_what_a_case_does_to_its_data_reaches_no_repeat_and_no_later_run(project):
    suite = harness.Suite("s", cases=[{"id": 1, "turns": [{"said": []}]}])

    @suite.case
    async def case(ctx, case):
        case["turns"][0]["said"].append("hi")
        ctx.verdict("turns", expected=1, actual=await ctx.call(len, case["turns"][0]["said"]))

    assert harness.record(suite, repeat=3).counts["passed"] == 3
    assert harness.replay(suite).reproduced


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("await ctx.call(sum, (n for n in range(3)))", "would use it up"),
        ("await ctx.call(lambda: next(iter([])))", "StopIteration"),
        ("ctx.artifact('a.png', b'\\x89PNG')", "an artifact is text or JSON"),
        ("await ctx.call(len, [])\nreply = ctx.chat('hi')\nreply.close()\nreply.text", "is an `await` missing?"),
        ("await ctx.call(lambda: ctx.score('s', 1))", "cannot use ctx"),
        ("await ctx.call(sys.exit, 0)", "SystemExit"),
        ("ctx.verdict('v', expected=1, actual=2, passed=asyncio.Future())", "was not awaited"),
    ],
)
def test_a_mistake_is_an_error_when_recorded_and_when_replayed(project, body, message):
    write_suite(project, body)
    assert message in project.harness("record", "s.py", expect=2).stdout
    project.harness("replay", "s.py", expect=2)


def test_sys_exit_in_a_task_does_not_pass_the_run(project):
    write_suite(project, "await asyncio.gather(leave())", "async def leave(): sys.exit(0)")
    assert "SystemExit: 0 (s.py, line 4)" in project.spawn("record", "s.py", expect=2).output


def test_a_secret_setting_is_refused_since_a_case_would_get_its_mask(project):
    write_suite(project, "pass", "class S(pydantic.BaseModel): key: pydantic.SecretStr | None = None", "settings=S")
    assert "The setting key of suite 's' is a secret" in project.harness("record", "s.py", expect=2).stderr


def test_values_that_read_alike_but_differ_are_explained(project):
    write_suite(project, "ctx.verdict('sum', expected='4', actual=4)")
    assert "'4' does not equal 4" in project.harness("record", "s.py", expect=1).stdout


def test_a_binary_file_reaches_a_tool_whole(project):
    (project.folder / "in.bin").write_bytes(b"\xff\r\n\x00")
    body = """
        code = "print(open('f', 'rb').read().hex())"
        result = await ctx.exec(sys.executable, ["-c", code], files={"f": pathlib.Path("in.bin")})
        ctx.verdict("bytes", expected="ff0d0a00", actual=result.stdout.strip())
    """
    write_suite(project, body)
    project.harness("record", "s.py")


def test_the_verdicts_of_tasks_that_were_never_awaited_count(project):
    check = "async def check(ctx): ctx.verdict('v', expected=1, actual=await ctx.call(len, []))"
    write_suite(project, "asyncio.gather(check(ctx))", check)
    project.harness("record", "s.py", expect=1)
    assert ", as recorded" in project.harness("replay", "s.py", expect=1).stdout


def test_shared_work_that_awaits_itself_by_way_of_another_does_not_hang(project):
    top = "async def a(ctx): await ctx.shared('b', b)\nasync def b(ctx): await ctx.shared('a', a)"
    write_suite(project, "await ctx.shared('a', a)", top)
    assert "'a' awaits itself" in project.harness("record", "s.py", expect=2).stdout


def test_a_case_that_changes_folder_moves_neither_the_log_nor_the_cassette(project):
    (project.folder / "other").mkdir()
    write_suite(project, "os.chdir('other')", "import os")
    project.spawn("record", "s.py")
    assert not list((project.folder / "other").iterdir())
    assert project.value("SELECT status FROM runs") == "passed"


def test_a_verdict_takes_keys_of_any_type_and_an_exception_as_its_message(project):
    write_suite(project, "ctx.verdict('v', expected=D, actual=D, message=KeyError(1))", "D = {'a': 1, 2: 3, (4, 5): 6}")
    project.harness("record", "s.py")
    assert project.sql("SELECT actual, message FROM verdicts") == [{"actual": '{"2":3,"4,5":6,"a":1}', "message": "1"}]


def test_a_setting_with_an_alias_is_set_and_replayed(project):
    top = "class S(pydantic.BaseModel): top_k: int = pydantic.Field(1, alias='topK')"
    write_suite(project, "ctx.verdict('k', expected=5, actual=ctx.settings.top_k)", top, "settings=S")
    project.harness("record", "s.py", "--set", "top_k=5")
    project.harness("replay", "s.py")


@pytest.mark.parametrize(
    ("top", "arguments", "message"),
    [
        ("", "settings=dict", "a subclass of pydantic's BaseModel"),
        ("class S(pydantic.BaseModel): x: object = object()", "settings=S", "cannot be stored as JSON"),
        ("class S(pydantic.BaseModel):\n def model_post_init(s, _): {}[1]", "settings=S", "KeyError: 1 (s.py, line 5)"),
        (
            "from harness import Tool\nasync def p(tool): {}[1]",
            "tools=[Tool('t', prove=p)]",
            "KeyError: 1 (s.py, line 5)",
        ),
        ("", "tools=['no-such-tool'], endpoints=['judge']", "'no-such-tool' was not found"),
    ],
)
def test_a_mistake_in_a_suites_arguments_is_named(project, top, arguments, message):
    write_suite(project, "pass", top, arguments)
    assert message in project.harness("record", "s.py", expect=2).stderr


def test_a_server_that_lists_no_models_asks_for_the_models_name(project, server):
    server.models = lambda _: Raw(404, {"error": "no route"})
    write_suite(project, "await ctx.chat('hi')")
    assert "If the server has no /v1/models, set HARNESS_MODEL" in project.harness("record", "s.py", expect=2).stdout


def test_what_a_case_prints_under_the_progress_bar_is_text_on_a_line_of_its_own(project):
    pty = pytest.importorskip("pty")
    write_suite(project, "print('[/said] :smile:', end='', flush=True)")
    ours, terminal = pty.openpty()
    subprocess.run([*HARNESS, "record", "s.py"], stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = os.read(ours, 65536)
    os.close(ours)
    os.close(terminal)
    assert b"\x1b[2K[/said] :smile:\r\n" in shown

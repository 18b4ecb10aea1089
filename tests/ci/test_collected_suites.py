"""A suite under pytest: one test for each case."""

import shlex

import pytest

from harness.scripted import Raw
from tests.support import ECHO_SUITE

CASES = [f"c{n:02}" for n in range(12)]
TEST_FILE = """
    from harness.pytest_plugin import suite_tests

    test_echo = suite_tests("echo.py")
"""


@pytest.fixture
def echo(project, server):
    project.write("echo.py", ECHO_SUITE)
    project.write("tests/test_echo.py", TEST_FILE)


@pytest.fixture
def recorded(project, server, echo):
    summary = project.run("record", "echo.py")
    server.asked.clear()
    return summary


def advised(session):
    return shlex.split(session.output.partition("To record it:  pytest ")[2].splitlines()[0])


def test_a_suite_replays_from_any_folder_as_one_run_with_the_recorded_digest(project, server, recorded, run_pytest):
    server.stop()
    session = run_pytest(folder="tests")
    assert session.named("passed") == CASES
    assert "scripted answers, not a model" in session.output
    assert project.sql("SELECT mode, digest, cassette FROM runs ORDER BY started_at") == [
        {"mode": mode, "digest": recorded["digest"], "cassette": "cassettes/echo.json"} for mode in ("record", "replay")
    ]
    assert [path.name for path in (project.folder / "tests").iterdir()] == ["test_echo.py"]


def test_a_missing_cassette_is_an_error_whose_command_records_it(project, server, echo, run_pytest):
    session = run_pytest(folder="tests", expect=1)
    assert (session.named("error"), server.asked) == (CASES, [])
    assert "There is no cassette at ../cassettes/echo.json" in session.output
    run_pytest(*advised(session), folder="tests")
    assert project.run("replay", "echo.py")["passed"] == 12


def test_a_changed_request_is_an_error_and_a_wrong_answer_a_failure(project, server, recorded, run_pytest):
    project.edit("echo.py", "f\"say {case['word']}\"", "f\"say {case['word']}\".replace('3', 'three')")
    project.edit("echo.py", "actual=reply.text", "actual=reply.text.replace('5', 'V')")
    session = run_pytest(expect=1)
    assert (session.named("error"), session.named("failed"), server.asked) == (["c03"], ["c05"], [])
    assert "diverged: Step ask: No recording matches. The nearest differs at messages[0].content" in session.output
    assert "echoed: expected 'SAY WORD 5', got 'SAY WORD V'" in session.output
    assert "1 failed, 10 passed, 1 error" in session.output

    assert run_pytest(*advised(session), expect=1).named("failed") == ["c03", "c05"]
    assert [asked.prompt for asked in server.asked] == ["say word three"]


def test_a_stale_case_fails_until_the_suite_is_recorded_whole(project, recorded, run_pytest):
    project.edit("echo.py", "range(12)", "range(11)")
    assert run_pytest("-k", "c11 or c00", expect=1).outcomes == {"c00": "passed", "c11": "error"}
    session = run_pytest(expect=1)
    assert session.named("error") == ["c11"]
    assert "The cassette holds the case 'c11', but the suite no longer has it" in session.output
    run_pytest(*advised(session))
    assert project.run("replay", "echo.py")["cases"] == 11


def test_a_cassette_of_some_cases_does_not_excuse_the_others(project, echo, run_pytest):
    project.run("record", "echo.py", "--only", "c00")
    assert run_pytest(expect=1).named("error") == CASES[1:]


def test_recording_a_selection_keeps_the_other_cases(project, server, recorded, run_pytest):
    run_pytest("--harness=record", "-k", "c03 or c07")
    assert sorted(asked.prompt for asked in server.asked) == ["say word 3", "say word 7"]
    assert project.run("replay", "echo.py")["digest"] == recorded["digest"]


def test_xdist_workers_share_one_run_and_one_cassette(project, server, echo, run_pytest):
    session = run_pytest("--harness=record", "-n2", plugins=["xdist"])
    assert (session.named("passed"), len(server.asked)) == (CASES, 12)
    assert session.output.count("12 cases: 12 passed") == 1
    server.stop()
    assert run_pytest("-n2", plugins=["xdist"]).named("passed") == CASES
    assert project.sql("SELECT count(*) AS runs, count(DISTINCT digest) AS digests FROM runs WHERE passed = 12") == [
        {"runs": 2, "digests": 1}
    ]


def test_an_outage_is_an_error_that_spares_the_cassette_and_can_be_resumed(project, server, recorded, run_pytest):
    before, answer = project.read("cassettes/echo.json"), server.script
    server.script = lambda asked: Raw(502) if "word 4" in asked.prompt else answer(asked)
    session = run_pytest("--harness=record", expect=1)
    assert "c04" in session.named("error")
    assert not session.named("failed")
    assert project.read("cassettes/echo.json") == before

    server.script = answer
    command = session.output.partition("without paying twice:  harness ")[2].splitlines()[0]
    assert project.run(*shlex.split(command))["passed"] == 12


def test_a_known_failure_excuses_a_verdict_but_no_divergence(project, recorded, run_pytest):
    project.edit("tests/test_echo.py", '"echo.py"', '"echo.py", known_failures=["c01", "c02", "c03"]')
    project.edit("echo.py", "f\"say {case['word']}\"", "f\"say {case['word']}\".replace('3', 'three')")
    project.edit("echo.py", "actual=reply.text", "actual=reply.text.replace('WORD 2', 'other')")
    outcomes = run_pytest(expect=1).outcomes
    assert (outcomes["c01"], outcomes["c02"], outcomes["c03"]) == ("failed", "skipped", "error")


def test_a_suite_is_collected_from_its_own_file_or_an_import(project, recorded, run_pytest):
    project.write("test_imported.py", "from echo import suite")
    assert run_pytest("../echo.py", "../test_imported.py", "-v", folder="tests").output.count("PASSED") == 24
    assert project.value("SELECT list(DISTINCT data ->> '$.recipe.suite_path') FROM events WHERE seq = 0") == [
        "echo.py"
    ]


def test_settings_repeats_shared_work_and_odd_ids_come_through(project, server, run_pytest):
    suite = """
        from pydantic import BaseModel
        from harness import Suite

        class Settings(BaseModel):
            word: str = "default"

        suite = Suite("odd", cases=[{"id": "서울"}, {"id": "a b[1]"}, {"id": 7}], settings=Settings)

        @suite.case
        async def case(ctx, case):
            index = await ctx.shared("index", lambda ctx: ctx.chat("index"))
            reply = await ctx.chat(f"{ctx.settings.word} {index.text}")
            ctx.verdict("echo", expected="GIVEN INDEX", actual=reply.text)
            ctx.verdict("luck", expected=True, actual=(case["id"], ctx.repeat) != (7, 1))
    """
    project.write("odd.py", suite)
    project.run("record", "odd.py", "--set", "word=given", "--repeat", 3, "--seed", 5, expect=1)
    before = project.read("cassettes/odd.json")
    for mode in ("replay", "reuse"):
        outcomes = run_pytest("odd.py", f"--harness={mode}", expect=1).outcomes
        assert outcomes == {"서울": "passed", "a b[1]": "passed", "7": "failed"}
    assert project.read("cassettes/odd.json") == before


def test_a_bad_case_file_is_named_at_collection(project, run_pytest):
    project.write("bad.py", ECHO_SUITE.replace("for n in range(12)", "for n in (1, 1)"))
    session = run_pytest("bad.py", expect=2)
    assert "two cases with the id 'c01'" in session.output
    assert "selection.py" not in session.output


def test_an_unrelated_session_imports_nothing_heavy_and_writes_nothing(project, run_pytest):
    plain = """
        import sys

        def test_plain():
            assert not {"duckdb", "pydantic", "httpx", "vcr", "click", "asyncio", "filelock"} & sys.modules.keys()
    """
    project.write("test_plain.py", plain)
    # Without pytest's debugger, which imports asyncio itself.
    assert "= harness =" not in run_pytest("-p", "no:cacheprovider", "-p", "no:debugging").output
    assert sorted(path.name for path in project.folder.iterdir()) == ["pyproject.toml", "test_plain.py"]


def test_a_whole_session_lists_suite_cassettes_that_no_test_replays(project, recorded, run_pytest):
    project.write("cassettes/old.json", project.read("cassettes/echo.json"))
    assert "1 unused cassette, which no test replays:\n  cassettes/old.json\n" in run_pytest().output
    assert "old.json" not in run_pytest("tests/test_echo.py").output

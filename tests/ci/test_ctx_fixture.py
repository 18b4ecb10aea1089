"""Ordinary tests, each with a cassette of its own."""

import json
import shlex

import pytest

from harness.scripted import Raw

SYNC_TESTS = """
    import pytest
    from harness import Rejected

    @pytest.fixture
    def greeting(ctx):
        return ctx.chat("hello").text

    def test_plain(ctx, greeting, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        with ctx.step("ask"):
            assert ctx.chat(ctx.prompt("ask", word="plain")).text == "SAY PLAIN"
        assert (greeting, ctx.call(len, "four")) == ("HELLO", 4)

    def test_regenerates(ctx):
        def attempt(rejection):
            reply = ctx.chat("again" if rejection else "first")
            if not rejection:
                raise Rejected("not yet")
            return reply.text

        assert ctx.regenerate(attempt) == "AGAIN"

    class TestWords:
        @pytest.mark.parametrize("word", ["a/b", "A/B", "a?b", "서울"])
        def test_each(self, ctx, word):
            ctx.verdict("echo", expected=word.upper(), actual=ctx.chat(word).text)
"""

ASYNC_TESTS = """
    import asyncio
    import os
    import pytest

    MARK

    async def test_twins(ctx):
        async def ask(delay):
            await asyncio.sleep(delay)
            return (await ctx.chat("draw")).text

        delays = [0.05, 0] if os.environ.get("SWAP") else [0, 0.05]
        for place, text in enumerate(await asyncio.gather(*map(ask, delays))):
            ctx.artifact("drawn", text, place=place)

    async def test_a_function_stays_on_the_tests_loop(ctx):
        loop = asyncio.get_running_loop()

        async def is_home():
            return asyncio.get_running_loop() is loop

        assert await ctx.call(is_home)

    async def test_gives_up(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.call(asyncio.sleep, 30), 0.2)

    async def test_shares(ctx):
        assert await ctx.shared("index", lambda ctx: ctx.chat("draw"))
"""


@pytest.fixture
def recorded(project, server, run_pytest):
    project.write("prompts/ask.j2", "say {{ word }}")
    project.write("tests/test_sync.py", SYNC_TESTS)
    run_pytest("--harness=record")
    server.asked.clear()


def cassettes(project):
    return {path.name: path.read_bytes() for path in (project.folder / "cassettes").rglob("*.json")}


def test_tests_replay_offline_from_any_folder_and_can_be_queried(project, server, recorded, run_pytest):
    server.stop()
    session = run_pytest(folder="tests")
    assert len(session.named("passed")) == len({name.lower() for name in cassettes(project)}) == 6
    assert "calls through ctx: 0 live, 9 from a recording" in session.output
    assert "scripted answers, not a model" in session.output
    assert not list((project.folder / "store").rglob("*.jsonl"))
    runs = project.sql("SELECT digest, passed FROM runs")
    assert runs == [{"digest": runs[0]["digest"], "passed": 6}] * 2
    assert (project.folder / "cassettes/pytest/tests/test_sync/test_plain.json").exists()
    assert "SAY PLAIN" in project.harness("show", "pytest", "tests/test_sync.py::test_plain").stdout


def test_a_stale_or_missing_cassette_is_an_error_whose_command_records_it(project, server, recorded, run_pytest):
    project.write("prompts/ask.j2", "Say {{ word }}")
    before = cassettes(project)
    session = run_pytest(folder="tests", expect=1)
    assert (session.named("error"), server.asked) == (["test_plain"], [])
    assert "differs at messages[0].content:\n  - say plain\n  + Say plain" in session.output
    assert "To record it:  pytest --harness=reuse test_sync.py::test_plain" in session.output

    run_pytest("--harness=reuse")
    assert [asked.prompt for asked in server.asked] == ["Say plain"]
    assert [name for name, text in cassettes(project).items() if text != before[name]] == ["test_plain.json"]

    project.edit("tests/test_sync.py", '"서울"', '"서울", "부산"')
    session = run_pytest(expect=1)
    assert "There is no cassette at cassettes/pytest/tests/test_sync/TestWords.test_each" in session.output
    command = session.output.partition("To record it:  pytest ")[2].splitlines()[0]
    assert len(run_pytest(*shlex.split(command)).named("passed")) == 1


@pytest.mark.parametrize(
    ("plugins", "mark"),
    [
        (["asyncio"], "pytestmark = pytest.mark.asyncio"),
        (["anyio"], "pytestmark = [pytest.mark.anyio, pytest.mark.parametrize('anyio_backend', ['asyncio'])]"),
        ([], ""),
    ],
    ids=["pytest-asyncio", "anyio", "neither"],
)
def test_async_tests_replay_however_their_tasks_interleave(project, server, run_pytest, monkeypatch, plugins, mark):
    server.script = lambda asked: str(asked.body["seed"])
    project.write("test_async.py", ASYNC_TESTS.replace("MARK", mark))
    run_pytest("--harness=record", plugins=plugins)
    server.stop()
    monkeypatch.setenv("SWAP", "1")
    assert len(run_pytest(plugins=plugins).named("passed")) == 4
    assert project.value("SELECT count(DISTINCT digest) FROM runs") == 1
    assert project.value("SELECT count(DISTINCT content) FROM artifacts") == 2


def test_trio_tests_and_loops_of_a_tests_own_are_served(project, server, run_pytest):
    tests = """
        import asyncio
        import pytest

        async def pipeline(ctx):
            return (await ctx.chat("one")).text, await ctx.call(len, "two")

        @pytest.mark.anyio
        @pytest.mark.parametrize("anyio_backend", ["trio"])
        async def test_trio(ctx, anyio_backend):
            assert await pipeline(ctx) == ("ONE", 3)

        def test_own_loops(ctx):
            assert asyncio.run(pipeline(ctx)) == asyncio.run(pipeline(ctx)) == ("ONE", 3)
    """
    project.write("test_loops.py", tests)
    run_pytest("--harness=record", plugins=["anyio"])
    server.stop()
    assert len(run_pytest(plugins=["anyio"]).named("passed")) == 2


def test_each_way_of_ending_has_its_own_outcome(project, server, run_pytest, monkeypatch):
    tests = """
        import os
        import unittest
        import pytest

        EDITED = "EDITED" in os.environ

        def test_assertion(ctx):
            assert ctx.chat("one").text == ("other" if EDITED else "ONE")
            ctx.chat("never reached once the assertion fails")

        def test_verdict(ctx):
            ctx.verdict("echo", expected="other" if EDITED else "ONE", actual=ctx.chat("one").text)

        def test_bug(ctx):
            ctx.chat("one")
            {False: 0}[EDITED]

        def test_swallowed(ctx):
            try:
                ctx.chat(f"edited: {EDITED}")
            except BaseException:
                pytest.skip("no answer")

        def test_unasked(ctx):
            EDITED or ctx.chat("one")

        @pytest.mark.xfail
        def test_expected_to_fail(ctx):
            assert ctx.chat(f"edited: {EDITED}").text == "other"

        def test_skips(ctx):
            pytest.skip(ctx.chat("not today").text)

        class TestClassic(unittest.TestCase):
            @pytest.fixture(autouse=True)
            def keep(self, ctx):
                self.ctx = ctx

            def test_method(self):
                self.assertEqual(self.ctx.chat("one").text, "other" if EDITED else "ONE")

            def test_method_diverges(self):
                self.ctx.chat(f"edited: {EDITED}")
    """
    project.write("test_endings.py", tests)
    run_pytest("--harness=record")
    monkeypatch.setenv("EDITED", "1")
    session = run_pytest(expect=1)
    assert session.named("failed") == ["test_assertion", "test_bug", "test_method", "test_verdict"]
    assert session.named("error") == ["test_expected_to_fail", "test_method_diverges", "test_swallowed", "test_unasked"]
    assert session.named("skipped") == ["test_skips"]
    assert "assert 'ONE' == 'other'" in session.output
    assert "echo: expected 'other', got 'ONE'" in session.output
    assert "Nothing asked for the recorded chat call" in session.output
    changes = json.loads(project.harness("diff", "--format", "json", expect=1).stdout)
    regressed = {row["case_id"].rpartition("::")[2] for row in changes if row["change"] == "regressed"}
    assert regressed == {"test_assertion", "test_method", "test_verdict"}


def test_an_outage_is_an_error_that_spares_every_cassette(project, server, recorded, run_pytest):
    before = cassettes(project)
    server.script = lambda asked: Raw(502)
    session = run_pytest("--harness=record", expect=1)
    assert len(session.named("error")) == 6
    assert "6 cases: 0 passed, 0 failed, 0 error, 6 blocked, 0 diverged" in session.output
    assert "harness/run" not in session.output
    assert cassettes(project) == before


def test_a_test_that_is_cut_short_loses_no_recorded_call(project, recorded, run_pytest):
    before = cassettes(project)
    project.edit("tests/test_sync.py", '== "SAY PLAIN"', '== "a slip"')
    project.edit("tests/test_sync.py", 'raise Rejected("not yet")', 'pytest.skip("not today")')
    project.edit("tests/test_sync.py", "ctx.verdict(", "ctx.chat('new').txet, ctx.verdict(")
    session = run_pytest("--harness=reuse", expect=1)
    assert (len(session.named("failed")), session.named("skipped")) == (5, ["test_regenerates"])
    assert cassettes(project) == before


def test_a_refused_key_shows_in_no_output_or_file(project, server, run_pytest, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", "canary-0123456789")
    server.script = lambda asked: Raw(401, {"error": {"message": f"bad {asked.headers['authorization']}"}})
    project.write("test_key.py", "def test_key(ctx):\n    ctx.chat('one')")
    session = run_pytest("--harness=record", "--showlocals", "--full-trace", expect=1)
    assert (session.named("error"), "401" in session.output, "canary" in session.output) == (["test_key"], True, False)
    assert not [path for path in project.folder.rglob("*") if path.is_file() and b"canary" in path.read_bytes()]


def test_a_replaced_recording_stays_in_a_log_that_never_held_it(project, server, recorded, run_pytest):
    run_pytest("--harness=record", "--harness-store=other.duckdb", "-n2", plugins=["xdist"])
    modes = project.sql("SELECT mode, count(*) AS runs FROM runs GROUP BY ALL ORDER BY ALL", "--store", "other.duckdb")
    assert modes == [{"mode": "import", "runs": 6}, {"mode": "record", "runs": 1}]


def test_unused_cassettes_are_listed_but_not_those_of_tests_left_out(project, recorded, run_pytest):
    assert "unused" not in run_pytest("tests/test_sync.py::test_plain").output.replace(project.folder.name, "")
    project.edit("tests/test_sync.py", "def test_regenerates", "def helper")
    project.write("cassettes/pytest/tests/test_gone/test_old.json", "{}")
    listed = (
        "2 unused cassettes, which no test replays:\n"
        "  cassettes/pytest/tests/test_gone/test_old.json\n"
        "  cassettes/pytest/tests/test_sync/test_regenerates.json\n"
    )
    assert listed in run_pytest("-k", "plain").output
    session = run_pytest("-n2", plugins=["xdist"])
    assert listed in session.output
    assert "5 cases: 5 passed" in session.output

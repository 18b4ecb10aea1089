"""A case that checked nothing by mistake is an error, and one that hides a stop does not pass."""

import asyncio

import pytest

import harness
from tests.support import suite_of


async def check(ctx):
    ctx.verdict("late", expected="B", actual=(await ctx.chat("a")).text)


async def forgets_to_await_a_call(ctx, _):
    ctx.chat("a")


async def forgets_to_await_a_helper(ctx, _):
    check(ctx)


async def returns_a_helper(ctx, _):
    return check(ctx)


async def returns_false(ctx, _):
    return (await ctx.chat("a")).text == "B"


async def returns_true(ctx, _):
    return (await ctx.chat("a")).text == "A"


async def leaves_a_task(ctx, _):
    async def later():
        await asyncio.sleep(60)
        await check(ctx)

    asyncio.ensure_future(later())  # noqa: RUF006


async def passes_a_word(ctx, _):
    ctx.verdict("v", expected=1, actual=2, passed="false")


async def passes_a_reply(ctx, _):
    ctx.verdict("v", expected=1, actual=2, passed=await ctx.chat("Is it right?"))


async def passes_a_ruling(ctx, _):
    ctx.verdict("v", expected=1, actual=2, passed={"correct": False})


async def asserts_in_a_task(ctx, _):
    async def later():
        assert (await ctx.chat("a")).text == "B"

    asyncio.ensure_future(later())  # noqa: RUF006


async def forgets_to_await_a_thread(ctx, _):
    asyncio.to_thread(ctx.verdict, "v", expected=1, actual=2)


async def forgets_to_await_a_timeout(ctx, _):
    asyncio.wait_for(check(ctx), 5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("case", "words"),
    [
        (forgets_to_await_a_call, "`ctx.chat(...)` was never awaited"),
        (forgets_to_await_a_helper, "`check(...)` was never awaited"),
        (returns_a_helper, "`check(...)` was never awaited"),
        (returns_false, "returned False, which is no verdict"),
        (returns_true, "returned True, which is no verdict"),
        (leaves_a_task, "later was never awaited"),
        (passes_a_word, "`passed` must be True or False"),
        (passes_a_reply, "`passed` must be True or False"),
        (passes_a_ruling, "`passed` must be True or False"),
        (asserts_in_a_task, "later was never awaited, and raised AssertionError"),
        (forgets_to_await_a_thread, "`to_thread(...)` was never awaited"),
        (forgets_to_await_a_timeout, "`wait_for(...)` was never awaited"),
    ],
)
def test_a_mistake_that_checks_nothing_is_an_error_that_names_it(project, server, case, words):
    assert harness.record(suite_of(case)).status == "error"
    assert words in project.value("SELECT message FROM cases")


def test_a_task_that_was_never_awaited_still_gives_its_verdict(project, server):
    async def case(ctx, _):
        asyncio.ensure_future(check(ctx))  # noqa: RUF006

    assert (harness.record(suite_of(case)).status, harness.replay(suite_of(case)).status) == ("failed", "failed")


def test_plain_asserts_and_a_returned_verdict_pass(project, server):
    async def case(ctx, case):
        assert (await ctx.chat("a")).text == "A"
        return ctx.verdict("v", expected=1, actual=1) if case["id"] else None

    assert harness.record(suite_of(case, cases=2)).status == "passed"


def test_a_forgotten_await_fails_an_async_test(pytester, server):
    pytester.makepyfile("""
        import asyncio

        def test_it(ctx):
            async def check():
                assert False

            check()
    """)
    result = pytester.runpytest_subprocess("--harness=record")
    assert result.ret != 0
    result.stdout.fnmatch_lines(["*was never awaited, so it did nothing*"])


def test_an_async_test_that_returns_false_does_not_pass(pytester):
    pytester.makepyfile("async def test_it(ctx): return False")
    result = pytester.runpytest_subprocess("--harness=record")
    assert result.ret != 0
    result.stdout.fnmatch_lines(["*returned False, which is no verdict*"])


def test_a_task_whose_exception_the_case_has_seen_is_no_mistake(project):
    async def fails():
        raise ValueError

    async def case(ctx, _):
        await asyncio.gather(fails(), fails(), return_exceptions=True)
        with pytest.raises(ValueError):
            await asyncio.gather(fails(), fails())

    assert harness.record(suite_of(case)).status == "passed"


def test_a_replay_makes_no_claim_about_a_process_that_it_could_not_watch(project):
    project.write(
        "s.py",
        """
        import subprocess, sys
        from harness import Suite

        suite = Suite("s", cases=[{"id": 1}])

        @suite.case
        async def case(ctx, case):
            assert subprocess.run([sys.executable, "-c", "pass"]).returncode == 0
        """,
    )
    project.harness("record", "s.py")
    said = project.harness("replay", "s.py").stdout
    assert "calls through ctx: 0 live" in said
    assert "not watched: a process started at s.py, line 8" in said


def test_a_capture_alone_is_not_taken_for_a_process(project):
    project.write(
        "s.py",
        """
        from harness import Suite

        suite = Suite("s", cases=[{"id": 1}])

        @suite.case
        async def case(ctx, case):
            with ctx.capture():
                pass
        """,
    )
    project.harness("record", "s.py")
    assert "not watched" not in project.spawn("replay", "s.py").stdout

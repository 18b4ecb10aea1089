"""A program inside a case, with verdicts of the suite's own."""

import asyncio
import os
import subprocess
import sys

import pytest

import harness
from harness.integrations.proxy import Proxy
from harness.scripted import Raw
from tests.support import suite_of


def running(project, *args, tool=sys.executable, **options):
    async def case(ctx, case):
        with ctx.step("agent"):
            result = await ctx.exec(tool, [project.folder / "app.py", *args], proxy=True, **options)
        ctx.verdict("said", expected="HELLO", actual=result.stdout.strip())

    return suite_of(case, cases=2)


def test_the_program_runs_again_in_a_replay_with_its_calls_under_the_case_and_step(project, server, app):
    app("print(ask('hello'))")
    recorded = harness.record(running(project))
    assert recorded.status == "passed"
    assert project.sql("SELECT case_id, step, kind FROM calls ORDER BY 1") == [
        {"case_id": case_id, "step": "agent", "kind": "chat"} for case_id in "01"
    ]
    server.stop()
    replayed = harness.replay(running(project))
    assert (replayed.status, replayed.reproduced, replayed.unwatched) == ("passed", True, set())

    app("print(ask('hello').lower())")
    assert harness.replay(running(project)).status == "failed"
    app("ask('hullo'); print('HELLO')")
    assert harness.replay(running(project)).status == "diverged"


def test_an_outage_that_the_program_swallows_blocks_the_case(project, server, app):
    app("ask('hello'); print('HELLO')")
    server.script = lambda _: Raw(502)
    assert harness.record(running(project)).counts["blocked"] == 2
    assert project.sql("FROM verdicts") == []


def test_the_key_is_withheld_from_the_program_and_added_by_the_proxy(project, server, app, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "ambient-7c1f0a9b2d")
    app("assert '7c1f' not in str(os.environ)\nprint(ask('hello', {'authorization': os.environ['OPENAI_API_KEY']}))")
    assert harness.record(running(project)).status == "passed"
    assert {asked.headers["authorization"] for asked in server.asked} == {"Bearer ambient-7c1f0a9b2d"}

    server.asked.clear()
    elsewhere = harness.Tool("agent", [sys.executable], env={"OPENAI_BASE_URL": f"{server.url}/other"})
    app("print(ask('hello'))")
    assert harness.record(running(project, tool=elsewhere)).status == "passed"
    assert {(asked.path, asked.headers.get("authorization")) for asked in server.asked} == {
        ("/v1/other/chat/completions", None)
    }


def test_programs_that_run_side_by_side_keep_their_own_samples(project, server, app):
    app("import time; time.sleep(float(os.environ['PAUSES'].split()[int(sys.argv[1])])); print(ask('draw'))")
    samples = iter("abcd")
    server.script = lambda _: next(samples)

    def drawing(pauses):
        tool = harness.Tool("agent", [sys.executable, str(project.folder / "app.py")], env={"PAUSES": pauses})

        async def case(ctx, _):
            results = await asyncio.gather(*(ctx.exec(tool, [number], proxy=True) for number in "01"))
            ctx.artifact("drawn", [result.stdout for result in results])

        return suite_of(case)

    harness.record(drawing("0 0.3"))
    assert harness.replay(drawing("0.3 0")).reproduced


def test_a_program_that_hangs_is_blocked_and_its_call_is_kept(project, server, app):
    app("import time; ask('hello'); time.sleep(60)")
    result = harness.record(running(project, timeout=2))
    assert (result.counts["blocked"], result.calls["live"]) == (2, 2)


def test_one_case_may_need_no_model_but_a_tool_that_never_asks_the_proxy_is_an_error(project, app):
    app("print('HELLO')")
    with pytest.raises(harness.HarnessError, match=r"'python' made no call .* OPENAI_BASE_URL"):
        harness.record(running(project))
    assert harness.record(running(project), only=["0"]).status == "passed"


def test_blocking_code_can_point_any_subprocess_at_the_proxy(project, server, app):
    app("print(ask('hello', {'x-harness-case': 'part'}))")

    async def case(ctx, _):
        with Proxy(ctx._case) as proxy:
            said = subprocess.check_output([sys.executable, "app.py"], env=os.environ | proxy.variables, text=True)
        ctx.verdict("said", expected="HELLO\n", actual=said)

    assert harness.record(suite_of(case)).status == "passed"
    assert project.value("SELECT step FROM calls") == "part"
    assert harness.replay(suite_of(case)).reproduced

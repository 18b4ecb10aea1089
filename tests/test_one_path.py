"""Every way of calling takes one path, and a run leaves the process as it found it."""

import asyncio
import concurrent.futures
import importlib
import re
import threading
import time
import warnings

import httpx
import pytest

import harness
from harness.run import case as case_module
from tests.support import ROOT, suite_of

PUBLIC = """
    Backend BackendError BackendFailed BackendRefused Blocked Context Diff Diverged Endpoint ExecResult Exhausted
    Function FunctionFailed HarnessError InputError InvalidReply Refused Rejected Reply RunResult Suite Tool compare
    diff load_object plan query read_document read_models read_rows read_text record recorded replay resume
    schema_problems
"""


def test_the_public_names_stay():
    assert sorted(harness.__all__) == PUBLIC.split()
    assert all(hasattr(harness, name) for name in harness.__all__)


def test_every_import_that_the_docs_show_works():
    text = "\n".join(path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    imports = re.findall(r"from (harness[\w.]*) import ([\w, ]+)", text)
    assert {"harness", "harness.tables"} <= {module for module, _ in imports}
    for module, names in imports:
        assert all(hasattr(importlib.import_module(module), name.strip()) for name in names.split(","))


def test_a_first_chat_enters_at_most_twelve_files(project, server):
    project.write(
        "s.py",
        """
        import inspect, sys, threading
        from harness import Suite

        suite, entered = Suite("s", cases=[{"id": 1}]), []

        def note(frame, event, _):
            if event == "call" and frame.f_code.co_name not in ("<module>", "keep_synced"):
                entered.append((frame.f_globals.get("__name__", ""), frame.f_code))

        threading.setprofile(note)

        @suite.case
        async def case(ctx, case):
            callers = {caller.frame.f_code for caller in inspect.stack()}
            entered.clear()
            sys.setprofile(note)
            await ctx.chat("a")
            sys.setprofile(None)
            ours = {name for name, code in entered if name.startswith("harness.") and code not in callers}
            ctx.artifact("entered.txt", " ".join(sorted(ours)))
        """,
    )
    project.spawn("record", "s.py")
    entered = project.value("SELECT content FROM artifacts").split()
    assert "harness.services.http" in entered
    assert len(entered) <= 12, " ".join(entered)


@pytest.mark.parametrize("service", ["endpoint", "function"])
def test_one_name_declared_two_ways_never_shares_its_answers(project, server, service):
    async def case(ctx, _):
        for size in ("small", "large"):
            if service == "endpoint":
                got = (await ctx.chat("a", endpoint=harness.Endpoint("x", model=size))).text
            else:
                got = await ctx.call(harness.Function("x", build=lambda size=size: lambda: size))
            ctx.verdict(size, expected=size, actual=got)

    server.script = lambda asked: asked.body["model"]
    assert harness.record(suite_of(case)).status == "error"
    assert "'x'" in project.value("SELECT message FROM cases")


def test_an_answer_is_credited_to_the_model_that_was_asked(project, server):
    async def case(ctx, _):
        await ctx.chat("a", model="large")

    for result in (harness.record(suite_of(case), model="small"), harness.replay(suite_of(case))):
        assert result.answered_by == ["large (scripted answers, not a model)"]
    assert project.sql("SELECT DISTINCT model FROM calls") == [{"model": "large"}]


def test_a_worker_that_one_case_starts_for_all_ends_in_a_clear_error(project, server, monkeypatch):
    monkeypatch.setattr(case_module, "PATIENCE", 0.3)
    jobs, workers = asyncio.Queue(), []

    async def work():
        async with httpx.AsyncClient() as client:
            while done := await jobs.get():
                done.set_result((await client.get(f"{server.url}/page")).status_code)

    async def case(ctx, _):
        with ctx.capture():
            workers.append(workers or asyncio.create_task(work()))
            jobs.put_nowait(done := asyncio.get_running_loop().create_future())
            await done

    with pytest.raises(harness.HarnessError, match="give each case a worker of its own"):
        harness.record(suite_of(case, cases=3), concurrency=1)
    assert isinstance(workers[0].exception(), harness.HarnessError)


def test_nothing_is_patched_without_need_or_after_the_run(project, server):
    def patchable():
        pool, transport = concurrent.futures.ThreadPoolExecutor, httpx.HTTPTransport
        return threading.Thread.start, pool.submit, transport.handle_request, httpx.Client._transport_for_url

    async def plain(ctx, _):
        await ctx.chat("a")
        assert patchable() == before

    async def captured(ctx, _):
        with ctx.capture():
            httpx.get(f"{server.url}/page")

    before, hook = patchable(), vars(warnings)["_warn_unawaited_coroutine"]
    assert harness.record(suite_of(plain)).status == "passed"
    for run in (harness.record, harness.replay):
        assert run(suite_of(captured)).status == "passed"
        assert (patchable(), vars(warnings)["_warn_unawaited_coroutine"]) == (before, hook)


def test_blocking_and_async_clients_share_one_rate_limit_and_never_deadlock(project, server):
    async def case(ctx, case):
        if case["id"] % 2:
            await ctx.chat("a")
        with ctx.capture("default"):
            httpx.post(f"{server.url}/chat/completions", json={"model": "m", "messages": []})

    arrivals = []
    server.script = lambda asked: arrivals.append(time.monotonic()) or "fine"
    assert harness.record(suite_of(case, cases=8), rate=20).status == "passed"
    # Two limits would let all twelve through in 7 intervals.
    assert arrivals[-1] - arrivals[0] > 9 / 20

"""However a service's silence reaches a case, the case is blocked and the cassette kept."""

import asyncio
import contextlib
import random
import sys
import time
import urllib.request
from pathlib import Path

import aiohttp
import anthropic
import httpx
import openai
import pytest
import requests

import harness
from harness.scripted import Raw
from tests.support import suite_of

CASSETTE = Path("cassettes/property.json")


def by_httpx(url):
    return httpx.get(url).raise_for_status().status_code


def by_requests(url):
    requests.get(url, timeout=5).raise_for_status()


def by_urllib(url):
    urllib.request.urlopen(url).close()


async def by_aiohttp(url):
    async with aiohttp.ClientSession(raise_for_status=True) as session, session.get(url):
        pass


def by_an_sdk(url):
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "a"}])


def wrapped(url):
    try:
        by_httpx(url)
    except Exception:
        raise ValueError("The bot has no answer.") from None


def by_another_sdk(url):
    with anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="none", max_retries=0) as client:
        client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": "a"}])


def unchecked(url):
    return requests.post(url, timeout=5).json()["choices"]


def unchecked_json(url):
    response = httpx.post(url)
    return (response.json() if response.content else {})["choices"]


def after_its_own_retries(url):
    for _ in range(2):
        try:
            return by_httpx(url)
        except httpx.HTTPError as error:
            last = error
    raise RuntimeError(f"Gave up: {last}")


FUNCTIONS = [by_httpx, by_requests, by_urllib, by_aiohttp, by_an_sdk, by_another_sdk]
FUNCTIONS += [wrapped, unchecked, unchecked_json, after_its_own_retries]


@pytest.mark.parametrize("outage", ["dead", "502", "429", "dropped"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_that_meets_an_outage_blocks_its_case(project, server, function, outage):
    async def case(ctx, _):
        try:
            await ctx.call(function, server.url)
        except harness.FunctionFailed:
            ctx.verdict("answered", expected=True, actual=False)

    assert harness.record(suite_of(case)).status == "passed"
    recorded = CASSETTE.read_bytes()
    server.script = lambda asked: Raw(int(outage) if outage.isdigit() else 0)
    if outage == "dead":
        server.stop()
    assert harness.record(suite_of(case)).status == "blocked"
    assert CASSETTE.read_bytes() == recorded


def test_a_function_that_is_told_no_has_an_answer(project, server):
    async def case(ctx, _):
        with pytest.raises(harness.FunctionFailed, match="404"):
            await ctx.call(by_httpx, server.url)

    server.script = lambda asked: Raw(404)
    assert harness.record(suite_of(case)).status == "passed"


def test_a_function_whose_key_is_refused_is_an_error(project, server):
    async def case(ctx, _):
        with contextlib.suppress(harness.FunctionFailed):
            await ctx.call(by_httpx, server.url)

    server.script = lambda asked: Raw(401)
    assert harness.record(suite_of(case)).status == "error"


@pytest.mark.parametrize("where", ["case", "build"])
def test_an_outage_that_the_case_itself_or_a_build_meets_blocks_it(project, server, where):
    index = harness.Function("index", build=lambda: by_httpx(server.url))

    async def case(ctx, _):
        await (ctx.call(index) if where == "build" else asyncio.to_thread(by_httpx, server.url))

    server.stop()
    assert harness.record(suite_of(case)).status == "blocked"


@pytest.mark.parametrize(
    ("outage", "program", "status"),
    [
        ("dead", "urllib.request.urlopen(url)", "blocked"),
        ("502", "urllib.request.urlopen(url)", "blocked"),
        ("404", "urllib.request.urlopen(url)", "failed"),
        ("200", "sys.exit(69)", "blocked"),
        ("200", "1 / 0", "failed"),
    ],
)
def test_a_command_whose_server_is_down_blocks_its_case(project, server, outage, program, status):
    project.write("bot.py", f"import sys, urllib.request\nurl = {server.url!r}\n{program}")

    async def case(ctx, _):
        try:
            await harness.Backend("bot", f"cmd:{sys.executable} bot.py").ask(ctx, {})
        except harness.BackendFailed:
            ctx.verdict("answered", expected=True, actual=False)

    server.script = lambda asked: Raw(int(outage))
    if outage == "dead":
        server.stop()
    assert harness.record(suite_of(case)).status == status


def test_the_loser_of_a_race_is_no_outage(project, server):
    async def case(ctx, _):
        tasks = [asyncio.create_task(ctx.chat(prompt)) for prompt in ("slow", "quick")]
        _, [slower] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        slower.cancel()
        await asyncio.wait([slower])
        ctx.verdict("right", expected=True, actual=False)

    server.script = lambda asked: time.sleep(2 * (asked.prompt == "slow")) or "fine"
    assert harness.record(suite_of(case)).status == "failed"


@pytest.mark.parametrize(("fallback", "status"), [("?", "blocked"), ("A", "passed")])
def test_a_hung_server_behind_the_cases_own_timeout_blocks_it_unless_it_passes(project, server, fallback, status):
    async def case(ctx, _):
        try:
            text = (await asyncio.wait_for(ctx.chat("a"), patience)).text
        except TimeoutError:
            text = fallback
        ctx.verdict("answered", expected="A", actual=text)

    patience = 30
    harness.record(suite_of(case))
    recorded, patience = CASSETTE.read_bytes(), 0.2
    server.script = lambda asked: time.sleep(1) or "late"
    assert harness.record(suite_of(case)).status == status
    assert (CASSETTE.read_bytes() == recorded) == (status == "blocked")


@pytest.mark.parametrize(("prompts", "status"), [(["slow"], "blocked"), (["slow", "quick"], "failed")])
def test_giving_up_on_a_thread_blocks_the_case_unless_it_lost_a_race(project, server, prompts, status):
    async def case(ctx, _):
        await ctx.chat("warm up")
        with ctx.capture():
            tasks = [asyncio.ensure_future(asyncio.to_thread(httpx.get, f"{server.url}/{each}")) for each in prompts]
            await asyncio.wait(tasks, timeout=1, return_when=asyncio.FIRST_COMPLETED)
            tasks[0].cancel()
            await asyncio.wait(tasks)
        ctx.verdict("answered", expected=True, actual=False)

    server.script = lambda asked: time.sleep({"slow": 2, "quick": 0.4}.get(asked.path.rpartition("/")[2], 0)) or "text"
    assert harness.record(suite_of(case)).status == status


def test_one_refused_prompt_ends_its_case_alone(project, server):
    async def case(ctx, case):
        await ctx.chat(f"prompt {case['id']}")

    too_long = Raw(400, {"error": {"message": "This model's maximum context length is 4096 tokens."}})
    server.script = lambda asked: too_long if asked.prompt == "prompt 1" else "fine"
    counts = harness.record(suite_of(case, cases=40), concurrency=2).counts
    assert (counts["passed"], counts["error"]) == (39, 1)


def test_a_refusal_that_every_call_would_meet_stops_the_run(project, server):
    async def case(ctx, _):
        await ctx.chat("a")

    server.script = lambda asked: Raw(401, {"error": {"message": "Wrong key."}})
    assert harness.record(suite_of(case, cases=9), concurrency=1).status == "error"
    assert len(server.asked) == 1


def test_a_post_that_cannot_have_acted_is_sent_again(project, server):
    async def case(ctx, _):
        await ctx.http("POST", "orders", endpoint="default")

    server.script = lambda asked: Raw(200 if server.asked[1:] else 503)
    assert harness.record(suite_of(case)).status == "passed"


@pytest.mark.parametrize(
    ("method", "options", "is_repeated"),
    [
        ("POST", {}, False),
        ("PATCH", {}, False),
        ("POST", {"idempotent": True}, True),
        ("POST", {"headers": {"Idempotency-Key": "order-1"}}, True),
        ("PUT", {}, True),
        ("GET", {}, True),
    ],
)
@pytest.mark.parametrize("status", [0, 504])
def test_a_request_that_may_have_acted_is_not_sent_again(project, server, method, options, is_repeated, status):
    async def case(ctx, _):
        await ctx.http(method, "orders", endpoint="default", **options)

    server.script = lambda asked: Raw(status)
    assert harness.record(suite_of(case)).status == "blocked"
    assert (len(server.asked) > 1) == is_repeated


FAULTS = [
    Raw(0),
    Raw(500),
    Raw(502, "<html>Bad gateway</html>"),
    Raw(429, "", {"retry-after": "0"}),
    Raw(200, 'data: {"error": {"message": "CUDA error"}}\n\n', {"content-type": "text/event-stream"}),
    Raw(200, 'data: {"choices": [{"delta": {"content": "cu', {"content-type": "text/event-stream"}),
]


@pytest.mark.parametrize("seed", range(12))
def test_whatever_fails_a_recording_ends_unbroken_or_blocked_with_its_cassette_intact(project, server, seed):
    async def by_the_sdk(ctx, prompt):
        with ctx.capture():
            async with openai.AsyncOpenAI(base_url=server.url, api_key="none") as client:
                reply = await client.chat.completions.create(model="m", messages=[{"role": "user", "content": prompt}])
        return reply.choices[0].message.content

    async def by_chat(ctx, prompt):
        return (await ctx.chat(prompt)).text

    async def case(ctx, case):
        for turn in range(3):
            text, ask = "a fallback", (by_chat, by_the_sdk)[(case["id"] + turn) % 2]
            with contextlib.suppress(Exception):
                text = await ask(ctx, f"case {case['id']}, turn {turn}")
            ctx.verdict(f"turn {turn}", expected=f"CASE {case['id']}, TURN {turn}", actual=text)

    suite, echo, draw = suite_of(case, cases=4), server.script, random.Random(seed)
    unbroken, recorded = harness.record(suite), CASSETTE.read_bytes()
    share = draw.choice([0.1, 0.4, 0.8])
    server.script = lambda asked: draw.choice(FAULTS) if draw.random() < share else echo(asked)
    shaken = harness.record(suite, backoff=0)
    if shaken.status == "blocked":
        assert CASSETTE.read_bytes() == recorded
        server.script = echo
        shaken = harness.resume(suite=suite)
    assert (shaken.status, shaken.digest) == ("passed", unbroken.digest)
    assert harness.replay(suite).digest == unbroken.digest


@pytest.mark.parametrize(("exit_code", "is_a_crash"), [(0xC000_0005, True), (0xC000_00FD, True), (255, False)])
def test_a_tool_that_crashes_on_windows_is_no_verdict(outcome, monkeypatch, exit_code, is_a_crash):
    async def ends_as_on_windows(*_, **__):
        return exit_code, "", ""

    monkeypatch.setattr("harness.services.process.run_process", ends_as_on_windows)
    assert isinstance(outcome(lambda ctx: ctx.exec("true")), harness.Blocked) == is_a_crash

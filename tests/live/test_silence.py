"""However a service's silence reaches a case, the case is blocked and the cassette kept."""

import asyncio
import contextlib
import random
import time
import urllib.request
from pathlib import Path

import aiohttp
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


@pytest.mark.parametrize("outage", ["dead", "502", "429", "dropped"])
@pytest.mark.parametrize("function", [by_httpx, by_requests, by_urllib, by_aiohttp, by_an_sdk, wrapped])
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


def test_one_refused_prompt_ends_its_case_alone(project, server):
    async def case(ctx, case):
        await ctx.chat(f"prompt {case['id']}")

    too_long = Raw(400, {"error": {"message": "This model's maximum context length is 4096 tokens."}})
    server.script = lambda asked: too_long if asked.prompt == "prompt 1" else "fine"
    counts = harness.record(suite_of(case, cases=40), concurrency=2).counts
    assert (counts["passed"], counts["error"]) == (39, 1)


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

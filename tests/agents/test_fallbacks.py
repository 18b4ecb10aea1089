"""`errors="record"` hands a service's errors to the code, so that its fallback can be tested."""

import asyncio
import urllib.request

import aiohttp
import httpx
import openai
import pytest
import requests

import harness
from harness.scripted import Raw, ScriptedServer
from tests.support import suite_of


def ask(url):
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}])
    return reply.choices[0].message.content


@pytest.mark.parametrize(
    ("status", "raised"),
    [(500, "InternalServerError"), (429, "RateLimitError"), (401, "AuthenticationError"), (0, "APIConnectionError")],
)
def test_a_fallback_meets_the_error_live_and_replayed(project, server, status, raised):
    async def case(ctx, _):
        with ctx.capture(errors=errors):
            try:
                text = ask(primary.url)
            except openai.APIError as error:
                text = f"{type(error).__name__}, then {ask(server.url)}"
        ctx.verdict("fell back", expected=f"{raised}, then HI", actual=text)

    errors = "record"
    with ScriptedServer(lambda asked: Raw(status, {"error": {"message": "No."}})) as primary:
        assert harness.record(suite_of(case)).status == "passed"
        assert len(primary.asked) == 1
        errors = "block"
        assert harness.record(suite_of(case)).status == ("error" if status == 401 else "blocked")
    server.stop()
    errors = "record"
    replayed = harness.replay(suite_of(case))
    assert (replayed.status, replayed.reproduced) == ("passed", True)


def test_each_client_meets_a_dead_server_as_its_own_error(project, server):
    async def case(ctx, _):
        with ctx.capture(errors="record"):
            for get, error in (
                (httpx.get, httpx.ConnectError),
                (requests.get, requests.ConnectionError),
                (urllib.request.urlopen, OSError),
            ):
                with pytest.raises(error):
                    await asyncio.to_thread(get, server.url)
            async with aiohttp.ClientSession() as session:
                with pytest.raises(aiohttp.ClientConnectionError):
                    await session.post(server.url)

    server.stop()
    assert harness.record(suite_of(case)).status == "passed"
    assert harness.replay(suite_of(case)).status == "passed"


def test_ctx_chat_still_blocks_inside_such_a_block(project, server):
    async def case(ctx, _):
        with ctx.capture(errors="record"):
            await ctx.chat("hi")

    server.script = lambda asked: Raw(502)
    assert harness.record(suite_of(case)).status == "blocked"

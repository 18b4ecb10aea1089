"""Tests of code that brings its own HTTP client."""

CLIENTS = """
    import asyncio
    import os
    from concurrent.futures import ThreadPoolExecutor

    import aiohttp
    import openai
    import pytest
    import requests

    URL = os.environ["HARNESS_BASE_URL"]

    def asking(word):
        return {"model": "scripted", "messages": [{"role": "user", "content": word}]}

    @pytest.fixture
    def client(ctx):
        return ctx.sync_openai()

    @pytest.fixture
    def captured(ctx):
        with ctx.capture():
            yield

    def test_sync_sdk(ctx, client):
        assert client.chat.completions.create(**asking("one")).choices[0].message.content == "ONE"
        assert ctx.chat("two").text == "TWO"

    @pytest.mark.asyncio
    async def test_async_sdk(ctx):
        client = ctx.openai()
        replies = await asyncio.gather(*(client.chat.completions.create(**asking(word)) for word in "ab"))
        assert [reply.choices[0].message.content for reply in replies] == ["A", "B"]

    def test_requests_in_threads(ctx):
        def ask(word):
            response = requests.post(f"{URL}/chat/completions", json=asking(word))
            return response.json()["choices"][0]["message"]["content"]

        with ctx.capture(), ThreadPoolExecutor(2) as pool:
            assert list(pool.map(ask, "ab")) == ["A", "B"]

    def test_captured_by_a_fixture(captured):
        reply = openai.OpenAI(base_url=URL, api_key="none").chat.completions.create(**asking("one"))
        assert reply.choices[0].message.content == "ONE"

    @pytest.mark.asyncio
    async def test_aiohttp_captured_by_a_fixture(captured):
        async with aiohttp.ClientSession() as session, session.post(f"{URL}/chat/completions", json=asking("one")) as r:
            assert (await r.json())["choices"][0]["message"]["content"] == "ONE"
"""

LEAKS = """
    import os
    import httpx
    import pytest

    URL = os.environ["HARNESS_BASE_URL"] + "/chat/completions"

    def test_sync(ctx):
        try:
            httpx.post(URL, json={})
        except Exception:
            pass

    async def test_async(ctx):
        async with httpx.AsyncClient() as client:
            await client.post(URL, json={})

    def test_unrecorded(ctx):
        with ctx.unrecorded():
            httpx.post(URL, json={})

    def test_without_the_fixture():
        httpx.post(URL, json={})
"""


def test_their_calls_are_recorded_and_replayed(project, server, run_pytest):
    project.write("test_clients.py", CLIENTS)
    run_pytest("--harness=record", plugins=["asyncio"])
    server.stop()
    assert len(run_pytest(plugins=["asyncio"]).named("passed")) == 5
    assert project.value("SELECT count(*) FROM calls WHERE kind = 'chat' AND source = 'recording'") == 8
    assert project.value("SELECT count(DISTINCT digest) FROM runs") == 1


def test_a_replayed_test_cannot_reach_the_network_but_its_neighbours_can(project, server, run_pytest):
    project.write("test_leaks.py", LEAKS)
    run_pytest("--harness=record")
    server.asked.clear()
    session = run_pytest(expect=1)
    assert (session.named("error"), len(server.asked)) == (["test_async", "test_sync"], 2)
    for line in (9, 15):
        assert f"at test_leaks.py, line {line}" in session.output

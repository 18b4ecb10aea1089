"""Against the real llama-server. The model is tiny, so these test the protocol and not its answers."""

import asyncio
import os
import threading

import pytest

import harness
from tests.llama import LlamaServer

KEY = "llama-canary-0123456789"
SCHEMA = {"type": "object", "properties": {"n": {"enum": [3, 7]}}, "required": ["n"], "additionalProperties": False}


@pytest.fixture
def model(llama, monkeypatch):
    monkeypatch.setenv("HARNESS_BASE_URL", llama.url)


def test_it_is_detected_and_enforces_a_schema_and_a_grammar(project, model, one_case):
    one_case(f"""
        counted = await ctx.chat("Hello", schema={SCHEMA}, max_tokens=32)
        ctx.verdict("schema", expected=True, actual=counted.data["n"] in (3, 7))
        for words in (["예", "아니오"], ['a "b"', "c\\\\d"]):
            ctx.verdict(words[0], expected=True, actual=(await ctx.chat("Hello", choices=words)).text in words)
    """)
    recorded = project.run("record", "one.py")
    assert recorded["answered_by"] == "smollm2 on llamacpp"
    assert project.run("replay", "one.py")["digest"] == recorded["digest"]


def test_another_servers_grammar_field_is_ignored_and_that_is_caught(model, outcome):
    invalid = outcome(lambda ctx: ctx.chat("Hello", choices=["zk", "qv"], max_tokens=8, stop=[" "]), dialect="vllm")
    assert invalid.by == "choice"


def test_a_streamed_reply_equals_a_whole_one(model, outcome):
    def ask(ctx):
        return ctx.chat("Count to ten.", max_tokens=5, temperature=0, check=False, cache_prompt=False)

    streamed, whole = outcome(ask, stream=True), outcome(ask, stream=False)
    assert streamed.raw.keys() == whole.raw.keys()
    assert [name for name in whole.raw if streamed.raw[name] != whole.raw[name] and name != "created"] == [
        "id",
        "timings",
    ]
    assert (streamed.finish_reason, streamed.raw["usage"]["completion_tokens"]) == ("length", 5)


def test_truncation_and_context_overflow_are_told_apart(model, outcome):
    assert outcome(lambda ctx: ctx.chat("Hello", schema=SCHEMA, max_tokens=2)).by == "truncated"
    refused = outcome(lambda ctx: ctx.chat("word " * 20_000))
    assert isinstance(refused, harness.Refused)
    assert "context size" in str(refused)


def test_doctor_passes_it(project, model):
    assert "passed   choices" in project.harness("doctor").stdout


def test_a_wrong_key_is_found_although_the_models_are_listed(project, echo, monkeypatch):
    with LlamaServer("--api-key", KEY) as guarded:
        monkeypatch.setenv("HARNESS_BASE_URL", guarded.url)
        monkeypatch.setenv("HARNESS_API_KEY", "wrong")
        refused = project.harness("record", "echo.py", "--concurrency", 1, expect=2).stdout
        assert "HTTP 401: Invalid API Key. Check HARNESS_API_KEY." in refused
        assert project.value("SELECT count(*) FROM attempts") == 1
        monkeypatch.setenv("HARNESS_API_KEY", KEY)
        project.edit("echo.py", "\"say {case['word']}\")", "\"say {case['word']}\", max_tokens=1, check=False)")
        assert project.run("record", "echo.py", "--only", "c00", expect=1)["live_calls"] == 1


def test_wait_rides_out_its_loading(project, one_case):
    one_case("await ctx.chat('Hello', choices=['yes', 'no'])")
    os.mkfifo("model.gguf")
    server = LlamaServer()
    restart = threading.Timer(3, lambda: (server.kill(), server.start()))
    try:
        server.start(loading_from="model.gguf")
        blocked = project.harness("record", "one.py", "--base-url", server.url, expect=3)
        assert "HTTP 503: Loading model" in blocked.stdout
        restart.start()
        assert project.run("resume", "--base-url", server.url, "--wait", "3m")["live_calls"] == 1
        restart.join()
    finally:
        server.kill()
    assert project.value("SELECT count(*) FROM attempts WHERE status_code = 503") > 4


def test_a_run_whose_server_is_killed_resumes_to_the_digest_of_an_unbroken_one(project):
    suite = harness.Suite("counting", cases=[{"id": n} for n in range(5)])
    fuse = []

    @suite.case
    async def case(ctx, case):
        if case["id"] == 2 and fuse:
            asyncio.get_running_loop().call_later(0.05, fuse.pop())
        # The prompt cache changes what a seed gives.
        reply = await ctx.chat(f"Count from {case['id']}.", max_tokens=4, check=False, cache_prompt=False)
        ctx.artifact("said.txt", reply.text)

    with LlamaServer() as server:
        options = {"base_url": server.url, "concurrency": 1}
        unbroken = harness.record(suite, cassette="unbroken.json", **options)
        fuse.append(server.kill)
        blocked = harness.record(suite, **options)
        assert (blocked.status, blocked.counts["failed"]) == ("blocked", 0)
        assert blocked.calls["live"] >= 2
        server.start()
        resumed = harness.resume(suite=suite, **options)
    assert resumed.digest == unbroken.digest
    assert resumed.calls == {"recording": blocked.calls["live"], "live": 5 - blocked.calls["live"]}

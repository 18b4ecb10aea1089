"""A server that is gone is given up on early, and one that is only slow is waited for."""

import os
import signal
import threading

import pytest

from harness import Blocked
from harness.scripted import Raw
from harness.services import retry
from tests.live.imitations import in_turn, listing


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(retry, "QUIET_SECONDS", 0.05)
    monkeypatch.setattr(retry, "PING_SECONDS", 1)
    monkeypatch.setattr(retry, "_PROBE_SECONDS", 1)


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def test_a_server_that_stops_listening_is_not_waited_for(server, outcome, release):
    """As vLLM does after SIGTERM, while its streams stay open."""
    server.script = lambda _: (server.stop(), release.wait(600), "late")[-1]
    blocked = outcome(lambda ctx: ctx.chat("?"), timeout="1h")
    assert isinstance(blocked, Blocked)
    assert "went silent" in str(blocked)


def test_a_frozen_ollama_is_given_up_on(ollama, outcome):
    async def ask(ctx):
        await ctx.chat("Hi", max_tokens=1, check=False)
        os.killpg(ollama.process.pid, signal.SIGSTOP)
        await ctx.chat("Still there?")

    try:
        assert "went silent" in str(outcome(ask, timeout="1h"))
    finally:
        os.killpg(ollama.process.pid, signal.SIGCONT)


@pytest.mark.parametrize(
    ("owner", "signs"),
    [("vllm", ["listed"]), ("vllm", ["silent", "listed"] * 2), ("someone", ["silent"]), ("vllm", [Raw(503)])],
    ids=["alive", "hiccups", "does one thing at a time", "a busy gateway"],
)
def test_a_slow_answer_is_waited_for(server, outcome, release, owner, signs):
    next_sign, listed, pings = in_turn("listed", *signs), listing(owner, "m"), threading.Semaphore(0)

    def models(asked):
        sign = next_sign(asked)
        pings.release()
        if sign == "silent":
            release.wait(600)
        return sign if isinstance(sign, Raw) else listed(asked)

    server.models = models
    server.script = lambda _: all(pings.acquire(timeout=60) for _ in range(5)) and "slow"
    assert outcome(lambda ctx: ctx.chat("?"), dialect=owner.replace("someone", "generic")).text == "slow"
    assert len(server.asked) == 1


def test_a_hung_model_costs_one_timeout(project, server, echo, release):
    server.script = lambda _: (release.wait(600), "late")[-1]
    assert project.run("record", "echo.py", "--timeout", 1, "--concurrency", 2, expect=3)["blocked"] == 12
    assert sorted(asked.prompt for asked in server.asked) == ["Hi", "say word 0", "say word 1"]


def test_wait_rides_out_a_hang(server, outcome, release):
    server.script = lambda _: (len(server.asked) > 2 or release.wait(600), "back")[-1]
    assert outcome(lambda ctx: ctx.chat("?"), timeout=1, wait="5m").text == "back"

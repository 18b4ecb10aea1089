"""An outage is retried, paced, noticed early, and never mistaken for a bad model."""

import asyncio
import itertools
import shlex
import threading
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from harness import Blocked, Refused
from harness.scripted import Raw, ScriptedServer
from harness.services.http import model_server_failure
from harness.services.service import Response
from tests.live.imitations import delta, error, in_turn, sse

CUT = sse(delta(content="Half"))
PASSING_TROUBLE = {
    **{str(status): Raw(status, "<html>down</html>") for status in (429, 500, 502, 503, 504, 524)},
    "closed connection": Raw(0),
    "stopped pod": Raw(404),
    "page under 200": Raw(200, "<html><title>Not ready</title></html>"),
    "nothing under 200": Raw(200),
    "no choices": Raw(200, {"choices": []}),
    "worker error": Raw(200, {"error": {"type": "worker_error", "message": "engine returned HTTP 500"}}),
    "no workers": Raw(400, {"error": "no workers available"}),
    "rate limit of the wrong type": error(429, "Slow down.", "invalid_request_error"),
    "broken gzip": Raw(200, "plain", {"content-encoding": "gzip"}),
}


def timed(server):
    """When each request reached the script."""
    times, script = [], server.script
    server.script = lambda asked: (times.append(time.monotonic()), script(asked))[1]
    return times


def many_cases(project, count):
    project.edit("echo.py", "range(12)", f"range({count})")


@pytest.mark.parametrize("trouble", PASSING_TROUBLE.values(), ids=PASSING_TROUBLE)
def test_passing_trouble_is_retried_three_times_and_every_attempt_is_an_event(project, server, outcome, trouble):
    server.script = in_turn(trouble, trouble, trouble, "fine")
    # A connection that was kept from the listing, and then closes, would count as stale.
    server.models = lambda asked, listed=server.models: listed(asked)._replace(headers={"connection": "close"})
    assert outcome(lambda ctx: ctx.chat("?")).text == "fine"
    assert len({asked.content for asked in server.asked}) == 1
    assert project.sql("SELECT attempt, status_code FROM attempts ORDER BY attempt")[2:] == [
        {"attempt": 3, "status_code": None if trouble.status == 0 or trouble.headers else trouble.status},
        {"attempt": 4, "status_code": 200},
    ]


@pytest.mark.parametrize(("method", "sent"), [("PUT", 3), ("POST", 2)])
def test_a_kept_connection_that_closes_is_no_attempt_where_the_request_may_be_repeated(
    project, server, outcome, method, sent
):
    async def twice(ctx):
        return [await ctx.http(method, f"/{number}", endpoint="default") for number in range(2)]

    server.script = in_turn("fine", Raw(0), "fine")
    outcome(twice)
    assert len(server.asked) == sent
    assert project.value("SELECT count(*) FROM events WHERE type = 'AttemptFailed'") == (method == "POST")


@pytest.mark.parametrize("stall", ["before the headers", "within the body"])
def test_silence_is_retried_and_then_blocks(server, outcome, stall):
    release = threading.Event()
    unfinished = CUT._replace(headers={"content-length": "9999"})
    server.script = lambda asked: (
        "up" if asked.prompt == "Hi" else (stall == "before the headers" and release.wait(30), unfinished)[1]
    )
    blocked = outcome(lambda ctx: ctx.chat("?"), timeout=0.5)
    release.set()
    assert isinstance(blocked, Blocked)
    assert "Timed out; --timeout is 0.5 s" in str(blocked)
    assert [asked.prompt for asked in server.asked].count("?") == 4


@pytest.mark.parametrize(
    "refusal",
    [
        error(401, "Bad key."),
        error(404, "The model does not exist."),
        error(429, "No credit.", "insufficient_quota"),
        Raw(200, {"error": {"type": "worker_error", "message": "engine returned HTTP 401: no key"}}),
    ],
)
def test_a_bad_key_or_model_is_not_retried_and_stops_the_run(project, server, echo, refusal):
    many_cases(project, 200)
    server.script = lambda _: refusal
    summary = project.run("record", "echo.py", "--concurrency", 4, expect=2)
    assert len(server.asked) == summary["error"] <= 4
    assert (summary["failed"], summary["error"] + summary["blocked"]) == (0, 200)


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "The maximum context length is 8192."),
        error(500, "The maximum context length is 8192.", "exceed_context_size_error"),
        Raw(422, {"detail": "bad field"}),
        Raw(200, {"error": {"type": "worker_error", "message": "engine returned HTTP 400: too long"}}),
    ],
)
def test_a_refusal_of_one_request_ends_that_case_alone(project, server, echo, refusal):
    healthy = server.script
    server.script = lambda asked: refusal if asked.prompt == "say word 0" else healthy(asked)
    summary = project.run("record", "echo.py", "--concurrency", 1, expect=2)
    assert (summary["error"], summary["passed"], len(server.asked)) == (1, 11, 12)


def test_a_401_says_whether_the_key_is_wrong_or_missing(server, outcome, monkeypatch):
    server.script = lambda _: error(401, "Invalid API Key")
    assert "Invalid API Key. Check HARNESS_API_KEY, which is not set." in str(outcome(lambda ctx: ctx.chat("?")))
    monkeypatch.setenv("HARNESS_API_KEY", "wrong")
    assert str(outcome(lambda ctx: ctx.chat("?"))).endswith("Check HARNESS_API_KEY.")


def test_a_404_page_is_a_wrong_url_at_first_and_an_outage_once_the_url_has_answered(server, outcome):
    async def twice(ctx):
        return await ctx.chat("a"), await ctx.chat("b")

    page = Raw(404, "<html><title>Tunnel not found</title></html>")
    server.script = in_turn(page, "fine", page)
    assert [type(outcome(twice)) for _ in range(2)] == [Refused, Blocked]


@pytest.mark.parametrize("down", [Raw(502), Raw(500), Raw(0), CUT])
def test_once_the_service_is_down_nothing_more_is_sent(project, server, echo, down):
    many_cases(project, 150)
    healthy = server.script
    server.script = lambda asked: healthy(asked) if len(server.asked) <= 20 else down
    blocked = project.harness("record", "echo.py", "--store", "my logs/log.duckdb", expect=3)
    assert " 0 failed, 0 error, 13" in blocked.stdout
    assert len(server.asked) < 20 + 8 * 4 * 3

    server.script = healthy
    resume, replay = (shlex.split(line.partition(" harness ")[2]) for line in blocked.stderr.splitlines()[-2:])
    assert project.run(*replay, expect=3)["mode"] == "replay"
    assert project.run(*resume)["passed"] == 150


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("trouble", [Raw(500, "Internal Server Error"), Raw(524), CUT])
def test_prompts_that_always_fail_do_not_pass_for_an_outage(project, server, echo, trouble, concurrency):
    healthy = server.script
    server.script = lambda asked: trouble if asked.prompt in {f"say word {n}" for n in range(5)} else healthy(asked)
    summary = project.run("record", "echo.py", "--concurrency", concurrency, expect=3)
    assert (summary["passed"], summary["blocked"]) == (7, 5)
    assert {asked.body["max_tokens"] for asked in server.asked if "say" not in asked.prompt} <= {1}


def test_a_server_that_refuses_the_one_token_question_is_not_down(project, server, echo):
    server.script = lambda asked: Raw(500) if "say" in asked.prompt else error(400, "max_tokens is too low.")
    project.run("record", "echo.py", "--concurrency", 1, expect=3)
    assert "say word 11" in {asked.prompt for asked in server.asked}


def test_the_resume_command_carries_the_flags_that_the_run_needs(project, server, echo, monkeypatch):
    monkeypatch.delenv("HARNESS_BASE_URL")
    healthy = server.script
    server.script = lambda asked: healthy(asked) if len(server.asked) <= 4 else Raw(502)
    flags = ["--base-url", server.url, "--model", "named", "--dialect", "sglang", "--no-stream"]
    blocked = project.harness("record", "echo.py", *flags, expect=3)
    server.script = healthy
    assert project.run(*shlex.split(blocked.stderr.splitlines()[-2].partition(" harness ")[2]))["passed"] == 12
    assert "stream" not in server.asked[-1].body


def test_backoff_doubles_with_jitter(server, outcome):
    server.script = lambda _: Raw(503)
    times = timed(server)
    outcome(lambda ctx: ctx.chat("?"), backoff=0.1)
    pauses = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert all(pause >= least for pause, least in zip(pauses, (0.05, 0.1, 0.2), strict=True))


def test_retry_after_is_obeyed(server, outcome):
    server.script = in_turn(Raw(503, "", {"retry-after": "0.4"}), "fine")
    times = timed(server)
    outcome(lambda ctx: ctx.chat("?"))
    assert times[1] - times[0] >= 0.4


def test_retry_after_is_read_in_each_of_its_forms():
    def seconds(**headers):
        spelt = {name.replace("_", "-"): value for name, value in headers.items()}
        return model_server_failure(Response(429, "", spelt), "").retry_after

    in_an_hour = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert 3500 < seconds(retry_after=in_an_hour) <= 3600
    assert seconds(retry_after="9", retry_after_ms="250") == 0.25
    assert {seconds(retry_after=text) for text in ("soon", "-1", "nan", "Mon, 01 Jan 2001 00:00:00 GMT")} == {0}


def test_a_retry_after_of_an_hour_blocks_the_run_and_does_not_hang_it(project, server, echo):
    server.script = lambda _: Raw(429, "", {"retry-after": "3600"})
    assert "It asks for 3600 s; --wait allows that" in project.harness("record", "echo.py", expect=3).stdout
    assert len(server.asked) <= 8


def test_wait_rides_out_a_cold_start(project, server, echo, caplog):
    listed, healthy = server.models(None), server.script
    server.models = in_turn(*[Raw(502)] * 5, listed)
    server.script = lambda asked: healthy(asked) if len(server.asked) > 45 else error(503, "Loading model")
    assert project.run("record", "echo.py", "--wait", "2m")["passed"] == 12
    assert caplog.text.count("Waiting up to 120 s for the endpoint 'default'") == 2


def test_a_failure_that_an_answer_overtakes_announces_no_second_wait(server, outcome, caplog):
    held, overtaken = threading.Event(), threading.Event()
    tries = itertools.count(1)

    def loading(asked):
        if asked.prompt == "late" or (tried := next(tries)) > 10:
            return "fine"
        if tried == 10:
            held.set()
            overtaken.wait(30)
        return error(503, "Loading model")

    async def early_and_late(ctx):
        early = asyncio.ensure_future(ctx.chat("early"))
        await asyncio.to_thread(held.wait, 30)
        await ctx.chat("late")
        overtaken.set()
        return (await early).text

    server.script = loading
    assert outcome(early_and_late, wait="2m") == "fine"
    assert caplog.text.count("Waiting up to 120 s") == 1


def test_wait_ends(project, server, echo):
    server.stop()
    began = time.monotonic()
    assert project.run("record", "echo.py", "--wait", "1s", expect=3)["blocked"] == 12
    assert time.monotonic() - began >= 1


def test_wait_is_not_spent_on_a_call_that_fails_while_others_are_answered(server, outcome):
    async def one_bad_among_good(ctx):

        bad = asyncio.ensure_future(ctx.chat("bad"))
        while not bad.done():
            await ctx.chat("good")
        await bad

    server.script = lambda asked: Raw(500) if asked.prompt == "bad" else "fine"
    assert isinstance(outcome(one_bad_among_good, wait="1h"), Blocked)


def test_the_rate_cap_holds_for_the_whole_run(project, server, echo):
    began = time.monotonic()
    times = timed(server)
    project.run("record", "echo.py", "--rate", 20, "--concurrency", 12)
    assert all(at - began >= number / 20 for number, at in enumerate(sorted(times), 1))


def test_429_slows_the_whole_run_so_that_no_case_is_lost(project, server, echo):
    healthy, accepted, mutex = server.script, [], threading.Lock()

    def ten_in_a_fifth_of_a_second(asked):
        with mutex:
            if sum(at > time.monotonic() - 0.2 for at in accepted) >= 10:
                return Raw(429)
            accepted.append(time.monotonic())
        return healthy(asked)

    many_cases(project, 100)
    server.script = ten_in_a_fifth_of_a_second
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_BACKOFF", "0.2")
        assert project.run("record", "echo.py", "--concurrency", 32)["passed"] == 100
    assert 100 < len(server.asked) < 160


@pytest.mark.parametrize(("refusals", "status"), [(5, "passed"), (99, "blocked")])
def test_a_call_that_others_crowd_out_gets_more_tries_but_not_without_end(server, outcome, refusals, status):
    async def beside_others(ctx):
        async def others():
            while not unlucky.done():
                await ctx.chat("other")

        unlucky = asyncio.ensure_future(ctx.chat("unlucky"))
        return (await asyncio.gather(unlucky, others(), return_exceptions=True))[0]

    def tries():
        return sum(asked.prompt == "unlucky" for asked in server.asked)

    server.script = lambda asked: Raw(429) if asked.prompt == "unlucky" and tries() <= refusals else "fine"
    answer = outcome(beside_others, backoff=0.02)
    assert getattr(answer, "status", "passed") == status
    assert tries() == 6 if status == "passed" else 4 < tries() <= 7


def test_one_endpoints_outage_leaves_the_other_working(project, server, one_case, monkeypatch):
    one_case("""
        await asyncio.gather(*(ctx.chat(str(n), endpoint="judge") for n in range(3)), return_exceptions=True)
        await ctx.chat("still there?")
    """)
    with ScriptedServer(lambda _: Raw(502)) as judge:
        monkeypatch.setenv("HARNESS_JUDGE_BASE_URL", judge.url)
        assert project.run("record", "one.py", expect=3)["live_calls"] == 1

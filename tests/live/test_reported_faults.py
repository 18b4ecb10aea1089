"""Faults that users of these servers, and of other recorders, have reported."""

import time

import pytest

from harness import Blocked, Exhausted, InvalidReply, Refused
from harness.scripted import Raw, Said
from tests.live.imitations import delta, error, imitate, in_turn, listing, sse

YES_NO = ["yes", "no"]
LABEL = {"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]}
PAGE = "<!DOCTYPE html><html><title>Waiting for service to respond</title><body>" + "<p>filler</p>" * 500


def test_concurrent_calls_do_not_get_each_others_answers(project, server, one_case):
    server.script = lambda asked: (time.sleep(0.05 * (asked.prompt == "apple")), asked.prompt.upper())[1]
    one_case("""
        words = ["apple", "banana"]
        for word, reply in zip(words, await asyncio.gather(*map(ctx.chat, words))):
            ctx.verdict(word.lower(), expected=word.upper(), actual=reply.text)
    """)
    project.run("record", "one.py")
    server.stop()
    project.edit("one.py", '["apple", "banana"]', '["banana", "apple"]')
    project.run("replay", "one.py")
    project.edit("one.py", '"apple"', '"apple pie"')
    missed = project.harness("replay", "one.py", expect=4).stdout
    assert "messages[0].content" in missed
    assert "apple pie" in missed


def test_an_ignored_old_constraint_field_is_named(vllm, outcome):
    invalid = outcome(lambda ctx: ctx.chat("Say hi.", choices=YES_NO, temperature=0), dialect="vllm-old")
    assert isinstance(invalid, InvalidReply)
    assert "is not one of yes, no. The server probably ignored the constraint" in invalid.reason


@pytest.mark.parametrize(
    ("text", "constraint", "by"),
    [
        ("No, although yes in part", {"choices": YES_NO}, "choice"),
        ("Yes", {"choices": YES_NO}, "choice"),
        ('{{"a":1}', {"schema": LABEL}, "json"),
        ('```json\n{"label":"x"}\n```', {"schema": LABEL}, "json"),
        ('{"label":NaN}', {"schema": LABEL}, "json"),
        ('{"label":1}', {"schema": LABEL}, "schema"),
    ],
)
def test_a_constraint_lost_with_thinking_off_gives_no_verdict_by_substring(server, outcome, text, constraint, by):
    server.models, server.script = listing("sglang", "m"), lambda _: text
    assert outcome(lambda ctx: ctx.chat("?", **constraint)).by == by


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_an_answer_in_the_reasoning_field_points_at_the_parser(server, outcome, field, stream):
    server.script = lambda _: Said({"content": None, field: "yes"})
    assert "reasoning parser" in outcome(lambda ctx: ctx.chat("?", choices=YES_NO), stream=stream).reason


def test_endless_whitespace_is_truncation_and_is_regenerated_with_a_new_seed(project, server, outcome):
    server.script = in_turn(Said({"content": '{"label":"x"' + "\n" * 4000}, "length"), {"label": "x"})
    assert outcome(lambda ctx: ctx.regenerate(lambda _: ctx.chat("?", schema=LABEL))).data == {"label": "x"}
    assert project.value("SELECT rejected_by FROM rejections") == "truncated"
    first, second = (asked.body for asked in server.asked)
    assert first["seed"] != second["seed"]
    assert first["max_tokens"] == second["max_tokens"] == 2048


def test_one_seed_with_two_answers_is_live_variation(project, server, one_case):
    server.script = in_turn("heads", "tails")
    one_case("ctx.verdict('coin', expected='heads', actual=(await ctx.chat('?', seed=123)).text)")
    project.run("record", "one.py")
    project.run("record", "one.py", expect=1)
    assert server.asked[0].content == server.asked[1].content
    assert "drift in the model" in project.harness("diff", "latest~1", "latest", expect=1).stdout
    assert "as recorded" in project.harness("replay", "one.py", expect=1).stdout


def test_one_answer_for_every_seed_stops_at_the_limit_and_says_so(server, outcome):
    server.script = lambda _: "maybe"
    exhausted = outcome(lambda ctx: ctx.regenerate(lambda _: ctx.chat("?", choices=YES_NO), attempts=3))
    assert isinstance(exhausted, Exhausted)
    assert "outputs were identical" in exhausted.reason
    assert len({asked.body["seed"] for asked in server.asked}) == len(server.asked) == 3


def test_openai_is_not_sent_the_qwen_thinking_switch(server, outcome):
    imitate(server, "openai")
    assert outcome(lambda ctx: ctx.chat("?", choices=YES_NO)).text == "no"
    assert not any("chat_template_kwargs" in asked.body for asked in server.asked)


@pytest.mark.parametrize(
    "answer",
    [
        error(400, "The maximum context length is 8192."),
        Raw(400, {"object": "error", "message": "The maximum context length is 8192.", "code": 400}),
        error(500, "The maximum context length is 8192.", "exceed_context_size_error"),
    ],
)
def test_error_bodies_of_either_shape_show_their_message_once(server, outcome, answer):
    server.script = lambda _: answer
    refused = outcome(lambda ctx: ctx.regenerate(lambda _: ctx.chat("?")))
    assert isinstance(refused, Refused)
    assert str(refused).endswith(f"HTTP {answer.status}: The maximum context length is 8192.")
    assert len(server.asked) == 1


def test_a_502_from_the_proxy_keeps_four_results_and_blocks_the_rest(project, server, echo):
    healthy = server.script
    server.script = lambda asked: healthy(asked) if len(server.asked) <= 4 else Raw(502, PAGE)
    blocked = project.harness("record", "echo.py", "--concurrency", 1, expect=3)
    assert "4 passed, 0 failed, 0 error, 8 blocked" in blocked.stdout
    assert "an HTML page titled 'Waiting for service to respond'" in blocked.stdout
    assert "filler" not in blocked.output + project.read("cassettes/echo.json")
    assert len(server.asked) == 4 + 2 * 4
    assert len({asked.content for asked in server.asked[4:8]}) == 1
    server.models = lambda _: Raw(502, PAGE)
    assert project.run("resume", expect=3)["passed"] == 4


def test_the_proxys_100_second_limit_is_outlived_by_streaming(server, outcome):
    server.script = lambda asked: "long" if asked.body.get("stream") else Raw(524, PAGE)
    blocked = outcome(lambda ctx: ctx.chat("?"), stream=False)
    assert isinstance(blocked, Blocked)
    assert "keep streaming on, or lower max_tokens" in str(blocked)
    assert len(server.asked) == 4
    assert outcome(lambda ctx: ctx.chat("?")).text == "long"


@pytest.mark.parametrize(
    "cut",
    [
        sse(delta(content="Half")),
        Raw(200, sse(delta(content="Half")).body + 'data: {"choices":[{"del'),
        Raw(200, sse(delta(content="Half")).body, {"content-length": "9999", "connection": "close"}),
        sse(delta(content="Half"), delta("abort"), "[DONE]"),
        sse("[DONE]"),
    ],
)
def test_a_stream_that_stops_early_is_a_failed_attempt(project, server, outcome, cut):
    server.script = in_turn(cut, "Whole")
    assert outcome(lambda ctx: ctx.chat("?")).text == "Whole"
    assert project.value("SELECT count(*) FROM events WHERE type = 'AttemptFailed'") == 1


def test_the_client_names_itself_and_an_edge_block_is_not_a_bad_key(server, outcome):
    server.script = lambda _: Raw(403, "error code: 1010")
    refused = str(outcome(lambda ctx: ctx.chat("?")))
    assert server.asked[0].headers["user-agent"] == "replay-harness"
    assert "Cloudflare blocked this client" in refused
    assert "HARNESS_API_KEY" not in refused


@pytest.mark.parametrize(
    "line",
    [
        'error: {"code":400,"message":"too long"}',
        'data: {"error":{"code":400,"message":"too long"}}',
        'data: {"object":"error","code":400,"message":"too long"}',
        'data: {"choices":[{"index":0,"delta":{},"error":{"code":400,"message":"too long"}}]}',
    ],
)
def test_stream_comments_are_skipped_and_error_lines_surface(server, outcome, line):
    commented = ":\r\n\r\n" + sse(delta(content="an error: \u2028none"), "[DONE]").body.replace(
        "\n\n", "\r\n\r\n: hi\n\n"
    )
    server.script = in_turn(Raw(200, commented), Raw(200, f":\n\n{line}\n\ndata: [DONE]\n\n"))
    assert outcome(lambda ctx: ctx.chat("?")).text == "an error: \u2028none"
    refused = outcome(lambda ctx: ctx.chat("?"))
    assert isinstance(refused, Refused)
    assert "too long" in str(refused)

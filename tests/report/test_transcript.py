"""A transcript shows any body, and says which call is which."""

import base64
import gzip
import json
import re
from collections import defaultdict

import pytest

import harness
from harness.results.transcript import entries, entry
from harness.scripted import Said
from harness.services.protocols import PROTOCOLS
from tests.support import suite_of

CASSETTE = "cassettes/property.json"


def passages(request, response, **answer):
    call = {"type": "CallFinished", "kind": "chat", "name": "default", "status_code": 200}
    return entry(defaultdict(lambda: None, call, request=request, response=response, **answer)).passages


@pytest.mark.parametrize("body", ["<html>", "[1]", '{"messages": [1], "choices": [1]}', '{"choices": [{"text": "a"}]}'])
def test_a_body_of_another_shape_is_shown_as_it_is(body):
    assert passages(body, body) == [("request", body), ("response 200", body)]


def test_a_script_inside_json_is_shown_as_lines_and_a_cut_reply_says_so():
    request = {"messages": [{"role": "user", "content": "Write"}]}
    shown = passages(json.dumps(request), "{}", text=json.dumps({"code": "a\nb"}), finish_reason="length")
    assert shown == [("user", "Write"), ("reply.code", "a\nb"), ("ended by", "length")]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_results_that_come_back_in_another_order_are_matched_to_their_calls(project, server, protocol):
    # The ids repeat in every turn, as some servers' do.
    names = ["weather", "clock"]
    calls = [{"id": f"call_{n}", "function": {"name": name, "arguments": "{}"}} for n, name in enumerate(names)]
    server.script = lambda _: Said({"content": None, "tool_calls": calls}, "tool_calls")

    async def case(ctx, _):
        tools = [{"type": "function", "function": {"name": name}} for name in names]
        messages = [{"role": "user", "content": "Look."}]
        for turn in range(3):
            reply = await ctx.chat(messages, tools=tools)
            messages.append(reply.message)
            # Gemini's calls have no ids, so `ctx.chat` takes their results in order.
            for call in reply.tool_calls if turn or protocol == "gemini" else reversed(reply.tool_calls):
                messages.append({"role": "tool", "tool_call_id": call.id, "content": f"{call.name} in turn {turn}"})

    assert harness.record(suite_of(case), protocol=protocol).status == "passed"
    project.harness("report")
    packed = re.findall(r"H4sI[\w+/=]+", project.read("report.html"))
    report = "".join(gzip.decompress(base64.b64decode(data)).decode() for data in packed)
    shown = [project.harness(*words).stdout for words in (["show", "latest", "0"], ["transcripts", CASSETTE])]
    for number, name in enumerate(names, 1):
        expected = [(f"tool result {number}", f"{name} in turn {turn}") for turn in (0, 1)]
        for label, text in [(f"tool call {number}", f"{name}({{}})"), *expected]:
            assert all(f"{label}: {text}" in each for each in shown), shown[0]
            assert f'"label":"{label}","text":"{text}"' in report


def labels_after_two_calls(target, request, ids):
    """Of a request that follows an answer which called `weather` and then `clock`."""
    calls = [{"id": id, "name": name, "arguments": "{}"} for id, name in zip(ids, ["weather", "clock"], strict=True)]
    call = {"type": "CallFinished", "kind": "chat", "name": "default", "target": target, "text": ""}
    bodies = [{"request": '{"input": "Look."}', "tool_calls": calls}, {"request": json.dumps(request)}]
    _, second = entries(defaultdict(lambda: None, call | body) for body in bodies)
    return [label for label, _ in second.asked]


def test_results_without_ids_are_matched_by_their_function():
    results = [{"functionResponse": {"name": name, "response": {"name": "weather"}}} for name in ("clock", "weather")]
    request = {"contents": [{"parts": results}], "tools": [{"functionDeclarations": [{"name": "clock"}]}]}
    labels = labels_after_two_calls(PROTOCOLS["gemini"].target, request, [None, None])
    assert labels == ["tool result 2", "tool result 1"]


@pytest.mark.parametrize(
    ("answered", "numbers"), [("ba", [" 2", " 1"]), ("b", [" 2"]), ("bx", ["", ""]), ("bb", ["", ""])]
)
def test_results_are_matched_where_the_server_keeps_the_history_and_never_guessed(answered, numbers):
    request = {"input": [{"type": "function_call_output", "call_id": id, "output": "a"} for id in answered]}
    labels = labels_after_two_calls(PROTOCOLS["openai-responses"].target, request, "ab")
    assert labels == [f"tool result{number}" for number in numbers]


def test_one_step_shows_the_numbers_by_which_a_fork_names_its_calls(project, server):
    async def case(ctx, _):
        for step in ("draft", "review"):
            with ctx.step(step):
                await ctx.chat(step)

    harness.record(suite_of(case))
    shown = project.harness("show", "latest", "0", "--step", "review").stdout
    assert re.findall(r"\(call \d+", shown) == ["(call 2"]
    rows = project.harness("show", "latest", "0", "--step", "review", "--format", "json").json
    assert [row["step"] for row in rows] == ["review"]

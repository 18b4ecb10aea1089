"""`ctx.chat` in each protocol: what it sends, by the SDKs' own types, and what the log and its readers make of it."""

import base64
import collections.abc
import gzip
import json
import os
import re
import types
import typing

import anthropic
import pytest
import typing_extensions
from google.genai import types as gemini
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import BaseModel, Field

from harness.scripted import Raw, Said
from harness.services.protocols import PROTOCOLS
from tests.interop.stories import record_and_replay, write_suite

PICTURE = base64.b64encode(bytes(range(256)) * 12).decode()
ABOVE = f"""
    IMAGE = dict(type="image_url", image_url=dict(url="data:image/png;base64,{PICTURE}", detail="low"))
    LINKED = dict(type="image_url", image_url=dict(url="https://example.com/a.jpg?size=2"))
    CITY = dict(type="object", properties=dict(city=dict(type="string")), required=["city"])
    TOOLS = [
        dict(type="function", function=dict(name="weather", description="Looks it up.", parameters=CITY)),
        dict(type="function", function=dict(name="clock")),
    ]
"""
LOOP = """
    messages = [
        dict(role="system", content="Be brief."),
        dict(role="user", content=[dict(type="text", text="How is it there?"), IMAGE]),
    ]
    reply = await ctx.chat(messages, tools=TOOLS)
    messages.append(reply.message)
    for call in reply.tool_calls:
        messages.append(dict(role="tool", tool_call_id=call.id, content=f"Rain in {call.arguments['city']}"))
    ctx.verdict("said", expected="Wet.", actual=(await ctx.chat(messages, tools=TOOLS)).text)
"""


@pytest.fixture(params=PROTOCOLS)
def protocol(request, monkeypatch):
    monkeypatch.setenv("HARNESS_PROTOCOL", request.param)
    return request.param


def weather_agent(asked, last_word="Wet."):
    if "Rain" in asked.prompt:
        return last_word
    functions = [{"name": "weather", "arguments": json.dumps({"city": city})} for city in ("서울", "Paris")]
    calls = [{"id": f"call_{os.urandom(8).hex()}", "type": "function", "function": each} for each in functions]
    return Said({"content": "Looking.", "tool_calls": calls}, "tool_calls")


def fits(value, kind):
    """Whether JSON is of an SDK's parameter type, with every required field and no unknown one."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.Annotated):
        return fits(value, inner[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in inner)
    if origin is typing.Literal:
        return value in inner
    if typing_extensions.is_typeddict(kind):
        fields = typing.get_type_hints(kind, include_extras=True)
        required = {name for name in fields if typing.get_origin(fields[name]) is typing.Required}
        has_its_fields = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return has_its_fields and all(fits(value[name], fields[name]) for name in value)
    if origin in (list, collections.abc.Iterable) or "SequenceNotStr" in str(origin):
        return isinstance(value, list) and all(fits(item, inner[0]) for item in value)
    return isinstance(value, origin or kind)


def check_by_the_sdks_types(protocol, body):
    if protocol == "gemini":
        # These models forbid unknown fields.
        assert body.keys() <= {"contents", "systemInstruction", "generationConfig", "tools", "toolConfig"}
        for content in body["contents"]:
            gemini.Content.model_validate(content)
        gemini.GenerationConfig.model_validate(body["generationConfig"])
        gemini.GenerateContentConfig.model_validate(
            {name: body[name] for name in body.keys() - {"contents", "generationConfig"}}
        )
        return
    kind = {
        "openai-chat": CompletionCreateParamsStreaming,
        "openai-responses": ResponseCreateParamsStreaming,
        "anthropic": anthropic.types.message_create_params.MessageCreateParamsStreaming,
    }[protocol]
    assert fits(body, kind), body


def as_its_provider(server, protocol):
    if protocol == "anthropic":
        server.models = lambda _: Raw(200, {"data": [{"id": "scripted", "type": "model"}]})


def test_a_tool_loop_with_an_image_is_sent_logged_and_shown(project, server, protocol):
    server.script = weather_agent
    as_its_provider(server, protocol)
    write_suite(project, LOOP, above=ABOVE)
    calls = record_and_replay(project, server)
    for asked in server.asked:
        assert asked.for_a_model.protocol.name == protocol
        assert PICTURE.encode() in asked.content
        check_by_the_sdks_types(protocol, asked.body)
    logged = [(call["kind"], call["model"], call["text"], call["finish_reason"]) for call in calls]
    assert logged == [("chat", "scripted", "Looking.", "tool_calls"), ("chat", "scripted", "Wet.", "stop")]
    tools = project.sql(f"FROM tool_calls WHERE run_id = '{calls[0]['run_id']}' ORDER BY number")
    assert [(tool["name"], json.loads(tool["arguments"])["city"]) for tool in tools] == [
        ("weather", "서울"),
        ("weather", "Paris"),
    ]
    shown = project.harness("show", "live", "c0").stdout
    for once in ("Be brief.", "How is it there?", "[image/png, 3 KB]", "Looking.", "tool result 2: Rain in Paris"):
        assert shown.count(once) == 1, shown
    assert shown.count("tool call 1: weather(") == shown.count("tool call 2: weather(") == 1
    project.harness("report", "live", "--output", "report.html")
    packed = re.findall(r"H4sI[\w+/=]+", project.read("report.html"))
    report = "".join(gzip.decompress(base64.b64decode(data)).decode() for data in packed)
    assert report.count("How is it there?") == report.count("[image/png, 3 KB]") == 1
    assert PICTURE[:40] not in shown + report


def test_a_conversation_in_the_chat_form_is_converted(project, server, protocol):
    body = """
        call = dict(id="call_1", type="function", function=dict(name="weather", arguments='{"city": "Oslo"}'))
        messages = [
            dict(role="developer", content=[dict(type="text", text="Be brief.")]),
            dict(role="user", content="Hello."),
            dict(role="assistant", content=[dict(type="text", text="Hi.")]),
            dict(role="user", content=[LINKED, IMAGE]),
            dict(role="assistant", content=None, tool_calls=[call, call | dict(id="call_2")]),
            dict(role="tool", tool_call_id="call_1", content="Snow"),
            dict(role="tool", tool_call_id="call_2", content=[dict(type="text", text="Hail")]),
        ]
        for choice in ("auto", "required", "none", dict(type="function", function=dict(name="clock"))):
            await ctx.chat(messages, tools=TOOLS, tool_choice=choice, parallel_tool_calls=False)
    """
    as_its_provider(server, protocol)
    write_suite(project, body.replace(", parallel_tool_calls=False", "") if protocol == "gemini" else body, above=ABOVE)
    record_and_replay(project, server)
    assert len({asked.content for asked in server.asked}) == 4
    for asked in server.asked:
        check_by_the_sdks_types(protocol, asked.body)
        said = [line for line in asked.prompt.splitlines() if line and not line.startswith("[image")]
        assert said == ["Be brief.", "Hello.", "Hi.", "Snow", "Hail"]
    kept = {"openai-responses": '"strict":false', "gemini": '"mimeType":"image/jpeg"', "anthropic": "disable_parallel"}
    assert kept.get(protocol, '"detail":"low"') in server.asked[0].content.decode()


SIGNED = {
    "openai-responses": {
        "output": [
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2lnbmVk"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Yes"}]},
        ]
    },
    "anthropic": {
        "content": [{"type": "thinking", "thinking": "", "signature": "c2lnbmVk"}, {"type": "text", "text": "Yes"}],
        "stop_reason": "end_turn",
    },
    "gemini": {
        "candidates": [
            {"content": {"parts": [{"text": "Yes", "thoughtSignature": "c2lnbmVk"}]}, "finishReason": "STOP"}
        ]
    },
}


@pytest.mark.parametrize("first", SIGNED)
def test_a_reply_goes_back_signed_to_its_own_protocol_and_as_text_to_any_other(project, server, first):
    server.script = lambda asked: Raw(200, SIGNED[first]) if asked.prompt == "Well?" else "Good."
    body = f"""
        endpoints = {{name: Endpoint(name, protocol=name) for name in {list(PROTOCOLS)}}}
        reply = await ctx.chat("Well?", endpoint=endpoints["{first}"])
        saved = json.loads(json.dumps(reply.message, sort_keys=True))
        for endpoint in endpoints.values():
            for message in (saved, saved | dict(content="Edited")):
                await ctx.chat([dict(role="user", content="Well?"), message], endpoint=endpoint)
    """
    write_suite(project, body, above="from harness import Endpoint")
    record_and_replay(project, server)
    sent = [(asked.prompt.split()[-1], b"c2lnbmVk" in asked.content) for asked in server.asked[1:]]
    assert sent == [each for name in PROTOCOLS for each in (("Yes", name == first), ("Edited", False))]


class Forecast(BaseModel):
    class Day(BaseModel):
        default: int = Field(ge=0, description="Degrees.")

    days: list[Day] = Field(min_length=2)
    note: str | None = Field(default=None, max_length=9)


def test_a_schema_and_choices_are_asked_for_and_checked(project, server, protocol):
    answers = {"good": {"days": [{"default": 1}] * 2}, "bad": {"days": [{"default": -1}] * 2}, "yes": "yes", "eh": "eh"}
    server.script = lambda asked: answers[asked.prompt]
    as_its_provider(server, protocol)
    body = """
        ctx.verdict("data", expected=1, actual=(await ctx.chat("good", schema=Forecast)).data.days[1].default)
        ctx.verdict("choice", expected="yes", actual=(await ctx.chat("yes", choices=["yes", "no"])).text)
        for prompt, wanted, by in ("bad", dict(schema=Forecast), "schema"), ("eh", dict(choices=["no"]), "choice"):
            with pytest.raises(InvalidReply) as invalid:
                await ctx.chat(prompt, **wanted)
            ctx.verdict(prompt, expected=by, actual=invalid.value.by)
    """
    above = "import pytest\nfrom harness import InvalidReply\nfrom tests.protocols.test_chat import Forecast"
    write_suite(project, body, above=above)
    record_and_replay(project, server)
    for asked in server.asked:
        check_by_the_sdks_types(protocol, asked.body)
    assert b'"Degrees.' in server.asked[0].content
    assert b'"enum":["yes","no"]' in server.asked[1].content
    if protocol == "anthropic":
        sent = server.asked[0].body["output_config"]["format"]["schema"]
        assert undescribed(sent) == undescribed(anthropic.transform_schema(Forecast))
        assert '"minimum":0' in sent["$defs"]["Day"]["properties"]["default"]["description"]


def undescribed(schema):
    return json.loads(json.dumps(schema), object_hook=lambda node: node | {"description": None})


def test_a_truncated_reply_is_invalid(project, server, protocol):
    server.script = lambda _: Said({"content": "Once upon"}, "length")
    write_suite(project, 'await ctx.chat("A story")')
    project.run("record", "existing.py", expect=1)
    assert "truncated" in project.value("SELECT message FROM cases")


USAGE = {
    "openai-chat": {
        "choices": [{"message": {"content": "Yes", "reasoning_content": "Hm"}, "finish_reason": "stop"}],
        "model": "exact",
        "usage": {
            "prompt_tokens": 100,
            "completion_tokens": 30,
            "prompt_tokens_details": {"cached_tokens": 60},
            "completion_tokens_details": {"reasoning_tokens": 20},
        },
    },
    "openai-responses": {
        "output": [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
            {"type": "message", "content": [{"type": "output_text", "text": "Yes"}]},
        ],
        "model": "exact",
        "usage": {
            "input_tokens": 100,
            "output_tokens": 30,
            "input_tokens_details": {"cached_tokens": 60},
            "output_tokens_details": {"reasoning_tokens": 20},
        },
    },
    "anthropic": {
        "content": [{"type": "thinking", "thinking": "Hm", "signature": "c2ln"}, {"type": "text", "text": "Yes"}],
        "stop_reason": "end_turn",
        "model": "exact",
        "usage": {
            "input_tokens": 15,
            "cache_creation_input_tokens": 25,
            "cache_read_input_tokens": 60,
            "output_tokens": 30,
            "output_tokens_details": {"thinking_tokens": 20},
        },
    },
    "gemini": {
        "candidates": [
            {"content": {"parts": [{"text": "Hm", "thought": True}, {"text": "Yes"}]}, "finishReason": "STOP"}
        ],
        "modelVersion": "exact",
        "usageMetadata": {
            "promptTokenCount": 100,
            "cachedContentTokenCount": 60,
            "candidatesTokenCount": 10,
            "thoughtsTokenCount": 20,
        },
    },
}


@pytest.mark.parametrize("names_its_model", [True, False])
def test_tokens_include_the_cached_and_the_reasoning_ones(project, server, protocol, names_its_model):
    reply = {name: value for name, value in USAGE[protocol].items() if names_its_model or value != "exact"}
    server.script = lambda _: Raw(200, reply)
    write_suite(project, 'await ctx.chat("Well?", model="large", thinking=True)')
    [call] = record_and_replay(project, server)
    counts = [call[f"{name}_tokens"] for name in ("prompt", "cached", "completion", "reasoning")]
    assert counts == [100, 60, 30, 20]
    assert call["model"] == ("exact" if names_its_model else "large")
    assert project.sql("SELECT text, reasoning, finish_reason FROM answers") == [
        {"text": "Yes", "reasoning": "Hm", "finish_reason": "stop"}
    ]


def test_diff_names_what_changed_and_never_the_servers_random_ids(project, server, protocol):
    def record(name):
        return project.run("record", "existing.py", "--name", name, expect=None)["digest"]

    def causes(name):
        found = project.harness("diff", "first", name, "--table", "causes", "--format", "json", expect=None).json
        return [row["cause"] for row in found]

    server.script = weather_agent
    write_suite(project, LOOP, above=ABOVE)
    assert record("first") == record("again")
    assert causes("again") == []
    last = "tools=TOOLS)).text"
    changes = [
        ("prompt", "Be brief.", "Be kind."),
        ("tool result", "Rain in", "Rain over"),
        ("schema", last, "tools=TOOLS, schema=CITY, check=False)).text"),
        ("temperature", last, "tools=TOOLS, temperature=0.1)).text"),
        ("model", last, "tools=TOOLS, model='large')).text"),
        ("tools", last, "tools=TOOLS[:1])).text"),
    ]
    found = []
    for number, (_, old, new) in enumerate(changes):
        write_suite(project, LOOP.replace(old, new), above=ABOVE)
        record(f"change{number}")
        found += causes(f"change{number}")
    assert found == [f"{what} changed" for what, *_ in changes]
    write_suite(project, LOOP, above=ABOVE)
    server.script = lambda asked: weather_agent(asked, "Dry.")
    record("drifted")
    assert causes("drifted") == ["drift in the model"]


def test_doctor_passes_a_server_that_obeys_and_names_one_that_does_not(project, server, protocol, monkeypatch):
    def checks(expect):
        return {
            row["check"]: row["status"] for row in project.harness("doctor", "--format", "json", expect=expect).json
        }

    for engine in ("GODOT3_BIN", "GODOT4_BIN"):
        monkeypatch.delenv(engine, raising=False)
    monkeypatch.setenv("HARNESS_API_KEY", "canary-123456")
    server.script = lambda asked: {"w": "zk"} if b'"w"' in asked.content else "zk"
    assert [checks(0)[name] for name in ("key", "schema")] == ["passed"] * 2
    header = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}.get(protocol, "authorization")
    assert {(asked.for_a_model.protocol.name, asked.headers[header][-13:]) for asked in server.asked} == {
        (protocol, "canary-123456")
    }
    server.script = lambda _: "Hello"
    assert checks(2).items() >= {"key": "passed", "schema": "error", "choices": "error"}.items()


def test_a_computer_use_turn_is_a_tool_call_and_its_screenshot_a_note(project, server):
    click = {"type": "computer_call", "id": "cu_1", "call_id": "call_1", "action": {"type": "click", "x": 1, "y": 2}}
    server.script = lambda _: Raw(200, {"status": "completed", "output": [click]})
    body = f"""
        shot = dict(type="computer_screenshot", image_url="data:image/png;base64,{PICTURE}")
        seen = dict(type="computer_call_output", call_id="call_0", output=shot)
        await ctx.openai().responses.create(model="m", input=[seen])
    """
    write_suite(project, body)
    project.run("record", "existing.py")
    assert project.value("SELECT name FROM tool_calls") == "computer"
    shown = project.harness("show", "latest", "c0").stdout
    assert "[image/png, 3 KB]" in shown
    assert 'computer({"action":{"type":"click"' in shown
    assert PICTURE[:40] not in shown

"""The providers' own SDKs: against the real llama-server, and for Gemini, which it does not speak, on loopback."""

import json
import textwrap

import pytest

from harness.scripted import Said
from tests.interop.stories import everything_stored, record_and_replay, write_suite
from tests.interop.test_sdk import TEMPLATE_WITH_TOOLS
from tests.llama import LlamaServer

PAINT = """
    import anthropic, httpx2, openai

    COLOUR = dict(type="object", properties=dict(colour=dict(enum=["red", "blue"])), required=["colour"])
    GREEDY = dict(temperature=0, cache_prompt=False)
"""
RESPONSES = """
    options = dict(base_url=URL + "/v1", api_key="theirs-123456")
    blocking = openai.OpenAI(**options, http_client=own(httpx2.Client))
    client = openai.AsyncOpenAI(**options, http_client=own(httpx2.AsyncClient))
    asked = dict(model="smollm2", max_output_tokens=8, extra_body=GREEDY, input="Name a colour.")
    whole = blocking.responses.create(**asked)
    async with client.responses.stream(**asked) as stream:
        pieces = [event.delta async for event in stream if event.type == "response.output_text.delta"]
        streamed = await stream.get_final_response()
    ctx.verdict("stream", expected=[whole.output_text] * 2, actual=["".join(pieces), streamed.output_text])
    history = [
        dict(role="user", content="Paint it blue."),
        dict(type="function_call", call_id="1", name="paint", arguments='{"colour": "blue"}'),
        dict(role="user", content="Paint it red."),
    ]
    tools = [dict(type="function", name="paint", parameters=COLOUR)]
    calling = dict(input=history, tools=tools, tool_choice="required", max_output_tokens=60, parallel_tool_calls=False)
    with blocking.responses.stream(**asked | calling) as stream:
        [call] = [item for item in stream.get_final_response().output if item.type == "function_call"]
    history += [call.to_dict(), dict(type="function_call_output", call_id=call.call_id, output="Painted.")]
    await client.responses.create(**asked | dict(input=history))
"""
MESSAGES = """
    options = dict(base_url=URL, api_key="theirs-123456")
    blocking = anthropic.Anthropic(**options, http_client=own(httpx2.Client))
    client = anthropic.AsyncAnthropic(**options, http_client=own(httpx2.AsyncClient))
    asked = dict(model="smollm2", max_tokens=8, extra_body=GREEDY)
    asked["messages"] = [dict(role="user", content="Name a colour.")]
    whole = blocking.messages.create(**asked)
    async with client.messages.stream(**asked) as stream:
        pieces = [text async for text in stream.text_stream]
        streamed = await stream.get_final_message()
    ctx.verdict("stream", expected=[whole.content[0].text] * 2, actual=["".join(pieces), streamed.content[0].text])
    history = [
        dict(role="user", content="Paint it blue."),
        dict(role="assistant", content=[dict(type="tool_use", id="1", name="paint", input=dict(colour="blue"))]),
        dict(role="user", content="Paint it red."),
    ]
    tools = [dict(name="paint", input_schema=COLOUR)]
    calling = dict(messages=history, tools=tools, tool_choice=dict(type="any"), max_tokens=60)
    with blocking.messages.stream(**asked | calling) as stream:
        call, *_ = [block for block in stream.get_final_message().content if block.type == "tool_use"]
    result = dict(type="tool_result", tool_use_id=call.id, content="Painted.")
    history += [dict(role="assistant", content=[call]), dict(role="user", content=[result])]
    await client.messages.create(**asked | dict(messages=history))
"""
CHAT = """
    example = dict(id="1", type="function", function=dict(name="paint", arguments='{"colour": "blue"}'))
    history = [
        dict(role="system", content="You paint."),
        dict(role="user", content="Paint it blue."),
        dict(role="assistant", content=None, tool_calls=[example]),
        dict(role="user", content="Paint it red."),
    ]
    tools = [dict(type="function", function=dict(name="paint", parameters=COLOUR))]
    reply = await ctx.chat(history, tools=tools, tool_choice="required", max_tokens=60, **GREEDY)
    history += [reply.message, *(dict(role="tool", tool_call_id=c.id, content="Painted.") for c in reply.tool_calls)]
    await ctx.chat(history, max_tokens=8, check=False, **GREEDY)
"""


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    template = tmp_path_factory.mktemp("llama") / "tools.jinja"
    template.write_text(TEMPLATE_WITH_TOOLS, encoding="utf-8")
    with LlamaServer("--chat-template-file", template) as running:
        yield running


def record_twice_and_replay(project, *options):
    """Returns the first recording's calls."""
    first, second = (project.run("record", "existing.py", "--name", name, *options) for name in ("first", "second"))
    replayed = project.run("replay", "existing.py")
    assert first["digest"] == second["digest"] == replayed["digest"]
    assert replayed["live_calls"] == 0
    assert project.harness("diff", "first", "second", "--table", "causes", "--format", "json").json == []
    calls, again = (
        project.sql(f"FROM calls WHERE run_id = '{r['run_id']}' ORDER BY position") for r in (first, second)
    )
    assert calls[-1]["response"] != again[-1]["response"]
    assert all(call["kind"] == "chat" and call["prompt_tokens"] and call["completion_tokens"] for call in calls)
    assert "123456" not in everything_stored(project)
    return calls


def in_capture_or_on_a_transport(way, body):
    if way == "capture":
        return "\n    own = lambda kind: None\n    with ctx.capture():" + textwrap.indent(body, "    ")
    return f"\n    own = lambda kind: kind(transport=ctx.transport()){body}"


@pytest.mark.parametrize("way", ["capture", "transport"])
@pytest.mark.parametrize("protocol", ["openai-responses", "anthropic"])
def test_an_sdks_tool_loop_records_and_replays_the_real_llama_server(project, llama, monkeypatch, protocol, way):
    monkeypatch.setenv("SERVER", llama.url)
    body = RESPONSES if protocol == "openai-responses" else MESSAGES
    write_suite(project, in_capture_or_on_a_transport(way, body), above=PAINT)
    calls = record_twice_and_replay(project, "--base-url", llama.url, "--protocol", protocol)
    assert {(call["service"], call["model"]) for call in calls} == {
        ("captured" if way == "capture" else "default", "smollm2")
    }
    whole, streamed, calling, last = calls
    assert whole["text"]
    assert (whole["prompt_tokens"], whole["completion_tokens"]) == (
        streamed["prompt_tokens"],
        streamed["completion_tokens"],
    )
    assert json.loads(calling["tool_calls"][0]["arguments"])["colour"] in ("red", "blue")
    assert calling["tool_calls"][0]["id"] in last["request"]
    assert project.harness("show", "first", "c0").stdout.count("Paint it blue.") == 1


@pytest.mark.parametrize("route", ["/v1/responses", "/v1/messages"])
def test_ctx_chat_runs_a_tool_loop_at_a_pasted_route_of_the_real_llama_server(project, llama, monkeypatch, route):
    monkeypatch.setenv("SERVER", llama.url)
    write_suite(project, CHAT, above=PAINT)
    calling, last = record_twice_and_replay(project, "--base-url", llama.url + route)
    assert (calling["target"], calling["tool_calls"][0]["name"]) == (f"POST {route}", "paint")
    assert calling["tool_calls"][0]["id"] in last["request"]


@pytest.mark.parametrize(("protocol", "constraints"), [("openai-responses", "passed"), ("anthropic", "error")])
def test_doctor_tells_where_the_real_llama_server_enforces_a_schema(project, llama, monkeypatch, protocol, constraints):
    for engine in ("GODOT3_BIN", "GODOT4_BIN"):
        monkeypatch.delenv(engine, raising=False)
    found = project.harness("doctor", "--base-url", llama.url, "--protocol", protocol, "--format", "json", expect=None)
    assert [row["status"] for row in found.json[:6]] == ["passed"] * 4 + [constraints] * 2


@pytest.mark.parametrize("protocol", ["openai-responses", "anthropic"])
def test_the_real_llama_servers_token_cap_is_noticed(project, llama, monkeypatch, protocol):
    monkeypatch.setenv("SERVER", llama.url)
    write_suite(project, 'await ctx.chat("Tell a long story.", max_tokens=3, temperature=0)')
    project.run("record", "existing.py", "--base-url", llama.url, "--protocol", protocol, expect=1)
    assert "truncated" in project.value("SELECT message FROM cases")


GEMINI = """
    def weather(city: str) -> str:
        return f"Rain in {city}"

    options = dict(base_url=URL, httpx_client=own(httpx2.Client), httpx_async_client=own(httpx2.AsyncClient))
    client = genai.Client(api_key="theirs-123456", http_options=options)
    asked = dict(model="flash", contents="How is Paris?", config=dict(tools=[weather]))
    said = [
        client.models.generate_content(**asked).text,
        (await client.aio.models.generate_content(**asked)).text,
        "".join(chunk.text or "" for chunk in client.models.generate_content_stream(**asked)),
        "".join([chunk.text or "" async for chunk in await client.aio.models.generate_content_stream(**asked)]),
        client.chats.create(model="flash", config=asked["config"]).send_message("And now?").text,
    ]
    await client.aio.aclose()
    ctx.verdict("said", expected=["Wet.\\u2028서울"] * 5, actual=[text.removeprefix("Wait.") for text in said])
"""


@pytest.mark.parametrize("way", ["capture", "transport"])
def test_googles_sdk_calls_functions_whole_and_streamed_blocking_and_async(project, server, way):
    call = {"id": "1", "function": {"name": "weather", "arguments": '{"city": "Paris"}'}}
    server.script = lambda asked: (
        "Wet.\u2028서울" if "Rain in Paris" in asked.prompt else Said({"content": "Wait.", "tool_calls": [call]})
    )
    body = in_capture_or_on_a_transport(way, GEMINI)
    write_suite(project, body, above="import httpx2\nfrom google import genai")
    calls = record_twice_and_replay(project, "--protocol", "gemini")
    assert [(call["model"], call["finish_reason"]) for call in calls] == [
        ("flash", "tool_calls"),
        ("flash", "stop"),
    ] * 5
    routes = {asked.path.partition("/models/")[2] for asked in server.asked}
    assert routes == {"flash:generateContent", "flash:streamGenerateContent?alt=sse"}
    keys = {asked.headers.get("x-goog-api-key") for asked in server.asked}
    assert keys == {"theirs-123456" if way == "capture" else None}


def test_another_providers_request_is_not_sent_to_an_endpoint_of_another_protocol(project, server, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", "canary-123456")
    body = """
        own = httpx2.Client(transport=ctx.transport())
        client = anthropic.Anthropic(base_url=URL + "/own", api_key="theirs", http_client=own)
        client.messages.create(model="m", max_tokens=9, messages=[dict(role="user", content="x")])
    """
    write_suite(project, body, above="import anthropic, httpx2")
    [call] = record_and_replay(project, server)
    [asked] = server.asked
    assert (call["service"], asked.path) == ("captured", "/own/v1/messages")
    assert any(value.endswith("theirs") for value in asked.headers.values())
    assert "canary" not in str(asked.headers)


def test_a_long_answer_reaches_every_sdk_though_it_is_served_as_one_line(project, server):
    server.script = lambda _: "서울 " * 100_000
    body = """
        for protocol in PROTOCOLS:
            for way in (WAYS["blocking_capture"], WAYS["async_capture"]):
                events = way(ctx, protocol, URL, "x")
                events = await events if asyncio.iscoroutine(events) else events
                longest = max(event.model_dump_json(warnings=False).count("서울") for event in events)
                ctx.verdict(way.__name__, expected=100_000, actual=longest, protocol=protocol)
    """
    write_suite(project, body, above="from tests.protocols.ways import PROTOCOLS, WAYS")
    record_and_replay(project, server)

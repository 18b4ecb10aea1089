"""The official openai SDK, on the clients that `ctx` hands out."""

import itertools
import json
import time

import pytest

from harness.scripted import Raw, Said
from tests.interop.stories import everything_stored, messages, record_and_replay, write_suite
from tests.llama import LlamaServer

ASK = 'def ask(text): return dict(model="m", messages=[{"role": "user", "content": text}])\n'
TOOL_CALLS = [
    {"id": f"call_{n}", "type": "function", "function": {"name": "weather", "arguments": json.dumps({"city": city})}}
    for n, city in enumerate(["서울", "Paris"])
]
# The small model's own template has no place for tools.
TEMPLATE_WITH_TOOLS = """\
{%- if tools %}<|im_start|>system
Answer with a call of one of these tools: {{ tools | tojson }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}
"""


@pytest.mark.parametrize(
    "call",
    [
        "await ctx.openai().chat.completions.create(**asked)",
        "ctx.sync_openai().chat.completions.create(**asked)",
        "await asyncio.to_thread(ctx.sync_openai().chat.completions.create, **asked)",
        "await openai.AsyncOpenAI(**THEIRS, http_client=ctx.http_client()).chat.completions.create(**asked)",
        "openai.OpenAI(**THEIRS, http_client=ctx.sync_http_client()).chat.completions.create(**asked)",
        "openai.OpenAI(**THEIRS, http_client=httpx2.Client(transport=ctx.transport()))"
        ".chat.completions.create(**asked)",
        "await openai.AsyncOpenAI(**THEIRS, http_client=httpx2.AsyncClient(transport=ctx.transport()))"
        ".chat.completions.create(**asked)",
    ],
)
def test_an_sdk_call_is_a_chat_event_with_tokens_and_our_key(project, server, monkeypatch, call):
    monkeypatch.setenv("HARNESS_API_KEY", "canary-123456")
    body = f"""
        asked = ask(f"say {{case['id']}}")
        with ctx.step("sdk"):
            reply = {call}
        ctx.verdict("said", expected=f"SAY {{case['id'].upper()}}", actual=reply.choices[0].message.content)
        ctx.verdict("tokens", expected=2, actual=reply.usage.prompt_tokens)
    """
    above = ASK + 'import httpx2, openai\nTHEIRS = dict(base_url=URL + "/other/v1", api_key="theirs-123456")'
    write_suite(project, body, above=above, cases=3)
    calls = record_and_replay(project, server)
    seen = [(call["case_id"], call["step"], call["kind"], call["service"], call["prompt_tokens"]) for call in calls]
    assert seen == [(f"c{n}", "sdk", "chat", "default", 2) for n in range(3)]
    sent = {(asked.path, asked.headers["authorization"], asked.body["model"]) for asked in server.asked}
    assert sent == {("/v1/chat/completions", "Bearer canary-123456", "m")}
    assert "123456" not in everything_stored(project)


@pytest.mark.parametrize("streams_live", ["true", "false"])
def test_a_stream_is_the_same_call_and_the_same_chunks_live_and_replayed(project, server, monkeypatch, streams_live):
    monkeypatch.setenv("HARNESS_STREAM", streams_live)
    server.script = lambda _: Said({"content": "a\u2028b", "tool_calls": TOOL_CALLS}, "tool_calls")
    body = """
        client, usage = ctx.openai(), {"include_usage": True}
        chunks = [c async for c in await client.chat.completions.create(**ask("x"), stream=True, stream_options=usage)]
        ctx.artifact("chunks", [chunk.model_dump() for chunk in chunks])
        ctx.verdict("usage comes last", expected=1, actual=chunks[-1].usage.prompt_tokens)
        plain = ctx.sync_openai().chat.completions.create(**ask("y"), stream=True)
        ctx.verdict("no usage unless asked", expected=True, actual=all(chunk.choices for chunk in plain))
        async with client.chat.completions.stream(**ask("z")) as stream:
            choice = (await stream.get_final_completion()).choices[0]
        cities = [json.loads(call.function.arguments)["city"] for call in choice.message.tool_calls]
        ctx.verdict("joined", expected=["a\\u2028b", "tool_calls", ["서울", "Paris"]],
                    actual=[choice.message.content, choice.finish_reason, cities])
    """
    write_suite(project, body, above=ASK)
    calls = record_and_replay(project, server)
    assert [call["prompt_tokens"] for call in calls] == [1, 1, 1]
    assert not any("stream" in call["request"] for call in calls)


@pytest.mark.parametrize(
    "sdk",
    ["await openai.AsyncOpenAI(http_client=ctx.http_client(), ", "openai.OpenAI(http_client=ctx.sync_http_client(), "],
)
def test_the_sdks_retries_and_except_exception_neither_hide_nor_multiply_a_stop(project, server, sdk):
    body = f"""
        try:
            {sdk}base_url=URL, api_key="x", max_retries=5).chat.completions.create(**ask("one"))
        except Exception:
            pass
        ctx.verdict("went on", expected=1, actual=1)
    """
    write_suite(project, body, above=ASK + "import openai")
    project.run("record", "existing.py")
    server.script, server.asked[:] = lambda _: Raw(502, "<html>"), []
    project.run("record", "existing.py", expect=3)
    assert len(server.asked) == 4
    project.edit("existing.py", '"one"', '"two"')
    project.run("replay", "existing.py", expect=4)
    assert "differs at messages[0].content" in messages(project)[0]
    assert [row["status"] for row in project.sql("FROM failed_calls ORDER BY logged_at")] == ["blocked", "diverged"]


def test_the_sdks_other_routes_go_to_the_endpoint_and_other_requests_go_where_they_say(project, server, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", "canary-123456")
    server.script = lambda asked: Raw(200, {"id": asked.path, "output": []})
    body = """
        client = ctx.openai()
        ctx.verdict("models", expected=["scripted"], actual=[model.id async for model in client.models.list()])
        ctx.verdict("route", expected="/v1/responses", actual=(await client.responses.create(model="m", input="x")).id)
        await ctx.http_client().get(URL + "/page")
    """
    write_suite(project, body)
    calls = record_and_replay(project, server)
    assert [call["service"] for call in calls] == ["default", "default", "http"]
    assert [asked.headers.get("authorization") for asked in server.asked] == ["Bearer canary-123456", None]


def test_a_client_that_code_keeps_for_later_cases_credits_each_call_to_the_case_that_makes_it(project, server):
    body = """
        client = kept.setdefault("client", ctx.sync_openai())
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda n: client.chat.completions.create(**ask(case["id"])), range(2)))
        await asyncio.sleep(0)
        client.chat.completions.create(**ask(case["id"]))
    """
    write_suite(project, body, above=ASK + "kept = {}", cases=6)
    calls = record_and_replay(project, server, "--concurrency", "3")
    assert len(calls) == 18
    assert all(json.loads(call["request"])["messages"][0]["content"] == call["case_id"] for call in calls)


def test_the_garbage_collector_closing_a_client_does_not_make_identical_requests_swap_answers(project, server):
    numbers = itertools.count()
    server.script = lambda _: str(next(numbers))
    body = """
        if os.path.exists("cassettes/existing.json"):
            openai.AsyncOpenAI(base_url=URL, api_key="dropped")
            gc.collect()
        client = ctx.openai()

        async def after(seconds):
            await asyncio.sleep(seconds)
            return (await client.chat.completions.create(**ask("same"))).choices[0].message.content

        ctx.artifact("in order", await asyncio.gather(after(0), after(0.02), after(0.04)))
    """
    write_suite(project, body, above=ASK + "import gc, openai\ngc.collect()")
    assert len(record_and_replay(project, server)) == 3


def test_a_cases_own_client_works_in_a_thread_with_a_loop_of_its_own(project, server):
    body = """
        client = ctx.openai()
        thread = threading.Thread(target=lambda: asyncio.run(client.chat.completions.create(**ask("x"))))
        thread.start()
        thread.join()
    """
    write_suite(project, body, above=ASK, cases=2)
    assert [call["case_id"] for call in record_and_replay(project, server)] == ["c0", "c1"]


def test_a_call_that_a_thread_began_and_its_case_did_not_wait_for_is_still_recorded(project, server):
    def slow(_):
        project.write("asked", "")
        time.sleep(0.2)
        return "late"

    server.script = slow
    body = """
        threading.Thread(target=ctx.sync_openai().chat.completions.create, kwargs=ask("x")).start()
        while not os.path.exists("asked"):
            await asyncio.sleep(0.005)
    """
    write_suite(project, body, above=ASK)
    assert project.run("record", "existing.py")["live_calls"] == 1


def test_a_client_inside_ctx_call_is_refused_since_no_replay_would_ask_again(project, server):
    body = """
        client = ctx.sync_openai()
        await ctx.call(lambda: client.chat.completions.create(**ask("x")).id)
    """
    write_suite(project, body, above=ASK)
    project.run("record", "existing.py", expect=2)
    assert "inside `ctx.call`" in messages(project)[0]
    assert not server.asked


def test_the_real_sdk_records_and_replays_the_real_llama_server(project, monkeypatch):
    body = """
        class Colour(pydantic.BaseModel):
            colour: typing.Literal["red", "blue"]

        client = ctx.openai()
        asked = dict(model="", messages=[{"role": "user", "content": "Name a colour."}], max_tokens=60, temperature=0)
        whole = await client.chat.completions.create(**asked)
        pieces = ctx.sync_openai().chat.completions.create(**asked, stream=True)
        ctx.verdict("stream", expected=whole.choices[0].message.content,
                    actual="".join(piece.choices[0].delta.content or "" for piece in pieces))
        parsed = await client.chat.completions.parse(**asked, response_format=Colour)
        ctx.verdict("parsed", expected=True, actual=isinstance(parsed.choices[0].message.parsed, Colour))
        example = {"id": "1", "type": "function", "function": {"name": "paint", "arguments": '{"colour": "blue"}'}}
        asked |= dict(tools=[openai.pydantic_function_tool(Colour, name="paint")], tool_choice="required", messages=[
            {"role": "user", "content": "Paint it blue."},
            {"role": "assistant", "content": "", "tool_calls": [example]},
            {"role": "user", "content": "Paint it red."},
        ])
        async with client.chat.completions.stream(**asked) as stream:
            [call, *_] = (await stream.get_final_completion()).choices[0].message.tool_calls
        ctx.verdict("tool", expected=["paint", True],
                    actual=[call.function.name, isinstance(call.function.parsed_arguments, Colour)])
        vectors = await client.embeddings.create(model="", input=["red", "blue"])
        ctx.verdict("vectors", expected=[576, 576], actual=[len(item.embedding) for item in vectors.data])
    """
    write_suite(project, body, above="import openai, pydantic, typing")
    template = project.write("tools.jinja", TEMPLATE_WITH_TOOLS)
    with LlamaServer("--embeddings", "--pooling", "mean", "--chat-template-file", template) as llama:
        monkeypatch.setenv("SERVER", llama.url)
        live = project.run("record", "existing.py", "--base-url", llama.url)
    assert project.run("replay", "existing.py")["digest"] == live["digest"]
    calls = project.sql("FROM calls WHERE source = 'live' ORDER BY position")
    assert [call["kind"] for call in calls] == ["chat"] * 4 + ["http"]
    assert all(call["prompt_tokens"] > 0 for call in calls)

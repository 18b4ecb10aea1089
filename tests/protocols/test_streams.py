"""A stream joins into the reply that the server would have sent whole, however the server cuts it."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.encoding import dumps
from harness.scripted import Raw, Said
from harness.services.http import read_model_reply
from harness.services.protocols import CHAT, PROTOCOLS
from tests.interop.stories import record_and_replay, write_suite

seeded = settings(max_examples=60, derandomize=True, database=None, deadline=None)

AWKWARD = ['"', "\\", "\n", "\r", "\u2028", "😀", "서", " ", "a", "[", '"}', "data: ", "\n\n", "[DONE]", '"delta":{']
texts = st.lists(st.sampled_from(AWKWARD), max_size=4).map("".join)
words = st.text("abc_", min_size=1, max_size=4)
arguments = st.dictionaries(words, texts | st.integers(0, 9) | st.none(), max_size=2)
counts = st.integers(0, 999)


def shape(optional=None, **fields):
    """Objects with these fields. A value that is no strategy stands for itself."""
    drawn = {name: value if isinstance(value, st.SearchStrategy) else st.just(value) for name, value in fields.items()}
    return st.fixed_dictionaries(drawn, optional=optional)


def some(*kinds, least=0):
    return st.lists(st.one_of(kinds), min_size=least, max_size=3)


def numbered(items):
    return [item | {"index": index} for index, item in enumerate(items)]


chat_call = shape(
    {"extra_content": shape(google=shape(thought_signature=words))},
    id=words,
    type="function",
    function=shape(name=words, arguments=arguments.map(json.dumps)),
) | shape(id=words, type="custom", custom=shape(name=words, input=texts))
chat_message = shape(
    {
        "tool_calls": some(chat_call, least=1),
        "reasoning_content": texts,
        "refusal": texts | st.none(),
        "annotations": some(shape(type="url_citation", url_citation=shape(url=words))),
        "reasoning_details": some(shape(type="reasoning.text", text=texts), shape(type="reasoning.encrypted")),
    },
    role="assistant",
    content=texts | st.none() | some(shape(type="text", text=texts), shape(type="thinking", thinking=texts)),
)
chat_choice = shape(
    {"stop_reason": words},
    message=chat_message,
    finish_reason=st.sampled_from(["stop", "length", "tool_calls"]),
    logprobs=st.none() | shape(content=some(shape(token=texts, logprob=-1.5))),
)
output_item = st.one_of(
    shape(id=words, type="message", role="assistant", content=some(shape(type="output_text", text=texts))),
    shape(id=words, type="reasoning", summary=some(shape(type="summary_text", text=texts)), encrypted_content=words),
    shape(id=words, type="function_call", call_id=words, name=words, arguments=arguments.map(json.dumps)),
    shape(id=words, type="custom_tool_call", call_id=words, name=words, input=texts),
    shape(id=words, type="web_search_call", status="completed"),
)
block = st.one_of(
    shape({"citations": st.none() | some(shape(type="char_location", cited_text=texts))}, type="text", text=texts),
    shape(type="thinking", thinking=texts, signature=words),
    shape(type="redacted_thinking", data=words),
    shape(type=st.sampled_from(["tool_use", "server_tool_use"]), id=words, name=words, input=arguments),
)
part = st.one_of(
    shape({"thought": st.just(True)}, text=texts, thoughtSignature=words),
    shape({"thoughtSignature": words}, functionCall=shape(name=words, args=arguments)),
    shape(inlineData=shape(mimeType="image/png", data=words)),
)
candidate = shape(
    {"citationMetadata": shape(citationSources=some(shape(uri=words)))},
    content=shape(role="model", parts=some(part)),
    finishReason=st.sampled_from(["STOP", "MAX_TOKENS"]),
)
REPLIES = {
    "openai-chat": shape(
        {"system_fingerprint": words, "citations": some(words), "usage": shape(prompt_tokens=counts, cost=0.5)},
        id=words,
        object="chat.completion",
        choices=some(chat_choice, least=1).map(numbered),
    ),
    "openai-responses": shape(
        id=words, status=st.sampled_from(["completed", "incomplete"]), output=some(output_item), usage=shape(n=counts)
    ),
    "anthropic": shape(
        {"container": shape(id=words), "context_management": shape(applied_edits=some(words))},
        id=words,
        type="message",
        content=some(block),
        stop_reason=st.sampled_from(["end_turn", "tool_use", "max_tokens"]),
        stop_sequence=words | st.none(),
        usage=shape(input_tokens=counts, output_tokens=counts),
    ),
    "gemini": shape(candidates=some(candidate, least=1).map(numbered), usageMetadata=shape(promptTokenCount=counts)),
}


@pytest.mark.parametrize("name", REPLIES)
@seeded
@given(st.data())
def test_a_served_stream_joins_into_the_reply_that_it_came_from(name, data):
    protocol, reply = PROTOCOLS[name], data.draw(REPLIES[name])
    streaming = data.draw(st.sampled_from([protocol.streaming, {"stream": True}, {}]))
    _, served = protocol.serve(dumps(reply), reply, streaming)
    assert json.loads(read_model_reply(protocol, served).body) == read_model_reply(protocol, served).json() == reply


def joined(stream):
    lines = [line.removeprefix("data: ") for line in stream.split("\n\n") if line]
    return CHAT.join([json.loads(line) for line in lines], done=True)


@settings(seeded, max_examples=150)
@given(
    runs=st.lists(
        st.tuples(
            st.sampled_from(["content", "reasoning", "reasoning_content", "refusal"]),
            st.lists(texts, min_size=1, max_size=4),
            st.sampled_from(["alone", "with a role", "with logprobs", "before another", "after another", "the other"]),
        ),
        min_size=1,
        max_size=4,
    ),
    separators=st.sampled_from([(",", ":"), (", ", ": ")]),
    ascii_only=st.booleans(),
)
def test_condensing_a_chat_stream_never_changes_its_reply(runs, separators, ascii_only):
    def choices(field, text, setting):
        choice, other = {"index": 0, "delta": {field: text}}, {"index": 1, "delta": {"content": "ha"}}
        return {
            "alone": [choice],
            "with a role": [{"index": 0, "delta": {"role": "assistant", field: text}}],
            "with logprobs": [choice | {"logprobs": {"content": [{"token": "a"}]}}],
            "before another": [choice, other],
            "after another": [other, choice],
            "the other": [choice | {"index": 1}],
        }[setting]

    events = [{"id": "1", "choices": choices(field, text, how)} for field, pieces, how in runs for text in pieces]
    stream = "".join(f"data: {json.dumps(e, separators=separators, ensure_ascii=ascii_only)}\n\n" for e in events)
    assert joined(CHAT.condense(stream)) == joined(stream)


def chat_stream(*deltas):
    pieces = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    chunks = [{"id": "1", "choices": [{"index": 0, **piece}]} for piece in pieces]
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


def calling(*pieces):
    return chat_stream(*({"tool_calls": [{"index": 0, **piece}]} for piece in pieces))


def function(name, arguments="", **others):
    return {"function": {"name": name, "arguments": arguments}, **others}


def whole_call(name, arguments="{}", id="a", **others):
    return {"id": id, "type": "function", **function(name, arguments, **others)}


HELLO = chat_stream({"content": "Hel"}, {"content": "lo"})
SIGNED = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
ODD_STREAMS = {
    "a byte-order mark": ("\ufeff" + HELLO, "Hello"),
    "two data lines": (HELLO.replace(', "choices"', ',\ndata: "choices"'), "Hello"),
    "carriage returns": (HELLO.replace("\n", "\r\n"), "Hello"),
    "no blank lines": (HELLO.replace("\n\n", "\n"), "Hello"),
    "comments and no space": (": wait\n\n" + HELLO.replace("data: ", ": wait\ndata:"), "Hello"),
    "half a character in each event": (chat_stream({"content": "\ud83d"}, {"content": "\ude00"}), "😀"),
    "the same, in events that differ": (chat_stream({"content": "\ud83d", "x": 1}, {"content": "\ude00"}), "😀"),
    "parts after text": (
        chat_stream({"content": "Hel"}, {"content": [{"type": "text", "text": "l"}]}, {"content": "o"}),
        [{"type": "text", "text": "Hello"}],
    ),
    "a name in pieces": (calling(function("read_", id="a"), function("clock", "{}")), [whole_call("read_clock")]),
    "a name in each chunk": (calling(function("now", "{", id="a"), function("now", "}", id="a")), [whole_call("now")]),
    "one index for two calls": (
        calling(function("now", "{}", id="a"), function("now", "{}", id="b")),
        [whole_call("now"), whole_call("now", id="b")],
    ),
    "a signature": (calling(function("now", id="a"), function("", "{}", **SIGNED)), [whole_call("now", **SIGNED)]),
    "a custom tool": (
        calling({"id": "a", "type": "custom", "custom": {"name": "sql", "input": "SEL"}}, {"custom": {"input": "ECT"}}),
        [{"id": "a", "type": "custom", "custom": {"name": "sql", "input": "SELECT"}}],
    ),
}


def test_streams_that_servers_cut_oddly_give_the_answer_at_the_first_attempt(project, server):
    server.script = lambda asked: Raw(200, ODD_STREAMS[asked.prompt][0], {"content-type": "text/event-stream"})
    body = f"""
        for name in {list(ODD_STREAMS)}:
            message = (await ctx.chat(name)).message
            ctx.artifact("chat", [message.get("tool_calls") or message["content"]], stream=name)
            asked = dict(model="m", messages=[dict(role="user", content=name)], stream=True)
            with ctx.capture():
                chunks = openai.OpenAI(base_url=URL, api_key="theirs").chat.completions.create(**asked)
                said = [chunk.choices[0].delta.to_dict(warnings=False) for chunk in chunks]
            calls = [call for delta in said for call in delta.get("tool_calls", ())]
            calls = [{{key: call[key] for key in call if key != "index"}} for call in calls]
            ctx.artifact("sdk", [calls or said[1]["content"]], stream=name)
    """
    write_suite(project, body, above="import openai")
    assert {call["attempts"] for call in record_and_replay(project, server)} == {1}
    for way in ("chat", "sdk"):
        rows = project.sql(f"FROM artifacts WHERE name = '{way}'")
        seen = {row["dimensions"]["stream"]: json.loads(row["content"])[0] for row in rows}
        assert seen == {name: whole for name, (_, whole) in ODD_STREAMS.items()}


def test_code_that_reads_one_thing_from_each_chunk_misses_nothing(project, server):
    said = {"reasoning_content": "Hm.", "content": "Wait.", "tool_calls": [whole_call("a"), whole_call("b", id="b")]}
    server.script = lambda _: Said(said, "tool_calls")
    body = """
        read = []
        for chunk in ctx.sync_openai().chat.completions.create(model="m", messages=[], stream=True):
            delta = chunk.choices[0].delta
            if getattr(delta, "reasoning_content", None):
                read.append(delta.reasoning_content)
            elif delta.content:
                read.append(delta.content)
            elif delta.tool_calls:
                read.append(delta.tool_calls[0].function.name)
        ctx.verdict("read", expected=["Hm.", "Wait.", "a", "b"], actual=read)
    """
    write_suite(project, body)
    record_and_replay(project, server)


@pytest.mark.parametrize("client", ["ctx.sync_openai()", "openai.OpenAI(base_url=URL + '/v1', api_key='theirs')"])
def test_a_client_that_asks_for_a_whole_reply_is_not_streamed(project, server, client):
    body = f"""
        with ctx.capture():
            {client}.chat.completions.create(model="m", messages=[dict(role="user", content="x")], seed=1)
    """
    write_suite(project, body, above="import openai")
    record_and_replay(project, server)
    assert [asked.body for asked in server.asked] == [
        {"model": "m", "messages": [{"role": "user", "content": "x"}], "seed": 1}
    ]

"""Replies that real providers sent, served again on loopback. An SDK must see in a case what it sees outside one."""

import json
from urllib.parse import urlsplit

import anthropic
import openai
import pytest
from google import genai

from harness.scripted import Raw
from harness.storage.foreign import _interactions, _request, _response
from harness.storage.stock_yaml import read_document
from tests.interop.stories import record_and_replay, write_suite

# For each call: the model, the prompt's and the reply's tokens, and the tools called. Read from the files.
CASSETTES = {
    "ddtrace_old_httpx_layout.yaml": [("gpt-3.5-turbo-0301", 57, 34, [])],
    "llm_anthropic_tools.yaml": [
        ("claude-haiku-4-5-20251001", 542, 62, ["pelican_name_generator"] * 2),
        ("claude-haiku-4-5-20251001", 678, 82, []),
    ],
    "llm_gemini_tools.yaml": [
        ("gemini-2.5-flash", 32, 12 + 42, ["pelican_name_generator"]),
        ("gemini-2.5-flash", 105, 13, ["pelican_name_generator"]),
        ("gemini-2.5-flash", 137, 6, []),
    ],
    "llm_responses_tools.yaml": [("gpt-5.5-2026-04-23", 58, 23, ["multiply"]), ("gpt-5.5-2026-04-23", 94, 18, [])],
    "llm_stream_tool_calls.yaml": [
        ("moonshotai/kimi-k2", 57, 17, ["llm_version"]),
        ("moonshotai/kimi-k2", 107, 15, []),
    ],
    "openllmetry_gzip.yaml": [("gpt-4o-2024-08-06", 24, 11, [])],
    "otel_stream_usage.yaml": [("gpt-4-0613", 12, 5, [])],
    "pydanticai_citations.yaml": [("deepseek/deepseek-chat", 2317, 53, [])],
    "pydanticai_mistral_parts.yaml": [("magistral-medium-latest", 10, 232, [])],
    "pydanticai_ollama_qwen3_schema.yaml": [("qwen3:0.6b", 136, 15, [])],
}


def seen_by_sdk(url, path, body):
    """All that the provider's SDK makes of the reply, with its own stream helper where it has one."""
    body, streams = {name: body[name] for name in body if name != "stream"}, body.get("stream")
    if "GenerateContent" in path:
        with genai.Client(api_key="their-key", http_options={"base_url": url}) as client:
            chunks = list(client.models.generate_content_stream(model="m", contents=json.dumps(body["contents"])))
        return _gemini_chunks([chunk.model_dump(mode="json", exclude_none=True) for chunk in chunks])
    if path.endswith("/messages"):
        client = anthropic.Anthropic(base_url=url, api_key="their-key")
        with client.messages.stream(model="m", max_tokens=1, messages=[], extra_body=body) as stream:
            return stream.get_final_message().to_dict(mode="json", warnings=False)
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="their-key")
    if path.endswith("/responses"):
        with client.responses.stream(model="m", input="", extra_body=body) as stream:
            deltas = "".join(event.delta for event in stream if event.type.endswith(".delta"))
            return [deltas, stream.get_final_response().to_dict(mode="json", warnings=False)]
    if not streams:
        return client.chat.completions.create(model="m", messages=[], extra_body=body).to_dict(mode="json")
    chunks = client.chat.completions.create(model="m", messages=[], stream=True, extra_body=body)
    return _by_path(chunk.to_dict(mode="json", warnings=False) for chunk in chunks)


def _gemini_chunks(chunks):
    for chunk in chunks:
        del chunk["sdk_http_response"]
    return _by_path(chunks)


def _by_path(chunks):
    """Chunks may be cut elsewhere, so each field's text is joined, and of any other value the last is kept."""
    seen = {}
    for path, value in (leaf for chunk in chunks for leaf in _leaves(chunk, "")):
        is_text = path.endswith((".content", ".text", ".arguments", ".reasoning")) and isinstance(value, str)
        if value not in (None, ""):
            seen[path] = seen.get(path, "") + value if is_text else value
    return seen


def _leaves(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item, path)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, f"{path}.{name}")
    else:
        yield path, value


def exchanges_in(path):
    for interaction in _interactions(path, read_document(path)):
        request, response = _request(interaction["request"]), _response(interaction["response"])
        body, content_type = response.body, response.headers["content-type"]
        if "streamGenerateContent" in request.url:
            # It was recorded as a JSON list, and the SDK asks for the same chunks as events.
            body, content_type = (
                "".join(f"data: {json.dumps(c)}\r\n\r\n" for c in json.loads(body)),
                "text/event-stream",
            )
        reply = Raw(response.status, body, {"content-type": content_type})
        yield urlsplit(request.url).path, json.loads(request.content), reply


def credited(project):
    calls = project.sql("FROM calls WHERE run_id = (SELECT arg_min(run_id, started_at) FROM runs) ORDER BY position")
    assert {call["kind"] for call in calls} == {"chat"}
    return [
        (call["model"], call["prompt_tokens"], call["completion_tokens"], [t["name"] for t in call["tool_calls"] or ()])
        for call in calls
    ]


@pytest.mark.parametrize("name", CASSETTES)
def test_an_sdk_sees_every_field_of_a_real_reply_live_and_replayed(project, server, shared_data, name):
    exchanges = list(exchanges_in(shared_data / "cassettes" / name))
    replies = iter([reply for *_, reply in exchanges] * 2)
    server.script = lambda _: next(replies)
    directly = [seen_by_sdk(server.url.removesuffix("/v1"), path, body) for path, body, _ in exchanges]
    project.write("asked.json", json.dumps([exchange[:2] for exchange in exchanges]))
    body = """
        with ctx.capture():
            ctx.artifact("seen", [seen_by_sdk(URL, path, body) for path, body in json.load(open("asked.json"))])
    """
    write_suite(project, body, above="from tests.protocols.test_real_replies import seen_by_sdk")
    record_and_replay(project, server)
    assert [json.loads(row["content"]) for row in project.sql("FROM artifacts")] == [directly, directly]
    assert credited(project) == CASSETTES[name]


@pytest.mark.parametrize("name", CASSETTES)
def test_an_imported_reply_is_a_model_call_with_a_transcript(project, shared_data, name):
    project.harness("import", shared_data / "cassettes" / name)
    assert credited(project) == CASSETTES[name]
    shown = project.harness("show", "latest", name.removesuffix(".yaml")).stdout
    assert "  user:" in shown
    assert "  reply:" in shown
    assert "data: " not in shown


def test_a_gzipped_cassette_in_langchains_layout_is_imported(project, shared_data):
    project.harness("import", shared_data / "cassettes" / "langchain_bedrock.yaml.gz")
    first, second = project.sql("FROM calls ORDER BY position")
    assert "get_weather" in first["response"]
    assert "currently sunny! ☀️" in second["response"]


@pytest.mark.parametrize(
    ("name", "says"), [("otel_error_404.yaml", "does not exist"), ("pydanticai_stream_error.yaml", "Token limit")]
)
def test_a_real_refusal_is_an_error_and_no_answer(project, server, shared_data, name, says):
    [(path, body, reply)] = exchanges_in(shared_data / "cassettes" / name)
    server.script = lambda _: reply
    case = f"with ctx.capture():\n    seen_by_sdk(URL, {path!r}, {body!r})"
    write_suite(project, case, above="from tests.protocols.test_real_replies import seen_by_sdk")
    assert project.run("record", "existing.py", expect=2)["live_calls"] == 0
    assert says in project.value("SELECT message FROM cases")
    assert len(server.asked) == 1

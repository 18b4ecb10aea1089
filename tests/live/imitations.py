"""Scripted servers that take requests as each real server is documented to: what it honours, ignores and refuses.

Those of llama.cpp and Ollama show the thinking switch, which the small real model cannot.
"""

import json
import re

from harness.scripted import Raw, Said

PROSE = "Sure, I think so."


def sse(*events):
    text = "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events)
    return Raw(200, text, {"content-type": "text/event-stream"})


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def error(status, message, kind="BadRequestError", **headers):
    return Raw(status, {"error": {"message": message, "type": kind, "code": status}}, headers)


def listing(owner, *models):
    return lambda _: Raw(200, {"data": [{"id": model, "owned_by": owner} for model in models]})


def in_turn(*answers):
    """A script that gives each answer once, and then the last for ever."""
    left = list(answers)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]


def _instance(schema):
    if "enum" in schema:
        return schema["enum"][-1]
    if schema["type"] == "object":
        return {name: _instance(inner) for name, inner in schema["properties"].items()}
    return {"integer": 1, "string": "text"}[schema["type"]]


def _answer(body, words, *, thinks, reasoning="reasoning_content"):
    """The last of the words or an instance of the schema where one is enforced, and otherwise prose."""
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
    content = json.dumps(_instance(schema)) if schema else words[-1] if words else PROSE
    return Said({"content": content} | ({reasoning: "Let me see."} if thinks else {}))


def _template_thinks(body):
    return body.get("chat_template_kwargs", {}).get("enable_thinking", True)


def _old_vllm(asked):
    body = asked.body
    if asked.path == "/version":
        return Raw(200, {"version": "0.9.2"})
    if "stream_options" in body and not body.get("stream"):
        return error(400, "Stream options can only be defined when `stream=True`.")
    return _answer(body, body.get("guided_choice"), thinks=_template_thinks(body))


def _llamacpp(asked):
    grammar = re.fullmatch(r'root ::= ("[^"]+"(?: \| "[^"]+")*)', asked.body.get("grammar", ""))
    return _answer(
        asked.body, grammar and json.loads(f"[{grammar[1].replace(' |', ',')}]"), thinks=_template_thinks(asked.body)
    )


def _sglang(asked):
    words = [word.replace("\\", "") for word in re.findall(r"[^()|]+", asked.body.get("regex", ""))]
    return _answer(asked.body, words, thinks=_template_thinks(asked.body))


def _ollama(asked):
    if asked.path == "/api/ps":
        return Raw(404)
    assert "max_tokens" in asked.body, "Ollama ignores any other cap"
    return _answer(asked.body, None, thinks=asked.body.get("reasoning_effort") != "none", reasoning="reasoning")


_OPENAI_FIELDS = {"model", "messages", "max_completion_tokens", "response_format", "seed", "stream", "stream_options"}
_OPENAI_EFFORTS = {"gpt-5.1": "none", "gpt-5-mini": "minimal", "o3": "low"}


def _openai(asked):
    body = asked.body
    effort = _OPENAI_EFFORTS.get(body["model"])
    if unknown := body.keys() - _OPENAI_FIELDS - {"reasoning_effort" if effort else "temperature"}:
        return error(400, f"Unrecognized request argument supplied: {min(unknown)}", "invalid_request_error")
    if body.get("reasoning_effort") != effort:
        return Said({"content": ""}, "length")
    is_strict = body.get("response_format", {}).get("json_schema", {}).get("strict")
    return _answer(body if is_strict else {}, None, thinks=False)


IMITATIONS = {
    "vllm-old": ("vllm", _old_vllm),
    "llamacpp": ("llamacpp", _llamacpp),
    "sglang": ("sglang", _sglang),
    "ollama": ("library", _ollama),
    "openai": ("system", _openai),
    "generic": ("someone", lambda asked: _answer(asked.body, None, thinks=False)),
}


def imitate(server, dialect, model="imitation"):
    owner, server.script = IMITATIONS[dialect]
    server.models = listing(owner, model)

"""Turns what a model server sent, streamed or whole, into one chat completion without ids or times."""

from typing import Any

from harness.encoding import loads
from harness.live.failures import AttemptError, error_in, error_under_200, not_a_reply

Json = dict[str, Any]

_TEXT_FIELDS = ("content", "reasoning", "reasoning_content", "refusal")
_TOKEN_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")


def read_completion(content: bytes) -> Json:
    """Raises AttemptError for an error, a page or a cut stream, all of which arrive with status 200."""
    try:
        is_stream = content.lstrip().startswith((b"data:", b":", b"event:", b"error:", b"id:", b"retry:"))
        whole = _join_stream(content) if is_stream else _without_error(loads(content))
        choices = [_choice(index, choice) for index, choice in enumerate(whole["choices"])]
        if choices:
            return {"object": "chat.completion", "model": whole.get("model"), "choices": choices, **_usage(whole)}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise not_a_reply(content) from error
    raise not_a_reply(content)


def read_embeddings(content: bytes) -> Json:
    try:
        whole = _without_error(loads(content))
        items = sorted(whole["data"], key=lambda item: item.get("index", 0))
        data = [{"object": "embedding", "index": n, "embedding": item["embedding"]} for n, item in enumerate(items)]
        return {"object": "list", "model": whole.get("model"), "data": data, **_usage(whole)}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise not_a_reply(content) from error


def _without_error(body: Any) -> Any:
    if error := error_in(body):
        raise error_under_200(error)
    return body


def _usage(whole: Json) -> Json:
    usage = whole.get("usage")
    return {"usage": {name: usage[name] for name in _TOKEN_COUNTS if name in usage}} if usage else {}


def _choice(index: int, choice: Json) -> Json:
    said = choice["message"]
    message = {"role": "assistant", "content": said.get("content")}
    if not isinstance(message["content"], str | None):
        raise TypeError("content is not text")
    message |= {field: said[field] for field in (*_TEXT_FIELDS, "tool_calls") if said.get(field)}
    kept = {"index": index, "message": message, "finish_reason": choice.get("finish_reason")}
    return kept | {"logprobs": choice["logprobs"]} if choice.get("logprobs") else kept


def _join_stream(content: bytes) -> Json:
    whole: Json = {}
    deltas: dict[int, list[Json]] = {}
    lines = content.splitlines()
    done = False
    for line in lines:
        field, _, value = line.partition(b":")
        if field == b"error":
            _without_error({"error": loads(value)})
        if field != b"data" or not value.strip():
            continue
        if done := value.strip() == b"[DONE]":
            break
        try:
            chunk = _without_error(loads(value))
        except ValueError:
            if line is lines[-1]:
                break
            raise
        whole |= {name: chunk[name] for name in ("model", "usage") if chunk.get(name)}
        for choice in chunk.get("choices") or ():
            deltas.setdefault(choice.get("index", 0), []).append(_without_error(choice))
    choices = [_join_choice(deltas[index]) for index in sorted(deltas)]
    if not (choices and (done or all(choice["finish_reason"] for choice in choices))):
        raise AttemptError("The stream was cut before the reply ended.", 200)
    return whole | {"choices": choices}


def _join_choice(pieces: list[Json]) -> Json:
    deltas = [piece.get("delta") or {} for piece in pieces]
    message: Json = {}
    for field in _TEXT_FIELDS:
        if texts := [delta[field] for delta in deltas if delta.get(field) is not None]:
            message[field] = "".join(texts)
    tools: dict[int, Json] = {}
    for part in (part for delta in deltas for part in delta.get("tool_calls") or ()):
        empty = {"id": None, "type": "function", "function": {"name": "", "arguments": ""}}
        tool, function = tools.setdefault(part.get("index", len(tools)), empty), part.get("function") or {}
        tool["id"] = tool["id"] or part.get("id")
        tool["function"]["name"] = function.get("name") or tool["function"]["name"]
        tool["function"]["arguments"] += function.get("arguments") or ""
    logprobs = [token for piece in pieces for token in (piece.get("logprobs") or {}).get("content") or ()]
    return {
        "message": message | {"tool_calls": list(tools.values())},
        "finish_reason": next((piece["finish_reason"] for piece in pieces[::-1] if piece.get("finish_reason")), None),
        "logprobs": {"content": logprobs} if logprobs else None,
    }

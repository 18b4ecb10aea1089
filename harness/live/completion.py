"""Turns what a model server sent, streamed or whole, into one chat completion without ids or times."""

import contextlib
from collections import defaultdict
from typing import Any

from pydantic_core import from_json

from harness.encoding import loads
from harness.limits import MAX_NESTING
from harness.live.failures import AttemptError, error_in, error_under_200, not_a_reply

Json = dict[str, Any]

_TEXT_FIELDS = ("content", "reasoning", "reasoning_content", "refusal")
_TOKEN_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


def read_completion(content: bytes) -> Json:
    """Raises AttemptError for an error, a page or a cut stream, all of which arrive with status 200."""
    try:
        is_stream = content.lstrip().startswith((b"data:", b":", b"event:", b"error:", b"id:", b"retry:"))
        whole = _join_stream(content) if is_stream else _without_error(_parsed(content))
        choices = [_choice(index, choice) for index, choice in enumerate(whole["choices"])]
        if choices:
            return {"object": "chat.completion", "model": whole.get("model"), "choices": choices, **_usage(whole)}
    except _MALFORMED as error:
        raise not_a_reply(content) from error
    raise not_a_reply(content)


def read_embeddings(content: bytes) -> Json:
    try:
        whole = _without_error(_parsed(content))
        items = sorted(whole["data"], key=lambda item: item.get("index", 0))
        data = [{"object": "embedding", "index": n, "embedding": item["embedding"]} for n, item in enumerate(items)]
        return {"object": "list", "model": whole.get("model"), "data": data, **_usage(whole)}
    except _MALFORMED as error:
        raise not_a_reply(content) from error


def _parsed(content: bytes) -> Any:
    try:
        return loads(content)
    except ValueError as error:
        if "levels deep" in str(error):
            raise AttemptError(
                f"The reply is nested over the limit of {MAX_NESTING} levels.", 200, retry=False
            ) from None
        raise


def _without_error(body: Any) -> Any:
    if error := error_in(body):
        raise error_under_200(error)
    return body


def _usage(whole: Json) -> Json:
    usage = whole.get("usage")
    return {"usage": {name: usage[name] for name in _TOKEN_COUNTS if name in usage}} if usage else {}


def _choice(index: int, choice: Json) -> Json:
    said, finish_reason = _without_error(choice)["message"], choice.get("finish_reason")
    # A server that is shutting down says so here, and that is no fault of the model.
    if finish_reason in ("abort", "error"):
        raise AttemptError(f"The server ended the reply with {finish_reason!r}.", 200)
    message = {"role": "assistant", "content": said.get("content")}
    if not isinstance(message["content"], str | None):
        raise TypeError("content is not text")
    message |= {field: said[field] for field in (*_TEXT_FIELDS, "tool_calls") if said.get(field)}
    kept = {"index": index, "message": message, "finish_reason": finish_reason}
    return kept | {"logprobs": choice["logprobs"]} if choice.get("logprobs") else kept


def _join_stream(content: bytes) -> Json:
    chunks, done = _chunks(content)
    whole: Json = {}
    pieces: defaultdict[int, list[Json]] = defaultdict(list)
    for chunk in chunks:
        for choice in chunk.get("choices") or ():
            pieces[choice.get("index", 0)].append(choice)
    if b'"error"' in content:
        for part in (part for chunk in chunks for part in (chunk, *(chunk.get("choices") or ()))):
            _without_error(part)
    for name in ("model", "usage"):
        whole[name] = next((chunk[name] for chunk in reversed(chunks) if chunk.get(name)), None)
    choices = [_join_choice(pieces[index]) for index in sorted(pieces)]
    if not (choices and (done or all(choice["finish_reason"] for choice in choices))):
        raise AttemptError("The stream was cut before the reply ended.", 200)
    return whole | {"choices": choices}


def _chunks(content: bytes) -> tuple[list[Json], bool]:
    """The events of a stream, and whether it said that it was done."""
    lines = content.splitlines()
    if b"error:" in content and (error := next((line[6:] for line in lines if line.startswith(b"error:")), None)):
        is_json = error.lstrip().startswith(b"{")
        _without_error({"error": _parsed(error) if is_json else error.decode(errors="replace")})
    events = [event for line in lines if line.startswith(b"data:") and (event := line[5:].strip())]
    if done := b"[DONE]" in events:
        del events[events.index(b"[DONE]") :]
    elif events and lines[-1].startswith(b"data:") and not _is_whole(events[-1]):
        events.pop()
    # One parse for all, since a stream has an event for each token. Only events that could be too deep, or hold a
    # lone surrogate, need the slower parser.
    listed = b"[%b]" % b",".join(events)
    if all(len(event) < 2 * MAX_NESTING or event.count(b"[") + event.count(b"{") < MAX_NESTING for event in events):
        with contextlib.suppress(ValueError):
            return from_json(listed), done
    return _parsed(listed), done


def _is_whole(event: bytes) -> bool:
    try:
        _parsed(event)
    except ValueError:
        return False
    return True


def _join_choice(pieces: list[Json]) -> Json:
    parts: defaultdict[str, list[Any]] = defaultdict(list)
    for piece in pieces:
        for field, part in (piece.get("delta") or {}).items():
            if part is not None:
                parts[field].append(part)
    message = {field: "".join(parts[field]) for field in _TEXT_FIELDS if field in parts}
    logprobs = [token for piece in pieces if piece.get("logprobs") for token in piece["logprobs"].get("content") or ()]
    return {
        "message": message | {"tool_calls": _join_tool_calls([part for some in parts["tool_calls"] for part in some])},
        "finish_reason": next((piece["finish_reason"] for piece in pieces[::-1] if piece.get("finish_reason")), None),
        "logprobs": {"content": logprobs} if logprobs else None,
    }


def _join_tool_calls(parts: list[Json]) -> list[Json]:
    calls: list[Json] = []
    latest: dict[int | None, Json] = {}
    for part in parts:
        index, function = part.get("index"), part.get("function") or {}
        # Some servers give every call the same index, or none: a name under a new id begins another.
        if index not in latest or (function.get("name") and part.get("id") not in (None, "", latest[index]["id"])):
            latest[index] = {"id": part.get("id"), "type": "function", "function": {"name": "", "arguments": ""}}
            calls.append(latest[index])
        joined = latest[index]["function"]
        joined["name"] = function.get("name") or joined["name"]
        joined["arguments"] += function.get("arguments") or ""
    return calls

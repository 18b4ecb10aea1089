"""Turns what a model server sent, streamed or whole, into one chat completion without ids or times."""

from typing import Any

from harness.live.failures import AttemptError, not_a_reply, parsed, without_error
from harness.live.stream import OPENINGS, join_stream

Json = dict[str, Any]

_TEXT_FIELDS = ("content", "reasoning", "reasoning_content", "refusal")
_TOKEN_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


def read_completion(content: bytes) -> Json:
    """Raises AttemptError for an error, a page or a cut stream, all of which arrive with status 200."""
    try:
        whole = join_stream(content) if content.lstrip().startswith(OPENINGS) else without_error(parsed(content))
        choices = [_choice(index, choice) for index, choice in enumerate(whole["choices"])]
        if choices:
            return {"object": "chat.completion", "model": whole.get("model"), "choices": choices, **_usage(whole)}
    except _MALFORMED as error:
        raise not_a_reply(content) from error
    raise not_a_reply(content)


def read_embeddings(content: bytes) -> Json:
    try:
        whole = without_error(parsed(content))
        items = sorted(whole["data"], key=lambda item: item.get("index", 0))
        data = [{"object": "embedding", "index": n, "embedding": item["embedding"]} for n, item in enumerate(items)]
        return {"object": "list", "model": whole.get("model"), "data": data, **_usage(whole)}
    except _MALFORMED as error:
        raise not_a_reply(content) from error


def _usage(whole: Json) -> Json:
    usage = whole.get("usage")
    return {"usage": {name: usage[name] for name in _TOKEN_COUNTS if type(usage.get(name)) is int}} if usage else {}


def _choice(index: int, choice: Json) -> Json:
    said, finish_reason = without_error(choice)["message"], choice.get("finish_reason")
    # A server that is shutting down says so here, and that is no fault of the model.
    if finish_reason in ("abort", "error"):
        raise AttemptError(f"The server ended the reply with {finish_reason!r}.", 200)
    message = {"role": "assistant", "content": said.get("content")}
    if not isinstance(message["content"], str | None):
        raise TypeError("content is not text")
    message |= {field: said[field] for field in (*_TEXT_FIELDS, "tool_calls") if said.get(field)}
    kept = {"index": index, "message": message, "finish_reason": finish_reason}
    return kept | {"logprobs": choice["logprobs"]} if choice.get("logprobs") else kept

"""Joins a streamed reply into the completion that the server would have sent whole."""

import re
from collections import defaultdict
from typing import Any

import msgspec

from harness.encoding import dumps
from harness.live.failures import AttemptError, parsed, without_error

Json = dict[str, Any]

OPENINGS = (b"data:", b":", b"event:", b"error:", b"id:", b"retry:")

_DATA_LINE = re.compile(rb"\ndata: *(\S.*)")
_ERROR_LINE = re.compile(rb"\nerror: *(\S.*)")


# A stream has an event for each token. Structs decode three times as fast as dictionaries, and spare the collector.
class _Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[Json] | None = None


class _Piece(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None
    logprobs: Json | None = None
    error: Any = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Piece] | None = None
    model: str | None = None
    usage: Json | None = None
    object: str | None = None
    error: Any = None


_DECODER = msgspec.json.Decoder(list[_Chunk])


def join_stream(content: bytes) -> Json:
    """Raises AttemptError for an error in the stream or a cut one, and ValueError for what is no stream at all."""
    events, done = _events(content)
    model = usage = None
    pieces: defaultdict[int, list[_Piece]] = defaultdict(list)
    for chunk, event in zip(_decoded(events), events, strict=True):
        if chunk.error or chunk.object == "error":
            without_error(parsed(event))
        model, usage = chunk.model or model, chunk.usage or usage
        for piece in chunk.choices or ():
            if piece.error:
                without_error({"error": piece.error})
            pieces[piece.index or 0].append(piece)
    choices = [_join_choice(pieces[index]) for index in sorted(pieces)]
    if not (choices and (done or all(choice["finish_reason"] for choice in choices))):
        raise AttemptError("The stream was cut before the reply ended.", 200)
    return {"model": model, "usage": usage, "choices": choices}


def _events(content: bytes) -> tuple[list[bytes], bool]:
    """The data of each event, and whether the stream said that it was done."""
    lines = b"\n" + content.lstrip().replace(b"\r", b"\n")
    if error := _ERROR_LINE.search(lines):
        without_error({"error": parsed(error[1]) if error[1].startswith(b"{") else error[1].decode(errors="replace")})
    events: list[bytes] = _DATA_LINE.findall(lines)
    if events:
        events[-1] = events[-1].rstrip()
    if done := b"[DONE]" in events:
        del events[events.index(b"[DONE]") :]
    elif events and lines.rstrip(b" ").endswith(events[-1]):
        try:
            parsed(events[-1])
        except ValueError:
            events.pop()
    return events, done


def _decoded(events: list[bytes]) -> list[_Chunk]:
    listed = b"[%b]" % b",".join(events)
    try:
        return _DECODER.decode(listed)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        # It refuses lone surrogates and NaN, which servers do send.
        return msgspec.convert(parsed(listed), list[_Chunk])


def _join_choice(pieces: list[_Piece]) -> Json:
    deltas = [piece.delta for piece in pieces if piece.delta]
    texts = [delta.content for delta in deltas if delta.content is not None]
    others = [delta for delta in deltas if delta.reasoning or delta.reasoning_content or delta.refusal]
    message = {
        "content": "".join(texts) if texts else None,
        "reasoning": "".join(delta.reasoning or "" for delta in others),
        "reasoning_content": "".join(delta.reasoning_content or "" for delta in others),
        "refusal": "".join(delta.refusal or "" for delta in others),
        "tool_calls": _join_tool_calls([part for delta in deltas if delta.tool_calls for part in delta.tool_calls]),
    }
    logprobs = [token for piece in pieces if piece.logprobs for token in piece.logprobs.get("content") or ()]
    return {
        "message": message,
        "finish_reason": next((piece.finish_reason for piece in reversed(pieces) if piece.finish_reason), None),
        # Kept as they came, so held to the nesting limit here.
        "logprobs": {"content": parsed(dumps(logprobs).encode())} if logprobs else None,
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

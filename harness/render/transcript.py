"""Reads rows of the `timeline` view as a transcript: a heading for each event, and the texts under it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from harness.render.text import cell_text

Row = Mapping[str, Any]


class Entry(NamedTuple):
    step: str
    heading: str
    tone: str
    """A status, or "" for neutral."""
    passages: list[tuple[str, str]]
    """Labelled texts, such as a prompt or a diagnostic."""


def entry(row: Row) -> Entry:
    kind, name, status = row["type"], row["name"], row["status"]
    named = " ".join([name or "", *(f"{key}={value}" for key, value in (row["dimensions"] or {}).items())])
    message = [("", row["message"])] if row["message"] else []
    if kind == "CallFinished":
        heading, tone = f"{row['kind']} {name} ({_circumstances(row)})", ""
        passages = [*_asked(row), *_answered(row)]
    elif kind == "CallFailed":
        heading, tone, passages = f"{row['kind']} {name}: {status}", status, [*_asked(row), *message]
    elif kind == "AttemptFailed":
        heading, tone, passages = f"{row['kind']} {name}: attempt {row['attempt']} got no answer", "blocked", message
    elif kind == "OutputRejected":
        heading, tone, passages = f"rejected by {row['decided_by']}", "failed", message
    elif kind == "VerdictRecorded":
        by = f", decided by {row['decided_by']}" if row["decided_by"] else ""
        sides = [(side, row[side]) for side in ("expected", "actual") if row[side] is not None]
        heading, tone, passages = f"verdict {named}: {status}{by}", status, sides + message
    elif kind == "ScoreRecorded":
        heading, tone, passages = f"score {named} = {row['value']:g}", "", []
    elif kind == "ArtifactProduced":
        heading, tone, passages = f"artifact {named}", "", [("", row["content"])]
    else:
        heading, tone, passages = f"case {status}", status, message
    return Entry(row["step"], heading, tone, passages)


def _circumstances(row: Row) -> str:
    if row["source"] != "live":
        return "from the recording"
    return "live" if row["duration_ms"] is None else f"live, {row['duration_ms']:.0f} ms"


def _object(body: str) -> dict[str, Any]:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _asked(row: Row) -> Iterator[tuple[str, str]]:
    if row["request"] is None:
        return
    request = _object(row["request"])
    if row["kind"] == "chat" and isinstance(request.get("messages"), list):
        for message in request["messages"]:
            if isinstance(message, dict):
                yield str(message.get("role")), cell_text(message.get("content") or message.get("tool_calls"))
    elif row["kind"] == "exec" and "args" in request:
        yield "run", " ".join([row["name"], *map(cell_text, request["args"])])
        yield from ((name, cell_text(content)) for name, content in request.get("files", {}).items())
        yield from [("stdin", cell_text(request["stdin"]))] if "stdin" in request else []
    else:
        yield "request", f"{row['target'] or ''} {row['request']}".strip() if row["kind"] == "http" else row["request"]


def _answered(row: Row) -> Iterator[tuple[str, str]]:
    response = _object(row["response"])
    if row["kind"] == "chat" and response.get("choices"):
        for choice in response["choices"]:
            message = choice.get("message") or {}
            for field in ("reasoning", "reasoning_content", "refusal", "tool_calls"):
                yield from [(field, cell_text(message[field]))] if message.get(field) else []
            content = cell_text(message.get("content"))
            fields = _object(content)
            # A script inside JSON is unreadable as one line of escapes.
            if any(isinstance(value, str) and "\n" in value for value in fields.values()):
                yield from ((f"reply.{name}", cell_text(value)) for name, value in fields.items())
            else:
                yield "reply", content
    elif row["kind"] == "exec" and "exit_code" in response:
        yield "exit", "timed out" if response.get("timed_out") else str(response["exit_code"])
        yield from ((stream, response[stream]) for stream in ("stdout", "stderr") if response.get(stream, "").strip())
    else:
        yield f"response {row['status_code']}" if row["kind"] != "call" else "result", row["response"]

"""Reads rows of the `timeline` view as a transcript: a heading for each event, and the texts under it."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from harness.render.text import cell_text

Row = Mapping[str, Any]
Passage = tuple[str, str]
"""A label and a text, such as a prompt or a diagnostic."""


class Entry(NamedTuple):
    step: str
    kind: str
    """A kind of call, or rejected, verdict, score, artifact or case."""
    title: str
    tone: str = ""
    """A status, or "" for neutral."""
    notes: Sequence[str] = ()
    asked: Sequence[Passage] = ()
    answered: Sequence[Passage] = ()
    parameters: str = ""
    """What a model was sent besides the messages, as JSON."""

    @property
    def heading(self) -> str:
        return f"{self.kind} {self.title}" + (f" ({', '.join(self.notes)})" if self.notes else "")

    @property
    def passages(self) -> list[Passage]:
        return [*self.asked, *self.answered]


def entry(row: Row) -> Entry:
    step, name, status = row["step"], row["name"], row["status"]
    named = " ".join([name or "", *(f"{key}={value}" for key, value in (row["dimensions"] or {}).items())])
    message = [("", row["message"])] if row["message"] else []
    match row["type"]:
        case "CallFinished":
            asked, parameters = _request(row)
            return Entry(step, row["kind"], name, "", list(_circumstances(row)), asked, list(_answer(row)), parameters)
        case "CallFailed":
            asked, parameters = _request(row)
            return Entry(step, row["kind"], f"{name}: {status}", status, (), asked, message, parameters)
        case "AttemptFailed":
            title = f"{name}: attempt {row['attempt']} got no answer"
            return Entry(step, row["kind"], title, "blocked", answered=message)
        case "OutputRejected":
            return Entry(step, "rejected", f"by {row['decided_by']}", "failed", answered=message)
        case "VerdictRecorded":
            by = f", decided by {row['decided_by']}" if row["decided_by"] else ""
            sides = [(side, row[side]) for side in ("expected", "actual") if row[side] is not None]
            return Entry(step, "verdict", f"{named}: {status.replace('_', ' ')}{by}", status, answered=sides + message)
        case "ScoreRecorded":
            return Entry(step, "score", f"{named} = {row['value']:.12g}")
        case "ArtifactProduced":
            return Entry(step, "artifact", named, answered=[("", row["content"])])
    return Entry(step, "case", status, status, answered=message)


def _circumstances(row: Row) -> Iterator[str]:
    if row["prompt"]:
        yield row["prompt"]
    yield "live" if row["source"] == "live" else "from the recording"
    if row["duration_ms"] is not None:
        yield f"{row['duration_ms']:.0f} ms"
    if row["prompt_tokens"] is not None and row["completion_tokens"] is not None:
        yield f"{row['prompt_tokens']} + {row['completion_tokens']} tokens"


def _object(body: str) -> dict[str, Any]:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _are_objects(items: Any) -> bool:
    """An imported call can hold any body. One of another shape is shown as it is."""
    return isinstance(items, list) and bool(items) and all(isinstance(item, dict) for item in items)


def _request(row: Row) -> tuple[list[Passage], str]:
    body = row["request"]
    if body is None:
        return [], ""
    request = _object(body) if row["kind"] in ("chat", "exec") else {}
    if row["kind"] == "chat" and _are_objects(request.get("messages")):
        messages = request.pop("messages")
        said = [(str(each.get("role")), cell_text(each.get("content") or each.get("tool_calls"))) for each in messages]
        return said, cell_text(request)
    if row["kind"] == "exec" and "args" in request:
        command = shlex.join([row["name"], *map(cell_text, request["args"])])
        files = [(name, cell_text(content)) for name, content in request.get("files", {}).items()]
        stdin = [("stdin", cell_text(request["stdin"]))] if "stdin" in request else []
        return [("run", command), *files, *stdin], ""
    target = [("to", row["target"])] if row["kind"] == "http" and row["target"] else []
    return target + [("request", body)] * bool(body), ""


def _answer(row: Row) -> Iterator[Passage]:
    response = _object(row["response"]) if row["kind"] in ("chat", "exec") else {}
    choices: Any = response.get("choices")
    if row["kind"] == "chat" and _are_objects(choices) and _are_objects([each.get("message") for each in choices]):
        for choice in choices:
            yield from _reply(choice["message"], choice.get("finish_reason"))
    elif row["kind"] == "exec" and "exit_code" in response:
        yield "exit", "timed out" if response.get("timed_out") else str(response["exit_code"])
        yield from ((stream, response[stream]) for stream in ("stdout", "stderr") if response.get(stream, "").strip())
    elif row["kind"] == "call":
        yield "result" if row["status_code"] < 400 else "raised", row["response"]
    else:
        yield f"response {row['status_code']}", row["response"]


def _reply(message: Mapping[str, Any], finish_reason: object) -> Iterator[Passage]:
    for field in ("reasoning", "reasoning_content", "refusal", "tool_calls"):
        if message.get(field):
            yield field, cell_text(message[field])
    content = cell_text(message.get("content"))
    fields = _object(content) if "\\n" in content else {}
    # A script inside JSON is unreadable as one line of escapes.
    if any(isinstance(value, str) and "\n" in value for value in fields.values()):
        yield from ((f"reply.{name}", cell_text(value)) for name, value in fields.items())
    elif content or not message.get("tool_calls"):
        yield "reply", content
    if finish_reason not in (None, "stop", "tool_calls"):
        yield "ended by", cell_text(finish_reason)

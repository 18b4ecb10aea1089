"""Reads rows of the `timeline` view as a transcript: a heading for each event, and the texts under it."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from harness.encoding import MALFORMED, counted
from harness.results.text import cell_text
from harness.results.tool_results import CALL, call_keys, with_numbered_calls, with_numbered_results
from harness.run.mismatch import invisible_difference
from harness.services.protocols import CHAT, STORED_AS
from harness.services.protocols.base import Passage, called

Row = Mapping[str, Any]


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


class _Answered(NamedTuple):
    passages: Sequence[Passage] = ()
    call_keys: list[str] = []


def entries(rows: Iterable[Row], step: str = "") -> Iterator[Entry]:
    """The events of one case in one run, or those in one step. Calls keep the numbers by which a fork names them.

    Rows that are only a part of their case must each have a `call_number`.
    """
    conversations, calls = _Conversations(), 0
    for row in rows:
        is_a_call = row["type"] == "CallFinished"
        calls += is_a_call
        if not is_in_step(row, step):
            continue
        shown = entry(row)
        if is_a_call:
            shown = shown._replace(notes=[f"call {row.get('call_number', calls)}", *shown.notes])
        yield conversations.turn(row, shown) if row["kind"] == "chat" and shown.asked else shown


def is_in_step(row: Row, step: str) -> bool:
    """Every event is in the step "", and a step holds those nested in it."""
    return not step or f"{row['step']}/".startswith(f"{step}/")


class _Conversations:
    """Follows a case's conversations, so that each turn shows only the messages that are new."""

    def __init__(self) -> None:
        self._answers: dict[int, _Answered] = {}
        """By a hash of the messages that were answered."""
        self._latest = _Answered()

    def turn(self, row: Row, shown: Entry) -> Entry:
        asked, answered = shown.asked, shown.answered
        beginnings = list(accumulate(asked, lambda before, passage: hash((before, passage)), initial=0))
        earlier = next((size for size in range(len(asked) - 1, 0, -1) if beginnings[size] in self._answers), 0)
        follows = self._answers[beginnings[earlier]] if earlier else self._latest
        if len(follows.call_keys) > 1:
            asked = with_numbered_results(asked, _messages(row, shown), follows.call_keys)
        if earlier:
            said = {text.strip() for _, text in follows.passages} | {""}
            while earlier < len(asked) - 1 and _repeats(shown.asked[earlier], said):
                earlier += 1
            asked = [("", f"({counted(earlier, 'earlier message')}, as above)"), *asked[earlier:]]
        keys = call_keys(row["tool_calls"])
        self._answers[beginnings[-1]] = _Answered(answered, keys)
        if row["type"] == "CallFinished":
            self._latest = self._answers[beginnings[-1]]
        return shown._replace(asked=asked, answered=with_numbered_calls(answered) if len(keys) > 1 else answered)


def _messages(row: Row, shown: Entry) -> list[object]:
    """A request's JSON without its parameters, in which the declarations of tools name them too."""
    parameters = _object(shown.parameters)
    return [value for field, value in _object(row["request"]).items() if field not in parameters]


def _repeats(passage: Passage, said: set[str]) -> bool:
    """Clients space a tool call's arguments in their own way when they send it back."""
    label, text = passage
    if label == CALL:
        return "".join(text.split()) in {"".join(each.split()) for each in said}
    return label in ("assistant", "reasoning") and text.strip() in said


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
            if status == "failed" and (unseen := invisible_difference(row["expected"], row["actual"])):
                sides.append(("", unseen))
            return Entry(step, "verdict", f"{named}: {status.replace('_', ' ')}{by}", status, answered=sides + message)
        case "ScoreRecorded":
            return Entry(step, "score", f"{named} = {row['value']:.12g}")
        case "ArtifactProduced":
            return Entry(step, "artifact", named, answered=[("", row["content"])])
    return Entry(step, "case", status, status, answered=message)


def _circumstances(row: Row) -> Iterator[str]:
    if row["prompt"]:
        yield row["prompt"]
    yield {"live": "live", "override": "overridden"}.get(row["source"], "from the recording")
    if row["duration_ms"] is not None:
        yield f"{row['duration_ms']:.0f} ms"
    if row["prompt_tokens"] is not None and row["completion_tokens"] is not None:
        yield f"{row['prompt_tokens']} + {row['completion_tokens']} tokens"


def _object(body: str) -> dict[str, Any]:
    try:
        value = json.loads(body)
    except ValueError, RecursionError:
        return {}
    return value if isinstance(value, dict) else {}


def _conversation(target: str | None, request: dict[str, Any]) -> tuple[list[Passage], str] | None:
    """None for a body of another shape, which an imported call can hold. That is shown as it is."""
    # A call that got no answer in format 1 has no target, and was in Chat Completions.
    protocol = STORED_AS.get(("chat", target or CHAT.target), CHAT)
    try:
        passages, parameters = protocol.conversation(request)
    except MALFORMED:
        return None
    return [(label, cell_text(text)) for label, text in passages], cell_text(parameters)


def _request(row: Row) -> tuple[list[Passage], str]:
    body = row["request"]
    if body is None:
        return [], ""
    request = _object(body) if row["kind"] in ("chat", "exec") else {}
    if row["kind"] == "chat" and (conversation := _conversation(row["target"], request)):
        return conversation
    if row["kind"] == "exec" and "args" in request:
        command = shlex.join([row["name"], *map(cell_text, request["args"])])
        files = [(name, cell_text(content)) for name, content in request.get("files", {}).items()]
        stdin = [("stdin", cell_text(request["stdin"]))] if "stdin" in request else []
        return [("run", command), *files, *stdin], ""
    target = [("to", row["target"])] if row["kind"] == "http" and row["target"] else []
    return [*target, ("request", body)] if body else target, ""


def _answer(row: Row) -> Iterator[Passage]:
    response = _object(row["response"]) if row["kind"] == "exec" else {}
    if row["kind"] == "chat" and row["text"] is not None:
        yield from _reply(row)
    elif row["kind"] == "exec" and "exit_code" in response:
        yield "exit", "timed out" if response.get("timed_out") else str(response["exit_code"])
        yield from ((stream, response[stream]) for stream in ("stdout", "stderr") if response.get(stream, "").strip())
    elif row["kind"] == "call":
        yield "result" if row["status_code"] < 400 else "raised", row["response"]
    else:
        yield f"response {row['status_code']}", row["response"]


def _reply(row: Row) -> Iterator[Passage]:
    yield from ((field, row[field]) for field in ("reasoning", "refusal") if row[field])
    if row["text"] or not row["tool_calls"]:
        yield from _reply_text(row["text"])
    yield from (called(call["name"], call["arguments"]) for call in row["tool_calls"] or ())
    if row["finish_reason"] not in (None, "stop", "tool_calls"):
        yield "ended by", row["finish_reason"]
    for text in row["alternatives"] or ():
        yield from _reply_text(text)


def _reply_text(text: str) -> Iterator[Passage]:
    fields = _object(text) if "\\n" in text else {}
    # A script inside JSON is unreadable as one line of escapes.
    if any(isinstance(value, str) and "\n" in value for value in fields.values()):
        yield from ((f"reply.{name}", cell_text(value)) for name, value in fields.items())
    else:
        yield "reply", text

"""A fork replays one case up to a call, and goes on from there with other answers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness.encoding import MALFORMED, Json, counted, dumps, loads
from harness.errors import HarnessError, InputError
from harness.services.protocols import STORED_AS
from harness.services.protocols.base import Answer, Protocol, Usage
from harness.services.service import Call, Request, Response
from harness.services.web import BASE64
from harness.storage.cassette import Cassette
from harness.tables import read_text

OVERRIDDEN = "an override, not a service"


class Fork(NamedTuple):
    case_id: str
    live_from: int | None
    overrides: dict[int, Call]
    """By the number that `harness show` gives the call."""


class Forking:
    """How far one case has come. Shared work is replayed whole."""

    def __init__(self, fork: Fork, case_id: str) -> None:
        is_forked = case_id == fork.case_id
        self._live_from = fork.live_from if is_forked else None
        self._overrides = dict(fork.overrides) if is_forked else {}
        self._calls = 0
        self.has_begun = False
        """From then on, a call that the cassette lacks goes live."""

    def count(self, recorded_as: int | None) -> int:
        """A call's number: the recorded one, whichever of the case's tasks got there first."""
        self._calls += 1
        number = recorded_as or self._calls
        self.has_begun = self.has_begun or self.is_live(number)
        return number

    def is_live(self, number: int) -> bool:
        return self._live_from is not None and number >= self._live_from

    def override(self, number: int, request: Request) -> Response | None:
        """None if the call now goes to another service, which the answer would not suit."""
        call = self._overrides.get(number)
        if call is None or (call.request.kind, call.request.service) != (request.kind, request.service):
            return None
        return self._overrides.pop(number).response

    def unused(self) -> str | None:
        if not self._overrides:
            return None
        return f"Call {min(self._overrides)} was not made as it was recorded, so its override was never used."


def plan_fork(
    cassette: Cassette, only: Sequence[str], live_from: int | None, overrides: Mapping[int, int | str | Path]
) -> Fork:
    ids = set(only) or {case_id for case_id, _ in cassette.own_cases()}
    if len(ids) != 1:
        raise HarnessError("A fork is of one case. Name it with --only.")
    [case_id] = ids
    if cassette.header.recipe.repeat > 1:
        raise HarnessError(f"{cassette.path} holds several repeats of each case, whose calls are numbered apart.")
    if (found := cassette.case((case_id, 0))) is None:
        raise HarnessError(f"{cassette.path} does not hold the case {case_id!r}.")
    calls = found.calls
    for number in [*overrides, *([] if live_from is None else [live_from])]:
        # Going live after the last call lets a case that has grown go on.
        last = len(calls) if number in overrides else len(calls) + 1
        if not 1 <= number <= last:
            raise HarnessError(f"The case {case_id!r} has {counted(len(calls), 'call')}, so none is number {number}.")
    answers = {}
    for number, given in overrides.items():
        answers[number] = calls[number - 1]._replace(response=_in_place_of(calls[number - 1], given))
    return Fork(case_id, live_from, answers)


def _in_place_of(call: Call, given: int | str | Path) -> Response:
    if isinstance(given, int):
        return _with_status(call, given)
    kind, text = call.request.kind, read_text(Path(given))
    if protocol := STORED_AS.get((kind, call.request.target)):
        return Response(200, _as_reply(protocol, text, given))
    if kind == "exec":
        return Response(200, dumps({"exit_code": 0, "stdout": text, "stderr": ""}))
    if kind == "call":
        return Response(200, dumps(_json_or_text(text)))
    recorded = call.response.headers
    return Response(200, text, recorded and {name: recorded[name] for name in recorded if name != BASE64})


def _with_status(call: Call, status: int) -> Response:
    if call.request.kind == "exec":
        return Response(200, dumps({"exit_code": status, "stdout": "", "stderr": ""}))
    lowest = 200 if call.request.kind == "http" else 400
    if not lowest <= status <= 599:
        raise HarnessError(f"--override: a {call.request.kind} call takes a status from {lowest} to 599, or a file.")
    message = f"Overridden with the status {status}."
    if call.request.kind == "call":
        return Response(500, dumps({"error": "RuntimeError", "message": message}))
    return Response(status, dumps({"error": {"message": message}}))


def _as_reply(protocol: Protocol, text: str, file: str | Path) -> str:
    """The file is a whole reply if it reads as one, and otherwise what the model says."""
    whole = _json_or_text(text)
    try:
        if protocol.kind != "chat" or (isinstance(whole, dict) and _has_a_replys_shape(protocol, whole)):
            protocol.answer(whole)
            return dumps(whole)
    except MALFORMED:
        raise InputError(f"{file} is not a whole reply in the protocol {protocol.name}.") from None
    return dumps(protocol.reply(Answer(text.removesuffix("\n"), "", "", (), "stop", "override", Usage())))


def _has_a_replys_shape(protocol: Protocol, whole: Json) -> bool:
    said = whole.get(protocol.reply_field)
    return isinstance(said, list) and any(isinstance(item, dict) for item in said)


def _json_or_text(text: str) -> Any:
    try:
        return loads(text)
    except ValueError:
        return text.removesuffix("\n")

"""The layout of a cassette, and the way between its lines and a case's events.

{"version":1,"metadata":{
"harness":{...the header...},
"cases":[
{...one case a line: its status, verdicts, scores and artifacts...}
]},"interactions":[
{...one call a line...}
]}
"""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from pydantic_core import to_json

from harness.encoding import text_hash
from harness.events import (
    CASSETTE_FORMAT,
    ArtifactProduced,
    CallFinished,
    CaseEvent,
    CaseFinished,
    Facts,
    Frozen,
    Origin,
    Recipe,
    Status,
)
from harness.services.service import Call, Request, Response

OPENING = b'{"version":1,"metadata":{'
HEADER = b'"harness":'
CASES = b'"cases":['
INTERACTIONS = b']},"interactions":['
CLOSING = b"]}"
SEPARATOR = b",\n"

IMPORTED = "imported"
"""The suite of a run that was read from another project's cassette."""

CaseKey = tuple[str, int]
"""A case's id and repeat."""

_JSON = {"content-type": ["application/json"]}
_IMPLIED = {"case_id", "repeat", "position", "content_hash"}


class Header(Frozen):
    format: int = CASSETTE_FORMAT
    status: Status = "passed"
    digest: str = ""
    recipe: Recipe
    origin: Origin
    services: dict[str, Facts] = {}
    parts: list[str] = []
    """Further files, in `parts_folder`, when one would be too large for a git host."""


def parts_folder(cassette: Path) -> Path:
    return cassette.with_suffix(".parts")


class CaseLines(NamedTuple):
    """One case as it stands in a cassette."""

    key: CaseKey
    status: Status
    digest: str
    case: bytes
    interactions: bytes


class _InteractionLines:
    """A vcrpy serializer that writes one interaction a line."""

    @staticmethod
    def serialize(cassette: dict[str, Any]) -> bytes:
        return SEPARATOR.join(map(to_json, cassette["interactions"]))


def case_lines(finished: CaseFinished, events: Iterable[CaseEvent]) -> CaseLines:
    calls: list[Call] = []
    findings = []
    for event in sorted(events, key=attrgetter("position")):
        if isinstance(event, CallFinished):
            calls.append(Call.of(event))
        else:
            fields = event.model_dump(mode="json", exclude=_IMPLIED, exclude_defaults=True)
            findings.append({"type": event.type, "after_calls": len(calls), **fields})
    key = (finished.case_id, finished.repeat)
    case = {"id": key[0], "repeat": key[1], "status": finished.status, "digest": finished.outcome_hash}
    if finished.message:
        case["message"] = finished.message
    line = to_json(case | {"findings": findings})
    return CaseLines(key, finished.status, finished.outcome_hash, line, interaction_lines(key, calls))


def interaction_lines(key: CaseKey, calls: Sequence[Call]) -> bytes:
    # Only writing needs vcrpy, whose import costs a small replay a third of its time.
    from vcr.request import Request as VcrRequest
    from vcr.serialize import serialize

    steps_with_twins = {call.step for call in calls if call.occurrence}
    requests, responses = [], []
    for call in calls:
        kind, host = call.request.kind, quote(call.request.service, safe="")
        method, _, path = call.request.target.partition(" ")
        uri = f"{kind}://{host}{path}" if kind in ("exec", "call") else f"http://{host}.invalid{path}"
        requests.append(VcrRequest(method, uri, call.request.body, {}))
        place = {"case": key[0], "repeat": key[1], "step": call.step, "kind": kind, "occurrence": call.occurrence}
        if call.branch and (call.fresh or call.step in steps_with_twins):
            place["branch"] = call.branch
        if call.prompt:
            place["prompt"] = call.prompt
        # A host that tells nothing apart is left out, so that a new one changes no line.
        if call.request.origin and (kind == "call" or call.fresh or call.step in steps_with_twins):
            place["origin"] = call.request.origin
        if call.identity_hash:
            place["identity"] = call.identity_hash
        if call.fresh:
            place["fresh"] = call.fresh
        if call.cost is not None:
            place["cost"] = call.cost
        if call.latency_ms is not None:
            place["ms"] = call.latency_ms
        status, text, headers = call.response.status, call.response.body, call.response.headers
        responses.append(
            {
                "harness": place,
                "status": {"code": status, "message": ""},
                "headers": _JSON if headers is None else {name: [headers[name]] for name in sorted(headers)},
                "body": {"string": text},
            }
        )
    lines: bytes = serialize({"requests": requests, "responses": responses}, _InteractionLines)
    return lines


def interaction_key(interaction: dict[str, Any]) -> CaseKey:
    place = interaction["response"]["harness"]
    return place["case"], place["repeat"]


def read_call(interaction: dict[str, Any]) -> Call:
    """Raises LookupError, TypeError or AttributeError for anything but one of our interactions."""
    request, response = interaction["request"], interaction["response"]
    place = response["harness"]
    host, _, path = request["uri"].partition("://")[2].partition("/")
    service = unquote(host.removesuffix(".invalid"))
    given = response["headers"]
    headers = None if given == _JSON else {name: values[0] for name, values in given.items()}
    status, body, asked = response["status"]["code"], response["body"]["string"], request["body"] or ""
    if not (type(status) is type(place["occurrence"]) is int and type(body) is type(asked) is str):
        raise TypeError("a status, occurrence or body has the wrong type")
    return Call(
        place["step"],
        place["occurrence"],
        Request(place["kind"], service, f"{request['method']} /{path}", asked, origin=place.get("origin")),
        Response(status, body, headers),
        place.get("branch"),
        place.get("prompt"),
        place.get("identity"),
        place.get("fresh"),
        place.get("cost"),
        place.get("ms"),
    )


def in_order(case: dict[str, Any], calls: Sequence[Call]) -> Iterator[Call | dict[str, Any]]:
    """A case's calls and the fields of its findings, as they happened."""
    done = 0
    for finding in case["findings"]:
        yield from calls[done : finding["after_calls"]]
        done = max(done, finding["after_calls"])
        if finding["type"] == ArtifactProduced.__name__:
            finding = finding | {"content_hash": text_hash(finding["content"])}
        yield finding
    yield from calls[done:]

"""What a cassette holds, and the way between its lines and a case's events. `layout` arranges those in a file."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from pydantic import TypeAdapter
from pydantic_core import to_json

from harness.encoding import dumps, text_hash
from harness.events import (
    CASSETTE_FORMAT,
    ArtifactProduced,
    CallFinished,
    CaseEvent,
    CaseFinished,
    Facts,
    Finding,
    Frozen,
    Origin,
    Recipe,
    Status,
    TaggedFinding,
    case_digest,
    position,
)
from harness.services.service import Call, Request, Response

SEPARATOR = b",\n"

IMPORTED = "imported"
"""The suite of a run that was read from another project's cassette."""

CaseKey = tuple[str, int]
"""A case's id and repeat."""

_NAMED = 20
_LATENCY = re.compile(rb',"ms":\d+')
_JSON = {"content-type": ["application/json"]}
_IMPLIED = {"case_id", "repeat", "position", "content_hash"}


class Header(Frozen):
    """The status, digest and origin follow from the cases. A file leaves them out, or no two branches would merge."""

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


class Stamp(Frozen):
    """How one case was recorded. It stays with the case, so that a merge cannot pass two runs off as one."""

    origin: Origin
    setup: str
    services: dict[str, Facts]
    """Those that answered it."""

    def outdated_services(self, header: Header) -> dict[str, str]:
        """How each differs from what the header says of it."""
        return {
            name: f"the {fact} {facts[fact]!r} of {name}, not {now!r}"
            for name, facts in self.services.items()
            for fact in ("version", "dialect", "model")
            if fact in facts and (now := header.services.get(name, {}).get(fact)) not in (None, facts[fact])
        }

    def difference_from(self, header: Header) -> str | None:
        other_setup = None if self.setup == setup_of(header.recipe) else "another --seed, --repeat or --set"
        return next(iter(self.outdated_services(header).values()), other_setup)


def setup_of(recipe: Recipe) -> str:
    return text_hash(dumps([recipe.seed, recipe.repeat, recipe.settings], sort_keys=True))[:8]


def stamp_of(header: Header, services: Iterable[str], origin: Origin | None = None) -> Stamp:
    facts = {name: header.services[name] for name in sorted(services) if name in header.services}
    return Stamp(origin=origin or header.origin, setup=setup_of(header.recipe), services=facts)


def named_cases(keys: Iterable[CaseKey]) -> str:
    """Such as "cases a, b were"."""
    ids = sorted({case_id for case_id, _ in keys})
    more = f" and {len(ids) - _NAMED} more" if len(ids) > _NAMED else ""
    return f"cases {', '.join(ids[:_NAMED])}{more} were" if ids[1:] else f"case {ids[0]} was"


class CaseLines(NamedTuple):
    """One case in full, as JSON: its findings on one line, and its calls on one each."""

    key: CaseKey
    status: Status
    digest: str
    case: bytes
    interactions: bytes
    services: frozenset[str]
    """The names under which a header may describe what answered it."""
    stamp: Stamp | None = None
    """None for a case of the run that is being written."""


def untimed(case: CaseLines) -> tuple[bytes, bytes]:
    return case.case, _LATENCY.sub(b"", case.interactions)


class _InteractionLines:
    """A vcrpy serializer that writes one interaction a line."""

    @staticmethod
    def serialize(cassette: dict[str, Any]) -> bytes:
        return SEPARATOR.join(map(to_json, cassette["interactions"]))


def case_lines(finished: CaseFinished, events: Iterable[CaseEvent]) -> CaseLines:
    calls: list[Call] = []
    findings = []
    services: set[str] = set()
    for event in sorted(events, key=attrgetter("position")):
        if isinstance(event, CallFinished):
            calls.append(Call.of(event))
            services.update((event.name, f"{event.name}/{event.model}"))
        else:
            fields = event.model_dump(mode="json", exclude=_IMPLIED, exclude_defaults=True)
            findings.append({"type": event.type, "after_calls": len(calls), **fields})
    key = (finished.case_id, finished.repeat)
    case = {"id": key[0], "repeat": key[1], "status": finished.status, "digest": finished.outcome_hash}
    if finished.message:
        case["message"] = finished.message
    line = to_json(case | {"findings": findings})
    interactions = interaction_lines(key, calls)
    return CaseLines(key, finished.status, finished.outcome_hash, line, interactions, frozenset(services))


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
    service, target = _service_and_target(request["method"], request["uri"])
    given = response["headers"]
    headers = None if given == _JSON else {name: values[0] for name, values in given.items()}
    status, body, asked = response["status"]["code"], response["body"]["string"], request["body"] or ""
    if not (type(status) is type(place["occurrence"]) is int and type(body) is type(asked) is str):
        raise TypeError("a status, occurrence or body has the wrong type")
    return Call(
        place["step"],
        place["occurrence"],
        Request(place["kind"], service, target, asked, origin=place.get("origin")),
        Response(status, body, headers),
        place.get("branch"),
        place.get("prompt"),
        place.get("identity"),
        place.get("fresh"),
        place.get("cost"),
        place.get("ms"),
    )


@functools.lru_cache(maxsize=1024)
def _service_and_target(method: str, uri: str) -> tuple[str, str]:
    host, _, path = uri.partition("://")[2].partition("/")
    return unquote(host.removesuffix(".invalid")), f"{method} /{path}"


def _in_order(case: dict[str, Any], calls: Sequence[Call]) -> Iterator[Call | dict[str, Any]]:
    """A case's calls and the fields of its findings, as they happened."""
    done = 0
    for finding in case["findings"]:
        yield from calls[done : finding["after_calls"]]
        done = max(done, finding["after_calls"])
        if finding["type"] == ArtifactProduced.__name__:
            finding = finding | {"content_hash": text_hash(finding["content"])}
        yield finding
    yield from calls[done:]


def case_events(key: CaseKey, case: dict[str, Any], calls: list[Call]) -> tuple[list[CaseEvent], CaseFinished]:
    """From a case's line and its calls. Its digest is computed afresh."""
    case_id, repeat = key
    events: list[CaseEvent] = []
    for number, item in enumerate(_in_order(case, calls), 1):
        if isinstance(item, Call):
            events.append(item.event(case_id, repeat, position(number), "recording"))
        else:
            where = {"case_id": case_id, "repeat": repeat, "position": position(number)}
            events.append(_findings().validate_python(item | where))
    digest = case_digest(case_id, repeat, case["status"], events)
    ending = {"status": case["status"], "message": case.get("message"), "outcome_hash": digest}
    return events, CaseFinished(case_id=case_id, repeat=repeat, **ending)


@functools.cache
def _findings() -> TypeAdapter[Finding]:
    return TypeAdapter(TaggedFinding)

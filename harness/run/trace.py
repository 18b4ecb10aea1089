"""Another project's cassette as a replay's recording.

It knows no cases, steps or aliases, so a run's cases draw on it together. Each of its calls still answers once.
"""

import contextlib
import json
import re
import threading
from collections.abc import Iterator
from datetime import UTC
from pathlib import Path

from harness.encoding import counted, dumps
from harness.errors import CassetteError
from harness.events import CaseFinished, RunStarted
from harness.run import times
from harness.run.matching import Asked, RecordedCase
from harness.run.renaming import Renaming, text_of, uuids_in, values_in
from harness.services.model import ModelRequest
from harness.services.secrets import Secrets
from harness.services.service import Call, Request
from harness.services.web import origin_of, without_key_fields
from harness.storage.cassette import Cassette, ForeignCassette, StoredCase
from harness.storage.format import IMPORTED, CaseKey, Header, case_lines
from harness.storage.importing import opened_as

_AROUND = 3600
"""Seconds. A trace says when it was made, but not when its program read the clock."""
_MASKED_PARAMETER = re.compile(r"[^?&=]+=%5Bredacted[^&]*&?")


def open_for_replay(path: Path, suite: str) -> Cassette:
    """One of ours, in JSON or exported as YAML, or another project's."""
    if not path.name.lower().endswith((".yaml", ".yml", ".gz")) or not path.is_file():
        with contextlib.suppress(ForeignCassette):
            return _as_it_serves(Cassette(path), suite)
    return _as_it_serves(opened_as(path, lambda: _in_our_layout(path)), suite)


def _in_our_layout(path: Path) -> bytes:
    from harness.storage.foreign import ForeignRun
    from harness.storage.stock_yaml import as_json, read_document

    match document := read_document(path):
        case {"metadata": {"harness": _}}:
            return as_json(document).encode()
    run = ForeignRun(path, document)
    started, *_, finished, _ = run.events(None)
    assert isinstance(started, RunStarted) and isinstance(finished, CaseFinished)
    lines = case_lines(finished, run.calls)
    header = Header(format=1, recipe=started.data.recipe, origin=started.data.origin).model_dump_json().encode()
    metadata = b'{"harness":%b,"cases":[%b]}' % (header, lines.case)
    return b'{"version":1,"metadata":%b,"interactions":[%b]}' % (metadata, lines.interactions)


def _as_it_serves(cassette: Cassette, suite: str) -> Cassette:
    recipe = cassette.header.recipe
    if (recipe.suite, recipe.suite_path) != (IMPORTED, ""):
        return cassette
    with cassette:
        return Trace(cassette, suite)


class Trace(Cassette):
    """It holds no case of the suite's, so its calls are taken from `held`."""

    def __init__(self, imported: Cassette, suite: str) -> None:
        if not imported.calls:
            raise CassetteError(f"The cassette {imported.path} holds no call.")
        recipe = imported.header.recipe.model_copy(update={"suite": suite})
        self.path, self.calls = imported.path, imported.calls
        self.header = imported.header.model_copy(update={"recipe": recipe, "services": {}})
        self.mutex = threading.Lock()
        calls = [call for key in imported for call in imported.calls_of(key)]
        made_at = imported.header.origin.started_at.replace(tzinfo=UTC).timestamp()
        self.held = RecordedCase(StoredCase("passed", "", list(_comparable_calls(calls, made_at))), Secrets())

    def __iter__(self) -> Iterator[CaseKey]:
        return iter(())

    def __len__(self) -> int:
        return self.calls

    def case(self, key: CaseKey) -> None:
        return None

    def close(self) -> None:
        pass

    def unasked(self) -> str | None:
        if not (left := list(self.held.unused.values())):
            return None
        first = f"call {self.held.number_of(left[0])}, {left[0].request.target}"
        return f"Nothing asked for {counted(len(left), 'call')} of {self.path.name}. The first is {first}."


def comparable(asked: Asked) -> Asked:
    """As the code's own client wrote it, without the seed that an endpoint adds."""
    request = asked.request
    if (written := getattr(request.outgoing, "written", None)) and (as_written := ModelRequest.of(written)):
        request = Request(request.kind, "", request.target, dumps(without_key_fields(as_written.fields)))
    request = _comparable(request, asked.request.origin)
    return Asked("", "", -1, request, lambda _: request, asked.fresh or [])


def _comparable(request: Request, origin: str | None) -> Request:
    """Some projects store a body parsed, with its keys sorted, and leave a key out of a URL."""
    body = request.body
    with contextlib.suppress(ValueError, RecursionError):
        body = dumps(json.loads(body), sort_keys=True)
    return Request(
        request.kind, "the trace", _MASKED_PARAMETER.sub("", request.target).rstrip("?&"), body, origin=origin
    )


def _comparable_calls(calls: list[Call], made_at: float) -> Iterator[Call]:
    """Each with the values that were fresh, as far as that can be told afterwards."""
    answered: set[str] = set()
    renaming = Renaming([], answered.__contains__)
    for number, call in enumerate(calls):
        request = _comparable(call.request, origin_of(f"//{call.request.service}"))
        text, drawn = text_of(request.target, request.body), renaming.fresh(request)
        fresh = [
            value.text
            for value in values_in(renaming.splitter.split(text))
            if (
                times.reads_as(value.text, text, made_at, _AROUND, _AROUND)
                if value.kind == "time"
                else value.text in drawn
            )
        ]
        yield Call("", number, request, call.response, fresh=fresh)
        answered.update(uuids_in(call.response.body))

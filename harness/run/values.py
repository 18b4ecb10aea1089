"""Applies a case's renaming: its code sees this run's values, and its log keeps the recorded ones."""

import functools
from itertools import islice
from typing import TYPE_CHECKING, Any

from harness.encoding import text_hash
from harness.events import CallFailed, CallFinished, CaseEvent, ValueRenamed
from harness.run.matching import Asked, RecordedCase
from harness.run.misses import explain_miss
from harness.run.renaming import Renaming, uuids_in, written_uuids
from harness.run.trace import Trace, comparable
from harness.services.service import Call, Request, Response

if TYPE_CHECKING:
    from harness.run.case import Case

_TEXT_FIELDS = ("expected", "actual", "content", "message")


class RenamedValues:
    def __init__(self, case: Case) -> None:
        self.renaming = Renaming(case.run.volatile, self._is_known)
        self._case = case
        self._answered: set[str] = set()
        self._events_read = 0

    def take(self, held: RecordedCase, asked: Asked) -> Call | None:
        case, pairs = self._case, self.renaming.pairs
        before = len(pairs)
        call = held.take_renamed(asked, self.renaming)
        for old, new in reversed(list(islice(reversed(pairs), len(pairs) - before))):
            where: dict[str, Any] = {"case_id": case.id, "repeat": case.repeat, "step": asked.step}
            case.run.journal.append(ValueRenamed(**where, name=old.kind, expected=old.text, actual=new.text))
            case.run.result.renamed[old.kind] += 1
        return call

    def take_from_trace(self, trace: Trace, asked: Asked) -> Call | None:
        """Logged as this case asked it, so that an export of the run is a cassette of the suite's own."""
        with trace.mutex:
            found = self.take(trace.held, self._for_a_trace(asked))
        if found is None:
            return None
        request = asked.request
        target, body = map(self.renaming.as_recorded, (request.target, request.body))
        recorded = Request(request.kind, request.service, target, body, origin=request.origin)
        return Call(asked.step, asked.occurrence, recorded, found.response, fresh=found.fresh or None)

    def _for_a_trace(self, asked: Asked) -> Asked:
        plain = comparable(asked)
        plain.request.body = self._case.run.secrets.mask(plain.request.body)
        return plain

    def explain_miss(self, asked: Asked) -> str:
        held = self._case.recorded
        if isinstance(trace := self._case.run.plan.cassette, Trace):
            held, asked = trace.held, self._for_a_trace(asked)
        unused = held.unused.values() if held else ()
        return explain_miss(asked.step, asked.request, unused, self.renaming, self._data)

    def with_new_values(self, stored: Response) -> Response:
        if not self.renaming.pairs:
            return stored
        renamed = self.renaming.renamed
        headers = stored.headers and {name: renamed(value) for name, value in stored.headers.items()}
        return Response(stored.status, renamed(stored.body), headers)

    def with_recorded_ids(self, live: Call) -> Call:
        """A live call after recorded ones goes into the same cassette, where each id must have one name."""
        if not self.renaming.pairs:
            return live
        back = functools.partial(self.renaming.as_recorded, ids_only=True)
        request, response = live.request, live.response
        headers = response.headers and {name: back(value) for name, value in response.headers.items()}
        return live._replace(
            request=Request(
                request.kind, request.service, back(request.target), back(request.body), origin=request.origin
            ),
            response=Response(response.status, back(response.body), headers),
            fresh=live.fresh and [back(value) for value in live.fresh],
        )

    def with_recorded_values(self, event: CaseEvent) -> CaseEvent:
        """So that a replay has its recording's digest, and a diff of the two finds nothing."""
        if not self.renaming.pairs or isinstance(event, CallFinished | CallFailed):
            return event
        fields, recorded = vars(event), self._case.recorded
        changed: dict[str, Any] = {}
        for field in _TEXT_FIELDS:
            if fields.get(field):
                like = recorded.texts_found.get((fields.get("name"), field)) if recorded else None
                changed[field] = self.renaming.as_recorded(fields[field], like=like)
        if "content" in changed:
            changed["content_hash"] = text_hash(changed["content"])
        if dimensions := fields.get("dimensions"):
            changed["dimensions"] = {name: self.renaming.as_recorded(text) for name, text in dimensions.items()}
        return event.model_copy(update=changed)

    def _is_known(self, uuid: str) -> bool:
        run, events = self._case.run, self._case.events
        for event in events[self._events_read :]:
            if isinstance(event, CallFinished):
                self._answered |= uuids_in(f"{event.response} {event.headers}")
        self._events_read = len(events)
        return (
            uuid in self._answered or uuid in self._given or uuid in written_uuids(run.result.run_id, *run.plan.folders)
        )

    @functools.cached_property
    def _data(self) -> str:
        return repr([self._case.id, self._case.data, self._case.run.plan.recipe.settings])

    @functools.cached_property
    def _given(self) -> set[str]:
        return uuids_in(self._data)

"""Digests: equal digests mean the same run. Order, times, ids, hosts and attempts are left out."""

from collections.abc import Iterable

from harness.encoding import text_hash
from harness.events import ArtifactProduced, CallFinished, CaseEvent, ScoreRecorded, VerdictRecorded
from harness.status import Status


def case_digest(case_id: str, repeat: int, status: Status, events: Iterable[CaseEvent]) -> str:
    facts = []
    for event in events:
        if type(event) is CallFinished:
            facts.append(f"call {event.request_hash} {event.outcome_hash} {event.occurrence} {event.step}")
            continue
        if type(event) is VerdictRecorded:
            what = text_hash(event.status, *(_or_absent(event.expected, event.actual, event.decided_by)))
        elif type(event) is ScoreRecorded:
            what = repr(event.value)
        elif type(event) is ArtifactProduced:
            what = event.content_hash
        else:
            continue
        dimensions = (f"{name}={value}" for name, value in sorted((event.dimensions or {}).items()))
        facts.append("\x1e".join((event.type, what, event.name, *dimensions)))
    return text_hash(case_id, str(repeat), status, *sorted(facts))


def run_digest(case_digests: Iterable[str]) -> str:
    return text_hash(*sorted(case_digests))


def _or_absent(*texts: str | None) -> list[str]:
    return ["" if text is None else f"={text}" for text in texts]

"""Rebuilds a run from its cassette, with none of its suite's code."""

import contextlib
from collections.abc import Iterator
from datetime import UTC
from pathlib import Path

from pydantic import TypeAdapter

from harness.calls import Call
from harness.cassette.format import in_order
from harness.cassette.reader import DAMAGE, Cassette
from harness.errors import LogError
from harness.events import (
    SHARED,
    CaseEvent,
    CaseFinished,
    Event,
    Finding,
    RunFinished,
    RunInfo,
    RunStarted,
    ServiceIdentified,
    TaggedFinding,
    position,
)
from harness.log.journal import Journal, new_run_id
from harness.log.reading import Log
from harness.matching.digest import case_digest, run_digest
from harness.paths import relative
from harness.status import worst


def import_cassette(
    cassette: Cassette, store: Path, *, label: str | None = None, backdate: bool = False, ask_the_log: bool = True
) -> tuple[str, bool]:
    """Returns the run's id, and whether it is new to the log. It keeps its recorded id where that is free.

    With `backdate`, the run takes its place in the log by when it was recorded, so it does not become `latest`.
    """
    origin = cassette.header.origin
    run_id = new_run_id()
    # A log that is held cannot be asked, and a second copy does no harm.
    with contextlib.suppress(LogError):
        copies = _copies(store, origin.run_id) if ask_the_log else {}
        if origin.run_id not in copies:
            run_id = origin.run_id
        elif label is None:
            digest = next(event.outcome_hash for event in cassette_events(cassette) if isinstance(event, RunFinished))
            if same := next((copy for copy in copies if copies[copy] == digest), None):
                return same, False
    recorded_us = int(origin.started_at.replace(tzinfo=UTC).timestamp() * 1e6)
    write_journal(store, run_id, cassette_events(cassette, label), clock_us=recorded_us if backdate else None)
    return run_id, True


def write_journal(store: Path, run_id: str, events: Iterator[Event], *, clock_us: int | None = None) -> None:
    """Writes a whole run, or none of it."""
    journal = Journal(store, run_id, clock_us=clock_us)
    try:
        for event in events:
            journal.append(event)
        journal.flush()
        journal.check()
    except BaseException:
        journal.discard()
        raise
    journal.close()


def cassette_events(cassette: Cassette, label: str | None = None) -> Iterator[Event]:
    header = cassette.header
    findings: TypeAdapter[Finding] = TypeAdapter(TaggedFinding)
    yield RunStarted(
        data=RunInfo(
            mode="import",
            label=label or header.origin.label,
            cassette=relative(cassette.path),
            cases=sum(not case_id.startswith(SHARED) for case_id, _ in cassette),
            recipe=header.recipe,
            origin=header.origin,
        )
    )
    yield from (ServiceIdentified(name=name, data=facts) for name, facts in header.services.items())
    digests, statuses = [], set()
    for key in cassette:
        case_id, repeat = key
        found = cassette.case(key)
        assert found is not None
        case, calls = found
        events: list[CaseEvent] = []
        try:
            for number, item in enumerate(in_order(case, calls), 1):
                if isinstance(item, Call):
                    events.append(item.event(case_id, repeat, position(number), "recording"))
                else:
                    where = {"case_id": case_id, "repeat": repeat, "position": position(number)}
                    events.append(findings.validate_python(item | where))
            digests.append(case_digest(case_id, repeat, case["status"], events))
            finished = CaseFinished(
                case_id=case_id,
                repeat=repeat,
                status=case["status"],
                message=case.get("message"),
                outcome_hash=digests[-1],
            )
        except DAMAGE as error:
            raise cassette.damaged(key, error) from error
        statuses.add(finished.status)
        yield from events
        yield finished
    yield RunFinished(status=worst(statuses), outcome_hash=run_digest(digests))


def _copies(store: Path, run_id: str) -> dict[str, str | None]:
    """The digests of the run and of its imports, by id."""
    if not Log.exists(store):
        return {}
    with Log.open(store, patience=1) as log:
        sql = """
            SELECT run_id, outcome_hash
            FROM (SELECT run_id FROM events WHERE seq = 0 AND (data ->> '$.origin.run_id') = $run)
            LEFT JOIN (SELECT run_id, outcome_hash FROM events WHERE type = 'RunFinished') USING (run_id)
        """
        return dict(log.select(sql, {"run": run_id}).rows)

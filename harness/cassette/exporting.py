"""Writes runs from the log as cassettes."""

import json
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from harness.cassette.format import CaseKey, CaseLines, Header, case_lines
from harness.cassette.writer import CassetteWriter
from harness.errors import HarnessError
from harness.events import CaseEvent, CaseFinished, Facts
from harness.log.database import Connection, frugally, sql_file
from harness.log.reading import Log

# Cases that ran together have their bodies together, so each slice of some 40,000 events reads little of the log.
_SLICES = """
    SELECT to_json(list(case_id)) FROM (
        SELECT case_id, sum(count(*)) OVER (ORDER BY min(logged_at), case_id) // 40000 AS slice
        FROM events WHERE run_id IN (SELECT unnest($runs)) AND case_id <> '' GROUP BY case_id
    ) GROUP BY slice
"""


def export_run(log: Log, run_id: str, path: Path) -> Header:
    [(status, mode)] = log.select("SELECT status, mode FROM runs WHERE run_id = ?", [run_id]).rows
    if status in ("running", "interrupted"):
        raise HarnessError(
            f"Run {run_id} is {status}, so it has no cassette yet. `harness resume {run_id}` finishes it."
        )
    info = log.info(run_id)
    origin = info.origin if mode == "import" else info.origin.model_copy(update={"mode": mode})
    header = Header(recipe=info.recipe, origin=origin, services=services_of(log, [run_id]))

    def lines(_: CaseKey, events: list[Any]) -> CaseLines:
        *happened, finished = events
        return case_lines(finished, happened)

    return _write(log, [run_id], lines, header, path, paid=False)


def export_paid_calls(log: Log, chain: Sequence[str], path: Path) -> None:
    """What a chain of runs, oldest first, was answered live, whether or not the cases finished."""
    info = log.info(chain[-1])
    header = Header(recipe=info.recipe, origin=info.origin, services=services_of(log, chain))

    def lines(key: CaseKey, calls: list[Any]) -> CaseLines:
        return case_lines(CaseFinished(case_id=key[0], repeat=key[1], status="blocked", outcome_hash=""), calls)

    _write(log, chain, lines, header, path, paid=True)


def _write(
    log: Log,
    runs: Sequence[str],
    lines: Callable[[CaseKey, list[Any]], CaseLines],
    header: Header,
    path: Path,
    *,
    paid: bool,
) -> Header:
    events: TypeAdapter[Any] = TypeAdapter(Annotated[CaseEvent | CaseFinished, Field(discriminator="type")])

    def write(_: Connection) -> Header:
        with CassetteWriter(path) as writer:
            for (cases,) in log.select(_SLICES, {"runs": list(runs)}).rows:
                found = log.stream(sql_file("run_events.sql"), {"runs": list(runs), "cases": cases, "paid": paid})
                for key, rows in groupby(found, key=itemgetter("case_id", "repeat")):
                    writer.add(lines(key, [events.validate_python(row) for row in rows]))
            return writer.save(header)

    return frugally(log.connection.cursor, write)


def services_of(log: Log, runs: Sequence[str]) -> dict[str, Facts]:
    """A later run's facts win."""
    sql = """
        SELECT service, facts FROM services WHERE run_id IN (SELECT unnest($runs))
        ORDER BY service, list_position($runs, run_id)
    """
    return {name: json.loads(facts) for name, facts in log.select(sql, {"runs": list(runs)}).rows}

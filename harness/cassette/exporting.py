"""Writes runs from the log as cassettes."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from harness.cassette.format import CaseKey, Header, case_lines
from harness.cassette.writer import CassetteWriter
from harness.errors import HarnessError
from harness.events import CaseEvent, CaseFinished, Facts
from harness.log.database import sql_file
from harness.log.reading import Log


def export_run(log: Log, run_id: str, path: Path) -> Header:
    [(status, mode)] = log.select("SELECT status, mode FROM runs WHERE run_id = ?", [run_id]).rows
    if status in ("running", "interrupted"):
        raise HarnessError(
            f"Run {run_id} is {status}, so it has no cassette yet. `harness resume {run_id}` finishes it."
        )
    info = log.info(run_id)
    origin = info.origin if mode == "import" else info.origin.model_copy(update={"mode": mode})
    with CassetteWriter(path) as writer:
        for _, events in logged_cases(log, sql_file("run_events.sql"), {"run": run_id}):
            *happened, finished = events
            writer.add(case_lines(finished, happened))
        return writer.save(Header(recipe=info.recipe, origin=origin, services=services_of(log, [run_id])))


def export_paid_calls(log: Log, chain: Sequence[str], path: Path) -> None:
    """What a chain of runs, oldest first, was answered live, whether or not the cases finished."""
    info = log.info(chain[-1])
    with CassetteWriter(path) as writer:
        for (case_id, repeat), calls in logged_cases(log, sql_file("paid_calls.sql"), {"runs": list(chain)}):
            unfinished = CaseFinished(case_id=case_id, repeat=repeat, status="blocked", outcome_hash="")
            writer.add(case_lines(unfinished, calls))
        writer.save(Header(recipe=info.recipe, origin=info.origin, services=services_of(log, chain)))


def logged_cases(log: Log, sql: str, parameters: dict[str, Any]) -> Iterator[tuple[CaseKey, list[Any]]]:
    """Rows of `events` as events again, a case at a time."""
    events: TypeAdapter[Any] = TypeAdapter(Annotated[CaseEvent | CaseFinished, Field(discriminator="type")])
    for key, rows in groupby(log.stream(sql, parameters), key=lambda row: (row["case_id"], row["repeat"])):
        yield key, [events.validate_python(row) for row in rows]


def services_of(log: Log, runs: Sequence[str]) -> dict[str, Facts]:
    """A later run's facts win."""
    sql = """
        SELECT service, facts FROM services WHERE run_id IN (SELECT unnest($runs))
        ORDER BY service, list_position($runs, run_id)
    """
    return {name: json.loads(facts) for name, facts in log.select(sql, {"runs": list(runs)}).rows}

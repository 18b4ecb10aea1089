"""Writes runs from the log as cassettes, and what they produced as files."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from harness.encoding import text_hash
from harness.errors import HarnessError
from harness.events import CaseEvent, CaseFinished, Facts, Recipe, RunInfo
from harness.storage.database import Connection, frugally, sql_file
from harness.storage.format import CaseKey, CaseLines, Header, case_lines
from harness.storage.log import Log, in_batches
from harness.storage.writer import CassetteWriter, write_atomically

# Cases that ran together have their bodies together, so each slice of some 40,000 events reads little of the log.
_SLICES = """
    SELECT to_json(list(case_id)) FROM (
        SELECT case_id, sum(count(*)) OVER (ORDER BY min(logged_at), case_id) // 40000 AS slice
        FROM events WHERE run_id IN (SELECT unnest($runs)) AND case_id <> '' GROUP BY case_id
    ) GROUP BY slice
"""


SESSION = "pytest"
"""The suite of a pytest session's run, and of its tests' cassettes."""

UNRESUMABLE_MODES = ("replay", "import", "fork")


def way_to_finish(run_id: str, info: RunInfo) -> str:
    if info.recipe.suite_path != SESSION:
        return f"`harness resume {run_id}` finishes it."
    if info.mode == "replay":
        return "It is a pytest session, so run its tests again."
    return f"It is a pytest session: `{resume_tests(info.recipe)}` finishes the latest, without paying twice."


def resume_tests(recipe: Recipe) -> str:
    return "pytest --harness=resume --harness-capture" if recipe.settings.get("capture") else "pytest --harness=resume"


def write_output(path: Path, chunks: Iterable[bytes], *, called: str | None = None) -> None:
    """Writes a file for the user, with its folder: whole, or not at all. called: its name in the error."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, chunks)
    except OSError as error:
        raise HarnessError(f"Cannot write {called or path}: {error.strerror}.") from error


def export_run(log: Log, run_id: str, path: Path) -> Header:
    [(status, mode)] = log.select("SELECT status, mode FROM runs WHERE run_id = ?", [run_id]).rows
    info = log.info(run_id)
    if status in ("running", "interrupted"):
        raise HarnessError(f"Run {run_id} is {status}, so it has no cassette yet. {way_to_finish(run_id, info)}")
    origin = info.origin if mode == "import" else info.origin.model_copy(update={"mode": mode})
    header = Header(recipe=info.recipe, origin=origin, services=_services_of(log, [run_id]))

    def lines(_: CaseKey, events: list[Any]) -> CaseLines:
        *happened, finished = events
        return case_lines(finished, happened)

    return _write(log, [run_id], lines, header, path, paid=False)


def export_paid_calls(log: Log, chain: Sequence[str], path: Path) -> None:
    """What a chain of runs, oldest first, was answered live, whether or not the cases finished."""
    info = log.info(chain[-1])
    header = Header(recipe=info.recipe, origin=info.origin, services=_services_of(log, chain))

    def lines(key: CaseKey, events: list[Any]) -> CaseLines:
        unfinished = CaseFinished(case_id=key[0], repeat=key[1], status="blocked", outcome_hash="")
        ending = events[-1] if isinstance(events[-1], CaseFinished) else unfinished
        return case_lines(ending, [event for event in events if not isinstance(event, CaseFinished)])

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
        with CassetteWriter(path, in_full=True) as writer:
            for (cases,) in log.select(_SLICES, {"runs": list(runs)}).rows:
                found = log.stream(sql_file("run_events.sql"), {"runs": list(runs), "cases": cases, "paid": paid})
                for key, rows in groupby(found, key=itemgetter("case_id", "repeat")):
                    writer.add(lines(key, [events.validate_python(row) for row in rows]))
            return writer.save(header)

    return frugally(log.connection.cursor, write)


def _services_of(log: Log, runs: Sequence[str]) -> dict[str, Facts]:
    """A later run's facts win."""
    sql = """
        SELECT service, facts FROM services WHERE run_id IN (SELECT unnest($runs))
        ORDER BY service, list_position($runs, run_id)
    """
    return {name: json.loads(facts) for name, facts in log.select(sql, {"runs": list(runs)}).rows}


_ARTIFACTS = """
    SELECT name, case_id, repeat, content, count(DISTINCT (case_id, repeat)) OVER (PARTITION BY name) > 1 AS shared
    FROM artifacts WHERE run_id = $run AND NOT list_contains($replaced::VARCHAR[], name)
    ORDER BY name, case_id, repeat, position
"""


def export_artifacts(log: Log, run_id: str, folder: Path) -> list[Path]:
    """A .jsonl name gathers a line from each artifact. Another name that several cases share goes in a folder a case.

    The suite's own `exports` take the place of artifacts with the same name.
    """
    exports = log.info(run_id).recipe.exports

    def write(name: str, chunks: Iterable[str]) -> Path:
        path = folder.joinpath(*map(_file_name, re.split(r"[/\\]", name)))
        write_output(path, (chunk.encode() for chunk in chunks))
        return path

    def write_artifacts(_: Connection) -> list[Path]:
        artifacts = log.stream(_ARTIFACTS, {"run": run_id, "replaced": list(exports)})
        return [write(name, chunks) for name, chunks in _files(artifacts)]

    def write_export(name: str, _: Connection) -> Path:
        rows = in_batches(log.connection.execute("FROM query(?)", [exports[name]]))
        return write(name, (f"{row[0]}\n" for row in rows))

    written = frugally(log.connection.cursor, write_artifacts)
    with log.confined({"run": run_id}):
        return written + [frugally(log.connection.cursor, partial(write_export, name)) for name in exports]


def _files(artifacts: Iterable[dict[str, Any]]) -> Iterator[tuple[str, Iterable[str]]]:
    for name, rows in groupby(artifacts, key=itemgetter("name")):
        if name.endswith(".jsonl"):
            yield name, (row["content"].rstrip("\n") + "\n" for row in rows)
            continue
        for (case_id, repeat), versions in groupby(rows, key=itemgetter("case_id", "repeat")):
            *_, last = versions
            case_folder = _file_name(case_id) + (f".repeat-{repeat}" if repeat else "")
            yield f"{case_folder}/{name}" if last["shared"] else name, [last["content"]]


def _file_name(text: str) -> str:
    """Names come from users, models and other people's cassettes, and must stay inside the folder."""
    safe = re.sub(r"[^\w.@+=, -]|^\.+$|^$", "_", text)[:120]
    return safe if safe == text else f"{text_hash(text)[:6]}-{safe}"

"""Takes out of a run's records the secrets that it learnt only after it had stored them.

A login's answer may hold a token under any name, which shows itself as one when a later request sends it.
"""

from pathlib import Path
from typing import Any

import duckdb
from pydantic_core import from_json, to_json

from harness.errors import LogError
from harness.services.secrets import Secrets
from harness.storage import database
from harness.storage.format import SEPARATOR, CaseLines, case_events, read_call
from harness.storage.journal import READ_BY_A_REPLAY
from harness.storage.log import PATIENCE
from harness.storage.sources import ROWS_OF_RUNS
from harness.storage.writer import write_atomically

_RESUMED = "SELECT run_id FROM events WHERE seq = 0 AND list_contains(?::VARCHAR[], data ->> '$.origin.resumes')"
_TEXT_FROM_OUTSIDE = {
    "bodies": ["text"],
    "long_values": ["text"],
    "answers": ["text", "reasoning", "refusal", "tool_calls", "alternatives"],
    "events": ["target", "headers", "fresh", "message", "expected", "actual", "dimensions", "data"],
}
"""The columns of each table that may hold a secret."""


def scrubbed(case: CaseLines, secrets: Secrets) -> CaseLines:
    """With the digest that a replay of it will have."""
    if not secrets.appear_in(case.case + case.interactions):
        return case
    fields = secrets.remove_within(from_json(case.case))
    interactions = [secrets.remove_within(item, named=True) for item in from_json(b"[%b]" % case.interactions)]
    _, finished = case_events(case.key, fields, [read_call(item) for item in interactions])
    line = to_json(fields | {"digest": finished.outcome_hash})
    return case._replace(
        digest=finished.outcome_hash, case=line, interactions=SEPARATOR.join(map(to_json, interactions))
    )


def scrub_run(
    store: Path, run_id: str, segments: list[Path], secrets: Secrets, digests: dict[str, str], earlier: list[str]
) -> None:
    """Call it while the run holds its journal, and writes no more to `segments`. Raises LogError if the log is held.

    digests: the new digest of each case that scrubbing changed, by its old one.
    earlier: the first run of the chain that this one resumes.
    """
    found = [segment for segment in segments if _scrub_segment(segment, secrets, digests)]
    # A reader may have folded part of the run while it went on.
    if store.exists() and (found or earlier):
        try:
            with database.connect(store, read_only=False, patience=PATIENCE) as connection:
                database.upgrade(connection)
                resumed = [run for (run,) in connection.execute(_RESUMED, [earlier]).fetchall()]
                if _scrub_log(connection, [run_id, *earlier, *resumed], secrets):
                    database.rewrite(connection, store)
        except duckdb.Error as error:
            raise LogError(f"Cannot update the log {store}: {str(error).splitlines()[0]}") from error


def _scrub_segment(segment: Path, secrets: Secrets, digests: dict[str, str]) -> bool:
    try:
        content = segment.read_bytes()
    except FileNotFoundError:
        return True  # It is in the log by now.
    if not (digests or secrets.appear_in(content)):
        return False
    events: list[dict[str, Any]] = [from_json(line) for line in content.splitlines()]
    for event in events:
        event |= {name: secrets.remove_within(event[name], named=name in READ_BY_A_REPLAY) for name in event}
        if event.get("outcome_hash") in digests:
            event["outcome_hash"] = digests[event["outcome_hash"]]
    write_atomically(segment, (to_json(event, inf_nan_mode="strings") + b"\n" for event in events))
    return True


def _scrub_log(connection: database.Connection, runs: list[str], secrets: Secrets) -> bool:
    """The one change that is ever made to a logged event. Hashes stay, so every row keeps its body."""
    has_changed = False
    for table, columns in _TEXT_FROM_OUTSIDE.items():
        theirs = ROWS_OF_RUNS[table]
        for column in columns:
            changed = []
            found = connection.execute(f"SELECT rowid, {column} FROM {table} WHERE {theirs}", {"runs": runs})
            while rows := found.fetchmany(1024):
                cleaned = ((secrets.remove_within(value, named=True), row, value) for row, value in rows if value)
                changed += [(new, row) for new, row, old in cleaned if new != old]
            if changed:
                has_changed = True
                connection.executemany(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", changed)
    return has_changed

"""Removes runs from the log, and gives their space back."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from harness.errors import LogError
from harness.events import COMPLETE
from harness.storage import database
from harness.storage.exporting import SESSION, UNRESUMABLE_MODES
from harness.storage.fold import fold_into, segments
from harness.storage.journal import now
from harness.storage.log import PATIENCE, Log

_RUNS = """
    SELECT
        run_id, label, suite, mode, status, started_at, group_id IS NOT NULL AND group_name IS NULL AS is_self_named,
        row_number() OVER (PARTITION BY suite ORDER BY started_at DESC, run_id) AS place,
        first(status) OVER chain AS last_status, first(mode) OVER chain AS last_mode
    FROM runs WINDOW chain AS (
        PARTITION BY CASE WHEN mode = 'import' THEN NULL ELSE coalesce(resumes, run_id) END ORDER BY started_at DESC
    )
    ORDER BY started_at
"""


class Criteria(NamedTuple):
    """A run goes if it meets all that are given."""

    runs: Sequence[str] = ()
    older_than: timedelta | None = None
    keep: int | None = None
    """How many of each suite's newest runs stay."""
    suite: str | None = None
    labelled: bool = False
    resumable: bool = False


def choose(log: Log, criteria: Criteria) -> list[dict[str, Any]]:
    """The runs that meet the criteria, oldest first. `spared_as` says why one stays all the same."""
    named = {log.resolve(run) for run in criteria.runs}
    return [
        run | {"spared_as": _reason_to_spare(run, criteria)}
        for run in log.select(_RUNS).dicts()
        if (not named or run["run_id"] in named)
        and (criteria.older_than is None or now() - run["started_at"] > criteria.older_than)
        and (criteria.keep is None or run["place"] > criteria.keep)
        and criteria.suite in (None, run["suite"])
    ]


def _reason_to_spare(run: dict[str, Any], criteria: Criteria) -> str | None:
    if run["status"] == "running":
        return "running"
    # A resume draws on every run of the chain.
    is_unfinished = run["last_status"] not in COMPLETE or run["last_mode"] == "fallback"
    if is_unfinished and run["mode"] not in UNRESUMABLE_MODES and not criteria.resumable:
        return "resumable"
    # Nobody chose the label of a pytest session or of an unnamed group's run. A label given to `prune` is meant to go.
    if run["label"] not in (None, SESSION, *criteria.runs) and not (run["is_self_named"] or criteria.labelled):
        return "labelled"
    return None


def remove_runs(store: Path, run_ids: Sequence[str]) -> None:
    """In one transaction, so a kill leaves all of them or none. With no run, it only gives free space back."""
    try:
        with database.connect(store, read_only=False, patience=PATIENCE) as connection:
            fold_into(connection, store)
            # A replay leaves out of its journal the bodies that the log held when it began.
            if segments(store):
                raise LogError(f"A run is writing to the log {store}. Prune it when that has ended.")
            connection.begin()
            connection.execute("DELETE FROM events WHERE run_id IN (SELECT unnest(?::VARCHAR[]))", [list(run_ids)])
            connection.execute(database.sql_file("drop_unused.sql"))
            connection.commit()
            database.rewrite(connection, store)
    except (OSError, duckdb.Error) as error:
        raise LogError(
            f"Cannot prune the log {store}: {str(error).splitlines()[0]}\n"
            "Its other runs are whole. It needs room for a copy of what stays."
        ) from error

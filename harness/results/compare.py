"""Several runs in one table: how well each did against the first, and at what cost."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.errors import HarnessError
from harness.storage.database import sql_file
from harness.storage.log import Log, Rows
from harness.storage.sources import open_runs

_MEMBERS = """
    SELECT last(run_id ORDER BY started_at) FROM runs WHERE group_id = (
        SELECT group_id FROM runs WHERE group_id IS NOT NULL AND coalesce(? IN (group_id, group_name), true)
        ORDER BY started_at DESC LIMIT 1
    ) GROUP BY group_member ORDER BY group_member
"""


def group_runs(log: Log, group: str | None = None) -> list[str]:
    """The runs of the latest group, or of the latest with this id or name. A resumed run counts as its last part."""
    return [run_id for (run_id,) in log.select(_MEMBERS, [group]).rows]


@contextlib.contextmanager
def open_compared(store: Path, runs: Sequence[str]) -> Iterator[tuple[Log, list[str]]]:
    """As `open_runs`. No name stands for the latest group, and a single one for a group."""
    if runs[1:]:
        with open_runs(store, runs) as (log, run_ids):
            if len(set(run_ids)) < len(run_ids):
                raise HarnessError("One run is named twice.")
            yield log, run_ids
        return
    with Log.open(store) as log:
        if not (run_ids := group_runs(log, *runs)):
            which = f"no group {runs[0]!r}" if runs else "no group"
            raise HarnessError(f"{log.name} has {which}. Name two runs or more, or record with --model A --model B.")
        yield log, run_ids


def comparison(log: Log, run_ids: Sequence[str]) -> Rows:
    """A row for each run, in their order."""
    with log.narrowed(run_ids):
        log.select(
            "CREATE OR REPLACE TEMP TABLE against_first AS SELECT ? AS run_id, * FROM diff_stats(?, ?) LIMIT 0",
            [""] * 3,
        )
        for run_id in run_ids[1:]:
            log.select("INSERT INTO against_first SELECT $b, * FROM diff_stats($a, $b)", {"a": run_ids[0], "b": run_id})
        return log.select(sql_file("compare.sql"), {"runs": list(run_ids)})

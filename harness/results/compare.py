"""Several runs in one table: how well each did against the first, and at what cost."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import NormalDist

from harness.encoding import counted, dollars
from harness.errors import HarnessError
from harness.events import COMPLETE
from harness.results.diff import Row
from harness.results.wording import SIGNIFICANT
from harness.storage.database import sql_file
from harness.storage.log import Log, Rows
from harness.storage.sources import open_runs

_COLUMNS = ["run", "pass rate (95% CI)", "vs first (95% CI)", "p", "tokens in", "out", "cost", "p50 ms", "p95 ms"]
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
    if len(runs) > 1:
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
        z = NormalDist().inv_cdf(1 - SIGNIFICANT / 2 / max(1, len(run_ids) - 1))
        return log.select(sql_file("compare.sql"), {"runs": list(run_ids), "z": z})


def for_people(runs: list[Row]) -> Rows:
    """Given the rows of `comparison`."""
    return Rows(_COLUMNS, list(map(_cells, runs)))


def _cells(run: Row) -> tuple[object, ...]:
    rate = "none" if run["rate"] is None else f"{run['rate']:.1%} ({run['low']:.1%} to {run['high']:.1%})"
    difference = p_value = ""
    if run["difference"] is not None:
        difference = f"{100 * run['difference']:+.1f}"
        p_value = "<0.001" if run["p_corrected"] < 0.001 else f"{run['p_corrected']:.3f}"
    if run["difference_low"] is not None:
        difference += f" ({100 * run['difference_low']:+.1f} to {100 * run['difference_high']:+.1f})"
    latencies = (None if run[name] is None else round(run[name]) for name in ("p50_ms", "p95_ms"))
    tokens = run["prompt_tokens"], run["completion_tokens"]
    return run["name"], rate, difference, p_value, *tokens, dollars(run["cost"]), *latencies


def remarks(runs: list[Row]) -> Iterator[str]:
    first, *others = runs
    for run in runs:
        yield f"{run['name']}: run {run['run_id']}, {'; '.join(_about(run, first))}"
    if others:
        corrected = f" It and the intervals are corrected for {len(others)} comparisons." if len(others) > 1 else ""
        yield f"Differences are in points, paired by case. p is the sign test's.{corrected}"
    if any(run["judge_calls"] for run in runs):
        costs = [run["judge_cost"] for run in runs if run["judge_calls"]]
        yield f"The judge's calls are left out. Their cost is {dollars(None if None in costs else sum(costs))}."


def _about(run: Row, first: Row) -> Iterator[str]:
    yield f"answered by {run['answered_by'] or 'no model'}"
    if run["graded_itself"]:
        yield "it graded its own answers"
    if not run["decided"]:
        yield f"{run['status']}, with no verdict decided"
        return
    if run["status"] not in COMPLETE:
        yield f"{run['status']}, so its rate covers only {counted(run['decided'], 'decided verdict')}"
    if run is first:
        return
    if run["pairs"] is None:
        yield "no decided verdict in common with the first"
        return
    if run["pairs"] < max(run["decided"], first["decided"] or 0):
        yield f"paired on just the {counted(run['pairs'], 'verdict')} that both decided"
    is_better = run["cases_better"] > run["cases_worse"]
    reading = f"{'better' if is_better else 'worse'} than the first in more cases than noise explains"
    yield reading if run["p_corrected"] < SIGNIFICANT else "its difference could be noise"

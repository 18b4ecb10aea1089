"""What changed between two runs, read from the `diff_*` macros."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.errors import HarnessError
from harness.events import EXIT_CODES, Status, worst
from harness.results.text import natural
from harness.storage.log import Log, Rows

Row = dict[str, Any]

CHANGES = ("regressed", "fixed", "still_failing", "unchanged", "added", "removed", "not_comparable")

_GRAVEST_FIRST = """list_position(
    ['regressed', 'not_comparable', 'fixed', 'added', 'removed', 'still_failing', 'unchanged'], change
)"""
_CELL = "case_id, repeat, name, dimensions, nth"


class Table(NamedTuple):
    source: str
    """Over the runs $a and $b."""
    order: str


TABLES = {
    "verdicts": Table(
        """diff_verdicts($a, $b)
        LEFT JOIN (SELECT case_id, repeat, cause FROM diff_causes($a, $b)) USING (case_id, repeat)""",
        f"NOT fails_gate, {_GRAVEST_FIRST}, {_CELL}",
    ),
    "causes": Table("diff_cause_counts($a, $b)", "regressed DESC, fixed DESC, cases DESC, cause"),
    "cases": Table("diff_causes($a, $b)", "case_id, repeat"),
    "stats": Table("diff_stats($a, $b)", "pairs"),
    "scores": Table("(FROM diff_scores($a, $b) WHERE change <> 'unchanged')", f"abs(difference) DESC, {_CELL}"),
    "score-stats": Table("diff_score_stats($a, $b)", "p_value, changed DESC, score"),
    "artifacts": Table("(FROM diff_artifacts($a, $b) WHERE change <> 'unchanged')", f"change <> 'changed', {_CELL}"),
    "setup": Table("diff_setup($a, $b)", "what"),
    "costs": Table("diff_costs($a, $b)", "shared, run_id = $b"),
}
"""The parts of a diff."""


@dataclass(frozen=True)
class Tally:
    """How run B stands against run A."""

    status: Status
    """`failed` for a regression. Otherwise `blocked`, `diverged` or `error` if something kept the diff from telling."""
    counts: dict[str, int]
    """Verdicts by change: regressed, fixed, still_failing, unchanged, added, removed and not_comparable."""
    values_changed: int
    """Verdicts that kept their status, with another expected or actual value."""
    added_failing: int
    obstacles: dict[str, int]
    """Why verdicts are not comparable, such as "blocked in B"."""
    cases_compared: int
    cases_left_out: int
    """Cases, counting each repeat, that --only, --shard or --repeat kept out of one run."""
    unfinished: bool
    """Whether B stopped before it had run all its cases."""
    unmatched_failures: int
    """Cases that did not pass in B, among those that were kept out of A."""
    removed_cases: list[str]
    emptied_cases: list[str]
    """Those that had verdicts in A, and ran to their end in B with none."""

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]


@contextlib.contextmanager
def comparing(log: Log, a: str, b: str) -> Iterator[None]:
    """For reading several tables of one diff: the macros that they share are worked out once. Other runs are hidden."""
    with log.narrowed([a, b]) as outermost:
        # DuckDB would gather the changed requests into one batch, and parse hundreds of images at once.
        log.select("SET enable_caching_operators = false")
        for macro in ("diff_cases", "diff_verdicts", "diff_causes") if outermost else ():
            log.select(f"CREATE TEMP TABLE {macro}_rows AS FROM {macro}(?, ?)", [a, b])
            log.select(f"CREATE TEMP MACRO {macro}(a, b) AS TABLE FROM {macro}_rows")
        log.select("RESET enable_caching_operators")
        yield


def tally(log: Log, a: str, b: str) -> Tally:
    runs = {"a": a, "b": b}
    [(compared, left_out, in_both, unmatched, removed)] = log.select(
        """
        SELECT count(*) FILTER (compared), count(*) FILTER (NOT compared),
            count(*) FILTER (status_a IS NOT NULL AND status_b IS NOT NULL),
            count(*) FILTER (NOT compared AND status_b <> 'passed'),
            list(DISTINCT case_id) FILTER (compared AND status_b IS NULL)
        FROM diff_cases($a, $b)
        """,
        runs,
    ).rows
    [(ending,)] = log.select("SELECT any_value(status) FROM events WHERE run_id = ? AND type = 'RunFinished'", [b]).rows
    unfinished = ending in (None, "interrupted")
    if not in_both and not unfinished:
        raise HarnessError(f"The runs {a} and {b} have no case in common, so there is nothing to compare.")
    counts = dict.fromkeys(CHANGES, 0)
    obstacles: Counter[str] = Counter()
    failing: Counter[str] = Counter()
    statuses: list[Status] = ["blocked"] if unfinished or unmatched else []
    values_changed = 0
    for change, in_a, in_b, verdicts, moved, failed in log.select("FROM diff_counts($a, $b) ORDER BY ALL", runs).rows:
        counts[change] += verdicts
        values_changed += moved
        failing[change] += failed
        if change == "not_comparable":
            decided = in_b in ("passed", "failed", "unreached", "not_applicable")
            obstacles[(f"{in_a} in A" if decided else f"{in_b} in B").replace("_", " ")] += verdicts
            statuses.append(in_b if in_b in ("error", "diverged") else "blocked")
    # A regression that was seen stands, whatever else could not be.
    status = "failed" if failing.total() else worst(statuses)
    lost = "SELECT DISTINCT case_id FROM diff_verdicts($a, $b) WHERE fails_gate AND change = 'removed'"
    emptied = [case_id for (case_id,) in log.select(lost, runs).rows] if failing["removed"] else []
    return Tally(
        status=status,
        counts=counts,
        values_changed=values_changed,
        added_failing=failing["added"],
        obstacles=dict(obstacles),
        cases_compared=compared,
        cases_left_out=left_out,
        unfinished=unfinished,
        unmatched_failures=unmatched,
        removed_cases=sorted(removed or (), key=natural),
        emptied_cases=sorted(emptied, key=natural),
    )


def table(log: Log, a: str, b: str, name: str) -> Rows:
    source, order = TABLES[name]
    return log.select(f"FROM {source} ORDER BY {order}", {"a": a, "b": b})

"""Diffs and queries from Python. Neither keeps the log open."""

from dataclasses import dataclass, field
from pathlib import Path

from harness.project import DEFAULT_STORE
from harness.results.compare import comparison, open_compared
from harness.results.diff import Row, Tally, comparing, table, tally
from harness.storage.log import Log
from harness.storage.sources import open_runs


@dataclass(frozen=True)
class Diff(Tally):
    """Each list holds the rows that `harness diff --table NAME --format json` prints."""

    run_a: str
    run_b: str
    answered_by: tuple[str | None, str | None]
    """In A, and in B."""
    stats: Row | None = field(repr=False)
    """None if no verdict was decided in both runs."""
    verdicts: list[Row] = field(repr=False)
    causes: list[Row] = field(repr=False)
    cases: list[Row] = field(repr=False)
    scores: list[Row] = field(repr=False)
    score_stats: list[Row] = field(repr=False)
    artifacts: list[Row] = field(repr=False)
    setup: list[Row] = field(repr=False)
    costs: list[Row] = field(repr=False)

    @property
    def regressions(self) -> list[Row]:
        """The verdicts that fail the diff: regressed, new and failing, or gone from a case that has none left."""
        return [verdict for verdict in self.verdicts if verdict["fails_gate"]]


def diff(a: str | Path, b: str | Path, *, store: str | Path = DEFAULT_STORE) -> Diff:
    """Compares run `b` with the baseline `a`. Each is an id, a label, `latest`, `latest~1` or a cassette's path."""
    with open_runs(Path(store), [str(a), str(b)]) as (log, [run_a, run_b]), comparing(log, run_a, run_b):

        def rows(name: str) -> list[Row]:
            return table(log, run_a, run_b, name).dicts()

        named = "SELECT run_id, answered_by FROM runs WHERE run_id IN (SELECT unnest(?))"
        who = dict(log.select(named, [[run_a, run_b]]).rows)
        return Diff(
            **vars(tally(log, run_a, run_b)),
            run_a=run_a,
            run_b=run_b,
            answered_by=(who[run_a], who[run_b]),
            stats=next(iter(rows("stats")), None),
            verdicts=rows("verdicts"),
            causes=rows("causes"),
            cases=rows("cases"),
            scores=rows("scores"),
            score_stats=rows("score-stats"),
            artifacts=rows("artifacts"),
            setup=rows("setup"),
            costs=rows("costs"),
        )


def compare(*runs: str | Path, store: str | Path = DEFAULT_STORE) -> list[Row]:
    """A row for each run, as `harness compare --format json` prints. With no run, those of the latest group."""
    with open_compared(Path(store), list(map(str, runs))) as (log, run_ids):
        return comparison(log, run_ids).dicts()


def query(sql: str, *, store: str | Path = DEFAULT_STORE) -> list[Row]:
    """Runs one SELECT on the log. It can change nothing."""
    with Log.open(Path(store)) as log:
        return log.query(sql).dicts()

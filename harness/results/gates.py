"""Gates for suites that never score 100%. They judge only a run in which every case came to its verdicts."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from harness.errors import HarnessError
from harness.events import COMPLETE, Recipe, RunStatus, Status, worst
from harness.run.plan import Plan
from harness.run.result import RunResult
from harness.storage.cassette import Cassette
from harness.storage.importing import import_cassette
from harness.storage.log import Log
from harness.storage.sources import is_cassette

if TYPE_CHECKING:
    from harness.results.diff import Tally


class Check(NamedTuple):
    option: str
    status: Status
    finding: str


def settle_baseline(plan: Plan, run: str, *, may_be_part: bool = False) -> str:
    """The baseline's id in the log. Call it before the run, which would become `latest` and may replace a cassette.

    may_be_part: the run's cases are not known yet. One that the baseline left out must then pass.
    """
    try:
        if is_cassette(run):
            with Cassette(Path(run)) as cassette:
                _check_baseline(plan, cassette.header.recipe, cassette.header.status, may_be_part)
                return import_cassette(cassette, plan.store, backdate=True)[0]
        with Log.open(plan.store) as log:
            run_id = log.resolve(run)
            [(status,)] = log.select("SELECT status FROM runs WHERE run_id = ?", [run_id]).rows
            _check_baseline(plan, log.info(run_id).recipe, status, may_be_part)
    except HarnessError as error:
        raise HarnessError(f"--baseline {run}: {error}") from error
    return run_id


def _check_baseline(plan: Plan, recipe: Recipe, status: str, may_be_part: bool) -> None:
    others = f"`harness runs --suite {plan.suite.name}` lists others, and a cassette will do too."
    if recipe.suite != plan.suite.name:
        raise HarnessError(f"It is a run of the suite {recipe.suite!r}, not {plan.suite.name!r}. {others}")
    if status not in COMPLETE:
        raise HarnessError(f"Its status is {status}, so it could hide a regression. {others}")
    only, shard = recipe.only if may_be_part else plan.recipe.only, plan.recipe.shard
    if (recipe.only and not (only and set(only) <= set(recipe.only))) or recipe.shard not in (None, shard):
        raise HarnessError(f"It ran only some of this run's cases, so it could hide a regression. {others}")


def check_gates(
    result: RunResult, fail_under: Fraction | None, baseline: str | None, compare: Callable[[Log, str, str], Tally]
) -> list[Check]:
    """`compare` diffs two runs, and may show the diff."""
    if result.status not in COMPLETE or (fail_under is None and baseline is None):
        return []
    with Log.open(result.store) as log:
        checks = [] if fail_under is None else [_pass_rate(log, result.run_id, fail_under)]
        if baseline is not None:
            from harness.results.wording import counts_line

            tally = compare(log, baseline, result.run_id)
            checks.append(Check("--baseline", tally.status, counts_line(tally)))
    return checks


def gated_status(result: RunResult, checks: Sequence[Check]) -> RunStatus:
    return worst(check.status for check in checks) if checks else result.status


def _pass_rate(log: Log, run_id: str, least: Fraction) -> Check:
    from harness.results.wording import left_out_of

    if not (rates := log.select("FROM pass_rates([?])", [run_id]).dicts()):
        return Check("--fail-under", "failed", "No verdict was decided, so there is no pass rate.")
    [figures] = rates
    passed, decided = figures["passed"], figures["decided"]
    rate = Fraction(passed, decided)
    status: Status = "passed" if rate >= least else "failed"
    relation = "at least" if status == "passed" else "under"
    share = f"{passed} of {decided} {figures['unit']}s passed ({_percent(rate)})"
    finding = f"{share}, which is {relation} {_percent(least)}."
    return Check("--fail-under", status, " ".join([finding, *left_out_of(figures)]))


def _percent(rate: Fraction) -> str:
    # Rounded down, so that a rate just under the bar does not read as the bar.
    return f"{rate * 10**4 // 1 / 100:g}%"

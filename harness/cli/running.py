"""record, replay and resume."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from harness.cli import options
from harness.cli.printing import progress_bar, tell
from harness.cli.summary import next_steps, print_checks, print_comparison, print_result
from harness.errors import HarnessError
from harness.events import EXIT_CODES
from harness.results.gates import check_gates, gated_status, settle_baseline
from harness.run.execute import Watcher, execute
from harness.run.plan import AlreadyFinished, Plan, plan_record, plan_replay, plan_resume
from harness.run.result import RunResult
from harness.suite import load_suite

if TYPE_CHECKING:
    from harness.results.junit import JUnit


@click.command()
@click.argument("suite")
@click.option("--reuse", is_flag=True, help="Pay only for calls that the cassette lacks.")
@click.option(
    "--on-outage",
    type=click.Choice(["block", "replay"]),
    default="block",
    help="With replay, the cassette answers once the service is down.",
)
@click.option("--repeat", type=click.IntRange(1), default=1, help="Run each case this many times, with other seeds.")
@click.option("--seed", type=int, default=0, help="Every call's seed follows from it.  [default: 0]")
@options.selecting
@options.running
@options.gating
@options.endpoint
def record(suite: str, **given: Any) -> None:
    """Run SUITE live, log it, and write its cassette.

    SUITE is a .py file, or godot, oracle-inject, oracle-eval or paraphrase. The key comes from HARNESS_API_KEY.
    """
    _run(lambda **rest: plan_record(load_suite(suite), **rest), **given)


@click.command()
@click.argument("suite")
@click.option("--live", multiple=True, metavar="NAME", help="Call this tool, function or endpoint for real.")
@options.forking
@options.selecting
@options.running
@options.gating
@options.endpoint
def replay(suite: str, **given: Any) -> None:
    """Run SUITE from its cassette alone: no network, no engine, no key.

    Verdicts are computed afresh. The endpoint options matter only with --live and in a fork.
    """
    _run(lambda **rest: plan_replay(load_suite(suite), **rest), **given)


@click.command()
@click.argument("run", required=False)
@options.running
@options.gating
@options.endpoint
def resume(run: str | None, **given: Any) -> None:
    """Finish RUN, by default the latest recording, without repeating a finished call."""
    try:
        _run(lambda **rest: plan_resume(run, load_suite, **rest), **given)
    except AlreadyFinished as finished:
        if given["junit"] or given["baseline"] or given["fail_under"] is not None:
            raise HarnessError(f"{finished} Give --junit and the gates to `harness replay` instead.") from None
        tell(str(finished))
        raise click.exceptions.Exit(EXIT_CODES[finished.status]) from None


def _run(
    make_plan: Callable[..., Plan],
    *,
    format: str,
    junit: Path | None,
    fail_under: Fraction | None,
    baseline: str | None,
    cluster: str | None = None,
    **given: Any,
) -> NoReturn:
    with _reporting(junit) as report, contextlib.ExitStack() as held:
        # What a suite prints is no part of the result. The bar swaps stderr for one that prints above it.
        with contextlib.redirect_stdout(sys.stderr):
            plan = held.enter_context(make_plan(**given))
        baseline_id = None if baseline is None else settle_baseline(plan, baseline)
        with progress_bar() as watchers, contextlib.redirect_stdout(sys.stderr):
            result = _execute(plan, cluster, [*watchers, report] if report else watchers)
        print_result(result, format)
        checks = check_gates(result, fail_under, baseline_id, functools.partial(print_comparison, format))
        if report:
            report.write(result, checks)
    if baseline or fail_under is not None:
        print_checks(result, checks, format)
    # A cluster's run is finished through its cassette, as its notes say.
    if not cluster or result.mode == "replay":
        for line in next_steps(plan, result, given):
            tell(line)
    raise click.exceptions.Exit(EXIT_CODES[gated_status(result, checks)])


def _execute(plan: Plan, cluster: str | None, watchers: list[Watcher]) -> RunResult:
    if not cluster:
        return execute(plan, *watchers)
    from harness.run.shards import execute_on_cluster

    return execute_on_cluster(plan, cluster, *watchers)


@contextlib.contextmanager
def _reporting(junit: Path | None) -> Iterator["JUnit | None"]:
    if junit is None:
        yield None
        return
    from harness.results.junit import JUnit

    report = JUnit(junit)
    try:
        yield report
    except HarnessError as error:
        with contextlib.suppress(HarnessError):
            report.write_error(str(error))
        raise

"""record, replay, resume and serve."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import click

from harness.cli import options
from harness.cli.printing import FOR_PEOPLE, progress_bar, say, tell
from harness.cli.summary import (
    next_steps,
    print_checks,
    print_comparison,
    print_group,
    print_result,
    print_summary_rows,
)
from harness.errors import HarnessError
from harness.events import EXIT_CODES, RunStatus, worst
from harness.results.gates import check_gates, gated_status, settle_baseline
from harness.run.execute import Watcher, execute, load_again
from harness.run.groups import note_group, plan_resumed_runs, plan_runs
from harness.run.plan import AlreadyFinished, Plan, plan_record, plan_replay
from harness.run.result import RunResult
from harness.suite import Suite, is_a_program, load_suite

if TYPE_CHECKING:
    from harness.results.junit import JUnit


class TakesACommand(click.Command):
    """What follows `--` is a program's command line, which the function gets as `command`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else None
        rest = super().parse_args(ctx, args[:at])
        ctx.params["command"] = None if at is None else args[at + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@click.command(cls=TakesACommand)
@click.argument("suite", required=False)
@options.recording
@options.sampling
@options.selecting
@options.running
@options.gating
@options.grouping
def record(suite: str | None, command: list[str] | None, **given: Any) -> None:
    """Run SUITE live, log it, and write its cassette.

    SUITE is a .py file, or a bundled suite such as godot or paraphrase. The key comes from HARNESS_API_KEY.

    With `-- COMMAND` in place of SUITE, runs any program through a proxy. Its exit code is the verdict.
    """
    load = suite_loader(suite, command, given)

    def make_plans(**rest: Any) -> list[Plan]:
        plans = plan_runs(plan_record, load(), recalls=rest["reuse"], **rest)
        if plans[0].group and (rest["vary"] or rest["models"][1:]):
            note_group(plans[0].group)
        return plans

    _run(make_plans, **given)


@click.command(cls=TakesACommand)
@click.argument("suite", required=False)
@click.option("--live", multiple=True, metavar="NAME", help="Call this tool, function or endpoint for real.")
@options.paced
@options.forking
@options.selecting
@options.running
@options.gating
@options.grouping
def replay(suite: str | None, command: list[str] | None, **given: Any) -> None:
    """Run SUITE from its cassette alone: no network, no engine, no key.

    Verdicts are computed afresh. The endpoint options matter only with --live and in a fork.

    With `-- COMMAND` in place of SUITE, runs a program whose model calls the cassette answers.
    """
    load = suite_loader(suite, command, given)
    _run(lambda **rest: plan_runs(plan_replay, load(), recalls=True, **rest), **given)


@click.command(cls=TakesACommand)
@click.argument("run", required=False)
@options.running
@options.gating
@options.endpoint
def resume(run: str | None, command: list[str] | None, **given: Any) -> None:
    """Finish RUN, by default the latest recording, without repeating a finished call.

    A program's COMMAND must be given again only if it holds a secret, which the log lacks.
    """

    def load(reference: str) -> Suite:
        if command is not None and not is_a_program(reference):
            raise HarnessError(f"That run is of the suite {reference}, so it takes no command.")
        return load_again(reference) if command is None else suite_loader(None, command, given)()

    try:
        _run(lambda **rest: plan_resumed_runs(run, load, **rest), **given)
    except AlreadyFinished as finished:
        if given["junit"] or given["baseline"] or given["fail_under"] is not None:
            raise HarnessError(f"{finished} Give --junit and the gates to `harness replay` instead.") from None
        tell(str(finished))
        raise click.exceptions.Exit(EXIT_CODES[finished.status]) from None


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On 127.0.0.1.  [default: a free one]")
@click.option("--record", "records", is_flag=True, help="Call the upstream, and write the cassette at the end.")
@options.recording
@options.paced
@options.running
@options.gating
@options.endpoint
def serve(port: int, records: bool, reuse: bool, on_outage: Literal["block", "replay"], **given: Any) -> None:
    """Be the proxy for a program that is already running. It replays, unless --record is given.

    SIGTERM or Ctrl-C ends the run, and writes the cassette of a recording.
    """
    from harness.run.program import serving_suite

    if not records and (reuse or on_outage == "replay"):
        raise click.UsageError("--reuse and --on-outage need --record.")
    plan = functools.partial(plan_record, reuse=reuse, on_outage=on_outage) if records else plan_replay
    _run(lambda **rest: [plan(serving_suite(port, given["cassette"]), **rest)], **given)


def suite_loader(suite: str | None, command: list[str] | None, given: dict[str, Any]) -> Callable[[], Suite]:
    if command is None:
        if suite is None:
            raise click.UsageError("Missing argument 'SUITE'. Give a suite, or a program's command after --.")
        return functools.partial(load_suite, suite)
    if suite is not None:
        raise click.UsageError(f"Give either the suite {suite!r} or a command after --.")
    is_fork = given.get("live_from") or given.get("overrides")
    if any(map(given.get, ("limit", "sample", "shard", "cluster"))) or (given.get("only") and not is_fork):
        raise click.UsageError(
            "A command runs as a whole: it takes no --limit, --sample, --shard or --cluster, and --only just in a fork."
        )
    from harness.run.program import command_suite

    return functools.partial(command_suite, command, given["cassette"])


def _run(
    make_plans: Callable[..., list[Plan]],
    *,
    format: str,
    junit: Path | None,
    fail_under: Fraction | None,
    baseline: str | None,
    cluster: str | None = None,
    **given: Any,
) -> NoReturn:
    ended: list[tuple[Plan, RunResult, RunStatus]] = []
    with _reporting(junit) as report, contextlib.ExitStack() as held:
        # What a suite prints is no part of the result.
        with contextlib.redirect_stdout(sys.stderr):
            plans = [held.enter_context(plan) for plan in make_plans(**given)]
        if cluster and plans[0].group:
            raise HarnessError("--cluster spreads one run. Name one cassette of the group with --cassette.")
        baselines = [None if baseline is None else settle_baseline(plan, baseline) for plan in plans]
        for plan, baseline_id in zip(plans, baselines, strict=True):
            ended.append((plan, *_run_one(plan, format, report, fail_under, baseline_id, cluster)))
            if ended[-1][2] == "interrupted":
                break
        if report:
            report.finish()
    if format not in FOR_PEOPLE:
        print_summary_rows([result for _, result, _ in ended], format)
    elif group := plans[0].group:
        print_group(plans[0].store, group.id, format)
    # A cluster's run is finished through its cassette, as its notes say.
    steps = (
        list(next_steps(plan, result, given)) for plan, result, _ in ended if not cluster or result.mode == "replay"
    )
    for line in next(filter(None, steps), ()):
        tell(line)
    statuses = [status for *_, status in ended if status != "interrupted"]
    raise click.exceptions.Exit(EXIT_CODES[worst(statuses) if len(statuses) == len(ended) else "interrupted"])


def _run_one(
    plan: Plan,
    format: str,
    report: JUnit | None,
    fail_under: Fraction | None,
    baseline_id: str | None,
    cluster: str | None,
) -> tuple[RunResult, RunStatus]:
    """With the result comes its status under the gates."""
    is_program = is_a_program(plan.recipe.suite_path)
    if is_program and format == "table":
        # Stdout is the program's own, and may be piped on.
        click.get_current_context().with_resource(contextlib.redirect_stdout(sys.stderr))
    if plan.group:
        say(f"\n== {plan.label} ==", format)
    # The bar swaps stderr for one that prints above it.
    bar: AbstractContextManager[list[Watcher]] = contextlib.nullcontext([]) if is_program else progress_bar()
    with bar as watchers, contextlib.redirect_stdout(sys.stderr):
        result = _execute(plan, cluster, [*watchers, report] if report else watchers)
    print_result(result, format)
    checks = check_gates(result, fail_under, baseline_id, functools.partial(print_comparison, format))
    if report:
        report.add(result, checks, plan.label if plan.group else None)
    if baseline_id or fail_under is not None:
        print_checks(result, checks, format)
    return result, gated_status(result, checks)


def _execute(plan: Plan, cluster: str | None, watchers: list[Watcher]) -> RunResult:
    if not cluster:
        return execute(plan, *watchers)
    from harness.run.shards import execute_on_cluster

    return execute_on_cluster(plan, cluster, *watchers)


@contextlib.contextmanager
def _reporting(junit: Path | None) -> Iterator[JUnit | None]:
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

"""record, replay and resume."""

from typing import Any, NoReturn

import click

from harness.cli import options
from harness.cli.printing import tell
from harness.cli.progress import progress_bar
from harness.cli.summary import print_next_steps, print_result
from harness.loading import load_suite
from harness.run.execute import execute
from harness.run.plan import AlreadyFinished, Plan, plan_record, plan_replay, plan_resume
from harness.status import EXIT_CODES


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
@options.endpoint
def record(suite: str, format: str, **given: Any) -> None:
    """Run SUITE live, log it, and write its cassette.

    SUITE is a .py file, or godot, oracle-inject, oracle-eval or paraphrase. The key comes from HARNESS_API_KEY.
    """
    _run(plan_record(load_suite(suite), **given), format, given)


@click.command()
@click.argument("suite")
@click.option("--live", multiple=True, metavar="NAME", help="Call this tool, function or endpoint for real.")
@options.selecting
@options.running
@options.endpoint
def replay(suite: str, format: str, **given: Any) -> None:
    """Run SUITE from its cassette alone: no network, no engine, no key.

    Verdicts are computed afresh. The endpoint options matter only with --live.
    """
    _run(plan_replay(load_suite(suite), **given), format, given)


@click.command()
@click.argument("run", required=False)
@options.running
@options.endpoint
def resume(run: str | None, format: str, **given: Any) -> None:
    """Finish RUN, by default the latest recording, without repeating a finished call."""
    try:
        plan = plan_resume(run, load_suite, **given)
    except AlreadyFinished as finished:
        tell(str(finished))
        raise click.exceptions.Exit(EXIT_CODES[finished.status]) from None
    _run(plan, format, given)


def _run(plan: Plan, format: str, given: dict[str, Any]) -> NoReturn:
    with progress_bar() as watchers:
        result = execute(plan, *watchers)
    print_result(result, format)
    print_next_steps(plan, result, given["base_url"])
    raise click.exceptions.Exit(result.exit_code)

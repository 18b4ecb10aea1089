import contextlib
import dataclasses
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from harness.cli import options
from harness.cli.printing import FOR_PEOPLE, print_rows, say
from harness.cli.running import TakesACommand, suite_loader
from harness.encoding import counted, dollars
from harness.errors import HarnessError
from harness.events import SHARED
from harness.results.text import first_few
from harness.run.commands import record_command
from harness.run.forecast import ExpectedCall, Forecast, forecast
from harness.run.groups import plan_runs
from harness.run.plan import Plan, plan_record
from harness.storage.log import Rows

_FIELDS = [field.name for field in dataclasses.fields(ExpectedCall)]


@click.command(cls=TakesACommand)
@click.argument("suite", required=False)
@options.sampling
@options.selecting
@options.describing
@options.grouping
def plan(suite: str | None, command: list[str] | None, format: str, cluster: str | None, **given: Any) -> None:
    """Say which calls `record --reuse` would pay for, why, and about how much. It takes that command's options.

    It runs today's code against the cassette, makes no live call, and writes nothing. JSON and CSV have a row a call.
    """
    load = suite_loader(suite, command, given)
    with contextlib.ExitStack() as held, contextlib.redirect_stdout(sys.stderr):
        plans = [held.enter_context(each) for each in plan_runs(plan_record, load(), recalls=True, reuse=True, **given)]
        recorded = next((path for path in _cassettes(plans) if path.exists()), None)
        found = [(each, forecast(each, recorded)) for each in plans]
    for each, expected in found:
        if each.group:
            say(f"\n== {each.label} ==", format)
        if format in FOR_PEOPLE and expected.calls:
            _print_causes(expected.calls, format)
        for line in _summary(expected):
            say(line, format)
    if format not in FOR_PEOPLE:
        rows = [(str(each.cassette_path), *vars(call).values()) for each, expected in found for call in expected.calls]
        print_rows(Rows(["cassette", *_FIELDS], rows), format)
    if errors := [error for _, expected in found for error in expected.errors]:
        raise HarnessError(
            f"{counted(len(errors), 'case')} crashed, so the plan is not whole. The first is {errors[0]}"
        )
    if len(found) > 1:
        costs = [expected.total("cost") for _, expected in found]
        calls = counted(sum(len(expected.calls) for _, expected in found), "live call")
        say(f"\nIn all: {calls}, cost {dollars(None if None in costs else sum(costs))}.", format)
    if any(expected.calls for _, expected in found):
        say(f"To record them:  {record_command(plans[0], given)}", format)


def _cassettes(plans: list[Plan]) -> Iterator[Path]:
    yield from (plan.cassette_path for plan in plans)
    yield from (Path(plan.group.cassette) for plan in plans if plan.group)


def _print_causes(calls: list[ExpectedCall], format: str) -> None:
    causes: dict[tuple[str, str], list[ExpectedCall]] = defaultdict(list)
    for call in calls:
        causes[call.why if call.is_certain else f"{call.why} (estimate)", call.service].append(call)
    rows = [
        (*cause, len(alike), _some((call.step for call in alike), 1), _some((call.case_id for call in alike), 3))
        for cause, alike in causes.items()
    ]
    print_rows(Rows(["why", "service", "calls", "steps", "cases"], rows), format)
    for (why, _), [first, *_] in causes.items():
        if first.before is not None:
            say(f"\nIn case {first.case_id}, {why}:\n  - {first.before}\n  + {first.after}", format)
    click.echo()


def _some(names: Iterable[str], most: int) -> str:
    return first_few(list(dict.fromkeys(names)), most)


def _summary(found: Forecast) -> Iterator[str]:
    if not found.calls:
        yield f"Nothing to pay for: the cassette answers all {counted(found.reused, 'call')}."
        return
    certain = sum(call.is_certain for call in found.calls)
    uncertain = len(found.calls) - certain
    estimated = f" ({certain:,} certain, {uncertain:,} estimated)" if uncertain else ""
    cases = len({(call.case_id, call.repeat) for call in found.calls if not call.case_id.startswith(SHARED)})
    yield (
        f"{counted(len(found.calls), 'live call')}{estimated} in {cases:,} of {counted(found.cases, 'case')}; "
        f"{found.reused:,} reused."
    )
    if any(call.is_for_a_model for call in found.calls):
        prompts, replies = found.total("prompt_tokens"), found.total("completion_tokens")
        tokens = f"{counted(prompts, 'token')} in and {'unknown' if replies is None else format(replies, ',')} out"
        yield f"Estimate: {tokens}; time {_duration(found.seconds)}; cost {dollars(found.total('cost'))}."
    else:
        yield "None of them is to a model."
    if found.at_risk:
        yield f"Of the reused calls, {found.at_risk:,} come after a changed one, whose new answer may change them too."
    if found.cut_short:
        yield (
            f"{counted(found.cut_short, 'case')} came to a call like none in the cassette, and may go on to more. "
            "Record a few with --reuse --sample 5, then plan again."
        )


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    return f"{seconds / 60:,.1f} minutes" if seconds >= 60 else f"{seconds:.1f} seconds"

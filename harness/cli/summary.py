"""What is printed when a run ends."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli.printing import FOR_PEOPLE, case_counts, print_rows, print_suite_summary, say, tell
from harness.encoding import counted, dollars
from harness.errors import HarnessError
from harness.events import STATUSES
from harness.results.gates import Check
from harness.run.commands import diff_command, record_command, replay_command, resume_command
from harness.run.plan import Plan
from harness.run.result import RunResult
from harness.storage.log import Log, Rows

if TYPE_CHECKING:
    from harness.results.diff import Tally


def print_result(result: RunResult, format: str, *, suite_summary: bool = True, problems: bool = True) -> None:
    if format in FOR_PEOPLE and suite_summary and result.recipe.summary and result.logged and result.calls:
        try:
            with Log.open(result.store, patience=1) as log:
                print_suite_summary(log, result.run_id, format)
            say("", format)
        except HarnessError as error:
            tell(f"The suite's own summary is left out. {error}")
    for line in [*(_problems(result) if problems else ()), *totals(result), *result.notes]:
        say(line, format)


def print_summary_rows(results: Sequence[RunResult], format: str) -> None:
    rows = list(map(_as_row, results))
    print_rows(Rows(list(rows[0]), [tuple(row.values()) for row in rows]), format)


def print_group(store: Path, group_id: str, format: str) -> None:
    from harness.cli.compare import print_comparison_table
    from harness.results.compare import group_runs

    try:
        with Log.open(store, patience=1) as log:
            click.echo()
            print_comparison_table(log, group_runs(log, group_id), format)
    except HarnessError as error:
        tell(f"The comparison is left out. {error}")


def print_comparison(format: str, log: Log, baseline: str, run_id: str) -> Tally:
    """A program that reads stdout is given one result, the run's."""
    from harness.cli.diff import print_diff
    from harness.results.diff import tally

    if format not in FOR_PEOPLE:
        return tally(log, baseline, run_id)
    click.echo()
    return print_diff(log, baseline, run_id, format)


def print_checks(result: RunResult, checks: Sequence[Check], format: str) -> None:
    say("", format)
    for check in checks:
        say(f"{check.option} {check.status}. {check.finding}", format)
    if not checks:
        say(f"No gate can pass a run whose status is {result.status}.", format)


def next_steps(plan: Plan, result: RunResult, given: Mapping[str, object] = {}) -> Iterator[str]:
    unfinished = result.status in ("blocked", "interrupted") or (result.status == "error" and result.calls["live"])
    if result.mode == "fork":
        yield f"To compare it with its parent:  {diff_command(plan, result.run_id)}"
    elif result.mode != "replay" and (unfinished or result.mode == "fallback"):
        yield f"To finish it without paying twice:  {resume_command(plan, result.run_id, given)}"
        if result.status == "blocked" and result.cassette.exists():
            yield f"To replay the cassette meanwhile:   {replay_command(plan)}"
    elif result.status == "diverged":
        yield f"To record what changed:  {record_command(plan)}"


def _problems(result: RunResult) -> list[str]:
    lines = []
    for status in STATUSES:
        problems = result.problems.get(status, {}).values()
        for problem in problems:
            others = f" and {problem.cases - 1} more" if problem.cases > 1 else ""
            lines.append(f"{status}: case {problem.first_case}{others}\n{textwrap.indent(problem.reason, '  ')}")
        if problems and (unlisted := result.counts[status] - sum(problem.cases for problem in problems)):
            lines.append(f"{status}: {unlisted} more; `harness show {result.run_id}` lists them")
    return [*lines, ""] if lines else []


def totals(result: RunResult) -> list[str]:
    verdicts = ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in result.verdicts.most_common())
    calls = "calls through ctx" if result.unwatched else "calls"
    lines = [
        f"Run {result.run_id}: {result.recipe.suite}, {result.mode}, {result.status}",
        f"  {case_counts(result.counts, result.total)}",
        f"  verdicts: {verdicts or 'none'}",
        f"  {calls}: {result.calls['live']} live, {result.calls['recording']} from a recording",
        *spending(result),
        *([f"  renamed: {renamings(result.renamed)}"] if result.renamed else []),
        *(f"  not watched: a process started at {line}, without ctx.exec" for line in sorted(result.unwatched)),
        *answerers(result),
    ]
    if result.mode == "fallback":
        lines.append("  not a live run: the service was down, and the cassette answered in its place")
    if result.recipe.only or result.recipe.shard:
        lines.append(f"  part of the suite: {_part(result)}")
    if result.digest:
        verdict = ", as recorded" if result.reproduced else ", not as recorded" if result.recorded_digest else ""
        lines.append(f"  digest: {result.digest}{verdict}")
    return [*lines, f"  cassette: {result.cassette}"] if result.cassette_written else lines


def answerers(result: RunResult) -> Iterator[str]:
    yield from (f"  answered by {who}" for who in result.answered_by)
    for model, cases in result.self_graded.items():
        yield f"  {model} graded its own answers in {counted(cases, 'case')}; HARNESS_JUDGE_MODEL names another judge"


def spending(result: RunResult) -> Iterator[str]:
    paid, saved = result.paid, result.saved
    if paid.calls:
        tokens = f"{counted(paid.prompt_tokens, 'token')} in and {paid.completion_tokens:,} out"
        amount = f"at least {dollars(paid.known)}" if paid.unpriced and paid.known else dollars(paid.cost)
        lacking = f" (no price for {', '.join(sorted(paid.unpriced))})" if paid.unpriced else ""
        yield f"  cost: {amount}{lacking}, for {tokens}"
    if saved.cost:
        yield f"  saved by recordings: {dollars(saved.cost)}"


def _part(result: RunResult) -> str:
    recipe = result.recipe
    which = f"shard {recipe.shard[0]}/{recipe.shard[1]}" if recipe.shard else recipe.trial or "the selected cases"
    return f"{which}, {result.total // recipe.repeat:,} of {result.suite_size:,}" if result.suite_size else which


def renamings(counts: Mapping[str, int]) -> str:
    nouns = {"time": "time", "uuid": "UUID", "volatile": "volatile value"}
    return ", ".join(counted(counts[kind], noun) for kind, noun in nouns.items() if counts.get(kind))


def _as_row(result: RunResult) -> dict[str, object]:
    return {
        "run_id": result.run_id,
        "suite": result.recipe.suite,
        "cassette": str(result.cassette),
        "mode": result.mode,
        "status": result.status,
        "digest": result.digest,
        "cases": result.total,
        **{str(status): count for status, count in result.counts.items()},
        "live_calls": result.calls["live"],
        "recorded_calls": result.calls["recording"],
        "renamed": result.renamed.total(),
        "cost": result.paid.cost,
        "answered_by": "; ".join(result.answered_by) or None,
    }

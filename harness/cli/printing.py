"""Results go to stdout; whatever explains them goes to stderr where stdout is for a program."""

import contextlib
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from harness.encoding import for_terminal
from harness.errors import HarnessError
from harness.events import STATUSES, compares_runs
from harness.results.rows import COLOURS, json_text, render_rows
from harness.results.text import for_markdown
from harness.storage.log import Log, Rows

if TYPE_CHECKING:
    from rich.progress import Progress

    from harness.results.transcript import Entry
    from harness.run.execute import Watcher
    from harness.run.result import CaseResult

FOR_PEOPLE = ("table", "markdown")


def print_rows(rows: Rows, format: str) -> None:
    click.echo(render_rows(rows, format))


def print_json(value: object) -> None:
    click.echo(json_text(value, indent=2))


def say(text: str, format: str = "table") -> None:
    """A line of prose beside the rows."""
    shown = for_markdown(text) + "\n" if format == "markdown" else for_terminal(text)
    click.echo(shown, err=format not in FOR_PEOPLE)


def tell(text: str) -> None:
    """Progress and advice."""
    click.echo(for_terminal(text), err=True)


def run_heading(log: Log, run_id: str) -> str:
    """Names the run, who answered and all five counts, so that neither scripted answers nor an outage go unseen."""
    [run] = log.select("FROM runs WHERE run_id = ?", [run_id]).dicts()
    label = f" ({run['label']})" if run["label"] else ""
    answered = f"; answered by {run['answered_by']}" if run["answered_by"] else ""
    counts = case_counts(run, run["cases"])
    return f"Run {run_id}{label}: {run['suite']}, {run['mode']}, {run['status']}{answered}\n{counts}"


def lettered_headings(log: Log, runs: dict[str, str]) -> list[str]:
    return [f"{letter}  {run_heading(log, run_id)}".replace("\n", "\n   ") for letter, run_id in runs.items()]


def case_counts(counts: Mapping[Any, Any], total: int) -> str:
    unrun = total - sum(counts[status] for status in STATUSES)
    five = ", ".join(f"{counts[status]} {status}" for status in STATUSES)
    cases = "1 case" if total == 1 else f"{total} cases"
    return f"{cases}: {five}, {unrun} not run" if unrun > 0 else f"{cases}: {five}"


def print_suite_summary(log: Log, run_id: str, format: str, *, most: int | None = None, whose: str = "") -> None:
    own = [(title + whose, sql) for title, sql in log.info(run_id).recipe.summary.items() if not compares_runs(sql)]
    for title, sql in own[:most]:
        try:
            rows = log.query(sql, run=run_id)
        except HarnessError as error:
            # The run may come from another project, whose views are not here.
            tell(f"The suite's table {title!r} is left out. {error}")
            continue
        if rows.rows:
            say(f"\n{title}" if format == "table" else title, format)
            print_rows(rows, format)
            if format == "markdown":
                click.echo()


def entry_text(entry: Entry) -> str:
    step = click.style(for_terminal(f"[{entry.step}] "), dim=True) if entry.step else ""
    lines = ["", step + click.style(for_terminal(entry.heading), fg=COLOURS.get(entry.tone), bold=True)]
    for label, text in entry.passages:
        shown = for_terminal(text).rstrip()
        title = click.style(for_terminal(f"{label}:"), dim=True) if label else ""
        if "\n" in shown:
            quoted = textwrap.indent(shown, "    │ ", lambda _: True)
            lines += [f"  {title}", quoted] if title else [quoted]
        else:
            lines.append(f"  {title} {shown}" if title else f"  {shown}")
    return "\n".join(lines)


class _Bar:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._task = progress.add_task("", total=None)
        self._counts: Counter[str] = Counter()

    def started(self, total: int) -> None:
        self._progress.update(self._task, total=total)

    def case_finished(self, case: CaseResult) -> None:
        self._counts[case.finished.status] += 1
        counts = ", ".join(f"{count} {status}" for status, count in self._counts.items())
        self._progress.update(self._task, advance=1, description=counts)


@contextlib.contextmanager
def progress_bar() -> Iterator[list[Watcher]]:
    """On a terminal only."""
    if not sys.stderr.isatty():
        yield []
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn(), "{task.description}"
    # What a suite prints passes through it, and stays text.
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as shown:
        yield [_Bar(shown)]

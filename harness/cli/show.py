import textwrap
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import click

from harness.cli import options
from harness.cli.printing import FOR_PEOPLE, print_rows, print_suite_summary, run_heading, say
from harness.encoding import for_terminal
from harness.errors import HarnessError
from harness.results.rows import COLOURS
from harness.results.text import for_markdown
from harness.results.transcript import Entry, entries
from harness.storage.log import Rows
from harness.storage.sources import open_runs

_CASES = """
    SELECT case_id, repeat, status, coalesce(passed, 0) AS verdicts_passed, coalesce(decided, 0) AS verdicts,
        coalesce(undecided, 0) AS undecided, message
    FROM cases LEFT JOIN (
        SELECT case_id, repeat, count(*) FILTER (status = 'passed') AS passed, count(is_pass(status)) AS decided,
            count(*) - decided AS undecided
        FROM verdicts WHERE run_id = $run AND status <> 'not_applicable' GROUP BY ALL
    ) USING (case_id, repeat)
    WHERE run_id = $run ORDER BY status = 'passed', case_id, repeat
"""
_TIMELINE = "SELECT * EXCLUDE (run_id) FROM timeline WHERE run_id = ? AND case_id = ? ORDER BY repeat, position, seq"


@click.command()
@click.argument("run", default="latest")
@click.argument("case", required=False)
@click.option("--step", default="", help="Show only this step of the case, and those inside it.")
@options.store
@options.output_format
def show(run: str, case: str | None, step: str, store: Path, format: str) -> None:
    """Show the cases of RUN, or one CASE as a transcript.

    RUN is an id or its prefix, a label, latest, latest~1, or a cassette's path.
    """
    with open_runs(store, [run]) as (log, [run_id]):
        if case is None:
            say(run_heading(log, run_id) + "\n", format)
            print_rows(log.select(_CASES, {"run": run_id}), format)
            if format in FOR_PEOPLE:
                print_suite_summary(log, run_id, format)
            return
        timeline = log.select(_TIMELINE, [run_id, case])
        if not timeline.rows:
            raise HarnessError(f"Run {run_id} has no case {case!r}. `harness show {run}` lists its cases.")
        say(run_heading(log, run_id), format)
    at = timeline.columns.index("step")
    inside = [row for row in timeline.rows if f"{row[at]}/".startswith(f"{step}/" if step else "")]
    if format in FOR_PEOPLE:
        _print_transcript(case, Rows(timeline.columns, inside), format)
    else:
        print_rows(Rows(timeline.columns, inside), format)


def _print_transcript(case: str, timeline: Rows, format: str) -> None:
    for repeat, rows in groupby(timeline.dicts(), key=itemgetter("repeat")):
        say(f"\nCase {case}, repeat {repeat}" if repeat else f"\nCase {case}", format)
        click.echo("\n".join(map(_markdown if format == "markdown" else _plain, entries(rows))))


def _plain(entry: Entry) -> str:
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


def _markdown(entry: Entry) -> str:
    lines = [f"**{for_markdown(f'{entry.step} {entry.heading}'.strip())}**\n"]
    for label, text in entry.passages:
        lines += [f"{for_markdown(label or 'text')}:\n", textwrap.indent(for_terminal(text), "    ") + "\n"]
    return "\n".join(lines)

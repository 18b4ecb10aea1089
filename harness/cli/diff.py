import re
from pathlib import Path

import click

from harness.cli import options
from harness.cli.printing import FOR_PEOPLE, lettered_headings, print_rows, say
from harness.encoding import for_terminal
from harness.results.diff import TABLES, Tally, comparing, table, tally
from harness.results.rows import COLOURS
from harness.results.sections import Section, Sections
from harness.results.text import for_markdown
from harness.results.wording import change_counts, counts_line, headline, scope_lines, stats_lines
from harness.storage.log import Log
from harness.storage.sources import open_runs

_ROWS = 10


@click.command()
@click.argument("a", default="latest~1")
@click.argument("b", default="latest")
@click.option("--all", "everything", is_flag=True, help=f"List every change, not the first {_ROWS}, and the summaries.")
@click.option(
    "--table", "part", type=click.Choice(list(TABLES)), help="Print this table alone.  [json and csv: verdicts]"
)
@options.store
@options.output_format
def diff(a: str, b: str, everything: bool, part: str | None, store: Path, format: str) -> None:
    """Compare run B with the baseline A: what changed, why, and whether it is noise.

    B is the latest run unless you name it, and A the one before. Either may be a cassette.

    Exits 1 on a regression: a verdict that passed and now fails, a new one that fails, or a case that lost all its
    verdicts. If it finds none but could not compare everything, it exits 3, or 2 or 4 where B's cases errored or
    diverged.
    """
    with open_runs(store, [a, b]) as (log, [a, b]):
        outcome = print_diff(log, a, b, format, everything=everything, part=part)
    raise click.exceptions.Exit(outcome.exit_code)


def print_diff(log: Log, a: str, b: str, format: str, *, everything: bool = False, part: str | None = None) -> Tally:
    sections = Sections(log, a, b, None if everything else _ROWS)
    with comparing(log, a, b):
        outcome = tally(log, a, b)
        runs = lettered_headings(log, {"A": a, "B": b})
        findings = ["A and B are the same run.", *scope_lines(outcome)] if a == b else scope_lines(outcome)
        if part or format not in FOR_PEOPLE:
            for line in (counts_line(outcome), *findings, *runs):
                say(line, format)
            print_rows(table(log, a, b, part or "verdicts"), format)
            return outcome
        findings += [line for stats in table(log, a, b, "stats").dicts() for line in stats_lines(stats)]
        changes = sections.changes()
    counts = change_counts(outcome)
    if format == "markdown":
        click.echo(f"## {for_markdown(headline(outcome))}\n")
        click.echo("\n".join(f"- {for_markdown(line)}" for line in (counts, *findings, *runs)))
    else:
        click.echo(f"{click.style(headline(outcome), fg=COLOURS[outcome.status], bold=True)}: {counts}")
        for line in (*findings, "", *runs):
            say(line)
    for section in (*changes, *sections.summaries()):
        _print_section(section, format)
    return outcome


def _print_section(section: Section, format: str) -> None:
    markdown = format == "markdown"
    click.echo()
    if section.title:
        title = section.title
        click.echo(f"### {for_markdown(title)}\n" if markdown else click.style(for_terminal(title), bold=True))
    if section.rows:
        print_rows(section.rows, format)
    patch = [for_terminal(line) for line in section.patch]
    if patch and markdown:
        fence = "`" * max([3, *(len(ticks) + 1 for line in patch for ticks in re.findall("`+", line))])
        click.echo("\n".join([f"{fence}diff", *patch, fence]))
    elif patch:
        for line in patch:
            click.secho(f"  {line}", fg={"-": "red", "+": "green", "@": "cyan"}.get(line[0]))
    if section.note:
        click.echo(f"\n{for_markdown(section.note)}" if markdown else for_terminal(section.note))

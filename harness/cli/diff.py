from pathlib import Path

import click

from harness.analysis.diff import TABLES, table, tally
from harness.cassette.sources import open_runs
from harness.cli import options
from harness.cli.printing import print_rows, run_heading, say


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--table", "part", type=click.Choice(list(TABLES)), default="verdicts")
@options.store
@options.output_format
def diff(a: str, b: str, part: str, store: Path, format: str) -> None:
    """Compare run B with the baseline A."""
    with open_runs(store, [a, b]) as (log, [a, b]):
        say(f"{run_heading(log, a)}\n{run_heading(log, b)}", format)
        outcome = tally(log, a, b)
        print_rows(table(log, a, b, part), format)
    raise click.exceptions.Exit(outcome.exit_code)

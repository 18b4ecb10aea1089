from pathlib import Path

import click

from harness.analysis.grid import columns_of, plain_rows
from harness.analysis.matrix import read_matrix
from harness.cassette.sources import open_runs
from harness.cli import options
from harness.cli.printing import print_rows, run_heading, say


@click.command()
@click.argument("run", default="latest")
@options.store
@options.output_format
def matrix(run: str, store: Path, format: str) -> None:
    """Show verdicts as a matrix."""
    with open_runs(store, [run]) as (log, [run_id]):
        say(run_heading(log, run_id), format)
        grid = read_matrix(log, [run_id])
    print_rows(plain_rows(grid, columns_of(grid, {run_id: "A"}, ["verdict"]), ["case"]), format)

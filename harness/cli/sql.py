from pathlib import Path

import click

from harness.cli import options
from harness.cli.printing import print_rows
from harness.log.reading import Log


@click.command()
@click.argument("query")
@options.store
@options.output_format
def sql(query: str, store: Path, format: str) -> None:
    """Run one SELECT on the log. It can change nothing."""
    with Log.open(store) as log:
        rows = log.query(query)
    print_rows(rows, format)

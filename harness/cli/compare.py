from collections.abc import Sequence
from pathlib import Path

import click

from harness.cli import options
from harness.cli.printing import FOR_PEOPLE, print_rows, say
from harness.results.compare import comparison, for_people, open_compared, remarks
from harness.storage.log import Log


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@options.store
@options.output_format
def compare(runs: tuple[str, ...], store: Path, format: str) -> None:
    """Compare runs with the first: pass rate, paired difference, tokens, cost and latency.

    With no RUN, takes the latest group, which `record --model A --model B` or --vary makes. One RUN names a group.
    """
    with open_compared(store, runs) as (log, run_ids):
        print_comparison_table(log, run_ids, format)


def print_comparison_table(log: Log, run_ids: Sequence[str], format: str) -> None:
    table = comparison(log, run_ids)
    runs = table.dicts()
    print_rows(for_people(runs) if format in FOR_PEOPLE else table, format)
    say("", format)
    for line in remarks(runs):
        say(line, format)

"""agreement: how far a run's judge can be trusted."""

from pathlib import Path

import click

from harness.cli import options
from harness.cli.printing import FOR_PEOPLE, print_rows, run_heading, say
from harness.encoding import counted
from harness.results.agreement import agreement
from harness.storage.sources import open_runs

_SHOWN_TO_PEOPLE = 30


@click.command("agreement")
@click.argument("labels", type=options.FILE)
@click.argument("run", default="latest")
@click.option("--id", "key", metavar="COLUMN", help="The column of case ids, as in Suite(id=...).")
@click.option("--repeat", type=click.IntRange(0, 1 << 30), default=0, help="Which was labelled.  [default: 0]")
@click.option("--differences", is_flag=True, help="List only the cases where the two differ, and all of them.")
@options.store
@options.output_format
def measure(labels: Path, run: str, key: str | None, repeat: int, differences: bool, store: Path, format: str) -> None:
    """Measure the verdicts that ctx.judge gave in RUN against your own LABELS.

    LABELS is a file of cases with yes or no in a column named after each verdict.
    """
    with open_runs(store, [run]) as (log, [run_id]):
        found = agreement(log, run_id, labels, key=key, repeat=repeat)
        say(run_heading(log, run_id) + "\n", format)
    print_rows(found.differences if differences else found.figures, format)
    differing = found.differences.rows
    if differing and not differences and format in FOR_PEOPLE:
        more = f"; --differences lists all {len(differing):,}" if len(differing) > _SHOWN_TO_PEOPLE else ""
        say(f"\nWhere the judge differs from the labels{more}", format)
        print_rows(found.differences._replace(rows=differing[:_SHOWN_TO_PEOPLE]), format)
    if found.unjudged:
        left_out = counted(len(found.unjudged), "label")
        say(f"\nLeft out: {left_out} with no verdict from the judge, first that of {found.unjudged[0]!r}.", format)

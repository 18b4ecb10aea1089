from pathlib import Path

import click

from harness.cli import options
from harness.cli.printing import FOR_PEOPLE, print_rows, tell
from harness.storage.log import Log

_BRIEF = """
    run_id, label, suite, mode, status, passed, failed, error, blocked, diverged, digest[:8] AS digest,
    started_at AS started_utc, answered_by
"""
_SHOWN_TO_PEOPLE = 30


@click.command()
@click.option("--suite", help="List this suite's runs alone.")
@click.option("--limit", type=click.IntRange(1), help=f"[default: {_SHOWN_TO_PEOPLE} in a table, otherwise all]")
@options.store
@options.output_format
def runs(suite: str | None, limit: int | None, store: Path, format: str) -> None:
    """List runs, newest first."""
    brief = format in FOR_PEOPLE
    with Log.open(store) as log:
        sql = f"SELECT {_BRIEF if brief else '*'} FROM runs WHERE suite = coalesce(?, suite) ORDER BY started_at DESC"
        found = log.select(sql, [suite])
    shown = found.rows[: limit or (_SHOWN_TO_PEOPLE if brief else None)]
    print_rows(found._replace(rows=shown), format)
    if len(shown) < len(found.rows):
        tell(f"{len(found.rows) - len(shown)} older runs are left out; --limit shows more.")

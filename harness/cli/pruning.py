import re
import sys
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from harness.cli import options
from harness.cli.printing import print_rows, say
from harness.encoding import counted
from harness.errors import HarnessError
from harness.storage.log import Log, Rows
from harness.storage.pruning import Criteria, choose, remove_runs

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_COLUMNS = ["run_id", "label", "suite", "mode", "status", "started_at"]


def _age(_: click.Context, __: click.Parameter, value: str | None) -> timedelta | None:
    if value is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,6}) ?([mhdw])", value.strip())):
        raise click.BadParameter(f"{value!r} is not an age, such as 30m, 12h, 30d or 8w")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


@click.command()
@click.argument("runs", nargs=-1)
@click.option("--older-than", callback=_age, metavar="AGE", help="Runs that began longer ago, such as 30d.")
@click.option("--keep", type=click.IntRange(0), metavar="N", help="All but the newest N runs of each suite.")
@click.option("--suite", help="This suite's runs alone.")
@click.option("--labelled", is_flag=True, help="Labelled runs too.")
@click.option("--resumable", is_flag=True, help="Runs that `resume` could finish too. Their paid calls are lost.")
@click.option("--dry-run", is_flag=True, help="Only list them.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@options.store
@options.output_format
def prune(dry_run: bool, yes: bool, store: Path, format: str, **given: Any) -> None:
    """Remove RUNS from the log, or those that meet every option given, and give their space back.

    It lists them and asks first. No cassette is touched.
    """
    criteria = Criteria(**given)
    if not criteria.runs and criteria.older_than is None and criteria.keep is None:
        raise click.UsageError("Name the runs to remove, or give --older-than or --keep.")
    with Log.open(store) as log:
        chosen = choose(log, criteria)
    going = [run for run in chosen if not run["spared_as"]]
    print_rows(Rows(_COLUMNS, [tuple(run[column] for column in _COLUMNS) for run in going]), format)
    for reason, count in Counter(run["spared_as"] for run in chosen if run["spared_as"]).items():
        unless = "" if reason == "running" else f", which --{reason} would remove"
        say(f"Spared: {counted(count, f'{reason} run')}{unless}.", format)
    if dry_run:
        return
    if going and not yes:
        if not sys.stdin.isatty():
            raise HarnessError(f"Nothing was removed. Give --yes to remove {counted(len(going), 'run')}.")
        click.confirm(f"Remove {counted(len(going), 'run')}?", abort=True, err=True)
    before = store.stat().st_size / 1e6
    remove_runs(store, [run["run_id"] for run in going])
    sizes = f"from {before:,.1f} MB to {store.stat().st_size / 1e6:,.1f} MB"
    say(f"Removed {counted(len(going), 'run')}. The log went {sizes}.", format)

from pathlib import Path

import click

from harness.cli import options
from harness.cli.printing import run_heading, say
from harness.events import EXIT_CODES
from harness.run.shards import merge_shards
from harness.storage.cassette import Cassette
from harness.storage.importing import import_cassette
from harness.storage.log import Log


@click.command()
@click.argument("shards", nargs=-1, required=True, type=options.FILE)
@click.option("--cassette", type=options.FILE, help="Where the whole goes.  [default: cassettes/SUITE.json]")
@click.option("--name", help="A label by which other commands can name the run.")
@options.store
def merge(shards: tuple[Path, ...], cassette: Path | None, name: str | None, store: Path) -> None:
    """Join the cassettes of a run's SHARDS into one cassette and one run, and exit as that run."""
    with Cassette(merge_shards(shards, cassette, store)) as merged:
        run_id, _ = import_cassette(merged, store, label=name)
    with Log.open(store) as log:
        say(f"{run_heading(log, run_id)}\ndigest: {merged.header.digest}\ncassette: {merged.path}")
    raise click.exceptions.Exit(EXIT_CODES[merged.header.status])

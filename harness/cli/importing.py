from pathlib import Path

import click

from harness.cassette.importing import import_cassette
from harness.cassette.reader import Cassette
from harness.cli import options
from harness.cli.printing import print_rows
from harness.log.reading import Log, Rows


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=options.FILE)
@click.option("--name", help="A label by which other commands can name the run.")
@options.store
@options.output_format
def import_(files: tuple[Path, ...], name: str | None, store: Path, format: str) -> None:
    """Put cassettes in the log as runs. No code is run."""
    rows = []
    for file in files:
        with Cassette(file) as cassette:
            run_id, is_new = import_cassette(cassette, store, label=name)
        rows.append((str(file), run_id, "imported" if is_new else "already in the log"))
    with Log.open(store):
        print_rows(Rows(["file", "run_id", "result"], rows), format)

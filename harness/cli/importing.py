from pathlib import Path

import click

from harness.cli import options
from harness.cli.printing import print_rows
from harness.errors import CassetteError, HarnessError, InputError
from harness.storage.importing import Importer
from harness.storage.log import Log, Rows


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=options.FILE)
@click.option("--name", help="A label by which other commands can name the run.")
@options.store
@options.output_format
def import_(files: tuple[Path, ...], name: str | None, store: Path, format: str) -> None:
    """Put cassettes in the log as runs: this tool's, or any vcrpy cassette in YAML or JSON. No code is run."""
    importer, rows, problems = Importer(store, name), [], []
    for file in files:
        try:
            run_id, is_new = importer.add(file)
        except (CassetteError, InputError) as error:
            problems.append(str(error))
        else:
            rows.append((str(file), run_id, "imported" if is_new else "already in the log"))
    if rows:
        with Log.open(store):
            print_rows(Rows(["file", "run_id", "result"], rows), format)
    if problems:
        raise HarnessError("\n".join(problems))

"""import and export: the commands that move runs between the log and files."""

import tempfile
from pathlib import Path

import click

from harness.cli import options
from harness.cli.printing import print_rows, run_heading, say, tell
from harness.errors import CassetteError, HarnessError, InputError
from harness.events import COMPLETE
from harness.project import is_yaml
from harness.results.queries import TABLE_ENDINGS, check_free, export_view, is_table_file
from harness.storage.exporting import export_artifacts, export_run
from harness.storage.importing import Importer
from harness.storage.log import Log, Rows
from harness.storage.sources import open_runs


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
        with Log.open(store):  # Opening it folds the new journals in, so that other clients see the runs.
            print_rows(Rows(["file", "run_id", "result"], rows), format)
    if problems:
        raise HarnessError("\n".join(problems))


@click.command()
@click.argument("run")
@click.option(
    "--cassette",
    "--output",
    "-o",
    "output",
    type=options.FILE,
    help="A cassette (.json, .yaml) or a table (.parquet, .csv, .jsonl).  [default: cassettes/SUITE.RUN.json]",
)
@click.option(
    "--table", "view", metavar="VIEW", help="For a table: verdicts, calls or another view.  [default: events]"
)
@click.option(
    "--artifacts", type=click.Path(path_type=Path, file_okay=False), metavar="DIR", help="Write what the run produced."
)
@click.option("--force", is_flag=True, help="Replace the output file, or files with an unfinished run's artifacts.")
@options.store
def export(run: str, output: Path | None, view: str | None, artifacts: Path | None, force: bool, store: Path) -> None:
    """Write RUN as a cassette or a table, or its artifacts as files."""
    from harness.run.plan import default_cassette

    if view and not (output and is_table_file(output)):
        raise click.UsageError(f"--table needs --output with a name that ends in {TABLE_ENDINGS}.")
    if output:
        check_free(output, store, force=force)
    with open_runs(store, [run]) as (log, [run_id]):
        tell(run_heading(log, run_id))
        if artifacts and not force:
            _check_is_whole(log, run_id, artifacts)
        if output or not artifacts:
            path = output or default_cassette(f"{log.info(run_id).recipe.suite}.{run_id}")
            if is_table_file(path):
                export_view(log, run_id, view or "events", path)
            elif is_yaml(path):
                _export_yaml(log, run_id, path)
            else:
                export_run(log, run_id, path)
            say(str(path))
        if artifacts:
            written = export_artifacts(log, run_id, artifacts)
            say("\n".join(map(str, written)) or "The run has no artifacts.")


def _check_is_whole(log: Log, run_id: str, folder: Path) -> None:
    """What an outage left of a data set must not take the place of a whole one."""
    [(status,)] = log.select("SELECT status FROM runs WHERE run_id = ?", [run_id]).rows
    if status not in COMPLETE and any(folder.glob("*")):
        raise HarnessError(
            f"The run's status is {status}, so its artifacts may be incomplete, and {folder} already holds files. "
            "Finish the run, name an empty folder, or give --force."
        )


def _export_yaml(log: Log, run_id: str, path: Path) -> None:
    from harness.storage.stock_yaml import write_yaml

    with tempfile.TemporaryDirectory() as folder:
        cassette = Path(folder, "cassette.json")
        export_run(log, run_id, cassette)
        write_yaml(cassette, path)

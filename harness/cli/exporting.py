from pathlib import Path

import click

from harness.cassette.artifacts import export_artifacts
from harness.cassette.exporting import export_run
from harness.cassette.sources import open_runs
from harness.cli import options
from harness.cli.printing import run_heading, say, tell
from harness.errors import HarnessError
from harness.run.plan import default_cassette


@click.command()
@click.argument("run")
@click.option("--cassette", "--output", "-o", "output", type=options.FILE, help="[default: cassettes/SUITE.RUN.json]")
@click.option(
    "--artifacts", type=click.Path(path_type=Path, file_okay=False), metavar="DIR", help="Write what the run produced."
)
@click.option("--force", is_flag=True, help="Replace the output file if there is one.")
@options.store
def export(run: str, output: Path | None, artifacts: Path | None, force: bool, store: Path) -> None:
    """Write RUN as a cassette, or its artifacts as files."""
    with open_runs(store, [run]) as (log, [run_id]):
        tell(run_heading(log, run_id))
        if output or not artifacts:
            path = output or default_cassette(f"{log.info(run_id).recipe.suite}.{run_id}")
            if output and path.exists() and not force:
                raise HarnessError(f"{path} exists. Give --force to replace it.")
            export_run(log, run_id, path)
            say(str(path))
        if artifacts:
            written = export_artifacts(log, run_id, artifacts)
            say("\n".join(map(str, written)) or "The run has no artifacts.")

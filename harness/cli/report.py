from pathlib import Path

import click

from harness.cli import options
from harness.cli.printing import run_heading, say, tell
from harness.errors import HarnessError
from harness.results.html.page import render_page
from harness.results.html.source import UNLIMITED, Limits, Source
from harness.results.html.template import SIGNATURE
from harness.storage.sources import open_runs
from harness.storage.writer import write_atomically


@click.command()
@click.argument("run", default="latest")
@click.argument("other", required=False)
@click.option("--output", "-o", type=options.FILE, default="report.html", show_default=True, help="The file to write.")
@click.option("--all", "everything", is_flag=True, help="Keep every case, transcript and row, however large.")
@click.option("--force", is_flag=True, help="Replace the output file even if it is not a report.")
@options.store
def report(run: str, other: str | None, output: Path, everything: bool, force: bool, store: Path) -> None:
    """Write RUN as one HTML file that opens offline. With OTHER, compare that with RUN as the baseline.

    Each is an id or its prefix, a label, latest, latest~1, or a cassette's path. RUN is the latest unless you name it.
    """
    if not force and not _is_replaceable(output):
        raise HarnessError(f"{output} exists and is not a harness report. Name another with -o, or give --force.")
    with open_runs(store, [run] if other is None else [run, other]) as (log, run_ids):
        if len(set(run_ids)) < len(run_ids):
            raise HarnessError(f"{run!r} and {other!r} are the same run. Name it once, or name two runs.")
        html, notes = render_page(Source(log, run_ids, UNLIMITED if everything else Limits()))
        headings = [run_heading(log, run_id) for run_id in run_ids]
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(output, [html.encode()])
    except OSError as error:
        raise HarnessError(f"Cannot write {output}: {error.strerror}.") from error
    tell("\n".join(headings + notes))
    say(str(output))


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) in (SIGNATURE.encode(), b"")

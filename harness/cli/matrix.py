import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from string import ascii_uppercase

import click

from harness.cli import options
from harness.cli.printing import FOR_PEOPLE, lettered_headings, print_rows, print_suite_summary, run_heading, say
from harness.encoding import counted
from harness.results.matrix import AXES, Grid, lay_out, read_matrix
from harness.results.rows import SYMBOLS
from harness.results.wording import left_out_of, rate_text
from harness.storage.log import Log
from harness.storage.sources import open_runs

_ROWS = 50
_COLUMNS = 24


def _axes(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    axes = (axis.strip() for value in values for axis in value.split(","))
    return list(dict.fromkeys("case" if axis == "case_id" else axis for axis in axes))


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--rows", "down", multiple=True, default=["case"], callback=_axes, metavar="AXES", show_default=True)
@click.option(
    "--columns",
    "across",
    multiple=True,
    default=["verdict"],
    callback=_axes,
    metavar="AXES",
    show_default=True,
    help=f"Axes are separated by commas: a verdict's dimension, a case's label, or {', '.join(AXES)}.",
)
@click.option("--all", "everything", is_flag=True, help=f"Show more than {_ROWS} rows and {_COLUMNS} columns.")
@options.store
@options.output_format
def matrix(
    runs: tuple[str, ...], down: list[str], across: list[str], everything: bool, store: Path, format: str
) -> None:
    """Show the verdicts of a run, by default the latest, as a matrix. Several runs stand side by side."""
    if len(runs) > len(ascii_uppercase):
        raise click.UsageError(f"At most {len(ascii_uppercase)} runs fit side by side.")
    runs = runs or ("latest",)
    with open_runs(store, runs) as (log, run_ids), log.narrowed(run_ids):
        lettered = dict(zip(ascii_uppercase, run_ids, strict=False))
        whole = Grid.of(read_matrix(log, run_ids, down, across), lettered, down, across)
        for heading in lettered_headings(log, lettered) if len(runs) > 1 else [run_heading(log, run_ids[0])]:
            say(heading, format)
        shown = whole if everything or format not in FOR_PEOPLE else whole.cut(_ROWS, _COLUMNS)
        shown.check_size()
        if format not in FOR_PEOPLE:
            print_rows(shown.in_words(), format)
        elif shown.rows:
            _print_grid(whole, shown, format)
            for (letter, run_id), name in zip(lettered.items(), runs, strict=True):
                for line in _rates(log, run_id, name):
                    say(f"{letter}  {line}" if len(runs) > 1 else line, format)
            for letter, run_id in lettered.items():
                print_suite_summary(log, run_id, format, most=1, whose=f" ({letter})" if len(runs) > 1 else "")
        else:
            say("No case has finished.", format)


def _print_grid(whole: Grid, grid: Grid, format: str) -> None:
    if format == "table":
        click.echo(f"\n{lay_out(grid, shutil.get_terminal_size((120, 0)).columns)}\n")
    else:
        print_rows(grid.in_symbols(), format)
        click.echo()
    say("  ".join(f"{SYMBOLS[status]} {status.replace('_', ' ')}" for status in grid.statuses()), format)
    for line in grid.invisible_differences():
        say(line, format)
    hidden = {"row": len(whole.rows) - len(grid.rows), "column": len(whole.columns) - len(grid.columns)}
    if left_out := " and ".join(counted(count, noun) for noun, count in hidden.items() if count):
        say(
            f"Left out, passing ones first: {left_out}. The totals count every row, and --all shows everything.", format
        )


def _rates(log: Log, run_id: str, name: str) -> Iterator[str]:
    for rate in log.select("FROM pass_rates([?])", [run_id]).dicts():
        interval = rate_text(rate["rate"], rate["low"], rate["high"])
        yield f"{rate['passed']:,} of {counted(rate['decided'], 'decided ' + rate['unit'])} passed: {interval}"
        yield from left_out_of(rate)
    if log.info(run_id).recipe.repeat == 1:
        return
    chances = log.select("FROM pass_at_k(?)", [run_id]).dicts()
    [(flaky,)] = log.select("SELECT count(*) FILTER (flaky) FROM stability(?)", [run_id]).rows
    figures = [f"pass@1 {chances[0]['pass_at_k']:.1%}"] if chances else []
    if len(chances) > 1:
        figures.append("pass@{k} {pass_at_k:.1%}, pass^{k} {pass_hat_k:.1%}".format(**chances[-1]))
    listing = f" (`harness sql --query flaky --run {shlex.quote(name)}` lists them)" if flaky else ""
    yield f"{', '.join(figures) or 'No repeat was decided'}; {counted(flaky, 'flaky verdict')}{listing}"

"""`harness godot`."""

import asyncio
import textwrap
from pathlib import Path

import click

from harness import InputError, read_text
from harness.cli.api import EXIT_CODES, Rows, format_option, print_rows, say
from harness.suites.godot.inspection import inspect


@click.group()
def godot() -> None:
    """Work with the Godot engines, without a model."""


@godot.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--version", "required", type=click.Choice(["3", "4"]), multiple=True, help="Exit 1 if it refuses a script."
)
@click.option("--trust-code", is_flag=True, help="Also check scripts that the engines would run in part.")
@format_option
def check(files: tuple[Path, ...], required: tuple[str, ...], trust_code: bool, format: str) -> None:
    """Print what each engine and the API check say of each script. A folder stands for the .gd files in it."""
    paths = [path for given in files for path in _scripts_at(given)]
    scripts = [read_text(path) for path in paths]
    opinions = asyncio.run(inspect(scripts, trusted=trust_code))
    said = [(path, opinion) for path, pair in zip(paths, opinions, strict=True) for opinion in pair]
    rows = [(str(path), each.version, each.engine, each.api, "\n".join(each.problems) or None) for path, each in said]
    columns = ["file", "version", "engine", "api", "diagnostic"]
    if format == "table":
        # A table cuts long cells, so the diagnostics follow it.
        print_rows(Rows(columns[:-1], [row[:-1] for row in rows]), format)
        for path, version, _, _, diagnostic in rows:
            if diagnostic:
                say(f"\n{path}, Godot {version}\n{textwrap.indent(diagnostic, '  ')}")
    else:
        print_rows(Rows(columns, rows), format)
    if any(opinion.problems and str(opinion.version) in required for _, opinion in said):
        raise click.exceptions.Exit(EXIT_CODES["failed"])


def _scripts_at(path: Path) -> list[Path]:
    if not (found := sorted(path.rglob("*.gd")) if path.is_dir() else [path]):
        raise InputError(f"There is no .gd file in {path}.")
    return found

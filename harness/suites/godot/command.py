"""`harness godot`."""

import asyncio
import json
import textwrap
from pathlib import Path

import click

from harness import InputError
from harness.cli.api import EXIT_CODES, Rows, format_option, print_rows, say
from harness.suites.godot.inspection import inspect
from harness.suites.godot.pairs import as_items, read_pairs
from harness.suites.godot.project import locate, scripts_in


@click.group()
def godot() -> None:
    """Work with the Godot engines, without a model."""


@godot.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--version", "required", type=click.Choice(["3", "4"]), multiple=True, help="Exit 1 if it refuses a script."
)
@click.option("--trust-code", is_flag=True, help="Also check scripts that may load files from outside their project.")
@format_option
def check(files: tuple[Path, ...], required: tuple[str, ...], trust_code: bool, format: str) -> None:
    """Print what each engine and the API check say of each script, inside its project if it has one.

    A folder stands for the .gd files in it.
    """
    paths = [path for given in files for path in (scripts_in(given) if given.is_dir() else [given])]
    opinions = asyncio.run(inspect(locate(paths), trusted=trust_code))
    said = [(path, *each) for path, pair in zip(paths, opinions, strict=True) for each in pair.items()]
    rows = [(str(path), version, it.engine, it.api, "\n".join(it.problems) or None) for path, version, it in said]
    columns = ["file", "version", "engine", "api", "diagnostic"]
    if format == "table":
        # A table cuts long cells, so the diagnostics follow it.
        print_rows(Rows(columns[:-1], [row[:-1] for row in rows]), format)
        for path, version, _, _, diagnostic in rows:
            if diagnostic and (not required or str(version) in required):
                say(f"\n{path}, Godot {version}\n{textwrap.indent(diagnostic, '  ')}")
    else:
        print_rows(Rows(columns, rows), format)
    deciding = [opinion for _, version, opinion in said if str(version) in required]
    if any(opinion.refuses for opinion in deciding):
        raise click.exceptions.Exit(EXIT_CODES["failed"])
    if any(opinion.engine == "undecided" for opinion in deciding):
        raise click.exceptions.Exit(EXIT_CODES["blocked"])


@godot.command()
@click.argument("godot3", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("godot4", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--items", type=click.Path(dir_okay=False, path_type=Path), help="A new .jsonl file for the items.")
@format_option
def pairs(godot3: Path, godot4: Path, items: Path | None, format: str) -> None:
    """List the API changes between a project's Godot 3 folder and its Godot 4 folder, and make items of them."""
    if items and (items.suffix != ".jsonl" or items.exists()):
        raise InputError(f"{items}: --items takes the name of a new .jsonl file.")
    found, left_out = asyncio.run(read_pairs(godot3, godot4))
    rows = [(pair.id, *change) for pair in found for change in pair.changes]
    print_rows(Rows(["item", "source", "target", "godot3_line", "godot4_line"], rows), format)
    for file, reason in left_out.items():
        say(f"Left out {file}: {reason}", format)
    if not found:
        raise InputError(f"No script in {godot3} makes a pair with one in {godot4}.")
    if items:
        lines = [json.dumps(item, ensure_ascii=False) + "\n" for item in as_items(found, items.parent)]
        items.parent.mkdir(parents=True, exist_ok=True)
        items.write_text("".join(lines), encoding="utf-8")
        say(f"Wrote {items}. To run it: harness record godot --set items={items}", format)

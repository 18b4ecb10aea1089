"""merge and transcripts: the commands that join cassettes, and that git runs as its drivers."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import click

from harness.cli import options
from harness.cli.printing import entry_text, run_heading, say, tell
from harness.encoding import counted
from harness.errors import CassetteError
from harness.events import EXIT_CODES
from harness.storage import git
from harness.storage.cassette import Cassette
from harness.storage.format import named_cases
from harness.storage.importing import import_cassette
from harness.storage.log import Log
from harness.storage.merging import Merged, Side, Sides, is_unmerged, mark_resolved, merge_sides, sides_in_git


@click.command()
@click.argument("files", nargs=-1, required=True, type=options.FILE)
@click.option("--take", type=click.Choice(["ours", "theirs"]), help="The side that wins a case that both changed.")
@click.option("--driver", is_flag=True, help="Serve git as a merge driver: FILES are %O %A %B %P.")
@click.option("--cassette", type=options.FILE, help="Where joined shards go.  [default: cassettes/SUITE.json]")
@click.option("--name", help="A label for the run of joined shards.")
@options.store
def merge(
    files: tuple[Path, ...], take: Side | None, driver: bool, cassette: Path | None, name: str | None, store: Path
) -> None:
    """Resolve a cassette's git conflict offline, case by case, or join the cassettes of a run's shards.

    A conflict exits 1 if both sides changed a case, or used other models or settings. Shards exit as their run.
    """
    if driver:
        if len(files) != 4:
            raise click.UsageError("--driver takes git's %O %A %B %P.")
        is_settled = _drive(*files)
    elif conflicted := list(filter(is_unmerged, files)):
        outcomes = [_resolve(path, take) for path in conflicted]
        is_settled = all(outcomes)
    elif len(files) > 1 or cassette or _is_a_shard(files[0]):
        raise click.exceptions.Exit(_join_shards(files, cassette, name, store))
    else:
        is_settled = _check_merged(files[0], take)
    raise click.exceptions.Exit(0 if is_settled else 1)


def _is_a_shard(path: Path) -> bool:
    with contextlib.suppress(CassetteError), Cassette(path) as cassette:
        return cassette.header.recipe.shard is not None
    return False


def _join_shards(shards: Sequence[Path], target: Path | None, label: str | None, store: Path) -> int:
    from harness.run.shards import merge_shards

    with Cassette(merge_shards(shards, target, store)) as merged:
        run_id, _ = import_cassette(merged, store, label=label)
    with Log.open(store) as log:
        say(f"{run_heading(log, run_id)}\ndigest: {merged.header.digest}\ncassette: {merged.path}")
    return EXIT_CODES[merged.header.status]


def _check_merged(path: Path, take: Side | None) -> bool:
    """Git sees no conflict, but may have merged the lines into something that is no cassette, or no single run."""
    try:
        with Cassette(path) as cassette:
            found = Merged(len(cassette), contested=[], strays=cassette.strays, has_parts=False)
    except CassetteError:
        if not path.exists():
            raise
        return _resolve(path, take)
    say(f"{path} has no conflict.")
    return _report(path, found, take)


def _resolve(path: Path, take: Side | None) -> bool:
    with sides_in_git(path) as sides:
        merged = merge_sides(sides, path, take or "ours")
    if is_settled := _report(path, merged, take):
        mark_resolved(path)
        say(f"{path}: merged {counted(merged.cases, 'case')}, and staged.")
    return is_settled


def _drive(base: Path, ours: Path, theirs: Path, path: Path) -> bool:
    """What is no cassette of ours, or needs more than the one file that git takes back, is left to git's own merge."""
    with contextlib.suppress(CassetteError), contextlib.ExitStack() as opened:
        ancestor = opened.enter_context(Cassette(base)) if base.stat().st_size else None
        sides = Sides(ancestor, opened.enter_context(Cassette(ours)), opened.enter_context(Cassette(theirs)))
        result = Path(opened.enter_context(tempfile.TemporaryDirectory()), "merged.json")
        if not (merged := merge_sides(sides, result)).has_parts:
            shutil.copyfile(result, ours)
            return _report(path, merged, None)
    try:
        git.git("merge-file", "-L", "ours", "-L", "base", "-L", "theirs", ours, base, theirs)
    except git.GitError:
        tell(f"{path} has a conflict. If it is a cassette in parts, `harness merge {path}` resolves it.")
        return False
    return True


def _report(path: Path, merged: Merged, take: Side | None) -> bool:
    """Returns whether the merge needs nothing more."""
    if merged.contested:
        choose = "" if take else f" Settle that with `harness merge {path} --take ours` or `--take theirs`."
        tell(f"{path}: {named_cases(merged.contested)} changed on both sides, and it holds {take or 'ours'}.{choose}")
    if merged.strays:
        tell(
            f"{path}: {named_cases(merged.strays)} recorded with {merged.strays[min(merged.strays)]}. "
            "`harness record --reuse` pays only for what differs; then `git add` it."
        )
    return not merged.strays and bool(take or not merged.contested)


@click.command()
@click.argument("cassette", type=options.FILE)
def transcripts(cassette: Path) -> None:
    """Print every case of CASSETTE as a transcript. It serves `git diff`, so any other file is printed as it is."""
    from harness.results.review import case_transcripts, setup_lines

    def open_file(path: Path) -> IO[bytes]:
        return git.open_file(path) if path == cassette or path.exists() else git.open_part(path.name)

    try:
        with Cassette(cassette, open_file) as opened:
            say("\n".join(setup_lines(opened)))
            for heading, entries in case_transcripts(opened):
                say(f"\n{heading}")
                click.echo("\n".join(map(entry_text, entries)))
    except CassetteError:
        with git.open_file(cassette) as file:
            shutil.copyfileobj(file, sys.stdout.buffer)

"""Makes items from a real migration: the scripts that correspond in a project's Godot 3 and Godot 4 folders."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from harness import InputError
from harness.suites.godot.claims import ApiChange, api_changes
from harness.suites.godot.inspection import inspect
from harness.suites.godot.project import locate, scripts_in
from harness.suites.godot.reference import load_references
from harness.suites.godot.tokens import declared

_CHANGES_IN_A_TOPIC = 3


class Pair(NamedTuple):
    id: str
    godot3: Path
    godot4: Path
    changes: list[ApiChange]


async def read_pairs(old_folder: Path, new_folder: Path) -> tuple[list[Pair], dict[Path, str]]:
    """The pairs that their own versions accept and that show a change, and why each other script is left out."""
    outer, inner = sorted([old_folder.resolve(), new_folder.resolve()])
    if inner.is_relative_to(outer):
        raise InputError(f"Give two separate folders: one of {old_folder} and {new_folder} holds the other.")
    old_files, new_files = scripts_in(old_folder), scripts_in(new_folder)
    files = old_files + new_files
    relative = {file: file.relative_to(old_folder) for file in old_files}
    relative |= {file: file.relative_to(new_folder) for file in new_files}
    sources = dict(zip(files, locate(files), strict=True))
    opinions = dict(zip(files, await inspect(list(sources.values())), strict=True))
    references = await load_references()

    def path_of(file: Path) -> str:
        return _plain(relative[file].as_posix())

    def functions_of(file: Path) -> frozenset[str]:
        """Without the engine's callbacks, which any script may have."""
        names = declared(sources[file].code, "func")
        return frozenset(name for name in names if not any(each.has_name(name) for each in references.values()))

    matches = _corresponding(old_files, new_files, [path_of, lambda file: _plain(file.name), functions_of])
    matched = {*matches, *matches.values()}
    left_out = {file: "No script corresponds to it." for file in files if file not in matched}
    names = sources[old_files[0]].project.names | sources[new_files[0]].project.names
    pairs = []
    for old, new in sorted(matches.items()):
        changes = api_changes(references, sources[old].code, sources[new].code, names)
        objections = {
            file: f"Godot {version} does not accept it. {opinion.problems[0]}"
            for file, version in ((old, 3), (new, 4))
            if (opinion := opinions[file][version]).problems
        }
        if objections:
            left_out |= objections
        elif not any(change.target for change in changes):
            left_out[old] = "Its Godot 4 script replaces none of its API."
        else:
            pairs.append(Pair(relative[old].with_suffix("").as_posix(), old, new, changes))
    return pairs, left_out


def as_items(pairs: Sequence[Pair], folder: Path) -> Iterator[dict[str, str]]:
    """Rows of an items file in that folder."""
    for pair in pairs:
        changes = [f"{change.source} to {change.target}" for change in pair.changes if change.target]
        yield {
            "id": pair.id,
            "topic": f"The {pair.id} script, whose API changes from {', '.join(changes[:_CHANGES_IN_A_TOPIC])}",
            "scope": "separate",
            "godot3": Path(os.path.relpath(pair.godot3.resolve(), folder.resolve())).as_posix(),
            "godot4": Path(os.path.relpath(pair.godot4.resolve(), folder.resolve())).as_posix(),
        }


def _corresponding(old: list[Path], new: list[Path], keys: Sequence[Callable[[Path], Hashable]]) -> dict[Path, Path]:
    """By each key in turn, where exactly one of the remaining files on each side has it."""
    matches: dict[Path, Path] = {}
    for key in keys:
        matched = {*matches, *matches.values()}
        groups: dict[Hashable, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
        for side, files in enumerate((old, new)):
            for file in (file for file in files if file not in matched):
                groups[key(file)][side].append(file)
        matches |= {a[0]: b[0] for value, (a, b) in groups.items() if value and len(a) == len(b) == 1}
    return matches


def _plain(name: str) -> str:
    """Migrations often rename `PlayerState.gd` to `player_state.gd`."""
    return re.sub(r"[-_ ]", "", name).casefold()

"""Merges two branches' versions of a cassette, case by case."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from harness.errors import CassetteError
from harness.events import Recipe
from harness.project import relative
from harness.storage import git
from harness.storage.cassette import Cassette
from harness.storage.format import CaseKey, CaseLines, Header, parts_folder
from harness.storage.writer import CassetteWriter

Side = Literal["ours", "theirs"]


class Sides(NamedTuple):
    base: Cassette | None
    """None if both branches added the file."""
    ours: Cassette
    theirs: Cassette


class Merged(NamedTuple):
    cases: int
    contested: list[CaseKey]
    """Those that both sides changed, and to different ends."""
    strays: dict[CaseKey, str]
    has_parts: bool


def merge_sides(sides: Sides, target: Path, take: Side = "ours") -> Merged:
    """take: the side that wins where both changed a case, a setting or a service."""
    base, first, second = sides if take == "ours" else (sides.base, sides.theirs, sides.ours)
    if len(suites := {first.header.recipe.suite, second.header.recipe.suite}) > 1:
        raise CassetteError(f"The two sides hold different suites: {' and '.join(sorted(suites))}. Keep one of them.")
    header = _merged_header(None if base is None else base.header, first.header, second.header)
    contested = []
    with CassetteWriter(target) as writer:
        for key in sorted({*first, *second}):
            before, digests = base.digest(key) if base else None, (first.digest(key), second.digest(key))
            if before not in digests and digests[0] != digests[1]:
                contested.append(key)
            digest = digests[1] if digests[0] == before else digests[0]
            if versions := [side.lines(key) for side in (first, second) if digest and side.digest(key) == digest]:
                writer.add(min(versions, key=lambda case: _is_stray(case, header)))
        writer.save(header)
    with Cassette(target) as merged:
        return Merged(len(merged), contested, merged.strays, bool(merged.header.parts))


def _is_stray(case: CaseLines, header: Header) -> bool:
    return bool(case.stamp and case.stamp.difference_from(header))


def _merged_header(base: Header | None, first: Header, second: Header) -> Header:
    recipes = [dict(header.recipe) if header else {} for header in (base, first, second)]
    recipe = _three_way(*recipes)
    recipe["settings"] = _three_way(*(each.get("settings", {}) for each in recipes))
    if recipe["only"] and first.recipe.only and second.recipe.only:
        only = _three_way(*(dict.fromkeys(each.get("only", ()), True) for each in recipes))
        recipe["only"] = sorted(only)
    services = _three_way(base.services if base else {}, first.services, second.services)
    return Header(recipe=Recipe(**recipe), origin=first.origin, services=services)


def _three_way(base: Mapping[str, Any], first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Each entry as the first has it, unless only the second changed it."""
    merged = {}
    for name in {**first, **second}:
        is_as_it_was = (name in first, first.get(name)) == (name in base, base.get(name))
        if name in (side := second if is_as_it_was else first):
            merged[name] = side[name]
    return merged


def is_unmerged(path: Path) -> bool:
    try:
        return bool(git.git("ls-files", "--unmerged", "--", path))
    except git.GitError:
        return False


@contextlib.contextmanager
def sides_in_git(path: Path) -> Iterator[Sides]:
    """Of the merge, rebase or cherry-pick that is under way, or else of the merge that last wrote the file."""
    revisions = (":1", ":2", ":3") if is_unmerged(path) else _revisions_of_merge(path)
    names = [f"{revision}:./{relative(path)}" for revision in revisions]
    with contextlib.ExitStack() as opened:
        base, ours, theirs = (
            opened.enter_context(Cassette(Path(name), _open_side)) if git.object_id(name) else None for name in names
        )
        if ours is None or theirs is None:
            raise CassetteError(f"Only one side has {path}. Keep it with `git add`, or drop it with `git rm`.")
        _check_not_recorded_since(path, ours, theirs)
        yield Sides(base, ours, theirs)


def _open_side(path: Path) -> IO[bytes]:
    return git.open_part(path.name) if path.parent.suffix == ".parts" else git.open_file(path)


def _revisions_of_merge(path: Path) -> tuple[str, str, str]:
    with contextlib.suppress(git.GitError, ValueError):
        is_under_way = git.object_id("MERGE_HEAD")
        ours, theirs = ("HEAD", "MERGE_HEAD") if is_under_way else git.git("log", "-1", "--format=%P", path).split()
        return git.git("merge-base", ours, theirs), ours, theirs
    raise CassetteError(
        f"{path} cannot be read, and git knows of no merge that it came from. "
        "Restore it from git, then run `harness record --reuse`."
    )


def _check_not_recorded_since(path: Path, *sides: Cassette) -> None:
    try:
        with Cassette(path) as now:
            recorded_at = now.header.origin.started_at
    except CassetteError:
        return
    if all(side.header.origin.started_at < recorded_at for side in sides):
        raise CassetteError(f"{path} was recorded again after the merge, so it needs only `git add`.")


def mark_resolved(path: Path) -> None:
    parts = parts_folder(path)
    git.git("add", "--all", "--", path, *([parts] if parts.exists() or git.git("ls-files", "--", parts) else []))

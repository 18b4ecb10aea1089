"""What an engine and the API check say of scripts inside their project. One engine process checks them all."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from harness import Blocked
from harness.suites.godot.api import misuses
from harness.suites.godot.engines import CHECK_SECONDS, ENGINES, EngineError, errors_in, shown
from harness.suites.godot.guard import outside_load, unreadable
from harness.suites.godot.project import Project, Source
from harness.suites.godot.reference import Reference, References, load_references
from harness.suites.godot.tables import OTHER
from harness.suites.godot.tokens import statements

Finding = Literal["accepts", "rejects", "undecided", "not run"]

_SECONDS_PER_SCRIPT = 0.2
_PROGRESS = re.compile(r"^harness (begins|retries|loaded|failed) (res://.*?)\r?$", re.MULTILINE)
_ITS_OWN = re.compile("(?:Parse|Compile) Error: (?!Failed to compile depended scripts)")
_NEEDS_ANOTHER_FILE = re.compile(
    r"Could not (?:resolve|parse|preload|find script)(?!.*Cyclic)|Preload file|Can't preload"
    r"|Couldn't (?:load the base|fully|resolve)|fully loaded"
)
_WORTH_A_RETRY = re.compile(f"constant expression|{_NEEDS_ANOTHER_FILE.pattern}")
_UNKNOWN_NAME = re.compile(
    r'(?:find (?:base class|type) |Unknown class: |dentifier )"(\w+)"(?! (?:is already|under|in base))'
    r"|Identifier not found: (\w+)"
)


class Opinion(NamedTuple):
    """One version's, of one script."""

    engine: Finding
    api: Finding
    problems: list[str]

    @property
    def refuses(self) -> bool:
        return self.engine in ("rejects", "not run") or self.api == "rejects"


async def inspect(sources: Sequence[Source], *, trusted: bool = False) -> list[dict[int, Opinion]]:
    """Each script's opinions, by version. Raises Refused or Blocked if an engine is missing or fails."""
    await asyncio.gather(*(engine.prove() for engine in ENGINES.values()))
    references = await load_references()
    wanted = defaultdict(list)
    for source in sources:
        wanted[source.project.digest].append(source)
    opinions = {}
    for digest, group in wanted.items():
        paths = [source.path for source in group]
        checks = (check_project(references, group[0].project, paths, version, trusted=trusted) for version in ENGINES)
        opinions[digest] = dict(zip(ENGINES, await asyncio.gather(*checks), strict=True))
    return [{version: opinions[project.digest][version][path] for version in ENGINES} for project, path in sources]


async def check_project(
    references: References, project: Project, paths: Sequence[str], version: int, *, trusted: bool
) -> dict[str, Opinion]:
    findings: dict[str, tuple[Finding, list[str]]] = {}
    for path, code in project.scripts.items():
        if reason := unreadable(code):
            findings[path] = "not run", [reason]
        elif not trusted and (reason := outside_load(code, path)):
            findings[path] = "undecided", [reason]
    withheld = list(findings)
    while remaining := [path for path in paths if path not in findings]:
        compiled, stopped_at = await _compile(project, remaining, withheld, version)
        absent = {name for name, path in project.autoloads.items() if compiled.get(path or "") != []}
        for path, errors in compiled.items():
            findings[path] = _finding(errors, Source(project, path), references[OTHER[version]], absent)
        if stopped_at:
            findings[stopped_at] = "undecided", [f"Godot {version} crashed or hung on this script."]
            withheld.append(stopped_at)
    opinions = {}
    for path in paths:
        finding, objections = findings[path]
        misused = misuses(references, project.scripts[path], version, project.names)
        opinions[path] = Opinion(finding, "rejects" if misused else "accepts", objections + misused)
    return opinions


async def _compile(
    project: Project, paths: list[str], withheld: list[str], version: int
) -> tuple[dict[str, list[EngineError]], str | None]:
    """Each script's errors, and the script at which the engine stopped, if it did."""
    timeout = CHECK_SECONDS + _SECONDS_PER_SCRIPT * len(project.scripts)
    said = await ENGINES[version].drive(f"check{version}.gd", project.copy_for(version, paths, withheld), timeout)
    _, *parts = _PROGRESS.split(said.stderr)
    if not parts:
        raise Blocked(f"Godot {version} could not check the project. {said.stderr.strip()[-300:]}".strip())
    errors: dict[str, list[EngineError]] = defaultdict(list)
    compiled: dict[str, list[EngineError]] = {}
    for stage, path, output in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        found = [error for error in errors_in(output) if _ITS_OWN.match(error.text)]
        if stage == "begins" and version == 3:
            errors[path] = [error for error in found if error.file == path]
        elif stage == "begins":
            # Godot 4 gives a script's errors only once, perhaps while it loads another, and loads it all the same.
            for error in found:
                errors[error.file].append(error)
        elif stage == "loaded":
            # Godot 3's second try knows less of autoloads' types, so it clears only what it is made for.
            is_cleared = version == 3 and errors[path] and _WORTH_A_RETRY.search(errors[path][0].text)
            compiled[path] = [] if is_cleared else errors[path]
        elif stage == "failed":
            compiled[path] = errors[path] or [EngineError("Couldn't fully load the script.", path, None)]
    return compiled, parts[-2] if parts[-3] in ("begins", "retries") else None


def _finding(
    errors: list[EngineError], source: Source, other: Reference, absent_autoloads: set[str]
) -> tuple[Finding, list[str]]:
    """The first error decides, since the others may follow from it."""
    if not errors:
        return "accepts", []
    if lack := _missing_context(errors[0], source, other, absent_autoloads):
        return "undecided", [*shown(errors[:1]), lack]
    return "rejects", shown(errors)


def _missing_context(error: EngineError, source: Source, other: Reference, absent_autoloads: set[str]) -> str | None:
    project = source.project
    if _NEEDS_ANOTHER_FILE.search(error.text):
        return "It needs a file that is missing, or that this version does not accept."
    lines = [line for line in statements(source.code) if line[0].line <= (error.line or 0) <= line[-1].line]
    used = [token for line in lines for token in line]
    if unknown := _UNKNOWN_NAME.search(error.text):
        name = unknown[1] or unknown[2]
        has_members = re.search(rf"\b{name}\.", source.code)
        is_like_a_class = name[0].isupper() and (has_members or not name.isupper())
        # Some engine class has a property for nearly every plain word.
        is_others = other.has_class(name) or ("_" in name and other.has_name(name))
        if not is_others and (is_like_a_class or (has_members and not project.is_whole)):
            where = "a missing add-on, an extension or C#" if project.is_whole else "its project, which was not found"
            return f"`{name}` may come from {where}."
    if any(token.text in project.inexact_names or project.is_inexact(token.content, source.path) for token in used):
        return "It uses a resource whose script would have to run."
    autoloads = [token.text for token in used if project.autoloads.get(token.text, source.path) != source.path]
    if set(autoloads) & absent_autoloads:
        return "It uses an autoload whose script is missing, or is one that this version does not accept."
    if autoloads and other.major == 4 and "constant expression" in error.text:
        return "It uses an autoload, which would have to run."
    return None

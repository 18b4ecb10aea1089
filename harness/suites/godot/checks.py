"""The checks that need no model, as recorded calls."""

import asyncio
import functools
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from harness import Context, Function, HarnessError, Rejected
from harness.suites.godot import api, claims, engines
from harness.suites.godot.guard import hazard
from harness.suites.godot.inspection import Opinion, check_project
from harness.suites.godot.project import Project, Source
from harness.suites.godot.reference import load_references
from harness.suites.godot.tables import Change, Script

_PROBLEMS_SHOWN = 8


def reject_any(problems: Sequence[str], *, output: str, by: str) -> None:
    if problems:
        raise Rejected("\n".join(problems[:_PROBLEMS_SHOWN]), output=output, by=by)


async def check_with_engines(ctx: Context, script: Script) -> None:
    """Raises Rejected unless each of the script's engines parses it."""
    for version in script.versions:
        if reason := hazard(script.code, version, trusted=ctx.settings.trust_code):
            raise Rejected(reason, output=script.code, by="guard")
    for engine in (engines.ENGINES[version] for version in script.versions):
        files = {engines.SCRIPT: script.code}
        result = await ctx.exec(engine, engine.check_args, files=files, timeout=engines.CHECK_SECONDS)
        if diagnostic := engines.diagnostic(result):
            raise Rejected(f"Godot {engine.major}: {diagnostic}", output=script.code, by=engine.name)


async def check_api(ctx: Context, script: Script) -> None:
    """Raises Rejected if the script uses API that one of its versions lacks and the other has."""
    for version in script.versions:
        reject_any(await ctx.call(_SCRIPT_API, script.code, version), output=script.code, by="api")


async def check_in_project(ctx: Context, source: Source, script: Script) -> None:
    """For a user's own script. One that lacks its context is an error, and no verdict on it."""
    for version in script.versions:
        said = await ctx.call(_PROJECT_CHECK, source.project, source.path, version, ctx.settings.trust_code)
        opinion = Opinion(*said)
        problems = "\n".join(opinion.problems[:_PROBLEMS_SHOWN])
        if opinion.refuses:
            by = {"rejects": f"godot{version}", "not run": "guard"}.get(opinion.engine, "api")
            raise Rejected(f"The {script.name} script is refused. {problems}", by=by)
        if opinion.engine == "undecided":
            raise HarnessError(f"Godot {version} cannot decide on the {script.name} script. {problems}")


async def migration_problems(ctx: Context, change: Change, scripts: Sequence[Script]) -> list[str]:
    """`scripts` are the pair that the record quotes, if it quotes any."""
    sides = dict(zip(change.fields, (change.before, change.after), strict=False))
    problems: list[str] = await ctx.call(_MIGRATION_API, sides, [script.code for script in scripts])
    return problems


async def docs_problems(ctx: Context, code_by_field: dict[str, list[str]], script: Script) -> list[str]:
    """A negative's script is empty. It need only be right in one version, since its topic may not suit both."""
    found = [await ctx.call(_DOCS_API, code_by_field, script.code, version) for version in script.versions]
    if not script.code and not all(found):
        return []
    return list(dict.fromkeys(problem for problems in found for problem in problems))


def _check_version() -> str:
    """A check's answers follow from the engines and from this package's code."""
    versions = [engine.proven_version for engine in engines.ENGINES.values() if engine.proven_version]
    if len(versions) < len(engines.ENGINES):
        raise HarnessError("The API check reads both engines' dumps, so godot3 and godot4 must be live too.")
    files = sorted(file for file in Path(__file__).parent.iterdir() if file.suffix in (".py", ".gd"))
    code = hashlib.sha256("".join(file.read_text(encoding="utf-8") for file in files).encode())
    return f"{', '.join(versions)}, check {code.hexdigest()[:8]}"


def _recorded(name: str, check: Callable[..., Any]) -> Function:
    """The check is given the references first. They are read on the first live call, and stay out of cassettes."""

    async def build() -> Callable[..., Any]:
        return functools.partial(check, await load_references())

    return Function(name, build=build, version=_check_version)


async def _project_checker() -> Callable[..., Awaitable[Opinion]]:
    """The first item of a project has all its scripts checked, for the other items too."""
    references = await load_references()
    checks: dict[tuple[str, int], asyncio.Task[dict[str, Opinion]]] = {}

    async def opinion(project: Project, path: str, version: int, trusted: bool) -> Opinion:
        if (key := (project.digest, version)) not in checks:
            check = check_project(references, project, list(project.scripts), version, trusted=trusted)
            checks[key] = asyncio.create_task(check)
        return (await asyncio.shield(checks[key]))[path]

    return opinion


_PROJECT_CHECK = Function("project-check", build=_project_checker, version=_check_version)
_SCRIPT_API = _recorded("script-api", api.misuses)
_MIGRATION_API = _recorded("record-api", claims.migration_problems)
_DOCS_API = _recorded("docs-api", claims.docs_problems)

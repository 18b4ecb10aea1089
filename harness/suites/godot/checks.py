"""The checks that need no model, as recorded calls."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness import Context, Function, HarnessError, Rejected
from harness.suites.godot import engines
from harness.suites.godot.guard import hazard
from harness.suites.godot.tables import Change, Script
from harness.suites.godot.tokens import declared

if TYPE_CHECKING:
    from harness.suites.godot.api import ApiCheck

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


async def migration_problems(ctx: Context, change: Change, scripts: Sequence[Script]) -> list[str]:
    keywords = ("func", "var", "const", "signal", "class", "class_name", "enum")
    own = {name for script in scripts for name in declared(script.code, *keywords)}
    quoted = sorted(name for name in own if name in change.before or name in change.after)
    problems: list[str] = await ctx.call(_RECORD_API, change.before, change.after, quoted)
    return problems


def _api_version() -> str:
    """Its answers follow from the engines and from the check's own code."""
    versions = [engine.proven_version for engine in engines.ENGINES.values() if engine.proven_version]
    if len(versions) < len(engines.ENGINES):
        raise HarnessError("The API check reads both engines' dumps, so godot3 and godot4 must be live too.")
    files = (Path(__file__).with_name(f"{name}.py") for name in ("api", "reference", "tokens", "usage"))
    code = hashlib.sha256("".join(file.read_text(encoding="utf-8") for file in files).encode())
    return f"{', '.join(versions)}, check {code.hexdigest()[:8]}"


def _api_function(name: str, method: Callable[["ApiCheck"], Callable[..., list[str]]]) -> Function:
    async def build() -> Any:
        from harness.suites.godot.api import ApiCheck

        return method(await ApiCheck.from_engines())

    return Function(name, build=build, version=_api_version)


_SCRIPT_API = _api_function("script-api", lambda check: check.script)
_RECORD_API = _api_function("record-api", lambda check: check.migration)

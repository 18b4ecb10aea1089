"""What each engine and the API check say of a script, outside any run."""

import asyncio
import os
from collections.abc import Sequence
from typing import NamedTuple

from harness.suites.godot.api import ApiCheck
from harness.suites.godot.engines import ENGINES, diagnostic
from harness.suites.godot.guard import hazard


class Opinion(NamedTuple):
    """One version's, of one script."""

    version: int
    engine: str
    """accepts, rejects, or not run."""
    api: str
    problems: list[str]


async def inspect(scripts: Sequence[str], *, trusted: bool = False) -> list[list[Opinion]]:
    """Each script's opinions, Godot 3's first. Raises Refused or Blocked if an engine is missing or fails."""
    for engine in ENGINES.values():
        await engine.prove()
    api = await ApiCheck.from_engines()
    processors = asyncio.Semaphore(os.cpu_count() or 1)

    async def opinion(code: str, version: int) -> Opinion:
        if objection := hazard(code, version, trusted=trusted):
            engine = "not run"
        else:
            async with processors:
                objection = diagnostic(await ENGINES[version].check(code))
            engine = "rejects" if objection else "accepts"
        misuses = api.script(code, version)
        problems = [*(objection or "").splitlines(), *misuses]
        return Opinion(version, engine, "rejects" if misuses else "accepts", problems)

    async def opinions(code: str) -> list[Opinion]:
        return [await opinion(code, version) for version in ENGINES]

    return await asyncio.gather(*map(opinions, scripts))

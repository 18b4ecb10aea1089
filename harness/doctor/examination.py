"""Runs every check, in the order in which they are shown."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from harness.doctor.check import Check
from harness.doctor.endpoint import EndpointExamination
from harness.doctor.machine import check_store, check_tool
from harness.effects.endpoint import Endpoint
from harness.effects.tool import Tool
from harness.live.settings import DEFAULT, LiveSettings
from harness.live.world import World
from harness.redaction import Secrets
from harness.suite import Suite


async def examine(
    settings: LiveSettings, store: Path, suite: Suite | None, names: Sequence[str], engines: Mapping[str, Tool]
) -> AsyncIterator[Check]:
    """
    names: the endpoints to try. Others are only listed, since they need not be chat models.
    engines: by the variable that sets each. One that is not set may be missing, unless the suite uses it.
    """
    world = World(settings, Secrets())
    try:
        async for check in _checks(world, store, suite, names or [DEFAULT], engines):
            yield check._replace(detail=world.secrets.remove_from_message(check.detail))
    finally:
        await world.close()


async def _checks(
    world: World, store: Path, suite: Suite | None, names: Sequence[str], engines: Mapping[str, Tool]
) -> AsyncIterator[Check]:
    declared = {endpoint.name: endpoint for endpoint in suite.endpoints} if suite else {}
    for name in dict.fromkeys(names):
        async for check in EndpointExamination(world, declared.get(name) or Endpoint(name)).checks():
            yield check
    for name in sorted({*declared, *world.settings.endpoint_names()} - {*names, DEFAULT}):
        yield Check(f"{name}: endpoint", "skipped", f"If it is a chat model, --endpoint {name} tries it.")
    required = {engine: bool(os.environ.get(variable)) for variable, engine in engines.items()}
    for tool, is_required in (required | dict.fromkeys(suite.tools if suite else (), True)).items():
        yield await check_tool(world, tool, required=is_required)
    yield check_store(store)

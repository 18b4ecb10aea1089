"""`harness doctor`: checks a set-up before a run is paid for, and says how to fix what is wrong."""

import asyncio
import os
import shutil
import tempfile
import textwrap
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from harness.cli import checked_project_manifest, load_command, options
from harness.cli.printing import print_rows
from harness.encoding import MEGABYTE, counted, for_terminal
from harness.errors import Blocked, InputError, LogError, Refused
from harness.events import EXIT_CODES, worst
from harness.manifest import Manifest, bundled_manifest
from harness.results.rows import COLOURS, text_width
from harness.services.conformance import Check, Examination
from harness.services.secrets import Secrets
from harness.services.service import Endpoint, Registry
from harness.services.settings import DEFAULT, LiveSettings, load_settings
from harness.services.tool import Tool
from harness.storage import database
from harness.storage.journal import journal_folder
from harness.storage.log import Log, Rows
from harness.storage.project_views import ProjectViews
from harness.suite import Suite, load_suite


@click.command()
@click.argument("suite", required=False)
@click.option("--endpoint", "names", multiple=True, metavar="NAME", help="Try this named endpoint, not the default.")
@click.option(
    "--full", is_flag=True, help="Try everything, in every protocol that the server speaks: some 30 short calls."
)
@options.store
@options.output_format
@options.endpoint
def doctor(suite: str | None, names: tuple[str, ...], full: bool, store: Path, format: str, **given: Any) -> None:
    """Check the endpoint, the key, the engines and the log, and say how to fix each.

    It makes three short model calls, which are not logged. With SUITE, that suite's tools must work too.
    """
    settings = load_settings(given)
    agenda = _agenda(settings, load_suite(suite) if suite else None, names or [DEFAULT], full=full)
    checks = asyncio.run(_collect(_examine(settings, agenda, store), shown=format == "table", width=agenda.name_width))
    if format != "table":
        print_rows(Rows(list(Check._fields), list(checks)), format)
    statuses = (check.status for check in checks)
    raise click.exceptions.Exit(EXIT_CODES[worst(each for each in statuses if each != "skipped" and each != "lacking")])


class _Agenda(NamedTuple):
    """What will be checked. It is known first, so that the first row leaves room for the longest name."""

    endpoints: list[Endpoint]
    is_full: bool
    settled: list[Check]
    """Those that need no server and no tool."""
    tools: dict[Tool, bool]
    """Each with whether it must work."""

    @property
    def name_width(self) -> int:
        longest = "openai-responses: long prompt" if self.is_full else "thinking off"
        names = [longest if each.name == DEFAULT else f"{each.name}: {longest}" for each in self.endpoints]
        names += [check.check for check in self.settled] + [tool.name for tool in self.tools]
        return max(text_width(for_terminal(name)) for name in names) + 1


def _agenda(settings: LiveSettings, suite: Suite | None, names: Sequence[str], *, full: bool) -> _Agenda:
    """`names` are the endpoints to try. Others are only listed, since they need not be models."""
    declared = {endpoint.name: endpoint for endpoint in suite.endpoints} if suite else {}
    endpoints = [declared.get(name) or Endpoint(name) for name in dict.fromkeys(names)]
    settled = [
        Check(f"{name}: endpoint", "skipped", f"If it is a model, --endpoint {name} tries it.")
        for name in sorted({*declared, *settings.endpoint_names()} - {*names, DEFAULT})
    ]
    tools = _optional_tools(bundled_manifest())
    try:
        manifest = checked_project_manifest()
        tools |= _optional_tools(manifest)
        if manifest.suites or manifest.views or manifest.labels or manifest.commands:
            settled.append(_check_manifest(manifest))
    except InputError as error:
        settled.append(Check.stopped("manifest", error))
    return _Agenda(endpoints, full, settled, tools | dict.fromkeys(suite.tools if suite else (), True))


async def _collect(pending: AsyncIterator[Check], *, shown: bool, width: int) -> list[Check]:
    """Shows each check as it ends, since a slow server can take minutes over them."""
    checks = []
    async for check in pending:
        checks.append(check)
        if shown:
            status = click.style(f"{check.status:8}", fg=COLOURS.get(check.status))
            detail = textwrap.indent(for_terminal(check.detail), " " * (width + 10)).lstrip()
            name = for_terminal(check.check)
            click.echo(f"{status} {name}{' ' * (width - text_width(name))} {detail}")
    return checks


async def _examine(settings: LiveSettings, agenda: _Agenda, store: Path) -> AsyncIterator[Check]:
    registry = Registry(settings, Secrets())
    try:
        async for check in _checks(registry, agenda, store):
            yield check._replace(detail=registry.secrets.remove_from_message(check.detail))
    finally:
        await registry.close()


async def _checks(registry: Registry, agenda: _Agenda, store: Path) -> AsyncIterator[Check]:
    for endpoint in agenda.endpoints:
        async for check in Examination(registry, endpoint, full=agenda.is_full).checks():
            yield check
    for check in agenda.settled:
        yield check
    for tool, is_required in agenda.tools.items():
        yield await _check_tool(tool, required=is_required)
    yield _check_store(store)


_LEAST_FREE_BYTES = 100 * MEGABYTE


def _optional_tools(manifest: Manifest) -> dict[Tool, bool]:
    """Each with whether it must work, which it must once its variable is set."""
    return {
        manifest.load(f"optional_tools.{name}", reference, Tool): bool(os.environ.get(name))
        for name, reference in manifest.optional_tools.items()
    }


def _check_manifest(manifest: Manifest) -> Check:
    """Loads what is otherwise loaded only when it is used. Raises InputError."""
    for name in manifest.suites:
        load_suite(name)
    for name in manifest.commands:
        load_command(manifest, name)
    with database.in_memory() as connection:
        if problems := ProjectViews(connection).problems:
            raise InputError("\n".join(problems))
    return Check("manifest", "passed", f"The suites, views, labels and commands of {manifest.file} load.")


async def _check_tool(tool: Tool, *, required: bool) -> Check:
    """Proves it as a live run would."""
    try:
        version = await tool.current_version()
    except (Blocked, Refused) as stop:
        return Check(tool.name, "error" if required else "skipped", str(stop))
    return Check(tool.name, "passed", f"{version}, at {tool.command()[0]}")


def _check_store(store: Path) -> Check:
    """Creates nothing, so that a mistyped --store leaves no trace."""
    journals = journal_folder(store).absolute()
    folder = next(path for path in (journals, *journals.parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"trial")
        if store.exists():
            store.open("r+b").close()
    except OSError as error:
        advice = "Make it writable, or choose another log with --store."
        return Check("store", "error", f"Cannot write {store}: {error.strerror}. {advice}")
    free = shutil.disk_usage(folder).free
    if free < _LEAST_FREE_BYTES:
        return Check("store", "error", f"Only {free // MEGABYTE} MB are free for {store}. Free some, or use --store.")
    if not Log.exists(store):
        return Check("store", "passed", f"The first run will create {store}.")
    try:
        with Log.open(store, patience=2) as log:
            [(runs,)] = log.select("SELECT count(*) FROM events WHERE seq = 0").rows
    except LogError as error:
        return Check.stopped("store", error)
    return Check("store", "passed", f"{store} holds {counted(runs, 'run')}.")

"""doctor."""

import asyncio
import textwrap
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import click

from harness.cli import options
from harness.cli.printing import print_rows
from harness.doctor.check import Check
from harness.doctor.examination import examine
from harness.live.settings import load_settings
from harness.loading import load_suite
from harness.log.reading import Rows
from harness.render.rows import COLOURS
from harness.render.text import for_terminal
from harness.status import EXIT_CODES, worst
from harness.suites.godot.engines import GODOT3, GODOT4


@click.command()
@click.argument("suite", required=False)
@click.option("--endpoint", "names", multiple=True, metavar="NAME", help="Try this named endpoint, not the default.")
@options.store
@options.output_format
@options.endpoint
def doctor(suite: str | None, names: tuple[str, ...], store: Path, format: str, **given: Any) -> None:
    """Check the endpoint, the key, the engines and the log, and say how to fix each.

    It makes three short model calls, which are not logged. With SUITE, that suite's tools must work too.
    """
    engines = {engine.variable: engine for engine in (GODOT3, GODOT4)}
    pending = examine(load_settings(given), store, load_suite(suite) if suite else None, names, engines)
    checks = asyncio.run(_collect(pending, shown=format == "table"))
    if format != "table":
        print_rows(Rows(list(Check._fields), list(checks)), format)
    raise click.exceptions.Exit(EXIT_CODES[worst(check.status for check in checks if check.status != "skipped")])


async def _collect(pending: AsyncIterator[Check], *, shown: bool) -> list[Check]:
    """Shows each check as it ends, since a slow server can take minutes over them."""
    checks = []
    async for check in pending:
        checks.append(check)
        if shown:
            status = click.style(f"{check.status:8}", fg=COLOURS.get(check.status))
            detail = textwrap.indent(for_terminal(check.detail), " " * 23).lstrip()
            click.echo(f"{status} {for_terminal(check.check):13} {detail}")
    return checks

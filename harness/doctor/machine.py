"""Checks what a run needs of this machine: its tools and its log."""

import shutil
import tempfile
from pathlib import Path

from harness.doctor.check import Check
from harness.effects.tool import Tool
from harness.errors import Blocked, LogError, Refused
from harness.limits import MEGABYTE
from harness.live.attempts import Attempts
from harness.live.world import World
from harness.log.journal import journal_folder
from harness.log.reading import Log

_LEAST_FREE_BYTES = 100 * MEGABYTE


async def check_tool(world: World, tool: Tool, *, required: bool) -> Check:
    """Proves it as a live run would."""
    try:
        facts = await tool.identify(world, Attempts(lambda *_: None), None)
    except (Blocked, Refused) as stop:
        return Check(tool.name, "error" if required else "skipped", str(stop))
    return Check(tool.name, "passed", f"{facts['version']}, at {tool.command()[0]}")


def check_store(store: Path) -> Check:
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
    return Check("store", "passed", f"{store} holds {runs} run{'s' * (runs != 1)}.")

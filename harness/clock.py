"""Time that passes, even where a suite has frozen the clock."""

import asyncio
import functools
import sys
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from time import time_ns

# freezegun replaces the function wherever a module names it, and does not look inside a partial.
monotonic: Callable[[], float] = functools.partial(
    getattr(sys.modules.get("freezegun.api"), "real_monotonic", time.monotonic)
)
STARTED = monotonic()
"""About when this process began."""


def now_us() -> int:
    """The real time, by which runs are ordered, even where a suite has frozen the clock or moved it."""
    if (machine := sys.modules.get("time_machine")) and machine.escape_hatch.is_travelling():
        return int(machine.escape_hatch.time.time_ns()) // 1000
    if freezer := sys.modules.get("freezegun.api"):
        return int(freezer.real_time_ns()) // 1000
    return time_ns() // 1000


def now() -> datetime:
    """`now_us` in UTC, with no zone."""
    return datetime(1970, 1, 1) + timedelta(microseconds=now_us())


def new_event_loop() -> asyncio.AbstractEventLoop:
    """One on which pauses and timeouts end, whatever the clock says."""
    loop = asyncio.new_event_loop()
    if isinstance(loop, asyncio.BaseEventLoop):
        loop.time = monotonic  # type: ignore[method-assign]
    return loop

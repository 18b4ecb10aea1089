"""Time that passes, even where a suite has frozen the clock."""

import asyncio
import functools
import sys
import time
from collections.abc import Callable

# freezegun replaces the function wherever a module names it, and does not look inside a partial.
monotonic: Callable[[], float] = functools.partial(
    getattr(sys.modules.get("freezegun.api"), "real_monotonic", time.monotonic)
)
STARTED = monotonic()
"""About when this process began."""


def new_event_loop() -> asyncio.AbstractEventLoop:
    """One on which pauses and timeouts end, whatever the clock says."""
    loop = asyncio.new_event_loop()
    if isinstance(loop, asyncio.BaseEventLoop):
        loop.time = monotonic  # type: ignore[method-assign]
    return loop

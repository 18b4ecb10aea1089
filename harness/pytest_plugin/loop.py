"""One event loop, in a thread of its own, for the runs of all tests.

A test may be sync, or async under any plugin, and its fixtures may use yet another loop. So the run belongs to none of
them, and they hand their calls over.
"""

import asyncio
import contextvars
import functools
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

from harness.effects import place

T = TypeVar("T")
Work = Callable[[], Awaitable[T]]


@functools.cache
def shared_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    contextvars.Context().run(threading.Thread(target=loop.run_forever, name="harness", daemon=True).start)
    return loop


def is_async() -> bool:
    """Whether the calling code can await."""
    sniffio = sys.modules.get("sniffio")
    return asyncio._get_running_loop() is not None or bool(sniffio and sniffio.thread_local.name == "trio")


def block_on(work: Work[T]) -> T:
    future = _submit(work, shared_loop())
    try:
        return future.result()
    finally:
        future.cancel()


async def await_on(work: Work[T], loop: asyncio.AbstractEventLoop) -> T:
    running = asyncio._get_running_loop()
    if running is loop:
        return await work()
    future = _submit(work, loop)
    if running:
        return await asyncio.wrap_future(future)
    from anyio import to_thread

    try:
        return await to_thread.run_sync(future.result, abandon_on_cancel=True)
    finally:
        future.cancel()


def _submit(work: Work[T], loop: asyncio.AbstractEventLoop) -> Future[T]:
    """The work goes on in its asker's branch. As a new one, it would be named by the order of arrival."""
    branch = place.branch.get()

    async def carry_on() -> T:
        place.branch.set(branch)
        if sniffio := sys.modules.get("sniffio"):
            # Under anyio the asker may have named trio here, which would mislead libraries on this loop.
            sniffio.current_async_library_cvar.set(None)
        return await work()

    context = contextvars.copy_context()
    context.run(place.branch.set, None)
    return context.run(asyncio.run_coroutine_threadsafe, carry_on(), loop)

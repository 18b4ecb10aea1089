"""The one event loop on which live calls are made, and the one way of handing work to it.

It has a thread of its own, so whoever asks may block: a sync test, a thread, or a blocking client on a case's loop.
"""

import asyncio
import concurrent.futures
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
Work = Callable[[], Coroutine[Any, Any, T]]

_NOT_BLOCKING = object()
_this_thread = threading.local()


@functools.cache
def _started_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    # In an empty context, since it belongs to no case.
    contextvars.Context().run(threading.Thread(target=loop.run_forever, name="harness-io", daemon=True).start)
    return loop


_starting = threading.Lock()


def io_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _started_loop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_started_loop.cache_clear)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def own_loop() -> asyncio.AbstractEventLoop | None:
    """The asyncio loop on which the running code can await. None under `block_on`, and under trio."""
    loop = running_loop()
    return None if _is_blocking(loop) else loop


def can_await() -> bool:
    sniffio = sys.modules.get("sniffio")
    return own_loop() is not None or bool(sniffio and sniffio.thread_local.name == "trio")


def block_on(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that waits through `hand_over` alone, in this thread. A recorded answer needs no loop at all."""
    before = getattr(_this_thread, "blocked_loop", _NOT_BLOCKING)
    _this_thread.blocked_loop = running_loop()
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    finally:
        _this_thread.blocked_loop = before
        coroutine.close()
    raise RuntimeError("blocking code cannot await")


async def hand_over(work: Work[T]) -> T:
    """Runs `work` on the I/O loop, in a copy of the asker's context. Cancelling the asker cancels the work."""
    home, loop = running_loop(), io_loop()
    if home is loop:
        if _is_blocking(home):
            raise RuntimeError("a blocking client cannot be used here: use its async form")
        return await work()
    context = contextvars.copy_context()
    if sniffio := sys.modules.get("sniffio"):
        # The asker may have named trio here, which would mislead libraries on the I/O loop.
        context.run(sniffio.current_async_library_cvar.set, None)
    future = context.run(asyncio.run_coroutine_threadsafe, work(), loop)
    try:
        if _is_blocking(home):
            return future.result()
        return await (asyncio.wrap_future(future) if home else _under_trio(future))
    finally:
        future.cancel()


async def where_it_can_await(work: Work[T]) -> T:
    """For users' async code, whose connections and locks belong to its own loop if it has one."""
    return await (work() if own_loop() else hand_over(work))


def _is_blocking(loop: asyncio.AbstractEventLoop | None) -> bool:
    return getattr(_this_thread, "blocked_loop", _NOT_BLOCKING) is loop


async def _under_trio(future: concurrent.futures.Future[T]) -> T:
    from anyio import to_thread

    return await to_thread.run_sync(future.result, abandon_on_cancel=True)

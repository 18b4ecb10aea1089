"""The one event loop on which live calls are made, and the one way of handing work to it.

It has a thread of its own, so whoever asks may block: a sync test, a thread, or a blocking client on a case's loop.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from harness.clock import new_event_loop

type Work[T] = Callable[[], Coroutine[Any, Any, T]]

_MOST_GATHERED = 4
"""With no limit, cases would move in a convoy: the server idle while we work, and we while it does."""

_NOT_BLOCKING = object()
_this_thread = threading.local()
_starting = threading.Lock()


class _Inbox:
    """Callbacks for a loop, from other threads. Waking a loop is costly, so it is woken once for all that gather."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._callbacks: deque[Callable[[], object]] = deque()
        self._is_woken = False
        self._gathering_on: asyncio.AbstractEventLoop | None = None

    def post(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        may_wait = not self._is_woken and len(self._callbacks) < _MOST_GATHERED
        if may_wait and (own := own_loop()) and own is not self.loop:
            # After its own loop's turn, in which more may gather.
            if self._gathering_on is not own:
                self._gathering_on = own
                own.call_soon(self._wake)
        else:
            self._wake()

    def _wake(self) -> None:
        self._gathering_on = None
        if self._callbacks and not self._is_woken:
            self._is_woken = True
            # A loop that has closed has no one left to tell.
            with contextlib.suppress(RuntimeError):
                self.loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._is_woken = False
        while self._callbacks:
            self._callbacks.popleft()()


@functools.cache
def _io_inbox() -> _Inbox:
    loop = new_event_loop()
    # In an empty context, since it belongs to no case.
    contextvars.Context().run(threading.Thread(target=loop.run_forever, name="harness-io", daemon=True).start)
    return _Inbox(loop)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_io_inbox.cache_clear)


def _inbox_of(loop: asyncio.AbstractEventLoop) -> _Inbox:
    inbox: _Inbox | None = getattr(_this_thread, "inbox", None)
    if inbox is None or inbox.loop is not loop:
        inbox = _this_thread.inbox = _Inbox(loop)
    return inbox


class _Job:
    """One piece of work on the I/O loop. `on_end` is called there, with the task that did it."""

    def __init__(self, work: Work[Any], on_end: Callable[[asyncio.Task[Any]], object]) -> None:
        self._work = work
        self._on_end = on_end
        self._context = contextvars.copy_context()
        if sniffio := sys.modules.get("sniffio"):
            # The asker may have named trio here, which would mislead libraries on the I/O loop.
            self._context.run(sniffio.current_async_library_cvar.set, None)

    def start(self) -> None:
        self._task = asyncio.Task(self._work(), context=self._context)
        self._task.add_done_callback(self._on_end)

    def cancel(self) -> None:
        self._task.cancel()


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


def block_on[T](coroutine: Coroutine[Any, Any, T]) -> T:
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


async def hand_over[T](work: Work[T]) -> T:
    """Runs `work` on the I/O loop, in a copy of the asker's context. Cancelling the asker cancels the work."""
    with _starting:
        io = _io_inbox()
    home = running_loop()
    is_blocking = _is_blocking(home)
    if home is io.loop:
        if is_blocking:
            raise RuntimeError("a blocking client cannot be used here: use its async form")
        return await work()
    ended: Any
    if home and not is_blocking:
        ended, inbox = home.create_future(), _inbox_of(home)
        job = _Job(work, lambda task: inbox.post(functools.partial(_tell, ended, task)))
    else:
        ended = concurrent.futures.Future()
        job = _Job(work, functools.partial(_tell, ended))
    io.post(job.start)
    try:
        task: asyncio.Task[T] = ended.result() if is_blocking else await (ended if home else _under_trio(ended))
    except BaseException:
        io.post(job.cancel)
        raise
    return task.result()


def _tell(ended: Any, task: asyncio.Task[Any]) -> None:
    if not task.cancelled():
        # Read here, or asyncio would report a failure whose asker has given up.
        task.exception()
    if not ended.done():
        ended.set_result(task)


async def where_it_can_await[T](work: Work[T]) -> T:
    """For users' async code, whose connections and locks belong to its own loop if it has one."""
    return await (work() if own_loop() else hand_over(work))


def _is_blocking(loop: asyncio.AbstractEventLoop | None) -> bool:
    return getattr(_this_thread, "blocked_loop", _NOT_BLOCKING) is loop


async def _under_trio[T](future: concurrent.futures.Future[T]) -> T:
    from anyio import to_thread

    return await to_thread.run_sync(future.result, abandon_on_cancel=True)

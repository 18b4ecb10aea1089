"""Fails a replay whose code opens a real connection, and says where."""

import functools
import socket
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from harness.effects import place
from harness.errors import Diverged
from harness.interop.cases import OpenCase, current
from harness.loading import is_users_file
from harness.paths import relative

_THREAD_STARTS = ("_thread.start_new_thread", "_thread.start_joinable_thread")
_WATCHED = frozenset({"socket.connect", "socket.sendto", "socket.getaddrinfo", "http.client.send", *_THREAD_STARTS})

_starters: weakref.WeakKeyDictionary[threading.Thread, tuple[OpenCase, bool]] = weakref.WeakKeyDictionary()


@functools.cache
def install() -> None:
    """An audit hook cannot be removed, so there is one for the process, and it acts only inside a case."""
    sys.addaudithook(_audit)


def origin() -> tuple[OpenCase | None, bool]:
    """The case that the running code came from, if only by starting its thread, and whether a replay answers for it."""
    case, is_replayed = current.get(), place.branch.get() is not None
    if case is None:
        case, is_replayed = _starters.get(threading.current_thread(), (None, True))
    return (None, True) if case is None or case.watch.is_over else (case, is_replayed)


def asking_line() -> str:
    """The innermost line of the user's own code that led here."""
    innermost = None
    for frame in _frames():
        file = frame.f_code.co_filename
        if is_users_file(file):
            return f"{relative(file)}, line {frame.f_lineno}"
        if (
            innermost is None
            and "site-packages" in file
            and not frame.f_globals.get("__name__", "").startswith("harness.")
        ):
            innermost = f"{file}, line {frame.f_lineno}"
    return innermost or f"the thread {threading.current_thread().name}"


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _WATCHED:
        return
    case, is_replayed = origin()
    if case is None:
        return
    if event in _THREAD_STARTS:
        if isinstance(thread := getattr(args[0], "__self__", None), threading.Thread):
            _starters[thread] = (case, is_replayed)
    elif is_replayed and case.watch.board.policy.replay and (address := _address(event, args)):
        stop = Diverged(
            f"The replay tried to open a real connection to {address}, at {asking_line()}. "
            "Make the call inside `with ctx.capture():` or through `ctx`, and record again."
        )
        raise case.stop(stop)


def _address(event: str, args: tuple[Any, ...]) -> str | None:
    if event == "socket.getaddrinfo":
        # Offline, the look-up fails before any connection. Without a port, none is meant.
        host, port = args[:2]
    elif event == "http.client.send":
        # On a connection that was kept alive from before the run.
        host, port = args[0].host, args[0].port
    elif args[0].family in (socket.AF_INET, socket.AF_INET6) and isinstance(args[1], tuple):
        # Windows makes an event loop's own pair of sockets by connecting.
        if sys._getframe(2).f_code.co_name.endswith("socketpair"):
            return None
        host, port = args[1][:2]
    else:
        return None
    return f"{host.decode() if isinstance(host, bytes) else host}:{port}" if host and port else None


def _frames() -> Iterator[FrameType]:
    """Async clients connect in tasks and threads of their own, so the tasks that wait for those count too."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "asyncio.events":
            # Beyond this is whoever started the run.
            break
        yield frame
    branch = place.branch.get()
    while branch is not None:
        waiting, awaited = [], branch.task and branch.task.get_coro()
        while waiting_frame := getattr(awaited, "cr_frame", None):
            waiting.append(waiting_frame)
            awaited = getattr(awaited, "cr_await", None)
        yield from reversed(waiting)
        branch = branch.parent

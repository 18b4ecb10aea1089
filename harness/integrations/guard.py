"""Catches what goes on behind a case's back: a replay's real connections, and coroutines that are never awaited."""

import asyncio
import contextlib
import functools
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any

from harness.errors import Diverged, Refused
from harness.integrations.place import Patches, Place, current, is_users_coroutine, origin
from harness.project import is_users_file, relative

_WATCHED = frozenset({"socket.connect", "socket.sendto", "socket.getaddrinfo", "http.client.send"})
_STARTS_A_PROCESS = frozenset({"subprocess.Popen", "os.system"})
_WRAPPERS = (asyncio.wait_for.__code__, asyncio.to_thread.__code__)
"""Left unawaited, these drop the work that they were given."""


@functools.cache
def install() -> None:
    """An audit hook cannot be removed, so there is one for the process, and it acts only inside a case."""
    sys.addaudithook(_audit)


def _notice_forgotten_awaits(applied: contextlib.ExitStack) -> None:
    """Python calls this hook as it drops such a coroutine. Its warning can be filtered out, and names no code."""
    warn = vars(warnings)["_warn_unawaited_coroutine"]

    def notice(coroutine: Any) -> None:
        is_from_ctx = coroutine.__qualname__.startswith("Context.") or coroutine.cr_code in _WRAPPERS
        place = origin()
        if not (place and (is_from_ctx or is_users_coroutine(coroutine))) or place.case.run.stopping:
            warn(coroutine)
            return
        name = coroutine.__qualname__.replace("Context.", "ctx.").rpartition("<locals>.")[2]
        place.case.stop(
            Refused(f"`{name}(...)` was never awaited, so it did nothing. Put `await` before it.", stops_run=False)
        )

    applied.callback(setattr, warnings, "_warn_unawaited_coroutine", warn)
    vars(warnings)["_warn_unawaited_coroutine"] = notice


FORGOTTEN_AWAITS = Patches(_notice_forgotten_awaits)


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
    if event in _STARTS_A_PROCESS and (place := origin()) and place.branch and place.case.run.plan.policy.replay:
        _note_process(place)
    if event not in _WATCHED:
        return
    place = origin()
    if place and place.branch and place.case.run.plan.policy.replay and (address := _address(event, args)):
        stop = Diverged(
            f"The replay tried to open a real connection to {address}, at {asking_line()}. "
            "Make the call inside `with ctx.capture():` or through `ctx`, and record again."
        )
        raise place.case.stop(stop)


def _note_process(place: Place) -> None:
    # Importing some libraries, such as trio, has ctypes ask a program where a shared library is.
    if not any(frame.f_globals.get("__name__") == "ctypes.util" for frame in _frames()):
        place.case.run.result.unwatched.add(asking_line())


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
    place = current.get()
    branch = place.branch if place else None
    while branch is not None:
        if branch.task is not None:
            yield from _frames_of(branch.task.get_coro())
        branch = branch.parent


def _frames_of(coroutine: Any) -> list[FrameType]:
    """Innermost first. A task that is running, as one that waits for a thread without awaiting, is on a stack."""
    outermost = getattr(coroutine, "cr_frame", None)
    for top in sys._current_frames().values():
        if outermost in (stack := [frame for frame, _ in traceback.walk_stack(top)]):
            return stack[: stack.index(outermost) + 1]
    waiting = []
    while frame := getattr(coroutine, "cr_frame", None):
        waiting.append(frame)
        coroutine = coroutine.cr_await
    return waiting[::-1]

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
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from harness.errors import Diverged, Refused
from harness.integrations.place import Patches, Place, current, is_users_coroutine, origin
from harness.project import is_users_file, relative

_WATCHED = frozenset({"socket.connect", "socket.sendto", "socket.getaddrinfo", "http.client.send"})
_STARTS_A_PROCESS = frozenset({"subprocess.Popen", "os.system"})
_WRAPPERS = (asyncio.wait_for.__code__, asyncio.to_thread.__code__)
"""Left unawaited, these drop the work that they were given."""
_ASK_THE_SYSTEM = ("platform", "ctypes.util", "uuid")
"""Modules of Python's own that run a program such as `uname`."""


class Connecting(NamedTuple):
    host: str
    port: int
    method: str | None = None
    """None where it is not known to be HTTP."""
    path: str = ""
    only_looks_up: bool = False

    @classmethod
    def to(cls, method: str, url: str) -> Connecting:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
        return cls(parts.hostname or "", port, method.upper(), parts.path or "/")

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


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
        if not (place and (is_from_ctx or is_users_coroutine(coroutine))) or _is_excused(place):
            warn(coroutine)
            return
        name = coroutine.__qualname__.replace("Context.", "ctx.").rpartition("<locals>.")[2]
        place.case.stop(
            Refused(f"`{name}(...)` was never awaited, so it did nothing. Put `await` before it.", stops_run=False)
        )

    applied.callback(setattr, warnings, "_warn_unawaited_coroutine", warn)
    vars(warnings)["_warn_unawaited_coroutine"] = notice


def _is_excused(place: Place) -> bool:
    return place.case.run.stopping or not place.case.run.minds_awaits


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


def is_pythons_own_process() -> bool:
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    starters = (name for name in callers if name != "subprocess" and not name.startswith("harness.integrations."))
    return next(starters, "") in _ASK_THE_SYSTEM


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _WATCHED and event not in _STARTS_A_PROCESS:
        return
    place = origin()
    if not (place and place.branch and place.case.run.plan.policy.replay):
        return
    if event in _STARTS_A_PROCESS:
        if not is_pythons_own_process():
            place.case.run.result.unwatched.add(asking_line())
    elif (address := address_in(event, args)) and not place.case.run.lets_through(address):
        way_out = (
            "It cannot be recorded. To leave it real, list it in the ini option harness_unrecorded."
            if place.case.captures_all
            else "Make the call inside `with ctx.capture():` or through `ctx`, and record again."
        )
        raise place.case.stop(
            Diverged(f"The replay tried to open a real connection to {address}, at {asking_line()}. {way_out}")
        )


def address_in(event: str, args: tuple[Any, ...]) -> Connecting | None:
    """Call it straight from an audit hook."""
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
    host = host.decode() if isinstance(host, bytes) else host
    return Connecting(host, port, only_looks_up=event == "socket.getaddrinfo") if host and port else None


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

"""Tells the servers that tests run themselves from the outside world. They run in a replay too, so they stay real."""

import contextlib
import functools
import ipaddress
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import psutil

from harness.integrations.guard import Connecting
from harness.integrations.place import standing_at

if TYPE_CHECKING:
    from harness.run.case import Case

_HERE = "localhost"


class Servers:
    def __init__(self, unrecorded: Iterable[str], unwatched: set[str]) -> None:
        self._patterns = [_as_pattern(pattern) for pattern in unrecorded]
        self._unwatched = unwatched
        self._resolved: set[str] = set()
        """The addresses of hosts that a pattern names."""
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._ports: set[int] = set()
        self._may_have_children = True
        self._has_looked = False

    def notice(self, event: str, args: tuple[Any, ...]) -> None:
        """Takes Python's audit events."""
        if event == "socket.bind":
            if isinstance(args[0], socket.socket) and args[0].family in (socket.AF_INET, socket.AF_INET6):
                self._sockets.add(args[0])
        elif event != "socket.connect":
            self._may_have_children = True

    def stays_real(self, host: str, port: int) -> bool:
        if self._is_named(host, port):
            self._unwatched.add("connections to the hosts in harness_unrecorded")
        elif _name_of(host) == _HERE and self._is_own(port):
            self._unwatched.add("connections to servers that the tests run themselves")
        else:
            return False
        return True

    def for_case(self, case: Case) -> Callable[[Connecting], bool]:
        threads = set(threading.enumerate())

        def lets_through(asked: Connecting) -> bool:
            is_here = _name_of(asked.host) == _HERE
            # A server looks its own address up before it listens.
            if (is_here and asked.only_looks_up) or self.stays_real(asked.host, asked.port):
                return True
            if not (is_here and _could_be_a_poll(asked, case)):
                return False
            is_starting = any(_could_serve(thread) for thread in set(threading.enumerate()) - threads)
            if not (is_starting or self._children()):
                return False
            with standing_at(case.root._replace(branch=None)):
                return not _answers(asked) or self.stays_real(asked.host, asked.port)

        return lets_through

    def _is_named(self, host: str, port: int) -> bool:
        if f"{host}:{port}" in self._resolved:
            return True
        if not any(fnmatchcase(f"{_name_of(host)}:{port}", pattern) for pattern in self._patterns):
            return False
        # The connection that follows is to a bare address.
        with contextlib.suppress(OSError):
            self._resolved.update(f"{found[4][0]}:{port}" for found in socket.getaddrinfo(host, None))
        self._resolved.add(f"{host}:{port}")
        return True

    def _is_own(self, port: int) -> bool:
        """A port stays so after its server has stopped, since a test may check just that."""
        for bound in () if port in self._ports else list(self._sockets):
            with contextlib.suppress(OSError):
                self._ports.add(bound.getsockname()[1])
        if port in self._ports:
            return True
        # A conftest.py may have started a server before anything was noticed.
        ourselves, self._has_looked = [] if self._has_looked else [psutil.Process()], True
        for process in [*ourselves, *self._children()]:
            with contextlib.suppress(psutil.Error):
                listening = (each for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
                self._ports.update(each.laddr.port for each in listening)
        return port in self._ports

    def _children(self) -> list[psutil.Process]:
        """Listing them reads every process of the machine, so it is not done without cause."""
        pool = sys.modules.get("multiprocessing")
        if not (self._may_have_children or (pool and pool.active_children())):
            return []
        self._may_have_children = False
        children = psutil.Process().children(recursive=True)
        self._may_have_children |= bool(children)
        return children


def _could_be_a_poll(asked: Connecting, case: Case) -> bool:
    """Code that waits for its server to start must meet the real refusal, and not an outage of the run."""
    if asked.method is None:
        return True
    recorded = case.recorded.targets if case.recorded and case.run.plan.policy.replay else ()
    is_recorded = any(target.partition("?")[0] == f"{asked.method} {asked.path}" for _, target in recorded)
    return asked.method in ("GET", "HEAD") and not is_recorded


def _could_serve(thread: threading.Thread) -> bool:
    return not thread.name.startswith(("harness-", "asyncio_", "ThreadPoolExecutor-"))


def _answers(asked: Connecting) -> bool:
    try:
        socket.create_connection((asked.host, asked.port), timeout=1).close()
    except OSError:
        return False
    return True


def _as_pattern(given: str) -> str:
    host, _, port = given.rpartition(":")
    if not host or not port.replace("*", "0").isdigit() or host.endswith(":"):
        host, port = given, "*"
    return f"{_name_of(host.strip('[]'))}:{port}"


@functools.lru_cache(1024)
def _name_of(host: str) -> str:
    """This machine has one name, however it is spelt."""
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
        if address.is_loopback or address.is_unspecified:
            return _HERE
    return host.lower()

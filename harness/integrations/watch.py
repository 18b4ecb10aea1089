"""Captures a whole process for one case at a time, as a test session needs: every thread, task and subprocess."""

import contextlib
import functools
import inspect
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from harness.errors import HarnessError, Refused
from harness.integrations import guard
from harness.integrations.capture import LIBRARIES
from harness.integrations.guard import Connecting
from harness.integrations.place import IN_FRONT, THREADS, origin, was_started_by_a_case
from harness.integrations.servers import Servers

if TYPE_CHECKING:
    from harness.integrations.proxy import Proxy
    from harness.run.case import Case

_OF_INTEREST = frozenset({"socket.connect", "socket.bind", "subprocess.Popen", "os.system", "os.posix_spawn"})
_SPAWNERS = tuple(f"multiprocessing.popen_{way}" for way in ("spawn_posix", "spawn_win32", "forkserver"))
"""Each is imported to start a process, which raises no audit event."""


class Watch:
    def __init__(self, unrecorded: Iterable[str], unwatched: set[str], *, is_replay: bool) -> None:
        """unrecorded: patterns for hosts that stay real. unwatched: is told of what goes past every case."""
        self.resources = contextlib.ExitStack()
        self.is_over = False
        self.is_strict = False
        """Whether a thread that a case left behind is kept from connecting between two cases of a replay."""
        self._is_replay = is_replay
        self._unwatched = unwatched
        self._servers = Servers(unrecorded, unwatched)
        self._proxies: list[tuple[Proxy, subprocess.Popen[Any]]] = []
        self._is_patched = False
        sys.addaudithook(self._audit)

    def close(self) -> None:
        self._close_proxies(everything=True)
        self.is_over = True
        self.resources.close()

    @contextlib.contextmanager
    def in_front(self, case: Case) -> Iterator[None]:
        if not self._is_patched:
            self._patch()
        case.captures_all = case.has_clients = True
        case.run.minds_awaits = False
        case.run.lets_through = self._servers.for_case(case)
        IN_FRONT.append(case.root)
        try:
            yield
        finally:
            IN_FRONT.remove(case.root)
            self._close_proxies(everything=False)
            if not sys.modules.keys().isdisjoint(_SPAWNERS):
                self._unwatched.add("the processes that multiprocessing spawned")

    def _patch(self) -> None:
        """Not before the first case, so that what is imported until then subclasses the real connections."""
        self._is_patched = True
        LIBRARIES.hold(self)
        THREADS.hold(self)
        start = subprocess.Popen.__init__
        signature = inspect.signature(start)

        @functools.wraps(start)
        def start_at_the_proxy(process: Any, *args: Any, **kwargs: Any) -> None:
            place = origin()
            if not (place and place.branch and place.case.captures_all) or guard.is_pythons_own_process():
                return start(process, *args, **kwargs)
            given = signature.bind(process, *args, **kwargs)
            environment = os.environ if given.arguments.get("env") is None else given.arguments["env"]
            decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
            proxy, variables = self._proxy_for(place.case, decoded)
            given.arguments["env"] = decoded | variables
            try:
                start(*given.args, **given.kwargs)
            except BaseException:
                proxy.__exit__(None, None, None)
                raise
            self._proxies.append((proxy, process))
            return None

        self.resources.callback(setattr, subprocess.Popen, "__init__", start)
        setattr(subprocess.Popen, "__init__", start_at_the_proxy)  # noqa: B010

    def _proxy_for(self, case: Case, environment: dict[str, str]) -> tuple[Proxy, dict[str, str]]:
        """A process may outlive its case, as a fixture's server does, so its calls go to whichever is in front."""
        from harness.integrations.proxy import Proxy

        try:
            proxy = Proxy(case, environment, join=lambda _: IN_FRONT[-1].case if IN_FRONT else case).__enter__()
        except Refused as refusal:
            raise case.stop(refusal) from None
        variables = {}
        for name, value in proxy.variables.items():
            is_address = value.startswith(proxy.childs_url)
            if not (is_address and self._stays_real(case, environment.get(name, ""))):
                variables[name] = value.replace(proxy.childs_url, f"{proxy.childs_url}/case/test")
        return proxy, variables

    def _stays_real(self, case: Case, url: str) -> bool:
        return bool(urlsplit(url).hostname) and case.run.lets_through(Connecting.to("POST", url))

    def _close_proxies(self, *, everything: bool) -> None:
        for proxy, process in list(self._proxies):
            if everything or process.poll() is not None:
                self._proxies.remove((proxy, process))
                proxy.__exit__(None, None, None)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _OF_INTEREST or self.is_over:
            return
        self._servers.notice(event, args)
        if event != "socket.connect" or IN_FRONT or origin() or not (address := guard.address_in(event, args)):
            return
        if self._servers.stays_real(address.host, address.port):
            return
        if self._is_replay and self.is_strict and was_started_by_a_case():
            raise HarnessError(f"{guard.asking_line()}: a thread that a test left behind may not connect to {address}.")
        if self._is_replay:
            self._unwatched.add(f"a connection to {address} outside any captured test, at {guard.asking_line()}")

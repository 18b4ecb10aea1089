"""Takes the requests of code that cannot be handed a client, through vcrpy's patching.

The patches are the process's, so there is one set, and each request finds its case through its own context.
"""

import contextlib
import contextvars
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from http.client import responses as reasons
from typing import Any

from vcr.patch import CassettePatcherBuilder, ConnectionRemover
from vcr.request import Request as VcrRequest

from harness.effects.endpoint import Endpoint
from harness.effects.wire import Sent
from harness.interop.bodies import body_bytes
from harness.interop.cases import OpenCase, current, holding, origin
from harness.interop.clients import Desk, answer_httpx, answer_httpx_async, header_lines, unattributed
from harness.interop.watch import Watch
from harness.live.failures import Received

_desk: contextvars.ContextVar[Desk | None] = contextvars.ContextVar("desk", default=None)
_capturing: list[OpenCase] = []
"""Once for each block that is open."""


@contextlib.contextmanager
def capture(case: OpenCase, endpoint: Endpoint | None) -> Iterator[None]:
    _patches.hold(case.watch)
    case.has_clients = True
    _capturing.append(case)
    try:
        with case.entered(), holding(_desk, Desk(case, endpoint)):
            yield
    finally:
        _capturing.remove(case)


def _current_desk() -> Desk | None:
    """None for a request that is not to be captured. Raises for one that may be a capturing case's, but whose?"""
    case, is_replayed = origin()
    if not is_replayed:
        return None
    if case is not None and case is current.get() and not case.caller.closed:
        desk = _desk.get()
        # A run that a capturing test starts inherits its context, but not its capture.
        return desk if desk is not None and desk.case is case else None
    suspects = [case] if case is not None and case in _capturing else list(_capturing)
    if errors := [suspect.stop(unattributed()) for suspect in suspects]:
        raise errors[0]
    return None


class _Patches:
    """They stay until the last run that captured ends, since patching costs more than a replayed case does."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._holders: set[Watch] = set()
        self._applied = contextlib.ExitStack()

    def hold(self, watch: Watch) -> None:
        with self._mutex:
            if not self._holders:
                with contextlib.ExitStack() as applied:
                    for patcher in CassettePatcherBuilder(_Switch()).build():
                        if isinstance(patcher, ConnectionRemover):
                            # It would keep every pool until the run ends, and `requests.get` makes one each time.
                            patcher._connection_pool_to_connections = weakref.WeakKeyDictionary()
                        applied.enter_context(patcher)
                    self._applied = applied.pop_all()
            if watch not in self._holders:
                self._holders.add(watch)
                watch.resources.callback(self._release, watch)

    def _release(self, watch: Watch) -> None:
        with self._mutex:
            self._holders.remove(watch)
            if not self._holders:
                self._applied.close()


_patches = _Patches()


class _Switch:
    """Stands where vcrpy's connections expect a cassette, and either answers a request or lets it pass untouched."""

    _path = "harness"
    write_protected = False
    # vcrpy's stubs for these cannot await an answer, and would take requests to in-process apps and mocks too.
    skip_patchers = ("httpx", "httpx2", "aiohttp", "tornado")

    @property
    def custom_patches(self) -> list[tuple[type, str, Callable[..., Any]]]:
        """vcrpy has imported whichever of these libraries is installed."""
        wanted = [("aiohttp", "ClientSession", "_request", _for_aiohttp)]
        for library in ("httpx", "httpx2"):
            wanted.append((library, "HTTPTransport", "handle_request", _for_httpx))
            wanted.append((library, "AsyncHTTPTransport", "handle_async_request", _for_async_httpx))
        patches: list[tuple[type, str, Callable[..., Any]]] = []
        for library, name, method, wrap in wanted:
            if owner := getattr(sys.modules.get(library), name, None):
                real = getattr(owner, method)
                patches.append((owner, method, functools.wraps(real)(wrap(real))))
        return patches

    def can_play_response_for(self, request: VcrRequest) -> bool:
        return _current_desk() is not None

    def filter_request(self, request: VcrRequest) -> None:
        """Returning nothing tells vcrpy to record nothing."""

    def _try_play_response(self, request: VcrRequest) -> dict[str, Any] | None:
        if (desk := _current_desk()) is None:
            return None
        headers = {_text(name).lower(): _text(value) for name, value in request.headers.items()}
        sent = Sent(request.method, request.uri, headers, body_bytes(request.body))
        return _vcr_response(desk.answer_blocking(sent))


def _for_httpx(real: Callable[..., Any]) -> Callable[..., Any]:
    def handle_request(transport: object, request: object) -> Any:
        desk = _current_desk()
        return answer_httpx(desk, request) if desk else real(transport, request)

    return handle_request


def _for_async_httpx(real: Callable[..., Any]) -> Callable[..., Any]:
    async def handle_async_request(transport: object, request: object) -> Any:
        desk = _current_desk()
        return await (answer_httpx_async(desk, request) if desk else real(transport, request))

    return handle_async_request


def _for_aiohttp(real: Callable[..., Any]) -> Callable[..., Any]:
    """As the last middleware, so that aiohttp itself encodes the request and follows redirects."""
    from vcr.stubs.aiohttp_stubs import build_response

    async def answer(desk: Desk, request: Any, connect: Callable[..., Any]) -> Any:
        if "upgrade" in request.headers:
            return await connect(request)
        headers = {name.lower(): value for name, value in request.headers.items()}
        content = await request.body.as_bytes() if request.body else b""
        received = await desk.answer(Sent(request.method, str(request.url), headers, content))
        response = build_response(VcrRequest(request.method, str(request.url), None, {}), _vcr_response(received), ())
        response._raw_cookie_headers = tuple(response.headers.getall("set-cookie", ()))
        return response

    async def request(session: Any, *args: Any, **options: Any) -> Any:
        if desk := _current_desk():
            theirs = session._middlewares if options.get("middlewares") is None else options["middlewares"]
            options["middlewares"] = (*theirs, lambda request, connect: answer(desk, request, connect))
        return await real(session, *args, **options)

    return request


def _vcr_response(received: Received) -> dict[str, Any]:
    headers: dict[str, list[str]] = {}
    for name, value in header_lines(received):
        headers.setdefault(name, []).append(value)
    status = {"code": received.status, "message": reasons.get(received.status, "")}
    return {"status": status, "headers": headers, "body": {"string": received.content}}


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)

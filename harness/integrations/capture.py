"""Takes the requests of code that cannot be handed a client, through vcrpy's patching.

The patches are the process's, so there is one set, and each request finds its case through its own context.
"""

import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from http.client import responses as reasons
from typing import TYPE_CHECKING, Any

from vcr.cassette import Cassette
from vcr.patch import CassettePatcherBuilder, ConnectionRemover
from vcr.request import Request as VcrRequest
from vcr.stubs import VCRConnection, VCRHTTPResponse

from harness.errors import CaseStopped, HarnessError
from harness.integrations import connections
from harness.integrations.clients import (
    answer_httpx,
    answer_httpx_async,
    expect_clients,
    unattributed,
)
from harness.integrations.exchange import Answered, exchange
from harness.integrations.guard import Connecting, asking_line
from harness.integrations.loop import block_on
from harness.integrations.place import IN_FRONT, Patches, Place, current, origin, standing_at
from harness.services.service import Endpoint, HttpRequest
from harness.services.web import body_bytes

if TYPE_CHECKING:
    from harness.run.case import Case

Method = Callable[..., Any]

_capturing: list[Case] = []
"""Once for each block that is open."""


@contextlib.contextmanager
def capture(case: Case, endpoint: Endpoint | None, *, records_errors: bool = False) -> Iterator[None]:
    LIBRARIES.hold(case.run)
    expect_clients(case)
    _capturing.append(case)
    try:
        with standing_at(case.place()._replace(capturing=True, endpoint=endpoint, records_errors=records_errors)):
            yield
    finally:
        _capturing.remove(case)


def _capturing_place(method: str, url: object) -> Place | None:
    """None for a request that is not to be captured. Raises for one that may belong to any capturing case."""
    place = origin()
    if place and place.branch is None:
        return None
    if place and place.case.captures_all:
        return None if place.case.run.lets_through(Connecting.to(method, str(url))) else _in_this_process(place)
    if place and place is current.get():
        if place.case.closed and (place.capturing or _capturing):
            place.case.check_open()
        return place if place.capturing else None
    suspects = [place.case] if place and place.case in _capturing else list(_capturing)
    if errors := [suspect.stop(unattributed()) for suspect in suspects]:
        raise errors[0]
    return None


def _in_this_process(place: Place) -> Place:
    if place.case.run.process != os.getpid():
        raise HarnessError(
            f"{asking_line()}: a forked process cannot make its test's calls, so this one was not sent. "
            "Use a thread or a subprocess, or mark the test harness_unrecorded."
        )
    return place


@contextlib.contextmanager
def _as_the_code_can_bear(place: Place) -> Iterator[None]:
    """A server's thread or a fixture would not survive the stop itself. The case remembers it in any event."""
    try:
        yield
    except CaseStopped as stop:
        if place is current.get() or not IN_FRONT:
            raise
        raise HarnessError(str(stop)) from None


class _Passthrough(Cassette):  # type: ignore[misc]
    """Holds and records nothing, so that vcrpy lets through untouched what is not captured."""

    def can_play_response_for(self, request: VcrRequest) -> bool:
        # vcrpy asks before it opens a connection.
        return _capturing_place(request.method, request.uri) is not None


def _patch_libraries(applied: contextlib.ExitStack) -> None:
    """They stay until the last run that captured ends, since patching costs more than a replayed case does."""
    wanted: list[tuple[Any, str, Callable[[Method], Method]]] = [(VCRConnection, "getresponse", _for_http_client)]
    # vcrpy has imported whichever of these libraries is installed.
    if aiohttp := sys.modules.get("aiohttp"):
        wanted.append((aiohttp.ClientSession, "_request", _for_aiohttp))
    for library in filter(None, map(sys.modules.get, ("httpx", "httpx2"))):
        wanted.append((library.HTTPTransport, "handle_request", _for_httpx))
        wanted.append((library.AsyncHTTPTransport, "handle_async_request", _for_async_httpx))
    cassette = _Passthrough(
        "harness",
        record_mode="all",
        before_record_request=lambda request: None,
        # vcrpy's stubs for these cannot await an answer, and would take requests to in-process apps and mocks too.
        skip_patchers=("httpx", "httpx2", "aiohttp", "tornado"),
        custom_patches=[
            (owner, name, functools.wraps(getattr(owner, name))(wrap(getattr(owner, name))))
            for owner, name, wrap in wanted
        ],
    )
    for patcher in CassettePatcherBuilder(cassette).build():
        if isinstance(patcher, ConnectionRemover):
            # It would keep every pool until the run ends, and `requests.get` makes one each time.
            patcher._connection_pool_to_connections = weakref.WeakKeyDictionary()
        applied.enter_context(patcher)


LIBRARIES = Patches(_patch_libraries)


def _for_http_client(real: Method) -> Method:
    """Serves urllib, urllib3 and requests too."""

    def getresponse(stub: Any, *args: Any, **options: Any) -> Any:
        request = stub._vcr_request
        if (place := _capturing_place(request.method, request.uri)) is None:
            return real(stub, *args, **options)
        headers = {_text(name).lower(): _text(value) for name, value in request.headers.items()}
        connection = functools.partial(connections.of_http_client, stub.real_connection, request.uri, headers)
        http = HttpRequest(request.method, request.uri, headers, body_bytes(request.body), connection=connection)
        with _as_the_code_can_bear(place):
            return VCRHTTPResponse(_vcr_response(block_on(exchange(place.case, place.endpoint, http))), request.uri)

    return getresponse


def _is_mocked() -> bool:
    """respx answers from below the transport. Other mocks stand above it, and are met first."""
    respx = sys.modules.get("respx.mocks")
    return bool(respx and respx.HTTPCoreMocker.routers)


def _for_httpx(real: Method) -> Method:
    def handle_request(transport: object, request: Any) -> Any:
        if _is_mocked() or (place := _capturing_place(request.method, request.url)) is None:
            return real(transport, request)
        with _as_the_code_can_bear(place):
            return answer_httpx(place.case, place.endpoint, request, functools.partial(connections.of_httpx, transport))

    return handle_request


def _for_async_httpx(real: Method) -> Method:
    async def handle_async_request(transport: object, request: Any) -> Any:
        if _is_mocked() or (place := _capturing_place(request.method, request.url)) is None:
            return await real(transport, request)
        connection = functools.partial(connections.of_httpx, transport)
        with _as_the_code_can_bear(place):
            return await answer_httpx_async(place.case, place.endpoint, request, connection)

    return handle_async_request


def _for_aiohttp(real: Method) -> Method:
    """As the last middleware, so that aiohttp itself encodes the request and follows redirects."""
    from vcr.stubs.aiohttp_stubs import build_response

    async def answer(session: Any, request: Any, connect: Method) -> Any:
        if "upgrade" in request.headers or (place := _capturing_place(request.method, request.url)) is None:
            return await connect(request)
        headers = {name.lower(): value for name, value in request.headers.items()}
        content = await request.body.as_bytes() if request.body else b""
        connection = functools.partial(connections.of_aiohttp, session.connector, request)
        http = HttpRequest(request.method, str(request.url), headers, content, connection=connection)
        with _as_the_code_can_bear(place):
            answered = await exchange(place.case, place.endpoint, http)
        response = build_response(VcrRequest(request.method, str(request.url), None, {}), _vcr_response(answered), ())
        response._raw_cookie_headers = tuple(response.headers.getall("set-cookie", ()))
        return response

    async def request(session: Any, *args: Any, **options: Any) -> Any:
        theirs = session._middlewares if options.get("middlewares") is None else options["middlewares"]
        options["middlewares"] = (*(theirs or ()), functools.partial(answer, session))
        return await real(session, *args, **options)

    return request


def _vcr_response(answered: Answered) -> dict[str, Any]:
    headers: dict[str, list[str]] = {}
    for name, value in answered.headers:
        headers.setdefault(name, []).append(value)
    status = {"code": answered.status, "message": reasons.get(answered.status, "")}
    return {"status": status, "headers": headers, "body": {"string": answered.content}}


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)

"""Makes calls of what other people's HTTP clients send, blocking or async, from any thread or event loop."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import httpx

from harness.errors import Refused
from harness.integrations.exchange import exchange
from harness.integrations.guard import asking_line
from harness.integrations.loop import block_on
from harness.integrations.place import THREADS, current, origin
from harness.services.service import Connection, Endpoint, HttpRequest

if TYPE_CHECKING:
    from harness.run.case import Case


def expect_clients(case: Case) -> None:
    case.has_clients = True
    THREADS.hold(case.run)


class CaseTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """For httpx and its fork httpx2, sync and async. It holds nothing that needs closing."""

    def __init__(
        self, case: Case, endpoint: Endpoint | None, connection: Callable[[], Connection] | None = None
    ) -> None:
        expect_clients(case)
        self._maker = case
        self._endpoint = endpoint
        self._connection = connection

    def handle_request(self, request: Any) -> Any:
        return answer_httpx(self._case(), self._endpoint, request, self._connection)

    async def handle_async_request(self, request: Any) -> Any:
        return await answer_httpx_async(self._case(), self._endpoint, request, self._connection)

    def _case(self) -> Case:
        """Code often keeps a client for later cases, so the case that uses it counts before the one that made it."""
        maker, place = self._maker, origin()
        if place and place.branch is None:
            where = "inside `ctx.call` or `ctx.unrecorded`"
            raise place.case.stop(Refused(f"{asking_line()}: a client from `ctx` was used {where}."))
        if place and place is current.get():
            expect_clients(place.case)
            return place.case
        starter = place.case if place and not place.case.closed else maker
        if starter is not maker or maker.closed:
            raise starter.stop(unattributed())
        return maker


def unattributed() -> Refused:
    return Refused(
        f"{asking_line()}: a call came from a thread or task that belongs to no case, so it was not sent. "
        "Run it through `asyncio.to_thread` or a ThreadPoolExecutor, or in `contextvars.copy_context().run`."
    )


def connection_from(options: dict[str, Any]) -> Callable[[], Connection] | None:
    """Takes out of a client's options those that httpx would ignore, or bypass a transport for."""
    if "mounts" in options:
        raise TypeError(
            "`mounts` would send requests past the recording: use `ctx.transport()` in a client of your own"
        )
    verify, cert, proxy = options.pop("verify", True), options.pop("cert", None), options.pop("proxy", None)
    if verify is True and not (cert or proxy):
        return None
    made: list[Connection] = []

    def connection() -> Connection:
        if not made:
            made.append(Connection(httpx.create_ssl_context(verify=verify, cert=cert), proxy and str(proxy)))
        return made[0]

    return connection


def answer_httpx(
    case: Case, endpoint: Endpoint | None, request: Any, connection: Callable[[], Connection] | None
) -> Any:
    return block_on(_answer(case, endpoint, request, request.read(), connection))


async def answer_httpx_async(
    case: Case, endpoint: Endpoint | None, request: Any, connection: Callable[[], Connection] | None
) -> Any:
    return await _answer(case, endpoint, request, await request.aread(), connection)


async def _answer(
    case: Case, endpoint: Endpoint | None, request: Any, content: bytes, connection: Callable[[], Connection] | None
) -> Any:
    library = httpx if isinstance(request, httpx.Request) else sys.modules["httpx2"]
    # By `items`, since httpx searches all of its headers for each name that is looked up.
    http = HttpRequest(request.method, str(request.url), dict(request.headers.items()), content, connection=connection)
    try:
        answered = await exchange(case, endpoint, http)
    except ConnectionError as error:
        raise library.ConnectError(str(error), request=request) from None
    headers = [(name, value.encode()) for name, value in answered.headers]
    return library.Response(answered.status, headers=headers, stream=library.ByteStream(answered.content))

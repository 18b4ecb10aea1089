"""Answers other people's HTTP clients, blocking or async, from any thread or event loop."""

import asyncio
import concurrent.futures
import functools
import sys
from typing import Any, NamedTuple

import httpx

from harness.effects.endpoint import Endpoint
from harness.effects.wire import Sent, cookies_set
from harness.errors import Refused
from harness.interop.cases import OpenCase, current, origin
from harness.interop.exchange import exchange
from harness.interop.guard import asking_line
from harness.live.failures import Received


class Desk(NamedTuple):
    """Where a case's foreign requests are answered."""

    case: OpenCase
    endpoint: Endpoint | None

    async def answer(self, sent: Sent) -> Received:
        if self.case.watch.is_on_loop():
            return await exchange(self.case.caller, self.endpoint, sent)
        return await asyncio.wrap_future(self._hand_aside(sent))

    def answer_blocking(self, sent: Sent) -> Received:
        self.case.wait_for_this_task()
        return self._hand_aside(sent).result()

    def _hand_aside(self, sent: Sent) -> concurrent.futures.Future[Received]:
        return self.case.watch.aside().submit(self.case, functools.partial(exchange, endpoint=self.endpoint, sent=sent))


class CaseTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """For httpx and its fork httpx2, sync and async. It holds nothing that needs closing."""

    def __init__(self, case: OpenCase, endpoint: Endpoint | None) -> None:
        case.has_clients = True
        self._maker = case
        self._endpoint = endpoint

    def handle_request(self, request: Any) -> Any:
        desk = self._desk()
        with desk.case.entered():
            return answer_httpx(desk, request)

    async def handle_async_request(self, request: Any) -> Any:
        desk = self._desk()
        with desk.case.entered():
            return await answer_httpx_async(desk, request)

    def _desk(self) -> Desk:
        """Code often keeps a client for later cases, so the case that uses it counts before the one that made it."""
        maker, (case, is_replayed) = self._maker, origin()
        if case is not None and not is_replayed:
            raise case.stop(
                Refused(f"{asking_line()}: a client from `ctx` was used inside `ctx.call` or `ctx.unrecorded`.")
            )
        if case is not None and case is current.get():
            case.has_clients = True
            return Desk(case, self._endpoint)
        starter = case if case is not None and not case.caller.closed else maker
        if starter is not maker or maker.caller.closed:
            raise starter.stop(unattributed())
        return Desk(maker, self._endpoint)


def unattributed() -> Refused:
    return Refused(
        f"{asking_line()}: a call came from a thread or task that belongs to no case, so it was not sent. "
        "Run it through `asyncio.to_thread` or a ThreadPoolExecutor, or in `contextvars.copy_context().run`."
    )


def answer_httpx(desk: Desk, request: Any) -> Any:
    return _response(request, desk.answer_blocking(_sent(request, request.read())))


async def answer_httpx_async(desk: Desk, request: Any) -> Any:
    return _response(request, await desk.answer(_sent(request, await request.aread())))


def _sent(request: Any, content: bytes) -> Sent:
    return Sent(request.method, str(request.url), dict(request.headers), content)


def _response(request: Any, received: Received) -> Any:
    library = httpx if isinstance(request, httpx.Request) else sys.modules["httpx2"]
    headers = [(name, value.encode()) for name, value in header_lines(received)]
    return library.Response(received.status, headers=headers, stream=library.ByteStream(received.content))


def header_lines(received: Received) -> list[tuple[str, str]]:
    lines = [(name, value) for name, value in received.headers.items() if name != "set-cookie"]
    lines += [("set-cookie", cookie) for cookie in cookies_set(received.headers)]
    return [*lines, ("content-length", str(len(received.content)))]

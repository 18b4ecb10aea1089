"""Gets an answer to the proxy's client: as it arrives from a server, whole, or at the pace that was recorded."""

import asyncio
import contextlib
import re

from aiohttp import web

from harness.clock import monotonic
from harness.encoding import dumps
from harness.integrations.exchange import Answered
from harness.services.protocols import ENDS_A_STREAM
from harness.services.protocols.words import word_by_word
from harness.services.service import TIMING

_EVENT_STREAM = "text/event-stream"
_BETWEEN_EVENTS = (b"\n\n", b"\r\n\r\n")
_NOTICEABLE_MS = 100
"""A quicker call is stored with no timing, so that its line is the same in every recording."""


class Relay:
    """One request's way back. A client that has hung up is no error: the call is finished and kept all the same."""

    def __init__(self, request: web.BaseRequest, *, passes_streams: bool) -> None:
        self.has_begun = False
        self._request = request
        self._passes_streams = passes_streams
        self._stream: web.StreamResponse | None = None
        self._held = bytearray()
        self._is_holding = True
        self._began = 0.0
        self._first_event_at: float | None = None

    @property
    def has_hung_up(self) -> bool:
        return self._request.transport is None

    @property
    def is_abandoned(self) -> bool:
        """The client has gone, and saw nothing of the answer."""
        return self.has_hung_up and not self.has_begun

    def begin_attempt(self) -> None:
        self._held.clear()
        self._is_holding, self._began, self._first_event_at = not self._passes_streams, monotonic(), None

    async def pass_on(self, chunk: bytes) -> None:
        """Whole events go on at once. The last waits until the call is logged, and an error is never shown.

        Keep-alives before the first event wait too, since a call can be retried while the client has seen nothing.
        """
        if self._first_event_at is None and b"data:" in chunk:
            self._first_event_at = monotonic()
        held = self._held
        since = max(0, len(held) - 3)
        held += chunk
        ends = [found + len(gap) for gap in _BETWEEN_EVENTS if (found := held.rfind(gap, since)) >= 0]
        if self._is_holding or not ends:
            return
        events = bytes(held[: max(ends)])
        if ENDS_A_STREAM.search(events) or self.is_abandoned:
            self._is_holding = True
        elif self.has_begun or b"data:" in events:
            del held[: len(events)]
            await self._write(events)

    def timing(self) -> str | None:
        now = monotonic()
        first, total = (round((at - self._began) * 100) * 10 for at in (self._first_event_at or now, now))
        return f"first;dur={first}, total;dur={total}" if total >= _NOTICEABLE_MS else None

    async def deliver(self, answered: Answered, *, paced: bool = False) -> web.StreamResponse:
        if self._stream is not None:
            await self._write(bytes(self._held))
            return self._stream
        if paced and (timing := dict(answered.headers).get(TIMING)):
            first, total = (int(milliseconds) / 1000 for milliseconds in re.findall(r"\d+", timing))
            if dict(answered.headers).get("content-type") == _EVENT_STREAM:
                return await self._trickle(answered.content, first, total)
            await asyncio.sleep(total)
        return web.Response(status=answered.status, headers=answered.headers, body=answered.content)

    async def fail(self, status: int, kind: str, message: str) -> web.StreamResponse:
        if self._stream is None:
            return error_response(status, kind, message)
        await self._write(f"event: error\ndata: {_error_body(status, kind, message)}\n\n".encode())
        # Without its last chunk, so that even a client that ignores the event cannot take the reply for whole.
        return self.hang_up()

    def hang_up(self) -> web.StreamResponse:
        if transport := self._request.transport:
            transport.close()
        return web.Response() if self._stream is None else self._stream

    async def _trickle(self, content: bytes, first: float, total: float) -> web.StreamResponse:
        events, began = word_by_word(content.decode()), monotonic()
        for number, event in enumerate(events):
            share = number / (len(events) - 1) if len(events) > 1 else 1
            await asyncio.sleep(began + first + (total - first) * share - monotonic())
            await self._write(event.encode())
        assert self._stream is not None
        return self._stream

    async def _write(self, content: bytes) -> None:
        self.has_begun = True
        with contextlib.suppress(ConnectionError):
            if self._stream is None:
                self._stream = web.StreamResponse(headers={"content-type": _EVENT_STREAM})
                await self._stream.prepare(self._request)
            # A client that reads slowly must not stall the server's stream until that times out.
            await self._request.writer.write(content, drain=False)  # type: ignore[call-arg]


def error_response(status: int, kind: str, message: str) -> web.Response:
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    return web.Response(status=status, headers=headers, body=_error_body(status, kind, message).encode())


def _error_body(status: int, kind: str, message: str) -> str:
    """In a form that the SDKs of every protocol read."""
    error = {"message": f"harness: {message}", "type": f"harness_{kind}", "code": status}
    return dumps({"error": error, "type": "error"}, ascii_only=True)

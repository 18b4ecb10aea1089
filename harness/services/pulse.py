"""Tells a model server that is slow from one that is gone, without waiting out a timeout."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from harness.clock import monotonic
from harness.services.retry import AttemptError, NotListening
from harness.services.service import HttpRequest, Send
from harness.services.settings import kind_of_runpod

QUIET_SECONDS = 5.0
"""After this long with no byte for any waiting call, the server is asked for a sign of life."""
PING_SECONDS = 15.0
_BAD_SIGNS = 2
"""In a row, since a gateway can hiccup once."""
_LISTS_WHILE_BUSY = ("vllm", "vllm-old", "sglang", "ollama")
"""These generate in another process than the one that lists their models. Any other may just be busy."""


async def is_gone(send: Send, like: HttpRequest, dialect: str) -> bool:
    """Asks the server of a request for its models. True only on proof, since an awaited answer has been paid for."""
    parts = urlsplit(like.url)
    is_a_pod = kind_of_runpod(parts.hostname or "") == "pod"
    if parts.scheme == "https" and not (is_a_pod or dialect in _LISTS_WHILE_BUSY):
        return False  # A gateway answers there, whatever has become of the server behind it.
    url = parts._replace(path=re.sub(r"(/v1\w*)/.*", r"\1/models", parts.path)).geturl()
    try:
        async with asyncio.timeout(PING_SECONDS):
            response = await send(HttpRequest("GET", url, like.headers, connection=like.connection, repeatable=True))
    except TimeoutError:
        return dialect in _LISTS_WHILE_BUSY
    except AttemptError as error:
        return isinstance(error, NotListening)
    return is_a_pod and response.status == 502


class Pulse:
    """The signs of life of one server. It is used on the I/O loop alone."""

    def __init__(self) -> None:
        self.heard_at = monotonic()
        """When a byte last came, or the wait began."""
        self.has_stopped = False
        self._deadlines: set[asyncio.Timeout] = set()

    def begin_wait(self, deadline: asyncio.Timeout) -> None:
        if not self._deadlines:
            self.heard_at, self.has_stopped = monotonic(), False
        self._deadlines.add(deadline)

    def end_wait(self, deadline: asyncio.Timeout) -> None:
        self._deadlines.discard(deadline)

    def quiet_for(self) -> float:
        return monotonic() - self.heard_at

    async def watch(self, has_gone: Callable[[], Awaitable[bool]]) -> None:
        """Times out every waiting call once the server is gone. It runs until it is cancelled."""
        bad_signs = 0
        while True:
            await asyncio.sleep(QUIET_SECONDS)
            is_bad = self._is_quiet() and await has_gone() and self._is_quiet()
            bad_signs = bad_signs + 1 if is_bad else 0
            if bad_signs >= _BAD_SIGNS:
                self.has_stopped = True
                for deadline in self._deadlines:
                    if not deadline.expired():
                        deadline.reschedule(0)

    def _is_quiet(self) -> bool:
        return bool(self._deadlines) and self.quiet_for() >= QUIET_SECONDS

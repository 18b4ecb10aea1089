"""A model server that the code names itself, in a client, under capture or through the proxy."""

import asyncio
import contextlib
from urllib.parse import SplitResult, urlsplit

from harness.encoding import MALFORMED, loads
from harness.events import Facts
from harness.services import ollama, retry, web
from harness.services.model import SCRIPTED_OWNER, ModelRequest, ModelServer, dialect_of
from harness.services.protocols import CHAT
from harness.services.retry import AttemptError, Attempts, Relay
from harness.services.service import SCRIPTED, Declared, HttpRequest, Request, Response, Send
from harness.services.settings import LOOPBACK


class Captured(Declared):
    """Whichever model server the code itself names."""

    name = "captured"

    def __init__(self, url: str) -> None:
        self.parts = urlsplit(url)
        self.key = (self.name, self.parts.netloc)


class OwnServer(ModelServer):
    """The request goes out as the code wrote it, with the code's own key."""

    @property
    def parts(self) -> SplitResult:
        parts: SplitResult = self.declared.parts
        return parts

    async def identify(self, attempts: Attempts, recorded: Facts | None) -> Facts:
        """Only a server on this machine can be the scripted one, so no other is asked."""
        if self.parts.hostname not in LOOPBACK:
            return {}
        try:
            async with asyncio.timeout(retry.PING_SECONDS):
                listed = await self.registry.network.send(
                    HttpRequest("GET", f"{self.parts.scheme}://{self.parts.netloc}/v1/models", {})
                )
        except AttemptError, TimeoutError:
            return recorded or {}
        with contextlib.suppress(*MALFORMED):
            owners = CHAT.models(loads(listed.body))
            self._dialect = dialect_of(owners)
            if SCRIPTED_OWNER in owners.values():
                return {"answered_by": SCRIPTED}
        return {}

    def location(self, request: Request) -> str:
        return str(request.outgoing.written.url).partition("?")[0]

    def _relay(self, asked: ModelRequest) -> Relay | None:
        return asked.written and asked.written.relay

    async def _exchange(self, asked: ModelRequest, send: Send) -> tuple[HttpRequest, Response]:
        assert asked.written is not None
        response = await send(self._watched(asked.written))
        if ollama.FINGERPRINT in response.body[:400]:
            self._dialect = "ollama"
        return asked.written, response

    def _not_answered(self, response: Response, url: str, model: str) -> Response:
        from harness.services.http import ABOUT_THE_REQUEST, model_server_failure

        failure = model_server_failure(response, "the key that the code sends", route_exists=url in self._answering)
        # Existing code catches these, to shorten a prompt or drop a field.
        is_catchable = response.status in ABOUT_THE_REQUEST and not (failure.retry or failure.stops_run)
        if is_catchable or 300 <= response.status < 400:
            return web.told_response(response)
        raise failure

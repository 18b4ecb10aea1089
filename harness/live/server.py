"""A client for one OpenAI-compatible server."""

import re
from collections.abc import Callable
from typing import Any

from harness.calls import EMBEDDINGS, Request, Response
from harness.encoding import dumps, loads
from harness.errors import Refused
from harness.events import Facts
from harness.live.address import Address
from harness.live.attempts import Attempts
from harness.live.completion import Json, read_completion, read_embeddings
from harness.live.dialects import DIALECTS, FIRST_NEW_VLLM
from harness.live.failures import AttemptError, model_server_failure, not_a_reply
from harness.live.line import Line
from harness.live.settings import variable
from harness.live.transport import Transport
from harness.redaction import Secrets

SCRIPTED = "scripted"
"""A server that gives this as `owned_by` is labelled scripted wherever its answers show."""

_STREAMING = ',"stream":true,"stream_options":{"include_usage":true}}'


class ModelServer:
    def __init__(
        self, name: str, address: Address, transport: Transport, line: Line, secrets: Secrets, *, stream: bool
    ) -> None:
        self._name = name
        self._address = address
        self._transport = transport
        self._line = line
        self._secrets = secrets
        self._stream = stream
        self._headers = {"content-type": "application/json", **address.headers()}
        self._chat_url = address.api_url("/chat/completions")

    async def identify(self, attempts: Attempts, recorded: Facts | None) -> Facts:
        """Asks the server what it is. A recorded model settles the choice among several."""
        owners = await self._line.call(self._owners, attempts, self._secrets)
        model = self._address.model
        if model is None and len(owners) == 1:
            [model] = owners
        if model is None and recorded and (recorded.get("model") in owners or not owners):
            model = recorded.get("model")
        if model is None:
            offer = f"offers {len(owners)} models ({', '.join(list(owners)[:8])})" if owners else "lists no model"
            raise Refused(f"The endpoint {self._name!r} {offer}. Set {variable(self._name, 'model')}.")
        owner = owners.get(model) or next(iter(owners.values()), "")
        dialect = self._address.dialect or await self._dialect_of(owner)
        who = f"{model} (scripted answers, not a model)" if owner == SCRIPTED else f"{model} on {dialect}"
        return {"model": model, "dialect": dialect, "answered_by": who}

    async def send(self, request: Request, attempts: Attempts) -> Response:
        read: Callable[[bytes], Json]
        if request.target == EMBEDDINGS:
            url, body, read = self._address.api_url("/embeddings"), request.body, read_embeddings
        else:
            # Streaming is how a reply travels, so it is no part of the call's identity.
            url, read = self._chat_url, read_completion
            body = request.body[:-1] + _STREAMING if self._stream else request.body

        async def attempt() -> Response:
            received = await self._transport.send("POST", url, self._headers, body.encode())
            if received.status != 200:
                raise model_server_failure(received, self._address.key_variable)
            return Response(200, dumps(read(received.content)))

        return await self._line.call(attempt, attempts, self._secrets)

    async def _owners(self) -> dict[str, str]:
        received = await self._transport.send("GET", self._address.api_url("/models"), self._headers, None)
        on_runpod = "runpod" in (self._address.parts.hostname or "")
        if received.status in (404, 405, 501) and self._address.model and not on_runpod:
            return {}
        if received.status != 200:
            raise model_server_failure(received, self._address.key_variable)
        try:
            models: Any = loads(received.content)["data"] or ()
            return {str(model["id"]): str(model.get("owned_by", "")) for model in models}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise not_a_reply(received.content) from error

    async def _dialect_of(self, owner: str) -> str:
        name = next((name for name, dialect in DIALECTS.items() if owner.lower() in dialect.owners), "generic")
        if name != "vllm":
            return name
        # Old and new vLLM list their models alike; only /version, where it is exposed, tells them apart.
        url = self._address.parts._replace(path=self._address.api_path().removesuffix("/v1") + "/version").geturl()
        try:
            received = await self._transport.send("GET", url, self._headers, None)
        except AttemptError:
            return name
        version = re.search(rb'"version"\s*:\s*"(\d+)\.(\d+)\.', received.content[:200])
        return "vllm-old" if version and tuple(map(int, version.groups())) < FIRST_NEW_VLLM else name

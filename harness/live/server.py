"""A client for one OpenAI-compatible server."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from harness.calls import EMBEDDINGS, Request, Response
from harness.encoding import dumps, loads
from harness.errors import Refused
from harness.events import Facts
from harness.live.address import Address
from harness.live.attempts import Attempts
from harness.live.completion import Json, read_completion, read_embeddings
from harness.live.dialects import DIALECTS, FIRST_NEW_VLLM
from harness.live.failures import UNAVAILABLE, AttemptError, Received, model_server_failure, not_a_reply, unavailable
from harness.live.line import Line
from harness.live.settings import variable
from harness.live.transport import Transport
from harness.redaction import Secrets

SCRIPTED = "scripted"
"""A server that gives this as `owned_by` is labelled scripted wherever its answers show."""

_STREAMING = ',"stream":true,"stream_options":{"include_usage":true}}'
_GREETING = [{"role": "user", "content": "Hi"}]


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
        self._smallest_call = dumps({"model": address.model, "messages": _GREETING, "max_tokens": 1})
        self._answering: set[str] = set()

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
        dialect = self._address.dialect or await self._dialect_of([owners.get(model, ""), *owners.values()], attempts)
        who = f"{model} on {dialect}"
        if owners.get(model, next(iter(owners.values()), "")) == SCRIPTED:
            who = f"{model} (scripted answers, not a model)"
        elif list(owners.values()) == ["llamacpp"] and model not in owners:
            # It answers to any name, with the one model that it has.
            who = f"{next(iter(owners))} (asked for as {model}) on {dialect}"
        self._smallest_call = dumps({"model": model, "messages": _GREETING, DIALECTS[dialect].token_cap: 1})
        return {"model": model, "dialect": dialect, "answered_by": who}

    async def send(self, request: Request, attempts: Attempts) -> Response:
        if request.target == EMBEDDINGS:
            attempt = partial(self._post, self._address.api_url("/embeddings"), request.body, read_embeddings)
            return await self._line.call(attempt, attempts, self._secrets)
        # Streaming is how a reply travels, so it is no part of the call's identity.
        body = request.body[:-1] + _STREAMING if self._stream else request.body
        attempt = partial(self._post, self._chat_url, body, read_completion)
        return await self._line.call(attempt, attempts, self._secrets, self._probe)

    async def _post(self, url: str, body: str, read: Callable[[bytes], Json]) -> Response:
        received = await self._transport.send("POST", url, self._headers, body.encode())
        if received.status != 200:
            raise self._failure(received, url)
        response = Response(200, dumps(read(received.content)))
        self._answering.add(url)
        return response

    async def _probe(self) -> None:
        await self._post(self._chat_url, self._smallest_call, read_completion)

    def _failure(self, received: Received, url: str) -> AttemptError:
        exists = url in self._answering or self._address.is_pod()
        key = self._address.key_variable + ", which is not set" * ("authorization" not in self._headers)
        return model_server_failure(received, key, route_exists=exists)

    async def _owners(self) -> dict[str, str]:
        url = self._address.api_url("/models")
        received = await self._transport.send("GET", url, self._headers, None)
        # On RunPod, a 404 is a wrong id or a stopped pod, and not a server that lists no models.
        if received.status in (404, 405, 501) and self._address.model and not self._address.is_on_runpod():
            return {}
        if received.status != 200:
            failure = self._failure(received, url)
            if received.status in (404, 405, 501) and not self._address.is_on_runpod():
                failure.args = (f"{failure} If the server has no /v1/models, set {variable(self._name, 'model')}.",)
            raise failure
        try:
            models: Any = loads(received.content)["data"] or ()
            return {str(model["id"]): str(model.get("owned_by", "")) for model in models}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise not_a_reply(received.content) from error

    async def _dialect_of(self, owners: list[str], attempts: Attempts) -> str:
        known = (name for owner in owners for name, dialect in DIALECTS.items() if owner.lower() in dialect.owners)
        name = next(known, "generic")
        # Old and new vLLM list their models alike; only /version, where it is exposed, tells them apart.
        if name != "vllm" or self._address.is_serverless():
            return name
        return "vllm-old" if await self._line.call(self._is_old_vllm, attempts, self._secrets) else name

    async def _is_old_vllm(self) -> bool:
        url = self._address.parts._replace(path=self._address.api_path().removesuffix("/v1") + "/version").geturl()
        received = await self._transport.send("GET", url, self._headers, None)
        if received.status in UNAVAILABLE:
            raise unavailable(received)
        # A build from source calls itself 0.1.dev.
        version = re.search(rb'"version"\s*:\s*"(\d+)\.(\d+)\.\d', received.content[:200])
        return version is not None and tuple(map(int, version.groups())) < FIRST_NEW_VLLM

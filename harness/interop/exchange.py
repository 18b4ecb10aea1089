"""Turns a request from someone else's client into a call of its case."""

import contextlib
import json
import re
from urllib.parse import urlsplit

from harness.calls import Request, Response
from harness.effects.caller import Caller
from harness.effects.chat import to_model
from harness.effects.endpoint import Endpoint
from harness.effects.service import Service
from harness.effects.web import fetch, http
from harness.effects.wire import Sent, stored_response
from harness.encoding import dumps
from harness.events import Facts
from harness.interop.model_calls import ModelCall
from harness.live.attempts import Attempts
from harness.live.failures import AttemptError, Received, model_server_failure
from harness.live.world import World
from harness.redaction import Secrets

CAPTURED = "captured"
"""The alias of whichever model server the code itself names."""

_SDK_HOSTS = ("harness.invalid", "api.openai.com")
_OF_THE_CONNECTION = re.compile(r"host|connection|accept-encoding|content-length|transfer-encoding|expect|proxy-.*")
_SAFE_ELSEWHERE = ("content-type", "accept", "openai-beta")
_ABOUT_THE_REQUEST = (400, 413, 422)
"""Existing code catches these, to shorten a prompt or drop a field."""
_SCRIPTED = "scripted answers, not a model"


async def exchange(caller: Caller, endpoint: Endpoint | None, sent: Sent) -> Received:
    """With an endpoint, what is meant for a model goes there. Anything else goes where its URL says."""
    headers = {name: value for name, value in sent.headers.items() if not _OF_THE_CONNECTION.fullmatch(name)}
    sent = sent._replace(headers=headers)
    if call := ModelCall.of(sent):
        return call.answer(await (_ask_endpoint(caller, endpoint, call) if endpoint else _ask_own(caller, sent, call)))
    parts = urlsplit(sent.url)
    if endpoint and (parts.hostname in _SDK_HOSTS or "OpenAI/" in headers.get("user-agent", "")):
        route = re.sub(r"^.*/v1(?=/)", "", parts.path) + "?" * bool(parts.query) + parts.query
        # The code's own key was meant for another host.
        headers = {name: headers[name] for name in _SAFE_ELSEWHERE if name in headers}
        return await http(caller, endpoint, sent._replace(url=route, headers=headers), in_api=True)
    return await http(caller, None, sent)


async def _ask_endpoint(caller: Caller, endpoint: Endpoint, call: ModelCall) -> Response:
    facts = await caller.facts(endpoint)
    call.body["model"] = call.body.get("model") or facts.get("model")
    request = call.request(endpoint.name)
    response = await to_model(caller, endpoint, request, seeded=request.kind == "chat" and "seed" not in call.body)
    _credit_model(caller, endpoint, call, response)
    return response


async def _ask_own(caller: Caller, sent: Sent, call: ModelCall) -> Response:
    """The request goes out as the code wrote it, with the code's own key."""

    def read(received: Received, secrets: Secrets) -> Response:
        if received.status in _ABOUT_THE_REQUEST:
            return stored_response(received, secrets)
        if received.status != 200:
            raise model_server_failure(received, "the key that the code sends")
        return Response(200, secrets.remove(dumps(call.read(received.content))))

    async def send(_: Request, attempts: Attempts) -> Response:
        return await fetch(caller.board.world, CAPTURED, sent, attempts, read)

    server = _OwnServer(sent)
    response = await caller.perform(server, call.request_without_keys(CAPTURED, sent), send)
    _credit_model(caller, server, call, response)
    return response


class _OwnServer(Service):
    kind = "chat"

    def __init__(self, sent: Sent) -> None:
        super().__init__(CAPTURED)
        self._parts = urlsplit(sent.url)
        self.key = (self.kind, self.name, self._parts.netloc)

    async def identify(self, world: World, attempts: Attempts, recorded: Facts | None) -> Facts:
        """Only a server on this machine can be the scripted one, so no other is sent a request of our own."""
        parts = self._parts
        if parts.hostname in ("127.0.0.1", "localhost"):
            try:
                listed = await world.transport.send("GET", f"{parts.scheme}://{parts.netloc}/v1/models", {}, None)
            except AttemptError:
                return recorded or {}
            with contextlib.suppress(ValueError, LookupError, TypeError):
                if json.loads(listed.content)["data"][0]["owned_by"] == "scripted":
                    return {"answered_by": _SCRIPTED}
        return {}


def _credit_model(caller: Caller, service: Service, call: ModelCall, response: Response) -> None:
    """The code chooses its models, so the run's summary must name them and not the endpoint's alone."""
    facts = caller.board.routes[service.key].facts or {}
    asked, usual = call.body.get("model"), facts.get("model")
    if response.status != 200 or (usual and asked == usual) or _SCRIPTED in facts.get("answered_by", ""):
        return
    model = json.loads(response.body).get("model") or asked
    if model != usual:
        caller.board.note(f"{service.name}/{model}", {"model": model, "answered_by": str(model)})

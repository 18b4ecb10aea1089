"""HTTP calls to anything that is not a model."""

from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlsplit

from harness.calls import Request, Response
from harness.effects.caller import Caller
from harness.effects.endpoint import Endpoint
from harness.effects.service import Service
from harness.effects.wire import (
    Sent,
    credentials_in,
    restored_response,
    sessions_issued,
    stored_request,
    stored_response,
    tokens_issued,
)
from harness.errors import Refused
from harness.live.address import locate, parse_url
from harness.live.attempts import Attempts
from harness.live.failures import UNAVAILABLE, Received, unavailable
from harness.live.settings import DEFAULT, variable
from harness.live.world import World
from harness.redaction import Secrets

T = TypeVar("T")

UNNAMED = "http"


class WebService(Service):
    kind = "http"

    def __init__(self, name: str, *, reuse: bool) -> None:
        super().__init__(name, reuse=reuse)
        self.key = (self.kind, name, reuse)


async def http(caller: Caller, endpoint: Endpoint | None, sent: Sent, *, in_api: bool = False) -> Received:
    """The URL is whole, or a path under the endpoint's address; with `in_api`, under its OpenAI routes."""
    world = caller.board.world
    if endpoint and urlsplit(sent.url).netloc:
        raise ValueError("with an endpoint, give a path and not a whole URL")
    # A stored token is masked, so reusing it would lock the later live calls out.
    reuse = (endpoint is None or endpoint.reuse) and b"grant_type" not in sent.content
    service = WebService(endpoint.name if endpoint else UNNAMED, reuse=reuse)
    answers: list[Received] = []

    def read(received: Received, secrets: Secrets) -> Response:
        if received.status in UNAVAILABLE:
            raise unavailable(received)
        answers.append(received)
        tokens = tokens_issued(received) + sessions_issued(received)
        for token in tokens:
            world.secrets.add(token)
        return stored_response(received, secrets.including(tokens))

    async def send(_: Request, attempts: Attempts) -> Response:
        return await fetch(world, service.name, _addressed(world, endpoint, sent, in_api), attempts, read)

    told = restored_response(await caller.perform(service, stored_request(service.name, sent), send))
    return _with_credentials(told, answers[-1]) if answers else told


async def fetch(world: World, name: str, sent: Sent, attempts: Attempts, read: Callable[[Received, Secrets], T]) -> T:
    """Sends the request, again for as long as `read` raises an AttemptError that allows it."""
    secrets = world.secrets.including(credentials_in(sent))
    secrets.add_url(sent.url)

    async def attempt() -> T:
        return read(await world.transport.send(sent.method, sent.url, sent.headers, sent.content or None), secrets)

    return await world.line(name, urlsplit(sent.url).netloc).call(attempt, attempts, secrets)


def _addressed(world: World, endpoint: Endpoint | None, sent: Sent, in_api: bool) -> Sent:
    settings = world.settings
    if endpoint is None:
        return sent._replace(url=parse_url(sent.url, "The URL given to ctx.http").geturl())
    # Unlike a model, a web service cannot be stood in for by the default endpoint.
    has_address = settings.endpoint(endpoint.name).base_url or endpoint.declared.base_url
    if not (has_address or in_api or endpoint.name == DEFAULT):
        raise Refused(f"The endpoint {endpoint.name!r} has no address. Set {variable(endpoint.name, 'base_url')}.")
    address = locate(endpoint.name, endpoint.declared, settings)
    if in_api:
        address = address._replace(parts=address.parts._replace(path=address.api_path()))
    return sent._replace(url=address.url(sent.url), headers={**address.headers(), **sent.headers})


def _with_credentials(told: Received, live: Received) -> Received:
    """The cookies and tokens that a server issues are stored masked, but the next live call needs them whole."""
    if "set-cookie" in told.headers:
        told = told._replace(headers={**told.headers, "set-cookie": live.headers["set-cookie"]})
    return told._replace(content=live.content) if tokens_issued(live) else told

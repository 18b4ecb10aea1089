"""HTTP calls to anything that is not a model."""

import base64
import hashlib
import json
from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx

from harness.calls import Request, Response
from harness.effects.caller import Caller
from harness.effects.endpoint import Endpoint
from harness.effects.service import Service
from harness.encoding import dumps
from harness.errors import Refused
from harness.live.address import locate, parse_url
from harness.live.attempts import Attempts
from harness.live.failures import UNAVAILABLE, Received, unavailable
from harness.live.settings import DEFAULT, variable
from harness.redaction import MASK, SECRET_FIELD, SECRET_NAME, Secrets

UNNAMED = "http"
KEPT_HEADERS = ("content-type", "link", "location")
_BASE64 = "content-transfer-encoding"


class WebService(Service):
    kind = "http"


async def http(
    caller: Caller, endpoint: Endpoint | None, method: str, url: str, headers: Mapping[str, str], content: bytes
) -> httpx.Response:
    """`url` is whole, or a path under the endpoint's address."""
    world = caller.board.world
    service = WebService(endpoint.name, reuse=endpoint.reuse) if endpoint else WebService(UNNAMED)
    if endpoint and urlsplit(url).netloc:
        raise ValueError("with an endpoint, give a path and not a whole URL")

    async def send(_: Request, attempts: Attempts) -> Response:
        whole, sent = _destination(caller, endpoint, url)
        sent |= {name.lower(): value for name, value in headers.items()}
        secrets = world.secrets.including(credentials_in(sent, whole))
        secrets.add_url(whole)

        async def attempt() -> Received:
            received = await world.transport.send(method, whole, sent, content or None)
            if received.status in UNAVAILABLE:
                raise unavailable(received)
            return received

        line = world.line(service.name, urlsplit(whole).netloc)
        return stored_response(await line.call(attempt, attempts, secrets), secrets)

    response = await caller.perform(service, stored_request(service.name, method, url, content), send)
    status, kept, body = restored_response(response)
    return httpx.Response(
        status, headers=kept, content=body, request=httpx.Request(method, f"http://{UNNAMED}.invalid")
    )


def stored_request(service: str, method: str, url: str, content: bytes) -> Request:
    """The request's identity: no host, no headers, and no value of a field that holds a key."""
    parts = urlsplit(url)
    pairs = parse_qsl(parts.query, keep_blank_values=True, errors="surrogateescape")
    query = urlencode(
        [(name, MASK if SECRET_FIELD.fullmatch(name) else value) for name, value in pairs], errors="surrogateescape"
    )
    try:
        body = _without_key_fields(content.decode())
    except UnicodeDecodeError:
        body = f"sha256:{hashlib.sha256(content).hexdigest()}"
    return Request("http", service, f"{method.upper()} /{parts.path.lstrip('/')}{'?' * bool(query)}{query}", body)


def stored_response(received: Received, secrets: Secrets) -> Response:
    headers = {name: secrets.remove(received.headers[name]) for name in KEPT_HEADERS if name in received.headers}
    remove = secrets.remove_from_message if received.status in (401, 403) else secrets.remove
    content = remove(received.content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    try:
        return Response(received.status, content.decode(), headers)
    except UnicodeDecodeError:
        return Response(received.status, base64.b64encode(content).decode(), headers | {_BASE64: "base64"})


def restored_response(response: Response) -> Received:
    headers = {"content-type": "application/json"} if response.headers is None else dict(response.headers)
    content = base64.b64decode(response.body) if headers.pop(_BASE64, None) else response.body.encode()
    return Received(response.status, headers, content)


def credentials_in(headers: Mapping[str, str], url: str) -> list[str]:
    in_headers = [value.split()[-1] for name, value in headers.items() if SECRET_NAME.search(name) and value.strip()]
    return in_headers + [value for name, value in parse_qsl(urlsplit(url).query) if SECRET_FIELD.fullmatch(name)]


def _destination(caller: Caller, endpoint: Endpoint | None, url: str) -> tuple[str, dict[str, str]]:
    settings = caller.board.world.settings
    if endpoint is None:
        return parse_url(url, "The URL given to ctx.http").geturl(), {}
    # Unlike a model, a web service cannot be stood in for by the default endpoint.
    if endpoint.name != DEFAULT and not (settings.endpoint(endpoint.name).base_url or endpoint.declared.base_url):
        raise Refused(f"The endpoint {endpoint.name!r} has no address. Set {variable(endpoint.name, 'base_url')}.")
    address = locate(endpoint.name, endpoint.declared, settings)
    return address.url(url), address.headers()


def _without_key_fields(body: str) -> str:
    if not (body.startswith("{") and SECRET_FIELD.search(body)):
        return body
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return body
    return dumps({name: MASK if SECRET_FIELD.fullmatch(name) else value for name, value in fields.items()})

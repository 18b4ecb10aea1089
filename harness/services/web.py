"""HTTP calls to anything that is not a model, and the form in which HTTP is stored.

That form has no host, no credential, and nothing that differs each time.
"""

import base64
import contextlib
import functools
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from harness.encoding import dumps, text_hash
from harness.errors import Refused
from harness.services.protocols.base import split_off
from harness.services.retry import AttemptError, Attempts
from harness.services.secrets import MASK, SECRET_NAME, Secrets, is_credential_field, is_key_parameter, looks_generated
from harness.services.service import Declared, Endpoint, HttpRequest, Request, Response, Service
from harness.services.settings import DEFAULT, parse_url, variable

if TYPE_CHECKING:
    from harness.services.http import Network

BASE64 = "content-transfer-encoding"
"""The header that marks a stored body as binary."""

NO_RESPONSE = 0
"""The stored status of a connection that failed, where errors are recorded."""

_KEPT_HEADER = re.compile(
    r"content-(type|disposition|language|range)|etag|last-modified|link|(operation-)?location"
    r"|x-(total|page|pagination|per-page|next|prev)[\w-]*"
)
_BOUNDARY = re.compile(r'boundary="?([^";\s]+)')
_BETWEEN_COOKIES = re.compile(r", (?=[^;,=\s]+=)")
_IDEMPOTENT = ("GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE")


class AnyHost(Declared):
    """Stands for whatever a whole URL names."""

    name = "http"
    key = ("http",)


class WebRequest(NamedTuple):
    http: HttpRequest
    """Its URL is whole, or a path under the endpoint's address."""
    in_api: bool = False
    """The path is under the endpoint's API routes."""
    idempotent: bool = False

    def request(self, service: str) -> Request:
        request = stored_request(service, self.http)
        request.outgoing, request.origin = self, origin_of(self.http.url)
        return request


class WebService(Service):
    kind = "http"

    async def send(self, request: Request, attempts: Attempts) -> Response:
        from harness.services.http import UNAVAILABLE, unavailable

        asked: WebRequest = request.outgoing
        http, network = self._addressed(asked), self.registry.network
        repeatable = asked.idempotent or http.method in _IDEMPOTENT or "idempotency-key" in http.headers
        http = http._replace(repeatable=repeatable)

        async def attempt() -> Response:
            if request.records_errors:
                return told_response(await whatever_comes(network, http))
            response = await network.send(http)
            if response.status in UNAVAILABLE:
                raise unavailable(response)
            return told_response(response)

        line = network.line(self.name, urlsplit(http.url).netloc)
        return await line.call(attempt, attempts, repeatable=repeatable, relay=http.relay)

    def stored(self, response: Response) -> Response:
        return stored_response(response, self.registry.secrets)

    def _addressed(self, asked: WebRequest) -> HttpRequest:
        http, settings = asked.http, self.registry.settings
        if not isinstance(self.declared, Endpoint):
            return http._replace(url=parse_url(http.url, "The URL given to ctx.http").geturl())
        # Unlike a model, a web service cannot be stood in for by the default endpoint.
        has_address = settings.endpoint(self.name).base_url or self.declared.declared.base_url
        if not (has_address or asked.in_api or self.name == DEFAULT):
            raise Refused(f"The endpoint {self.name!r} has no address. Set {variable(self.name, 'base_url')}.")
        address = self.registry.address(self.declared)
        if asked.in_api:
            address = address._replace(parts=address.parts._replace(path=urlsplit(address.api_root).path))
        return http._replace(url=address.url(http.url), headers={**address.headers, **http.headers})


async def whatever_comes(network: Network, http: HttpRequest) -> Response:
    try:
        return await network.send(http)
    except AttemptError as error:
        if not error.retry:
            raise
        return Response(NO_RESPONSE, "", {})


@functools.lru_cache(maxsize=256)
def origin_of(url: str) -> str | None:
    """Stands for a host, which is not stored."""
    host = urlsplit(url).netloc.rpartition("@")[2]
    return text_hash(host.lower())[:8] if host else None


def stored_request(service: str, http: HttpRequest) -> Request:
    """The request's identity: no host, no headers, and no value of a field that holds a key."""
    content = http.content
    if boundary := _BOUNDARY.search(http.headers.get("content-type", "")):
        # Clients draw it at random.
        content = content.replace(b"--" + boundary[1].encode(), b"--boundary")
    try:
        body = _without_keys(content.decode()) if _is_form(http) else _without_key_fields(content.decode())
    except UnicodeDecodeError:
        body = f"sha256:{hashlib.sha256(content).hexdigest()}"
    path, _, query = re.sub(r"^\w+://[^/?#]*|#.*", "", http.stored_as or http.url).partition("?")
    target = f"{http.method.upper()} /{path.lstrip('/')}"
    query = _without_keys(query)
    return Request("http", service, f"{target}?{query}" if query else target, body)


def told_response(response: Response) -> Response:
    """With only the headers that are stored, so that code cannot come to rest on one that a replay lacks."""
    headers = response.headers or {}
    kept = {name: headers[name] for name in headers if name == "set-cookie" or _KEPT_HEADER.fullmatch(name)}
    return Response(response.status, response.body, kept)


def stored_response(response: Response, secrets: Secrets) -> Response:
    learn_what_was_issued(response, secrets)
    headers = {name: secrets.mask(value) for name, value in (response.headers or {}).items() if name != "set-cookie"}
    if names := [cookie.partition("=")[0] for cookie in cookies_set(response.headers or {})]:
        headers["set-cookie"] = ", ".join(f"{name}={MASK}; Path=/" for name in names)
    mask = secrets.remove_from_message if response.status in (401, 403) else secrets.mask
    content = mask(response.body).encode(errors="surrogateescape")
    try:
        return Response(response.status, content.decode(), headers)
    except UnicodeDecodeError:
        return Response(response.status, base64.b64encode(content).decode(), headers | {BASE64: "base64"})


def headers_and_content(response: Response) -> tuple[list[tuple[str, str]], bytes]:
    """What a client is handed for a live or a stored response."""
    headers = {"content-type": "application/json"} if response.headers is None else dict(response.headers)
    is_binary = headers.pop(BASE64, None)
    content = base64.b64decode(response.body) if is_binary else response.body.encode(errors="surrogateescape")
    cookies = []
    if "set-cookie" in headers:
        cookies = [("set-cookie", cookie) for cookie in cookies_set(headers)]
        del headers["set-cookie"]
    return [*sorted(headers.items()), *cookies, ("content-length", str(len(content)))], content


def learn_credentials(http: HttpRequest, secrets: Secrets, model_fields: Mapping[str, Any] | None = None) -> None:
    secrets.add_all(_in_headers(http.headers))
    secrets.add_url(http.url)
    if model_fields is not None:
        learn_model_fields(model_fields, secrets)
    elif _is_form(http):
        pairs = _pairs(http.content.decode(errors="replace"))
        secrets.add_all(value for name, value in pairs if is_key_parameter(name, value))
    else:
        secrets.add_body(http.content.decode(errors="replace"))


def learn_model_fields(fields: Mapping[str, Any], secrets: Secrets) -> None:
    """Not from the conversation, in which a model may say anything."""
    secrets.add_fields(split_off(fields, "messages", "input", "contents")[0])


def learn_what_was_issued(response: Response, secrets: Secrets) -> None:
    """As in the answer to a login."""
    headers = response.headers or {}
    secrets.add_all(
        filter(looks_generated, (cookie.partition(";")[0].partition("=")[2] for cookie in cookies_set(headers)))
    )
    secrets.add_url(headers.get("location", "").replace("#", "?"))
    secrets.add_body(response.body, issued=True)
    secrets.add_shapes(response.body)


def body_bytes(body: Any) -> bytes:
    """From any of the shapes in which vcrpy holds a body."""
    if hasattr(body, "read"):
        body = body.read()
    if isinstance(body, str):
        return body.encode(errors="backslashreplace")
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body)
    if isinstance(body, Iterator):
        return b"".join(map(body_bytes, body))
    # aiohttp's JSON is recorded before it is encoded.
    return b"" if body is None else dumps(body).encode()


def without_key_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | dict.fromkeys(filter(is_credential_field, fields), MASK)


def cookies_set(headers: Mapping[str, str]) -> list[str]:
    """A line for each cookie, as the server sent them."""
    return [line for line in _BETWEEN_COOKIES.split(headers.get("set-cookie", "")) if "=" in line.partition(";")[0]]


def _in_headers(headers: Mapping[str, str]) -> list[str]:
    found: list[str] = []
    for name, value in headers.items():
        if name == "cookie":
            found += filter(looks_generated, (cookie.partition("=")[2] for cookie in value.split(";")))
        elif _carries_a_key(name):
            found += value.split()[-1:]
            if value.startswith("Basic "):
                with contextlib.suppress(ValueError):
                    found.append(base64.b64decode(value.split()[-1]).decode().partition(":")[2])
    return found


@functools.lru_cache(maxsize=256)
def _carries_a_key(header: str) -> bool:
    return bool(SECRET_NAME.search(header))


def _is_form(http: HttpRequest) -> bool:
    # urllib gives any body this type.
    return "x-www-form-urlencoded" in http.headers.get("content-type", "") and not http.content.startswith((b"{", b"["))


def _pairs(query: str) -> list[tuple[str, str]]:
    return parse_qsl(query, keep_blank_values=True, errors="surrogateescape")


def _without_keys(query: str) -> str:
    pairs = [(name, MASK if is_key_parameter(name, value) else value) for name, value in _pairs(query)]
    return urlencode(pairs, errors="surrogateescape")


def _without_key_fields(body: str) -> str:
    fields = _fields(body)
    return dumps(without_key_fields(fields)) if any(map(is_credential_field, fields)) else body


def _fields(body: str) -> dict[str, object]:
    """Those of a JSON object, and none of any other body."""
    try:
        return dict(json.loads(body)) if body.lstrip().startswith("{") else {}
    except ValueError, RecursionError:
        return {}

"""An HTTP request and its response as they are stored: no host, no credential, nothing that differs each time."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from harness.calls import Request, Response
from harness.encoding import dumps
from harness.live.failures import Received
from harness.redaction import MASK, SECRET_FIELD, SECRET_NAME, Secrets

BASE64 = "content-transfer-encoding"
"""The header that marks a stored body as binary."""

_KEPT_HEADER = re.compile(
    r"content-(type|disposition|language|range)|etag|last-modified|link|(operation-)?location"
    r"|x-(total|page|pagination|per-page|next|prev)[\w-]*"
)
_TOKEN = re.compile(rf"{SECRET_FIELD.pattern}|(refresh|id)[-_]?token", re.IGNORECASE)
_CREDENTIAL = re.compile(rf"{_TOKEN.pattern}|password|client[-_]?assertion", re.IGNORECASE)
_CURSOR = re.compile(r"page|next|continuation|sync", re.IGNORECASE)
_GENERATED = re.compile(r"(?=.*\d)\S{16,}")
_BOUNDARY = re.compile(r'boundary="?([^";\s]+)')
_BETWEEN_COOKIES = re.compile(r", (?=[^;,=\s]+=)")


class Sent(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]
    """By lower-case name."""
    content: bytes


def stored_request(service: str, sent: Sent) -> Request:
    """The request's identity: no host, no headers, and no value of a field that holds a key."""
    url, content = sent.url, sent.content
    for key in filter(_GENERATED.fullmatch, _in_headers(sent.headers)):
        url, content = url.replace(key, MASK), content.replace(key.encode(errors="replace"), MASK.encode())
    if boundary := _BOUNDARY.search(sent.headers.get("content-type", "")):
        # Clients draw it at random.
        content = content.replace(b"--" + boundary[1].encode(), b"--boundary")
    try:
        body = _without_keys(content.decode()) if _is_form(sent) else _without_key_fields(content.decode())
    except UnicodeDecodeError:
        body = f"sha256:{hashlib.sha256(content).hexdigest()}"
    path, _, query = re.sub(r"^\w+://[^/?#]*|#.*", "", url).partition("?")
    query = _without_keys(query)
    return Request("http", service, f"{sent.method.upper()} /{path.lstrip('/')}{'?' * bool(query)}{query}", body)


def stored_response(received: Received, secrets: Secrets) -> Response:
    headers = {name: secrets.remove(value) for name, value in received.headers.items() if _KEPT_HEADER.fullmatch(name)}
    if names := [cookie.partition("=")[0] for cookie in cookies_set(received.headers)]:
        headers["set-cookie"] = ", ".join(f"{name}={MASK}; Path=/" for name in names)
    remove = secrets.remove_from_message if received.status in (401, 403) else secrets.remove
    content = remove(received.content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    try:
        return Response(received.status, content.decode(), headers)
    except UnicodeDecodeError:
        return Response(received.status, base64.b64encode(content).decode(), headers | {BASE64: "base64"})


def restored_response(response: Response) -> Received:
    headers = {"content-type": "application/json"} if response.headers is None else dict(response.headers)
    content = base64.b64decode(response.body) if headers.pop(BASE64, None) else response.body.encode()
    return Received(response.status, dict(sorted(headers.items())), content)


def credentials_in(sent: Sent) -> list[str]:
    body = sent.content.decode(errors="replace")
    pairs = _pairs(urlsplit(sent.url).query) + (_pairs(body) if _is_form(sent) else [])
    in_pairs = [value for name, value in pairs if _is_key(name, value)]
    return _in_headers(sent.headers) + in_pairs + _values(body, _CREDENTIAL)


def tokens_issued(received: Received) -> list[str]:
    """As in the answer to a login."""
    return list(filter(_GENERATED.fullmatch, _values(received.content.decode(errors="replace"), _TOKEN)))


def sessions_issued(received: Received) -> list[str]:
    values = (cookie.partition(";")[0].partition("=")[2] for cookie in cookies_set(received.headers))
    return list(filter(_GENERATED.fullmatch, values))


def cookies_set(headers: Mapping[str, str]) -> list[str]:
    """A line for each cookie, as the server sent them."""
    return [line for line in _BETWEEN_COOKIES.split(headers.get("set-cookie", "")) if "=" in line.partition(";")[0]]


def _in_headers(headers: Mapping[str, str]) -> list[str]:
    found: list[str] = []
    for name, value in headers.items():
        if name == "cookie":
            found += filter(_GENERATED.fullmatch, (cookie.partition("=")[2] for cookie in value.split(";")))
        elif SECRET_NAME.search(name):
            found += value.split()[-1:]
    return found


def _is_form(sent: Sent) -> bool:
    # urllib gives any body this type.
    return "x-www-form-urlencoded" in sent.headers.get("content-type", "") and not sent.content.startswith((b"{", b"["))


def _is_key(name: str, value: str) -> bool:
    """A bare `key` or `token` is often plain data, so its value decides."""
    if _CREDENTIAL.fullmatch(name):
        return True
    may_be = name.lower() in ("key", "sig") or (SECRET_NAME.search(name) and not _CURSOR.search(name))
    return bool(may_be and _GENERATED.fullmatch(value))


def _pairs(query: str) -> list[tuple[str, str]]:
    return parse_qsl(query, keep_blank_values=True, errors="surrogateescape")


def _without_keys(query: str) -> str:
    pairs = [(name, MASK if _is_key(name, value) else value) for name, value in _pairs(query)]
    return urlencode(pairs, errors="surrogateescape")


def _without_key_fields(body: str) -> str:
    fields = _fields(body)
    keys = dict.fromkeys(filter(_CREDENTIAL.fullmatch, fields), MASK)
    return dumps(fields | keys) if keys else body


def _values(body: str, names: re.Pattern[str]) -> list[str]:
    return [value for name, value in _fields(body).items() if isinstance(value, str) and names.fullmatch(name)]


def _fields(body: str) -> dict[str, object]:
    """Those of a JSON object, and none of any other body."""
    try:
        return dict(json.loads(body)) if body.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return {}

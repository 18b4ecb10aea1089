"""Reads the proxy, certificates and socket that a captured client was given, so that its requests go the same way.

No library has a public way to ask for all of these. pyproject.toml bounds the versions whose private names are read.
"""

import functools
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlsplit

import httpx

from harness.errors import Refused
from harness.services.service import Connection


def of_httpx(transport: Any) -> Connection:
    pool = transport._pool
    proxy = getattr(pool, "_proxy_url", None)
    if proxy is None:
        return Connection(pool._ssl_context, socket=pool._uds)
    url = httpx.URL(bytes(proxy).decode())
    if pair := getattr(pool, "_proxy_auth", None):
        url = url.copy_with(username=pair[0].decode(), password=pair[1].decode())
    headers = tuple((name.decode(), value.decode()) for name, value in getattr(pool, "_proxy_headers", ()))
    return Connection(pool._ssl_context, str(url), headers)


def of_aiohttp(connector: Any, request: Any) -> Connection:
    if request.server_hostname:
        _refuse("`server_hostname`")
    checking = getattr(connector, "_ssl", True) if request.ssl is True else request.ssl
    if not isinstance(checking, bool | ssl.SSLContext):
        _refuse("a certificate's fingerprint")
    tls = checking if isinstance(checking, ssl.SSLContext) else None if checking else _tls(verifies=False)
    headers = dict(request.proxy_headers or {})
    if authentication := getattr(request, "proxy_auth", None):
        headers["Proxy-Authorization"] = authentication.encode()
    proxy = request.proxy and str(request.proxy)
    return Connection(tls, proxy or None, tuple(headers.items()), getattr(connector, "path", None))


def of_http_client(connection: Any, url: str, headers: Mapping[str, str]) -> Connection:
    """An http.client connection, or urllib3's kind of one. With a proxy, that is its host."""
    target = urlsplit(url)
    goes_elsewhere = (connection.host, connection.port) != (target.hostname, target.port or connection.default_port)
    tls = _tls_of(connection) if target.scheme == "https" else None
    if not (connection._tunnel_host or goes_elsewhere):
        return Connection(tls)
    scheme = getattr(getattr(connection, "proxy", None), "scheme", "http")
    for_the_proxy = {name: headers[name] for name in headers if name.startswith("proxy-")} | connection._tunnel_headers
    sent = tuple((name, value) for name, value in for_the_proxy.items() if name.lower() != "host")
    return Connection(tls, str(httpx.URL(scheme=scheme, host=connection.host, port=connection.port)), sent)


def _tls_of(connection: Any) -> ssl.SSLContext:
    for option in ("assert_fingerprint", "server_hostname", "assert_hostname"):
        if getattr(connection, option, None):
            _refuse(f"`{option}`")
    own: ssl.SSLContext | None = getattr(connection, "ssl_context", None) or getattr(connection, "_context", None)
    files = [getattr(connection, name, None) for name in ("ca_certs", "ca_cert_dir", "ca_cert_data")]
    identity = [getattr(connection, name, None) for name in ("cert_file", "key_file", "key_password")]
    verifies = getattr(connection, "cert_reqs", None) not in ("CERT_NONE", ssl.CERT_NONE)
    if own is not None and verifies and not any(files + identity):
        return own
    checks_host = getattr(connection, "assert_hostname", None) is not False
    versions = tuple(map(_version, [*files[:2], *identity[:2]]))
    return _tls(verifies, checks_host, tuple(files), tuple(identity), own, versions)


def _version(path: Any) -> object:
    """A name can come to mean another file, in another working folder or once a certificate is renewed."""
    try:
        found = path and Path(path).stat()
    except OSError:
        return None
    return found and (found.st_dev, found.st_ino, found.st_mtime_ns)


@functools.lru_cache(maxsize=32)
def _tls(
    verifies: bool,
    checks_host: bool = True,
    authorities: tuple[Any, ...] = (),
    identity: tuple[Any, ...] = (),
    own: ssl.SSLContext | None = None,
    versions: tuple[object, ...] = (),
) -> ssl.SSLContext:
    """As urllib3 does, it adds to a context that the client brought. `versions` only keys the cache."""
    tls = own or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = verifies and checks_host
    try:
        if not verifies:
            tls.verify_mode = ssl.CERT_NONE
        elif any(authorities):
            tls.load_verify_locations(*authorities)
        elif own is None:
            tls.load_default_certs()
        if any(identity):
            tls.load_cert_chain(*identity)
    except OSError as error:
        raise Refused(f"Cannot read the certificates that the captured client was given: {error}") from None
    return tls


def _refuse(setting: str) -> NoReturn:
    raise Refused(
        f"The captured client checks its server by {setting}, which a recorded call cannot do, so nothing was sent. "
        "Give it a certificate authority, or make the call inside `ctx.call`."
    )

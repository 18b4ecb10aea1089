"""Sends one HTTP request, once."""

import asyncio
import base64
import functools
import ssl
import urllib.request
from collections.abc import AsyncIterable, Mapping

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from harness.limits import MAX_REPLY_BYTES, MEGABYTE
from harness.live.failures import AttemptError, Received

_HEADERS = {"user-agent": "replay-harness", "accept": "*/*", "accept-encoding": "gzip"}
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 5
_LONGEST_HEADER = 65536
_KEEP_ALIVE_SECONDS = 4
"""Under the 5 s after which vLLM and llama.cpp close an idle connection."""
_SILENCES_IN_ALL = 30
"""A server that sends only keep-alives is given this many timeouts, in all."""
_TLS_ADVICE = {
    "CERTIFICATE_VERIFY_FAILED": "For a private authority, set SSL_CERT_FILE.",
    "WRONG_VERSION_NUMBER": "The server does not speak TLS: try http://.",
    "RECORD_LAYER_FAILURE": "The server does not speak TLS: try http://.",
}


class Transport:
    """Uses httpx's transports with no client above them: a client would keep cookies, and log URLs that hold keys."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._timeouts = {"timeout": httpx.Timeout(timeout, connect=min(timeout, 10)).as_dict()}
        self._pools: dict[tuple[str, bytes], httpx.AsyncBaseTransport] = {}

    async def send(self, method: str, url: str, headers: Mapping[str, str], content: bytes | None) -> Received:
        """Follows redirects on the same origin only, so that no header reaches another host."""
        try:
            target, authentication = _parsed(url)
            sent = {**_HEADERS, **authentication, **headers}
            for _ in range(_MAX_REDIRECTS):
                request = httpx.Request(method, target, headers=sent, content=content, extensions=self._timeouts)
                received = await self._send(request)
                if received.status not in _REDIRECTS or "location" not in received.headers:
                    break
                moved = target.join(received.headers["location"]).copy_with(userinfo=b"")
                if (moved.scheme, moved.netloc) != (target.scheme, target.netloc):
                    break
                target = moved
                if received.status < 307 and method != "HEAD":
                    method, content = "GET", None
            return received
        except (TimeoutError, httpx.TimeoutException):
            raise AttemptError(f"Timed out; --timeout is {self._timeout:g} s.") from None
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, ValueError) as error:
            message = f"The request cannot be sent ({type(error).__name__}): check its URL and headers."
            raise AttemptError(message, retry=False) from None
        except (httpx.RequestError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise _connection_failure(error.__cause__ or error) from None

    async def close(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].aclose()

    async def _send(self, request: httpx.Request) -> Received:
        origin = request.url.scheme, request.url.netloc
        if origin not in self._pools:
            self._pools[origin] = _pool(proxy_for(request.url))
        async with asyncio.timeout(self._timeout) as deadline:
            response = await self._pools[origin].handle_async_request(request)
            deadline.reschedule(asyncio.get_running_loop().time() + self._timeout * _SILENCES_IN_ALL)
            try:
                content = bytearray()
                async for chunk in _chunks(response):
                    content += chunk
                    if len(content) > MAX_REPLY_BYTES:
                        message = f"The reply is over the limit of {MAX_REPLY_BYTES // MEGABYTE} MB."
                        raise AttemptError(message, response.status_code, retry=False)
            finally:
                await response.aclose()
        return Received(response.status_code, response.headers, bytes(content))


def proxy_for(url: httpx.URL) -> str | None:
    """From HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, or the system. This machine is never behind one."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _pool(proxy: str | None) -> httpx.AsyncBaseTransport:
    """Over aiohttp, which takes under half the CPU of httpx's own pool. It lacks only SOCKS."""
    try:
        tls, through = _tls_context(), httpx.Proxy(proxy) if proxy else None
        if through and through.url.scheme.startswith("socks"):
            return httpx.AsyncHTTPTransport(verify=tls, proxy=through, limits=httpx.Limits(max_connections=None))
    except OSError as error:
        raise AttemptError(f"Cannot read the certificates in SSL_CERT_FILE: {error}", retry=False) from None
    except ImportError:
        raise AttemptError("A SOCKS proxy is set. Run `pip install 'httpx[socks]'`.", retry=False) from None
    except (ValueError, httpx.InvalidURL):
        raise AttemptError("HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a proxy's URL.", retry=False) from None
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=tls, keepalive_timeout=_KEEP_ALIVE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        max_field_size=_LONGEST_HEADER,
    )
    return AiohttpTransport(verify=tls, proxy=through, client=session)


def _chunks(response: httpx.Response) -> AsyncIterable[bytes]:
    """A server streams a chunk for each token, and httpx's decoding layers would handle every one."""
    assert isinstance(response.stream, httpx.AsyncByteStream)
    return response.aiter_bytes() if "content-encoding" in response.headers else response.stream


def _connection_failure(error: BaseException) -> AttemptError:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        message = f"The proxy answered HTTP {error.status}. Check HTTPS_PROXY."
        return AttemptError(message, error.status, retry=error.status >= 500)
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = (
            error.certificate_error if isinstance(error, aiohttp.ClientConnectorCertificateError) else error.os_error
        )
        advice = next((advice for sign, advice in _TLS_ADVICE.items() if sign in str(cause)), "")
        said = "the connection was refused" if isinstance(cause, ConnectionRefusedError) else cause
        return AttemptError(f"Could not connect: {said}. {advice}".strip(), retry=not advice)
    return AttemptError(f"The connection broke ({type(error).__name__}).")


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> tuple[httpx.URL, dict[str, str]]:
    """The URL without its user and password, and the header that carries those."""
    url = httpx.URL(text)
    if not url.userinfo:
        return url, {}
    pair = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    return url.copy_with(userinfo=b""), {"authorization": f"Basic {pair}"}


@functools.cache
def _tls_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()

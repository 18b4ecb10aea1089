"""Sends one HTTP request, once."""

import asyncio
import base64
import functools
import ssl
from collections import defaultdict
from collections.abc import Mapping

import httpx

from harness.limits import MAX_REPLY_BYTES, MEGABYTE
from harness.live.failures import AttemptError, Received

_HEADERS = {"user-agent": "replay-harness", "accept": "*/*", "accept-encoding": "gzip"}
_MAX_REDIRECTS = 5
_SILENCES_IN_ALL = 30
"""A server that sends only keep-alives is given this many timeouts, in all."""


class Transport:
    """Keeps a client for each request in flight: one shared pool costs several times the CPU."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._timeouts = {"timeout": httpx.Timeout(timeout, connect=min(timeout, 10)).as_dict()}
        self._idle: dict[bool, list[httpx.AsyncClient]] = defaultdict(list)

    async def send(self, method: str, url: str, headers: Mapping[str, str], content: bytes | None) -> Received:
        """Follows redirects on the same origin only, so that no header reaches another host."""
        try:
            target = _parsed(url)
            sent = _HEADERS | _basic_authentication(target) | dict(headers)
            async with asyncio.timeout(self._timeout * _SILENCES_IN_ALL):
                for _ in range(_MAX_REDIRECTS):
                    request = httpx.Request(method, target, headers=sent, content=content, extensions=self._timeouts)
                    received = await self._send(request)
                    if received.status not in (301, 302, 303, 307, 308) or "location" not in received.headers:
                        break
                    moved = target.join(received.headers["location"])
                    if (moved.scheme, moved.netloc) != (target.scheme, target.netloc):
                        break
                    target = moved
                    if received.status < 307 and method != "HEAD":
                        method, content = "GET", None
            return received
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, UnicodeError) as error:
            raise AttemptError(
                f"The request cannot be sent ({type(error).__name__}): check its URL and headers.", retry=False
            ) from None
        except (TimeoutError, httpx.TimeoutException) as error:
            raise AttemptError(f"Timed out ({type(error).__name__}); the timeout is {self._timeout:g} s.") from error
        except httpx.ConnectError as error:
            is_tls = "CERTIFICATE_VERIFY_FAILED" in str(error) or "WRONG_VERSION_NUMBER" in str(error)
            raise AttemptError(f"Could not connect: {error}", retry=not is_tls) from error
        except (httpx.RequestError, ssl.SSLError) as error:
            raise AttemptError(f"The connection broke: {str(error) or type(error).__name__}") from error

    async def close(self) -> None:
        for clients in self._idle.values():
            while clients:
                await clients.pop().aclose()

    async def _send(self, request: httpx.Request) -> Received:
        is_local = request.url.host in ("localhost", "127.0.0.1", "::1")
        idle = self._idle[is_local]
        client = idle.pop() if idle else httpx.AsyncClient(verify=_tls_context(), trust_env=not is_local)
        try:
            response = await client.send(request, stream=True, auth=httpx.Auth())
            try:
                content = bytearray()
                async for chunk in response.aiter_bytes():
                    content += chunk
                    if len(content) > MAX_REPLY_BYTES:
                        message = f"The reply is over the limit of {MAX_REPLY_BYTES // MEGABYTE} MB."
                        raise AttemptError(message, response.status_code, retry=False)
            finally:
                await response.aclose()
        finally:
            idle.append(client)
        return Received(response.status_code, response.headers, bytes(content))


_parsed = functools.lru_cache(maxsize=256)(httpx.URL)
_tls_context = functools.cache(httpx.create_ssl_context)


def _basic_authentication(url: httpx.URL) -> dict[str, str]:
    if not url.userinfo:
        return {}
    return {"authorization": "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()}

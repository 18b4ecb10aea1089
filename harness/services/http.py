"""Sends one HTTP request, once, and tells an answer from an outage and from a refusal."""

import asyncio
import base64
import functools
import json
import re
import ssl
import time
import urllib.request
import weakref
from collections import Counter
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, cast

import aiohttp
import httpx
import yarl
from httpx_sse import EventSource

from harness.clock import monotonic
from harness.encoding import MALFORMED, MAX_REPLY_BYTES, MEGABYTE, Json, TooDeep, dumps, loads, storable
from harness.services.protocols.base import Protocol
from harness.services.retry import AttemptError, CutStream, Line, NotListening, Pulse, Relay
from harness.services.secrets import Secrets
from harness.services.service import Connection, HttpRequest, Response
from harness.services.settings import LOOPBACK, LiveSettings

_HEADERS = {"user-agent": "replay-harness", "accept": "*/*", "accept-encoding": "gzip"}
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 5
_LONGEST_HEADER = 65536
_KEEP_ALIVE_SECONDS = 4
"""Under the 5 s after which vLLM and llama.cpp close an idle connection."""
_SILENCES_IN_ALL = 30
"""A server that sends only keep-alives is given this many timeouts, in all."""
_SLACK = 1.01
"""A timeout may come this much late, so that its timer need not be set anew for each token."""
_TLS_ADVICE = {
    "CERTIFICATE_VERIFY_FAILED": "For a private authority, set SSL_CERT_FILE.",
    "WRONG_VERSION_NUMBER": "The server does not speak TLS: try http://.",
    "RECORD_LAYER_FAILURE": "The server does not speak TLS: try http://.",
}


_MOST_POOLS = 32
"""`httpx.post` makes a TLS context each time, and each context needs a pool."""

_CLOSED = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)
_UNSENDABLE = (
    ValueError,
    aiohttp.NonHttpUrlClientError,
    httpx.InvalidURL,
    httpx.UnsupportedProtocol,
    httpx.LocalProtocolError,
)

_is_reused = ContextVar("is_reused", default=False)
"""Whether this task's latest connection had served another request."""


class _Target(NamedTuple):
    url: httpx.URL
    """Without its user and password."""
    origin: tuple[str, bytes]
    """Its scheme, and its host with the port."""
    encoded: yarl.URL
    authentication: dict[str, str]
    """The header that carries the user and password."""


class _Outgoing(NamedTuple):
    method: str
    target: _Target
    headers: dict[str, str]
    content: bytes


class _Incoming(NamedTuple):
    status: int
    headers: httpx.Headers
    chunks: AsyncIterable[bytes]
    close: Callable[[], Awaitable[None]]


class _Pool(NamedTuple):
    origin: tuple[str, bytes]
    connection: Connection | None
    keeps_connections: bool = True


class _Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._used: weakref.WeakSet[object] = weakref.WeakSet()

    async def connect(self, *args: Any, **options: Any) -> aiohttp.connector.Connection:
        _is_reused.set(False)
        connection = await super().connect(*args, **options)
        _is_reused.set(connection.protocol in self._used)
        self._used.add(connection.protocol)
        return connection


class _AiohttpPool:
    """It takes a third of the CPU of httpx's own pool."""

    def __init__(self, pool: _Pool, tls: ssl.SSLContext, proxy: httpx.Proxy | None, timeout: httpx.Timeout) -> None:
        keeping = {"keepalive_timeout": _KEEP_ALIVE_SECONDS} if pool.keeps_connections else {"force_close": True}
        self._session = aiohttp.ClientSession(
            connector=_Connector(limit=0, ssl=tls, **keeping),
            cookie_jar=aiohttp.DummyCookieJar(),
            max_field_size=_LONGEST_HEADER,
            skip_auto_headers=("content-type",),
            timeout=aiohttp.ClientTimeout(connect=timeout.connect),
            proxy=str(proxy.url) if proxy else None,
        )
        for_the_proxy = dict(proxy.headers) if proxy else {}
        if proxy and proxy.auth:
            for_the_proxy["proxy-authorization"] = _basic(*proxy.auth)
        # A proxy reads a plain request's own headers. For https it sees only those that open the tunnel.
        self._in_tunnel = for_the_proxy if pool.origin[0] == "https" else None
        self._in_request = {} if self._in_tunnel else for_the_proxy

    async def open(self, outgoing: _Outgoing) -> _Incoming:
        response = await self._session.request(
            outgoing.method,
            outgoing.target.encoded,
            headers=outgoing.headers | self._in_request,
            data=outgoing.content or None,
            allow_redirects=False,
            proxy_headers=self._in_tunnel,
        )
        close = functools.partial(response.__aexit__, None, None, None)
        return _Incoming(response.status, httpx.Headers(response.raw_headers), response.content.iter_any(), close)

    async def close(self) -> None:
        await self._session.close()


class _HttpxPool:
    """For SOCKS and Unix sockets. It has no client above it, which would keep cookies and log URLs that hold keys."""

    def __init__(
        self, socket: str | None, tls: ssl.SSLContext, proxy: httpx.Proxy | None, timeout: httpx.Timeout
    ) -> None:
        limits = httpx.Limits(max_connections=None)
        self._transport = httpx.AsyncHTTPTransport(verify=tls, proxy=proxy, uds=socket, limits=limits)
        self._timeouts = {"timeout": timeout.as_dict()}

    async def open(self, outgoing: _Outgoing) -> _Incoming:
        method, target, headers, content = outgoing
        request = httpx.Request(method, target.url, headers=headers, content=content or None, extensions=self._timeouts)
        response = await self._transport.handle_async_request(request)
        return _Incoming(response.status_code, response.headers, response.aiter_bytes(), response.aclose)

    async def close(self) -> None:
        await self._transport.aclose()


class _Wait:
    """Ends an exchange in which the server has been silent for `timeout`, or that goes on for many times that."""

    def __init__(self, timeout: float, pulse: Pulse | None) -> None:
        self._timeout, self._pulse = timeout, pulse
        self._clock = asyncio.get_running_loop().time
        now = self._clock()
        self._ends_at = now + timeout * _SLACK
        self._latest_end = now + timeout * _SILENCES_IN_ALL
        self.deadline = asyncio.timeout_at(self._ends_at)

    def begin_again(self) -> None:
        now = self._clock()
        if self._ends_at < now + self._timeout:
            self._ends_at = min(now + self._timeout * _SLACK, self._latest_end)
            self.deadline.reschedule(self._ends_at)

    def note_bytes(self) -> None:
        self.begin_again()
        if self._pulse:
            self._pulse.heard_at = monotonic()


class Network:
    def __init__(self, settings: LiveSettings, secrets: Secrets) -> None:
        self._settings = settings
        self._secrets = secrets
        self._timeout = httpx.Timeout(settings.timeout, connect=min(settings.timeout, 10))
        self._lines: dict[tuple[str, str], Line] = {}
        self._pools: dict[_Pool, _AiohttpPool | _HttpxPool] = {}
        self._in_use: Counter[_Pool] = Counter()

    def line(self, service: str, host: str) -> Line:
        if (service, host) not in self._lines:
            self._lines[service, host] = Line(service, self._settings, self._secrets)
        return self._lines[service, host]

    async def send(self, request: HttpRequest) -> Response:
        """Bytes of the body that are not UTF-8 are surrogates. Raises AttemptError if no response came."""
        try:
            return await self._follow(request)
        except (TimeoutError, httpx.TimeoutException) as error:
            raise self._timed_out(error, request.pulse) from None
        except aiohttp.ClientConnectionError as error:
            # First, since a bad certificate is a ValueError too.
            raise _connection_failure(error) from None
        except _UNSENDABLE as error:
            message = f"The request cannot be sent ({type(error).__name__}): check its URL and headers."
            raise AttemptError(message, retry=False, stops_run=False) from None
        except (httpx.RequestError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise _connection_failure(error) from None

    async def close(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].close()

    def _timed_out(self, error: Exception, pulse: Pulse | None) -> AttemptError:
        timeout = self._settings.timeout
        if pulse and pulse.has_stopped:
            return AttemptError("The server went silent, and no longer lists its models.", seems_hung=True)
        return AttemptError(
            f"Timed out; --timeout is {timeout:g} s.",
            may_have_acted=not isinstance(error, aiohttp.ConnectionTimeoutError | httpx.ConnectTimeout),
            seems_hung=pulse is not None and pulse.quiet_for() > timeout / 2,
        )

    async def _follow(self, request: HttpRequest) -> Response:
        """Follows redirects on the same origin only, so that no header reaches another host."""
        target = _target(request.url)
        headers = {**_HEADERS, **target.authentication, **request.headers}
        outgoing = _Outgoing(request.method, target, headers, request.content)
        connection = request.connection() if request.connection else None
        if connection and target.origin[0] == "http":
            connection = connection._replace(tls=None)
        for _ in range(_MAX_REDIRECTS):
            response = await self._exchange(_Pool(target.origin, connection), outgoing, request)
            is_redirect = request.follows_redirects and response.status in _REDIRECTS
            if not (location := is_redirect and (response.headers or {}).get("location")):
                break
            outgoing = outgoing._replace(target=_target(str(outgoing.target.url.join(location))))
            if outgoing.target.origin != target.origin:
                break
            if response.status < 307 and outgoing.method != "HEAD":
                outgoing = outgoing._replace(method="GET", content=b"")
        return response

    async def _exchange(self, pool: _Pool, outgoing: _Outgoing, asked: HttpRequest) -> Response:
        _is_reused.set(False)
        try:
            return await self._exchange_in(pool, outgoing, asked)
        except _CLOSED:
            if not (asked.repeatable and _is_reused.get()):
                raise
        # The server had closed that connection, as llama-server does after a stream. That was no attempt.
        return await self._exchange_in(pool._replace(keeps_connections=False), outgoing, asked)

    async def _exchange_in(self, pool: _Pool, outgoing: _Outgoing, asked: HttpRequest) -> Response:
        relay, pulse = asked.relay, asked.pulse
        wait = _Wait(self._settings.timeout, pulse)
        self._in_use[pool] += 1
        try:
            if pool not in self._pools:
                connection = pool.connection or Connection(proxy=proxy_for(outgoing.target.url))
                self._pools[pool] = _new_pool(pool, connection, self._timeout)
                await self._close_spare_pools()
            if relay:
                relay.begin_attempt()
            async with wait.deadline:
                if pulse:
                    pulse.begin_wait(wait.deadline)
                incoming = await self._pools[pool].open(outgoing)
                # The server has answered, so whatever goes wrong now is no stale connection.
                _is_reused.set(False)
                wait.begin_again()
                content = await _read(incoming, relay, wait)
        finally:
            self._in_use[pool] -= 1
            if pulse:
                pulse.end_wait(wait.deadline)
        return Response(incoming.status, content.decode(errors="surrogateescape"), incoming.headers)

    async def _close_spare_pools(self) -> None:
        for pool in list(self._pools)[:-_MOST_POOLS]:
            if pool in self._pools and not self._in_use[pool]:
                del self._in_use[pool]
                await self._pools.pop(pool).close()


async def _read(incoming: _Incoming, relay: Relay | None, wait: _Wait) -> bytearray:
    content = bytearray()
    if relay and not (incoming.status == 200 and "event-stream" in incoming.headers.get("content-type", "")):
        relay = None
    try:
        async for chunk in incoming.chunks:
            content += chunk
            wait.note_bytes()
            if len(content) > MAX_REPLY_BYTES:
                message = f"The reply is over the limit of {MAX_REPLY_BYTES // MEGABYTE} MB."
                raise AttemptError(message, incoming.status, retry=False, stops_run=False)
            if relay:
                await relay.pass_on(chunk)
    finally:
        await incoming.close()
    return content


def proxy_for(url: httpx.URL) -> str | None:
    """From HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, or the system. This machine is never behind one."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or url.host in LOOPBACK or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _new_pool(pool: _Pool, connection: Connection, timeout: httpx.Timeout) -> _AiohttpPool | _HttpxPool:
    try:
        # Reading the system's certificates takes longer than a hundred calls.
        is_plain = pool.origin[0] == "http" and not connection.proxy
        tls = connection.tls or (ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else _tls_context())
        proxy = httpx.Proxy(connection.proxy, headers=connection.proxy_headers) if connection.proxy else None
        if connection.socket or (proxy and proxy.url.scheme.startswith("socks")):
            return _HttpxPool(connection.socket, tls, proxy, timeout)
    except OSError as error:
        raise AttemptError(f"Cannot read the certificates in SSL_CERT_FILE: {error}", retry=False) from None
    except ImportError:
        raise AttemptError("A SOCKS proxy is set. Run `pip install 'httpx[socks]'`.", retry=False) from None
    except ValueError, httpx.InvalidURL:
        raise AttemptError("HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a proxy's URL.", retry=False) from None
    return _AiohttpPool(pool, tls, proxy, timeout)


def _connection_failure(error: BaseException) -> AttemptError:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        message = f"The proxy answered HTTP {error.status}. Check HTTPS_PROXY."
        return AttemptError(message, error.status, retry=error.status >= 500, may_have_acted=False)
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = (
            error.certificate_error if isinstance(error, aiohttp.ClientConnectorCertificateError) else error.os_error
        )
        advice = next((advice for sign, advice in _TLS_ADVICE.items() if sign in str(cause)), "")
        if isinstance(cause, ConnectionRefusedError):
            return NotListening("Could not connect: the connection was refused.", may_have_acted=False)
        return AttemptError(f"Could not connect: {cause}. {advice}".strip(), retry=not advice, may_have_acted=False)
    return AttemptError(f"The connection broke ({type(error).__name__}).")


@functools.lru_cache(maxsize=256)
def _target(text: str) -> _Target:
    given = httpx.URL(text)
    url = given.copy_with(userinfo=b"") if given.userinfo else given
    authentication = {"authorization": _basic(given.username, given.password)} if given.userinfo else {}
    return _Target(url, (url.scheme, url.netloc), yarl.URL(str(url), encoded=True), authentication)


def _basic(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


@functools.cache
def _tls_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


UNAVAILABLE = frozenset({408, 429, 502, 503, 504, 520, 521, 522, 523, 524, 529, 530})
"""Statuses that say nothing about the request, whatever the service."""
ABOUT_THE_REQUEST = (400, 413, 422)

_NOT_PASSED_ON = (408, 429, 503, 521, 522, 523, 529, 530)
"""Those of UNAVAILABLE which say that the service did nothing with the request."""
_WRONG_REQUEST = ("invalid_request", "invalid_prompt", "badrequest", "exceed_context", "context_length", "too_large")
_WRONG_ACCOUNT = re.compile(
    "insufficient_quota|authentication_error|permission_error|not_found_error|billing_error|invalid_api_key"
    "|api_key_invalid|credit balance is too low",
    re.IGNORECASE,
)
_ADVICE = {
    502: "The pod may be starting or stopped, or its server may not listen on 0.0.0.0 at that port.",
    504: "A gateway timed out: keep streaming on, or lower max_tokens.",
    524: "A gateway timed out: keep streaming on, or lower max_tokens.",
}
_FIELD_ADVICE = {
    "chat_template_kwargs|structured_outputs|guided_choice|reasoning_effort": "Check the dialect: `harness doctor`.",
    "stream_options": "Try --no-stream.",
}
_STREAM_OPENINGS = ("data:", ":", "event:", "error:", "id:", "retry:")
_ERROR_LINE = re.compile(r"\nerror: *(\S.*)")


def unavailable(response: Response) -> AttemptError:
    status = response.status
    message = f"HTTP {status}: {_gist(response.body)} {_ADVICE.get(status, '')}".strip()
    retry_after = _retry_after(response.headers or {})
    return AttemptError(message, status, retry_after=retry_after, may_have_acted=status not in _NOT_PASSED_ON)


def model_server_failure(response: Response, key: str, *, route_exists: bool = False) -> AttemptError:
    """Reads any status but 200 from a model server, or from what stands before it.

    key: what to check if the server refuses it.
    route_exists: the URL is known to be right, so a 404 that is not the server's own means that the server is gone.
    """
    status, gist, body = response.status, _gist(response.body), _json(response.body)
    error = _error_in(body) or {}
    if status == 404 and (not response.body.strip() or (route_exists and body is None)):
        return AttemptError(f"HTTP 404: {gist} The pod may be stopped or starting, or its port not exposed.", 404)
    is_the_accounts = bool(_WRONG_ACCOUNT.search(str(error)))
    is_the_requests = status not in UNAVAILABLE and (status in ABOUT_THE_REQUEST or _names_wrong_request(error))
    # 501 says that the server does not offer the route, as llama-server does of embeddings.
    is_outage = (status in UNAVAILABLE or (status >= 500 and status != 501)) and not (
        is_the_accounts or is_the_requests
    )
    if is_outage or "no workers available" in gist.lower():
        return unavailable(response)
    message = f"HTTP {status}: {gist} {_advice(response, gist, key)}".strip()
    stops_run = is_the_accounts or not is_the_requests or status in (401, 403, 404, 405)
    return AttemptError(message, status, retry=False, stops_run=stops_run)


def read_model_reply(protocol: Protocol, body: str) -> Response:
    """A reply, streamed or whole, as a whole one.

    Raises AttemptError for an error, a page or a cut stream, all of which arrive with status 200.
    """
    text = storable(body.removeprefix("\ufeff").lstrip())
    try:
        reply, has_ended = _joined(protocol, text)
        _raise_error_in(reply)
        _raise_error_in({"error": protocol.fault(reply)})
        if not has_ended:
            raise CutStream("The stream was cut before the reply ended.", 200)
        # Read again from its text, as a replay will: that joins a character which came in two events.
        response = Response(200, dumps(reply))
        response.answer(protocol)
    except TooDeep as error:
        raise AttemptError(f"The reply is over a limit: it is {error}.", 200, retry=False, stops_run=False) from None
    except MALFORMED as error:
        raise not_a_reply(body) from error
    return response


def complaint_in(response: Response) -> str:
    """What a refusal says, after the field that it names, if any."""
    return f"{(_error_in(_json(response.body)) or {}).get('param') or ''} {_gist(response.body)}"


def not_a_reply(body: str) -> AttemptError:
    return AttemptError(f"HTTP 200, but not a reply: {_gist(body)}", 200)


def _joined(protocol: Protocol, text: str) -> tuple[Json, bool]:
    if text.startswith(_STREAM_OPENINGS):
        events, done = _events(protocol.condense(text))
    elif isinstance(whole := loads(text), list):
        events, done = whole, False
    else:
        return whole, True
    for event in events:
        _raise_error_in(event)
    return protocol.join(events, done=done)


class _Stream(NamedTuple):
    """As much of an `httpx.Response` as its SSE parser reads. A real one costs more than the parsing."""

    text: str
    headers: Mapping[str, str] = {"content-type": "text/event-stream"}

    def iter_text(self) -> list[str]:
        # The last event may lack its blank line.
        return [self.text, "\n\n"]


def _events(stream: str) -> tuple[list[Json], bool]:
    """The data of each event, and whether the stream said that it was done."""
    # An older llama.cpp sends this line, which is no part of the standard.
    if "error:" in stream and (error := _ERROR_LINE.search(f"\n{stream}")):
        _raise_error_in({"error": _json(error[1]) or error[1]})
    texts = [
        text for event in EventSource(cast(httpx.Response, _Stream(stream))).iter_sse() if (text := event.data.strip())
    ]
    events: list[Json] = []
    for text in (text for data in texts for text in _documents(data)):
        if text == "[DONE]":
            return events, True
        try:
            events.append(loads(text))
        except json.JSONDecodeError:
            # A stream that is cut ends in half an event. Anywhere else, that would be a hole in the reply.
            if not stream.endswith(text):
                raise
    return events, False


def _documents(data: str) -> list[str]:
    """An event's lines are one JSON document, unless the server left out the blank line between two events."""
    return data.split("\n") if "\n" in data and _json(data) is None else [data]


def _raise_error_in(body: object) -> None:
    if not (error := _error_in(body)):
        return
    # RunPod's worker puts the server's status in the message.
    embedded = re.search(r"(?:status|code|HTTP)\W{1,4}(\d{3})\b", str(error.get("message")), re.IGNORECASE)
    code = str(error.get("code") or (embedded and embedded[1]))
    status = int(code) if code.isdigit() else 500
    is_the_accounts = bool(_WRONG_ACCOUNT.search(str(error))) or status in (401, 402, 403, 404)
    is_refusal = is_the_accounts or _names_wrong_request(error) or (400 <= status < 500 and status not in UNAVAILABLE)
    message = f"An error under HTTP 200: {_message(error)}"
    raise AttemptError(message, 200, retry=not is_refusal, stops_run=is_the_accounts)


def _error_in(body: object) -> Json | None:
    """The error that a JSON body reports, whether nested, flat or a bare string."""
    if isinstance(body, list) and body:
        return _error_in(body[0])
    if not isinstance(body, dict):
        return None
    if error := body.get("error"):
        return error if isinstance(error, dict) else {"message": error}
    return body if "error" in (body.get("object"), body.get("type")) else None


def _names_wrong_request(error: Json) -> bool:
    kind = f"{error.get('type')} {error.get('code')}".lower()
    return any(sign in kind for sign in _WRONG_REQUEST)


def _advice(response: Response, gist: str, key: str) -> str:
    status = response.status
    if status == 403 and "error code: 1010" in response.body:
        return "Cloudflare blocked this client before the server saw the key. Check any proxy on the way."
    if status in (401, 403) or "API_KEY_INVALID" in response.body:
        return f"Check {key}."
    if 300 <= status < 400:
        location = (response.headers or {}).get("location", "").partition("?")[0]
        return f"It redirects to {location}, where no key follows. Set that URL if it is right."
    if status in (404, 405):
        return "Check the URL and the model."
    return next((advice for field, advice in _FIELD_ADVICE.items() if re.search(field, gist)), "")


def _json(text: str) -> Any:
    try:
        return loads(text)
    except ValueError:
        return None


def _message(error: Json) -> str:
    return _sentence(str(error.get("message") or error))


def _sentence(text: str) -> str:
    """On one line, and ended, so that advice can follow it."""
    words = " ".join(storable(text).split())
    return words if words.endswith((".", "!", "?")) else f"{words}."


def _gist(body: str) -> str:
    """What a body says, on one line, and never a page of HTML."""
    if error := _error_in(_json(body)):
        return _message(error)
    text = body[:65536].strip()
    if text.startswith("<"):
        title = re.search(r"<title>([^<]*)", text, re.IGNORECASE)
        return f"an HTML page titled {' '.join(title[1].split())!r}." if title else "an HTML page."
    return _sentence(text or "no body")


def _retry_after(headers: Mapping[str, str]) -> float:
    stated = headers.get("retry-after", "")
    for value, unit in ((headers.get("retry-after-ms", ""), 0.001), (stated, 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value) * unit
    try:
        return max(0.0, parsedate_to_datetime(stated).timestamp() - time.time())
    except ValueError, OverflowError:
        return 0

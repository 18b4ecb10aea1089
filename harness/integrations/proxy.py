"""A server on loopback that makes calls of what a program in any language sends to it.

It only checks who is asking, and names the upstream. Everything else is the path that every call takes.
"""

import asyncio
import logging
import os
import re
import socket
from collections.abc import Callable, Mapping
from dataclasses import replace
from hmac import compare_digest
from typing import TYPE_CHECKING, NamedTuple, Self
from urllib.parse import unquote

from aiohttp import web

from harness.encoding import MAX_REQUEST_BYTES, MEGABYTE, json_in, storable
from harness.errors import CaseStopped, HarnessError, Refused
from harness.events import SHARED
from harness.integrations import upstreams
from harness.integrations.exchange import Answered, exchange
from harness.integrations.loop import block_on, hand_over
from harness.integrations.place import Place, current, standing_at
from harness.integrations.relay import Relay, error_response
from harness.integrations.upstreams import OPENAI, PROVIDERS, Provider
from harness.services.captured import Captured
from harness.services.protocols import STORED_AS
from harness.services.service import HttpRequest
from harness.services.tool import Command, ExecResult

if TYPE_CHECKING:
    from harness.run.case import Case

FACTS = "proxy"
"""The name under which a run notes which providers its programs had a key for."""
HOW_TO_POINT = (
    "It must take its model's address from OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL, "
    "as the official SDKs do unless the code gives them another."
)

_PATH = re.compile(
    r"(?:/run-(?P<token>[0-9a-f]+))?(?:/case/(?P<case>[^/]*))?"
    rf"(?:/(?P<provider>{'|'.join(PROVIDERS)})(?=/|$))?(?:/case/(?P<later_case>[^/]*))?(?P<route>.*)",
    re.DOTALL,
)
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_CLIMBS = re.compile(r"(/|%2f|\\|%5c)(\.|%2e){2}(/|%2f|\\|%5c|;|$)", re.IGNORECASE)
_MODEL_ROUTE = re.compile("|".join(protocol.path.pattern for protocol in STORED_AS.values()))
_NOT_SENT_ON = frozenset({"x-harness-case", "content-encoding", "keep-alive", "te", "upgrade", "http2-settings"})
"""The server has already undone a body's encoding."""
_STATUSES = {"blocked": 503, "diverged": 400, "error": 400}
_LONGEST_CASE_ID = 500
_LONGEST_HEADER = 65536
_MOST_NOTES = 5
_TURNS_TO_READ = 8

_SILENT = logging.Logger("harness.proxy", logging.CRITICAL)
"""aiohttp answers what is not HTTP with a 400 that says why, and would print a traceback besides."""


class _TurnedAway(Exception):
    """A request that is no call. It gets the same answer live and in a replay."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class _Asked(NamedTuple):
    place: Place
    provider: Provider
    method: str
    route: str
    query: str
    content: bytes
    from_our_child: bool
    parsed: object
    """The content as JSON, if it is meant for a model."""


class _LiveCall(NamedTuple):
    relay: Relay
    answer: asyncio.Future[Answered | None]


class Proxy:
    """Points subprocesses at the proxy under `case`, at the step where the code stands:

        with Proxy(case, environment) as proxy:  # Or `async with`.
            subprocess.run(command, env={**environment, **proxy.variables})

    Leaving the block waits for the calls in flight. A call that got no answer is in `case.stops` by then.
    """

    def __init__(
        self,
        case: Case,
        environment: Mapping[str, str] = os.environ,
        *,
        port: int = 0,
        join: Callable[[str], Case] | None = None,
    ) -> None:
        """
        environment: the program's, before `variables` are added. Raises Refused if it names a bad upstream.
        join: gives the case that a request names. Without it, the name is a step of `case`.
        """
        self.calls = 0
        self._place = case.place()
        self._run = run = case.run
        self._join = join
        self._token = os.urandom(16).hex()
        self._socket = _listen(port)
        port = self._socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self.childs_url = f"{self.url}/run-{self._token}"
        """Only a request under this address is given the run's key."""
        self._is_live = run.plan.mode != "replay"
        # A cassette can stand in for a failed call only if the program has seen nothing of it.
        self._passes_streams = run.plan.live.stream and not (run.plan.policy.fallback or self._place.records_errors)
        self._working: set[asyncio.Task[object]] = set()
        self._undelivered: dict[tuple[object, ...], list[_LiveCall]] = {}
        self._has_lost_a_listener = False
        self._is_open = True
        try:
            self._upstreams = {
                name: upstreams.find_upstream(provider, environment, run.registry, port)
                if self._is_live
                else upstreams.nowhere(provider)
                for name, provider in PROVIDERS.items()
            }
        except BaseException:
            self._socket.close()
            raise
        self.variables = upstreams.variables_for(self.childs_url, environment, self._needing_keys(environment))

    def __enter__(self) -> Self:
        return block_on(self.__aenter__())

    def __exit__(self, *raised: object) -> None:
        block_on(self.__aexit__(*raised))

    async def __aenter__(self) -> Self:
        with standing_at(None):
            await hand_over(self._start)
        return self

    async def __aexit__(self, *raised: object) -> None:
        is_interrupted = isinstance(raised[1], asyncio.CancelledError | KeyboardInterrupt)
        with standing_at(None):
            await hand_over(lambda: self._close(waits=not is_interrupted))

    def _needing_keys(self, environment: Mapping[str, str]) -> set[str]:
        """A program may choose its provider by the keys that are set, so a replay sets those that the recording had."""
        routes, recorded = self._run.routes, self._place.case.recorded
        names = set()
        if self._is_live:
            for name, upstream in self._upstreams.items():
                if upstream.key or upstream.is_the_runs or upstreams.has_key(upstream.provider, environment):
                    names.add(name)
        if self._run.plan.mode == "record" and not self._run.plan.policy.fallback:
            routes.note(FACTS, {"keys": sorted(names)})
            return names
        # Another project's cassette does not say.
        names |= set(routes.recorded.get(FACTS, {}).get("keys", () if self._is_live else PROVIDERS))
        routes.note(FACTS, {"keys": sorted(names)})
        # The program may have read its key from a file that is not here. Noting that would rewrite the cassette.
        return names | upstreams.providers_called(recorded.targets if recorded else ())

    async def _start(self) -> None:
        self._server = web.Server(
            self._handle, access_log=None, logger=_SILENT, max_field_size=_LONGEST_HEADER, max_line_size=_LONGEST_HEADER
        )
        self._listening = await asyncio.get_running_loop().create_server(self._server, sock=self._socket, backlog=1024)

    async def _close(self, *, waits: bool) -> None:
        try:
            # A program may send a request as its last act.
            for _ in range(_TURNS_TO_READ):
                await asyncio.sleep(0)
            self._is_open = False
            if waits and self._working:
                await asyncio.wait(self._working)
        finally:
            self._listening.close()
            for task in self._working:
                task.cancel()
            await asyncio.gather(*self._working, return_exceptions=True)
            for connection in self._server.connections:
                connection.force_close()
        if self._undelivered or self._has_lost_a_listener:
            self._place.case.gave_up_on = Captured.name

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            headers = _headers_of(request)
            _check_caller(request, headers)
            if request.method in ("GET", "HEAD") and request.raw_path == "/":
                return web.Response(text="The harness proxy is ready.\n")
            asked = await self._read(request, headers)
        except _TurnedAway as refusal:
            self._note(f"The proxy turned a request away. {refusal}")
            response = error_response(refusal.status, "bad_request", str(refusal))
            # After a body that could not be read, the connection is closed, and the client must be told.
            response.force_close()
            return response
        self.calls += 1
        relay, task = Relay(request, passes_streams=self._passes_streams), asyncio.current_task()
        assert task is not None
        self._working.add(task)
        token = current.set(asked.place)
        try:
            if self._is_live:
                answered = await self._call_once(asked, headers, relay)
            else:
                answered = await self._call(asked, headers, None)
            return await relay.deliver(answered, paced=self._run.plan.paced)
        except ConnectionError:
            return relay.hang_up()  # Under `errors="record"`, as the server did.
        except (CaseStopped, Exception) as error:
            return await self._fail(asked.place.case, relay, error)
        finally:
            current.reset(token)
            self._working.discard(task)

    async def _read(self, request: web.BaseRequest, headers: Mapping[str, str]) -> _Asked:
        path, _, query = request.raw_path.partition("?")
        found = _PATH.fullmatch(path)
        assert found is not None
        route = found["route"] or "/"
        if not route.startswith("/") or "#" in request.raw_path or _CLIMBS.search(route):
            raise _TurnedAway(400, "Its path leaves the upstream's address.")
        content = await _content(request, headers)
        parsed = _json_in(content) if request.method == "POST" and _MODEL_ROUTE.search(route) else None
        if not self._is_open:
            raise _TurnedAway(503, "It came after the run had ended.")
        in_path = found["later_case"] if found["case"] is None else found["case"]
        name = request.headers.get("x-harness-case", in_path and unquote(in_path))
        provider = PROVIDERS.get(found["provider"]) or upstreams.provider_of(route, headers)
        from_our_child = compare_digest(found["token"] or "", self._token)
        return _Asked(self._place_named(name), provider, request.method, route, query, content, from_our_child, parsed)

    def _place_named(self, name: str | None) -> Place:
        place = self._place
        if name is None:
            return place
        if not name.strip() or len(name) > _LONGEST_CASE_ID or name.startswith(SHARED) or name != storable(name):
            rule = f"UTF-8 text of 1 to {_LONGEST_CASE_ID} characters that does not begin with {SHARED!r}"
            raise _TurnedAway(400, f"The id of a case must be {rule}.")
        if self._join:
            return self._join(name).root
        return place._replace(step=f"{place.step}/{name}" if place.step else name)

    async def _call(self, asked: _Asked, headers: dict[str, str], relay: Relay | None) -> Answered:
        upstream = self._upstreams[asked.provider.name]
        if upstream.refusal:
            raise Refused(upstream.refusal)
        headers, query = upstream.with_key(headers, asked.query, from_our_child=asked.from_our_child)
        # The upstream's own path and query may differ in a replay, and so may whether a key is in the query.
        prefix = "" if asked.provider is OPENAI else f"/{asked.provider.name}"
        stored_as = f"{prefix}{asked.route}?{upstreams.without_key(query)}"
        url = upstream.url(asked.route, query)
        http = HttpRequest(
            asked.method, url, headers, asked.content, stored_as=stored_as, relay=relay, parsed=asked.parsed
        )
        return await exchange(asked.place.case, None, http)

    async def _call_once(self, asked: _Asked, headers: dict[str, str], relay: Relay) -> Answered:
        """A client that timed out and asks again gets the answer that it left, so the call is paid and stored once."""
        key = (asked.place.case, asked.place.step, *asked[1:-1])
        calls = self._undelivered.setdefault(key, [])
        left = next((call for call in calls if call.relay.is_abandoned), None)
        ours = _LiveCall(relay, asyncio.get_running_loop().create_future())
        calls.append(ours)
        answered = None
        try:
            if left:
                calls.remove(left)
                answered = await asyncio.shield(left.answer)
            answered = answered or await self._call(asked, headers, relay)
            return answered
        finally:
            ours.answer.set_result(answered)
            self._has_lost_a_listener |= relay.has_begun and relay.has_hung_up
            if ours in calls and not (answered and relay.is_abandoned):
                calls.remove(ours)
            if not calls:
                self._undelivered.pop(key, None)

    async def _fail(self, case: Case, relay: Relay, error: BaseException) -> web.StreamResponse:
        if isinstance(error, CaseStopped):
            stop = error
        else:
            cause = str(error) if isinstance(error, HarnessError) else f"{type(error).__name__}: {error}"
            stop = Refused(f"The proxy could not answer a request. {cause}", stops_run=False)
        if stop not in case.stops[-1:]:
            case.stop(stop)
        return await relay.fail(_STATUSES[stop.status], stop.status, self._run.secrets.remove_from_message(str(stop)))

    def _note(self, note: str) -> None:
        notes = self._run.result.notes
        if note not in notes and len(notes) < _MOST_NOTES:
            notes.append(note)


async def run_through_proxy(case: Case, command: Command) -> ExecResult:
    """A call that got no answer stops the case here, whatever the program made of it."""
    case.check_open()
    place, secrets, earlier = case.place(), case.run.secrets, len(case.stops)
    case.where(place)
    case.enlist(place)
    secrets.add_all(command.tool.keys())
    try:
        async with Proxy(case, command.tool.environment(secrets)) as proxy:
            with standing_at(None):
                result = await hand_over(lambda: command.tool.execute(command, secrets, variables=proxy.variables))
    except CaseStopped as stop:
        raise case.stop(stop) from None
    counts, name = case.run.plan.proxied, command.tool.name
    counts[name] = counts.get(name, 0) + proxy.calls
    if case.stops[earlier:]:
        raise case.stops[earlier]
    stdout, stderr = (text.replace(proxy.childs_url, "<proxy>") for text in (result.stdout, result.stderr))
    return replace(result, stdout=stdout, stderr=stderr)


def _headers_of(request: web.BaseRequest) -> dict[str, str]:
    headers: dict[str, str] = {}
    for written, value in request.headers.items():
        if (name := written.lower()) not in _NOT_SENT_ON:
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port), backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise Refused(f"The proxy cannot listen on port {port}: {cause}. Choose another with --port.") from None


def _check_caller(request: web.BaseRequest, headers: Mapping[str, str]) -> None:
    if request.method == "CONNECT" or not request.raw_path.startswith("/"):
        raise _TurnedAway(
            403, "It was meant for a forward proxy. Give this address as the base URL, not as HTTP_PROXY."
        )
    # Node's fetch sends Sec-Fetch-Mode, so that header says nothing.
    if "origin" in headers or "sec-fetch-site" in headers:
        raise _TurnedAway(403, "It came from a web page: it has an Origin or Sec-Fetch-Site header.")
    # A page can make its own host name lead to this machine.
    if not _OWN_HOST.fullmatch(headers.get("host", "")):
        raise _TurnedAway(403, "Its Host header is neither 127.0.0.1 nor localhost.")
    if "sec-websocket-key" in headers:
        raise _TurnedAway(400, "It asks for a WebSocket, which cannot be recorded.")


async def _content(request: web.BaseRequest, headers: Mapping[str, str]) -> bytes:
    size, chunks = request.content_length or 0, []
    try:
        if size <= MAX_REQUEST_BYTES:
            if headers.get("expect", "").lower() == "100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            size = 0
            while size <= MAX_REQUEST_BYTES and not request.content.at_eof():
                chunks.append(await request.content.readany())
                size += len(chunks[-1])
    except (ConnectionError, web.RequestPayloadError) as error:
        raise _TurnedAway(400, "Its body was cut short, or is not encoded as its headers say.") from error
    if size > MAX_REQUEST_BYTES:
        raise _TurnedAway(413, f"It is over the limit of {MAX_REQUEST_BYTES // MEGABYTE} MB.")
    return b"".join(chunks)


def _json_in(content: bytes) -> object:
    try:
        return json_in(content)
    except ValueError as error:
        raise _TurnedAway(400, f"It is meant for a model, but its body is not valid JSON: {error}.") from None

"""Makes calls of what other people's HTTP clients send, blocking or async, from any thread or event loop."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

import httpx

from harness.errors import Refused
from harness.integrations.guard import asking_line
from harness.integrations.loop import block_on
from harness.integrations.place import THREADS, current, origin
from harness.services import web
from harness.services.model import Captured, ModelEndpoint, ModelRequest, OwnServer, protocol_of
from harness.services.service import TIMING, Connection, Endpoint, HttpRequest, Response
from harness.services.web import AnyHost, WebRequest, WebService

if TYPE_CHECKING:
    from harness.run.case import Case

_SDK_HOSTS = ("harness.invalid", "api.openai.com")
_OF_THE_CONNECTION = re.compile(r"host|connection|accept-encoding|content-length|transfer-encoding|expect|proxy-.*")
_SAFE_ELSEWHERE = ("content-type", "accept", "openai-beta")


class Answered(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    content: bytes


async def exchange(case: "Case", endpoint: Endpoint | None, http: HttpRequest) -> Answered:
    """With an endpoint, what is meant for a model goes there. Anything else goes where its URL says."""
    headers = {name: value for name, value in http.headers.items() if not _OF_THE_CONNECTION.fullmatch(name)}
    http = http._replace(headers=headers)
    asked = ModelRequest.of(http)
    web.learn_credentials(http, case.run.secrets, asked and asked.fields)
    if asked is None or _was_recorded_as_plain_http(case, asked):
        response = await _ask_web(case, endpoint, http)
    elif endpoint and _takes(case, endpoint, asked):
        response = _served(asked, await _ask_endpoint(case, endpoint, asked))
    else:
        route = await case.route(OwnServer, Captured(http.url))
        request = asked.request(Captured.name, web.without_key_fields(asked.fields))
        request.origin = web.origin_of(http.url)
        response = _served(asked, await case.call(route, request, by_a_client=True))
    if response.status == web.NO_RESPONSE:
        raise ConnectionError("The server gave no response.")
    return Answered(response.status, *web.headers_and_content(response))


def _takes(case: "Case", endpoint: Endpoint, asked: ModelRequest) -> bool:
    """Another provider's request goes to the endpoint only if that is set to its protocol."""
    if asked.protocol.key_header is None:
        return True
    if case.run.routes.replays(endpoint.name):
        return protocol_of(case.run.routes.recorded.get(endpoint.name, {})) is asked.protocol
    try:
        return case.run.registry.address(endpoint).protocol is asked.protocol
    except Refused:
        return False


async def _ask_endpoint(case: "Case", endpoint: Endpoint, asked: ModelRequest) -> Response:
    route = await case.route(ModelEndpoint, endpoint)
    asked.fields["model"] = asked.fields.get("model") or case.facts(route).get("model")
    return await case.call(route, asked.seeded(endpoint.name), by_a_client=True)


async def _ask_web(case: "Case", endpoint: Endpoint | None, http: HttpRequest) -> Response:
    parts = urlsplit(http.url)
    is_from_the_sdk = parts.hostname in _SDK_HOSTS or "OpenAI/" in http.headers.get("user-agent", "")
    if endpoint is None or not is_from_the_sdk:
        route = await case.route(WebService, AnyHost())
        return await case.call(route, WebRequest(http).request(AnyHost.name), by_a_client=True)
    path = parts._replace(scheme="", netloc="", path=re.sub(r"^.*/v1(?=/)", "", parts.path)).geturl()
    # The code's own key was meant for another host.
    headers = {name: http.headers[name] for name in _SAFE_ELSEWHERE if name in http.headers}
    asked = WebRequest(http._replace(url=path, headers=headers, follows_redirects=True), in_api=True)
    return await case.call(await case.route(WebService, endpoint), asked.request(endpoint.name), by_a_client=True)


def _was_recorded_as_plain_http(case: "Case", asked: ModelRequest) -> bool:
    """Cassettes of release 0.1 hold calls so in every protocol but Chat Completions, and keep their digests."""
    if not (case.run.plan.policy.replay and case.recorded):
        return False
    targets, protocol = case.recorded.targets, asked.protocol
    if (protocol.kind, protocol.target) in targets:
        return False
    return any(kind == "http" and protocol.path.search(target.partition("?")[0]) for kind, target in targets)


def _served(asked: ModelRequest, response: Response) -> Response:
    """Made from the whole reply alone, so that a client is told the same live and in a replay."""
    if response.status != 200:
        return response
    content_type, text = asked.protocol.serve(response.body, response.json(), asked.streaming)
    timing = {TIMING: response.headers[TIMING]} if response.headers and TIMING in response.headers else {}
    return Response(200, text, {"content-type": content_type, **timing})


def expect_clients(case: "Case") -> None:
    case.has_clients = True
    THREADS.hold(case.run)


class CaseTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """For httpx and its fork httpx2, sync and async. It holds nothing that needs closing."""

    def __init__(
        self, case: "Case", endpoint: Endpoint | None, connection: Callable[[], Connection] | None = None
    ) -> None:
        expect_clients(case)
        self._maker = case
        self._endpoint = endpoint
        self._connection = connection

    def handle_request(self, request: Any) -> Any:
        return answer_httpx(self._case(), self._endpoint, request, self._connection)

    async def handle_async_request(self, request: Any) -> Any:
        return await answer_httpx_async(self._case(), self._endpoint, request, self._connection)

    def _case(self) -> "Case":
        """Code often keeps a client for later cases, so the case that uses it counts before the one that made it."""
        maker, place = self._maker, origin()
        if place and place.branch is None:
            where = "inside `ctx.call` or `ctx.unrecorded`"
            raise place.case.stop(Refused(f"{asking_line()}: a client from `ctx` was used {where}."))
        if place and place is current.get():
            expect_clients(place.case)
            return place.case
        starter = place.case if place and not place.case.closed else maker
        if starter is not maker or maker.closed:
            raise starter.stop(unattributed())
        return maker


def unattributed() -> Refused:
    return Refused(
        f"{asking_line()}: a call came from a thread or task that belongs to no case, so it was not sent. "
        "Run it through `asyncio.to_thread` or a ThreadPoolExecutor, or in `contextvars.copy_context().run`."
    )


def connection_from(options: dict[str, Any]) -> Callable[[], Connection] | None:
    """Takes out of a client's options those that httpx would ignore, or bypass a transport for."""
    if "mounts" in options:
        raise TypeError(
            "`mounts` would send requests past the recording: use `ctx.transport()` in a client of your own"
        )
    verify, cert, proxy = options.pop("verify", True), options.pop("cert", None), options.pop("proxy", None)
    if verify is True and not (cert or proxy):
        return None
    made: list[Connection] = []

    def connection() -> Connection:
        if not made:
            made.append(Connection(httpx.create_ssl_context(verify=verify, cert=cert), proxy and str(proxy)))
        return made[0]

    return connection


def answer_httpx(
    case: "Case", endpoint: Endpoint | None, request: Any, connection: Callable[[], Connection] | None
) -> Any:
    http = HttpRequest(request.method, str(request.url), dict(request.headers), request.read(), connection=connection)
    with _failing_as_httpx(request):
        return _httpx_response(request, block_on(exchange(case, endpoint, http)))


async def answer_httpx_async(
    case: "Case", endpoint: Endpoint | None, request: Any, connection: Callable[[], Connection] | None
) -> Any:
    content = await request.aread()
    http = HttpRequest(request.method, str(request.url), dict(request.headers), content, connection=connection)
    with _failing_as_httpx(request):
        return _httpx_response(request, await exchange(case, endpoint, http))


@contextlib.contextmanager
def _failing_as_httpx(request: Any) -> Iterator[None]:
    try:
        yield
    except ConnectionError as error:
        raise _library_of(request).ConnectError(str(error), request=request) from None


def _library_of(request: Any) -> Any:
    return httpx if isinstance(request, httpx.Request) else sys.modules["httpx2"]


def _httpx_response(request: Any, answered: Answered) -> Any:
    library = _library_of(request)
    headers = [(name, value.encode()) for name, value in answered.headers]
    return library.Response(answered.status, headers=headers, stream=library.ByteStream(answered.content))

"""Makes a call of an HTTP request, whichever client, capture or proxy it came through."""

import re
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from harness.errors import Refused
from harness.services import web
from harness.services.captured import Captured, OwnServer
from harness.services.model import ModelEndpoint, ModelRequest, protocol_of
from harness.services.service import TIMING, Endpoint, HttpRequest, Response
from harness.services.web import AnyHost, WebRequest, WebService

if TYPE_CHECKING:
    from harness.run.case import Case

_SDK_HOSTS = ("harness.invalid", "api.openai.com")
_OF_THE_CONNECTION = frozenset(
    {"host", "connection", "accept-encoding", "content-length", "transfer-encoding", "expect"}
)
_SAFE_ELSEWHERE = ("content-type", "accept", "openai-beta")


class Answered(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    content: bytes


async def exchange(case: Case, endpoint: Endpoint | None, http: HttpRequest) -> Answered:
    """With an endpoint, what is meant for a model goes there. Anything else goes where its URL says."""
    headers = {
        name: value for name, value in http.headers.items() if name not in _OF_THE_CONNECTION and name[:6] != "proxy-"
    }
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


def _takes(case: Case, endpoint: Endpoint, asked: ModelRequest) -> bool:
    """Another provider's request goes to the endpoint only if that is set to its protocol."""
    if asked.protocol.key_header is None:
        return True
    if case.run.routes.replays(endpoint.name):
        return protocol_of(case.run.routes.recorded.get(endpoint.name, {})) is asked.protocol
    try:
        return case.run.registry.address(endpoint).protocol is asked.protocol
    except Refused:
        return False


async def _ask_endpoint(case: Case, endpoint: Endpoint, asked: ModelRequest) -> Response:
    route = await case.route(ModelEndpoint, endpoint)
    asked.fields["model"] = asked.fields.get("model") or case.facts(route).get("model")
    return await case.call(route, asked.seeded(endpoint.name), by_a_client=True)


async def _ask_web(case: Case, endpoint: Endpoint | None, http: HttpRequest) -> Response:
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


def _was_recorded_as_plain_http(case: Case, asked: ModelRequest) -> bool:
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

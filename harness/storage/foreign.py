"""Reads another project's vcrpy cassette, of any layout, as a run with one case."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from harness.encoding import MALFORMED, MAX_REPLY_BYTES, MEGABYTE, dumps, storable, text_hash
from harness.errors import CassetteError
from harness.events import (
    CallFinished,
    CaseFinished,
    Event,
    Origin,
    Recipe,
    RunFinished,
    RunInfo,
    RunStarted,
    ServiceIdentified,
    case_digest,
    position,
    run_digest,
)
from harness.project import relative
from harness.services import web
from harness.services.http import read_model_reply
from harness.services.model import ModelRequest
from harness.services.retry import AttemptError
from harness.services.secrets import Secrets
from harness.services.service import Call, HttpRequest, Request, Response, ServerIds
from harness.services.web import body_bytes
from harness.storage.cassette import describe
from harness.storage.format import IMPORTED

_INFLATED_AT_ONCE = 1 << 14


class ForeignRun:
    def __init__(self, path: Path, document: Any) -> None:
        self._path = path
        self._case = storable(Path(path.name.removesuffix(".gz")).stem)
        self._secrets = Secrets()
        exchanges: list[tuple[HttpRequest, Response]] = []
        try:
            for interaction in _interactions(path, document):
                http, response = _request(interaction["request"]), _response(interaction["response"])
                # All of them first, since one call may quote a key that only a later one sends.
                web.learn_credentials(http, self._secrets)
                web.learn_what_was_issued(response, self._secrets)
                exchanges.append((http, response))
        except MALFORMED as error:
            raise CassetteError(
                f"{path}, interaction {len(exchanges) + 1}: not a layout that can be read: {describe(error)}."
            ) from error
        self._made_at = next(_dates(response for _, response in exchanges), datetime.now(UTC))
        seen: Counter[tuple[str, ...]] = Counter()
        server_ids = ServerIds()
        self.calls: list[CallFinished] = []
        for number, exchange in enumerate(exchanges, 1):
            request, response = self._stored(*exchange)
            call = Call(
                "", seen[request.identity()], request, response, identity_hash=server_ids.identity_hash(request)
            )
            self.calls.append(call.event(self._case, 0, position(number), "recording"))
            if self.calls[-1].model:
                server_ids.unread.append(self.calls[-1])
            seen[request.identity()] += 1
        self._digest = case_digest(self._case, 0, "passed", self.calls)
        self.run_id = text_hash(self._digest, *(call.response_hash for call in self.calls))[:12]
        """Follows from what the file holds, so that importing it again adds nothing."""

    def events(self, label: str | None) -> Iterator[Event]:
        origin = Origin(run_id=self.run_id, mode="import", started_at=self._made_at.replace(tzinfo=None))
        recipe, cassette = Recipe(suite=IMPORTED, suite_path=""), storable(relative(self._path))
        yield RunStarted(
            data=RunInfo(mode="import", label=label, cassette=cassette, cases=1, recipe=recipe, origin=origin)
        )
        for host, model in sorted({(call.name, call.model) for call in self.calls if call.model}):
            yield ServiceIdentified(name=f"{host}/{model}", data={"model": model, "answered_by": f"{model} (imported)"})
        yield from self.calls
        yield CaseFinished(case_id=self._case, status="passed", outcome_hash=self._digest)
        yield RunFinished(status="passed", outcome_hash=run_digest([self._digest]))

    def _stored(self, http: HttpRequest, received: Response) -> tuple[Request, Response]:
        remove = self._secrets.remove
        host, asked = remove(urlsplit(http.url).hostname or "http"), ModelRequest.of(http)
        request = asked.request(host, web.without_key_fields(asked.fields)) if asked else web.stored_request(host, http)
        request = Request(request.kind, host, remove(request.target), remove(request.body))
        response = web.stored_response(web.told_response(received), self._secrets)
        if asked is None or received.status != 200:
            return request, response
        try:
            # Masked after joining, since a stream may have split a secret.
            return request, Response(200, remove(read_model_reply(asked.protocol, received.body).body))
        except AttemptError as error:
            return request, Response(200, dumps({"error": {"message": remove(str(error))}, "received": response.body}))


def _dates(responses: Iterable[Response]) -> Iterator[datetime]:
    """When each was given, by its header or by a model's reply. Many projects store no headers."""
    for response in responses:
        with contextlib.suppress(ValueError, OverflowError):
            yield parsedate_to_datetime((response.headers or {}).get("date", "")).astimezone(UTC)
        if created := re.search(r'"created(?:_at)?": ?(1\d{9})\b', response.body):
            yield datetime.fromtimestamp(int(created[1]), UTC)


def _interactions(path: Path, document: Any) -> Iterable[Any]:
    match document:
        case {"interactions": list(interactions)}:
            return interactions
        case {"requests": list(requests), "responses": list(responses)}:
            # As LangChain's own serializer lays them out.
            return ({"request": asked, "response": told} for asked, told in zip(requests, responses, strict=True))
    raise CassetteError(f"{path} is not a vcrpy cassette: it has no list named `interactions`.")


def _request(request: dict[str, Any]) -> HttpRequest:
    method, uri = request["method"], request["uri"]
    if not (isinstance(method, str) and isinstance(uri, str) and urlsplit(uri)):
        raise TypeError("its method or uri is not text")
    body = dumps(request["parsed_body"]) if "parsed_body" in request else request.get("body")
    return HttpRequest(storable(method.upper()), storable(uri), _headers(request), body_bytes(body))


def _response(response: dict[str, Any]) -> Response:
    status = response["status_code"] if "status_code" in response else response["status"]["code"]
    if type(status) is not int or not 0 <= status < 1000:
        raise TypeError(f"its status, {status!r:.40}, is not a whole number below 1000")
    body: Any
    if "parsed_body" in response:
        body = dumps(response["parsed_body"])
    else:
        body = response["content"] if "content" in response else response["body"]
        if isinstance(body, dict):
            body = body["string"] if body else None
    headers = _headers(response)
    content = _decoded(body_bytes(body), headers.get("content-encoding"))
    return Response(status, content.decode(errors="surrogateescape"), headers)


def _headers(message: dict[str, Any]) -> dict[str, str]:
    headers = {}
    for name, values in (message.get("headers") or {}).items():
        listed = values if isinstance(values, list | tuple) else [values]
        text = b", ".join(body_bytes(value) for value in listed).decode(errors="replace")
        headers[body_bytes(name).decode(errors="replace").lower()] = text
    return headers


def _decoded(content: bytes, encoding: str | None) -> bytes:
    """Some clients record a body decoded and leave its label on."""
    if encoding in (None, "identity") or _is_text(content):
        return content
    pieces = (content[at : at + _INFLATED_AT_ONCE] for at in range(0, len(content), _INFLATED_AT_ONCE))
    decoded, is_gzip = bytearray(), content.startswith(b"\x1f\x8b")
    try:
        for piece in httpx.Response(200, headers={"content-encoding": str(encoding)}, content=pieces).iter_bytes():
            decoded += piece
            if len(decoded) > MAX_REPLY_BYTES:
                raise ValueError(f"its body is over the limit of {MAX_REPLY_BYTES // MEGABYTE} MB")
    except httpx.DecodingError as error:
        if is_gzip:
            raise ValueError(f"its gzip body is damaged ({error})") from error
        return content
    if is_gzip and int.from_bytes(content[-4:], "little") != len(decoded):
        raise ValueError("its gzip body is damaged (it ends early)")
    if decoded == content:
        raise ValueError(f"its body is encoded as {encoding!r:.40}; `pip install 'httpx[brotli,zstd]'` adds decoders")
    return bytes(decoded)


def _is_text(content: bytes) -> bool:
    return content.decode(errors="replace").encode() == content

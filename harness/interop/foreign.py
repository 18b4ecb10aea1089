"""Reads another project's vcrpy cassette, of any layout, as a run with one case."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from harness.calls import Call, Request, Response
from harness.cassette.reader import DAMAGE, describe
from harness.effects.wire import Sent, credentials_in, stored_request, stored_response, tokens_issued
from harness.encoding import dumps, storable, text_hash
from harness.errors import CassetteError
from harness.events import (
    CaseFinished,
    Event,
    Origin,
    Recipe,
    RunFinished,
    RunInfo,
    RunStarted,
    ServiceIdentified,
    position,
)
from harness.interop.bodies import body_bytes
from harness.interop.model_calls import ModelCall
from harness.limits import MAX_REPLY_BYTES, MEGABYTE
from harness.live.failures import AttemptError, Received
from harness.matching.digest import case_digest, run_digest
from harness.paths import relative
from harness.redaction import Secrets

SUITE = "imported"
_KEYS_SOUGHT_EVERYWHERE = 64
"""One call may quote another's key. Seeking every one-time signature in every call would take quadratic time."""
_INFLATED_AT_ONCE = 1 << 14


class ForeignRun:
    def __init__(self, path: Path, document: Any) -> None:
        if not (isinstance(document, dict) and isinstance(document.get("interactions"), list)):
            raise CassetteError(f"{path} is not a vcrpy cassette: it has no list named `interactions`.")
        self._path = path
        self._case = storable(path.stem)
        self._models: set[tuple[str, str]] = set()
        exchanges: list[tuple[Sent, Received, list[str]]] = []
        try:
            for interaction in document["interactions"]:
                sent, received = _sent(interaction["request"]), _received(interaction["response"])
                exchanges.append((sent, received, credentials_in(sent) + tokens_issued(received)))
        except DAMAGE as error:
            raise CassetteError(
                f"{path}, interaction {len(exchanges) + 1}: not a layout that can be read: {describe(error)}."
            ) from error
        uses = Counter(key for *_, keys in exchanges for key in keys)
        shared = Secrets().including(key for key, _ in uses.most_common(_KEYS_SOUGHT_EVERYWHERE))
        seen: Counter[Request] = Counter()
        self.calls = []
        for number, (sent, received, keys) in enumerate(exchanges, 1):
            secrets = shared.including(keys)
            secrets.add_url(sent.url)
            request, response = self._stored(sent, received, secrets)
            call = Call("", seen[request], request, response)
            self.calls.append(call.event(self._case, 0, position(number), "recording"))
            seen[request] += 1
        self._digest = case_digest(self._case, 0, "passed", self.calls)
        self.run_id = text_hash(self._digest, *(call.response_hash for call in self.calls))[:12]
        """Follows from what the file holds, so that importing it again adds nothing."""

    def events(self, label: str | None) -> Iterator[Event]:
        origin = Origin(run_id=self.run_id, mode="import", started_at=datetime.now(UTC).replace(tzinfo=None))
        recipe, cassette = Recipe(suite=SUITE, suite_path=""), storable(relative(self._path))
        yield RunStarted(
            data=RunInfo(mode="import", label=label, cassette=cassette, cases=1, recipe=recipe, origin=origin)
        )
        for host, model in sorted(self._models):
            yield ServiceIdentified(name=f"{host}/{model}", data={"model": model, "answered_by": f"{model} (imported)"})
        yield from self.calls
        yield CaseFinished(case_id=self._case, status="passed", outcome_hash=self._digest)
        yield RunFinished(status="passed", outcome_hash=run_digest([self._digest]))

    def _stored(self, sent: Sent, received: Received, secrets: Secrets) -> tuple[Request, Response]:
        host = secrets.remove(urlsplit(sent.url).hostname or "http")
        call = ModelCall.of(sent)
        request = call.request_without_keys(host, sent) if call else stored_request(host, sent)
        request = request._replace(target=secrets.remove(request.target), body=secrets.remove(request.body))
        response = stored_response(received, secrets)
        if call is None or received.status != 200:
            return request, response
        try:
            reply = call.read(response.body.encode())
        except AttemptError as error:
            return request, Response(200, dumps({"error": {"message": str(error)}, "received": response.body}))
        self._models.add((host, storable(secrets.remove(str(reply.get("model") or call.body.get("model"))))))
        # Again, since a stream may have split a secret.
        return request, Response(200, secrets.remove(dumps(reply)))


def _sent(request: dict[str, Any]) -> Sent:
    method, uri = request["method"], request["uri"]
    if not (isinstance(method, str) and isinstance(uri, str) and urlsplit(uri)):
        raise TypeError("its method or uri is not text")
    body = dumps(request["parsed_body"]) if "parsed_body" in request else request.get("body")
    return Sent(storable(method.upper()), storable(uri), _headers(request), body_bytes(body))


def _received(response: dict[str, Any]) -> Received:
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
    return Received(status, headers, _decoded(body_bytes(body), headers.get("content-encoding")))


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

"""A scripted model server on loopback, in every protocol, for tests and demos. Runs label its answers as scripted."""

import json
import ssl
import sys
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

from harness.encoding import Json, dumps
from harness.services.model import ModelRequest
from harness.services.protocols import CHAT
from harness.services.protocols.base import CHOICE_KEY, choice_schema, event_stream
from harness.services.service import HttpRequest

_WRAPPED_CHOICE = dumps(choice_schema([])["properties"]).partition("[")[0]


class Asked(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]
    """By lower-case name."""
    content: bytes

    @property
    def body(self) -> Json:
        return dict(json.loads(self.content or "{}"))

    @property
    def prompt(self) -> str:
        """The text of every message, in any protocol."""
        if (asked := self.for_a_model) is None or asked.protocol.kind != "chat":
            return ""
        passages, _ = asked.protocol.conversation(asked.fields)
        return "\n".join("" if label == "tool call" else text for label, text in passages)

    @property
    def for_a_model(self) -> ModelRequest | None:
        return ModelRequest.of(HttpRequest(self.method, self.path, self.headers, self.content))


class Raw(NamedTuple):
    """A response sent as it is. Status 0 closes the connection with no response."""

    status: int
    body: str | bytes | Json = b""
    headers: Mapping[str, str] = {}


class Said(NamedTuple):
    """An assistant message in the Chat Completions form. In another protocol, its text and tool calls."""

    message: Json
    finish_reason: str = "stop"


Script = Callable[[Asked], "str | Json | list[Any] | Said | Raw"]
"""Answers each request but GET /v1/models: text, JSON for the reply's content, a message, or a raw response."""


class ScriptedServer:
    def __init__(
        self,
        script: Script,
        *,
        models: Callable[[Asked], Raw] | None = None,
        port: int = 0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.script = script
        self.models = models or (lambda _: Raw(200, {"data": [{"id": "scripted", "owned_by": "scripted"}]}))
        self.asked: list[Asked] = []
        """Every request that reached the script."""
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.scripted = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._server.scripted = None
        self._server.shutdown()
        self._server.server_close()

    def respond(self, asked: Asked) -> Raw:
        if asked.method == "GET" and asked.path.partition("?")[0].endswith("/models"):
            return self.models(asked)
        self.asked.append(asked)
        answer = self.script(asked)
        if isinstance(answer, Raw):
            return answer
        if isinstance(answer, str) and _WRAPPED_CHOICE in dumps(asked.body):
            answer = {CHOICE_KEY: answer}
        if not isinstance(answer, Said):
            answer = Said({"content": answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)})
        return _response(asked, answer)


def _response(asked: Asked, said: Said) -> Raw:
    model_request = asked.for_a_model or ModelRequest(CHAT, asked.body, {})
    protocol, streaming = model_request.protocol, model_request.streaming
    # Words stand in for tokens.
    tokens = len(asked.prompt.split()), len(str(said.message.get("content") or "").split())
    completion = _completion(model_request.fields.get("model"), said, *tokens)
    if protocol is CHAT or protocol.kind != "chat":
        return _streamed(completion) if streaming.get("stream") else Raw(200, completion)
    reply = protocol.reply(CHAT.answer(completion))
    content_type, text = protocol.serve(dumps(reply), reply, streaming)
    return Raw(200, text, {"content-type": content_type})


def _completion(model: str | None, said: Said, prompt_tokens: int, reply_tokens: int) -> Json:
    choice = {"index": 0, "message": {"role": "assistant", **said.message}, "finish_reason": said.finish_reason}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": reply_tokens}
    usage["total_tokens"] = prompt_tokens + reply_tokens
    return {"object": "chat.completion", "model": model, "choices": [choice], "usage": usage}


def _streamed(completion: Json) -> Raw:
    [choice] = completion["choices"]
    message, text = choice["message"], choice["message"].get("content")
    deltas = [message | {"content": text[:3]}, {"content": text[3:]}] if text else [message]
    pieces = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": choice["finish_reason"]}]
    head = {"object": "chat.completion.chunk", "model": completion["model"]}
    chunks = [head | {"choices": [{"index": 0, **piece}]} for piece in pieces]
    chunks.append(head | {"choices": [], "usage": completion["usage"]})
    content_type, events = event_stream((("", chunk) for chunk in chunks), "data: [DONE]\n\n")
    return Raw(200, events, {"content-type": content_type})


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    scripted: ScriptedServer | None = None

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A client that was killed mid-request is no fault of the script.
        if not isinstance(sys.exception(), ConnectionError | ssl.SSLError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length") or 0)
        content = self.rfile.read(length)
        asked = Asked(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, content)
        scripted = self.server.scripted
        status, body, headers = scripted.respond(asked) if scripted and len(content) == length else Raw(0)
        if not status:
            self.close_connection = True
            return
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"content-type": "application/json", **headers}
        sent = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"content-length": str(len(sent)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(sent)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        pass

"""A scripted OpenAI-compatible server on loopback, for tests and demos. Runs label its answers as scripted."""

import json
import ssl
import sys
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

from harness.live.dialects import CHOICE_KEY

Json = dict[str, Any]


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
        """The text of every message."""
        return "\n".join(str(message.get("content") or "") for message in self.body.get("messages", ()))


class Raw(NamedTuple):
    """A response sent as it is. Status 0 closes the connection with no response."""

    status: int
    body: str | bytes | Json = b""
    headers: Mapping[str, str] = {}


class Said(NamedTuple):
    """An assistant message with fields of the script's choosing."""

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
        if isinstance(answer, str) and _wants_wrapped_choice(asked.body):
            answer = {CHOICE_KEY: answer}
        if not isinstance(answer, Said):
            answer = Said({"content": answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)})
        return _completion(asked, answer)


def _wants_wrapped_choice(body: Json) -> bool:
    properties = body.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", {})
    return list(properties) == [CHOICE_KEY] and "enum" in properties[CHOICE_KEY]


def _completion(asked: Asked, said: Said) -> Raw:
    body, text = asked.body, said.message.get("content")
    # Words stand in for tokens.
    usage = {"prompt_tokens": len(asked.prompt.split()), "completion_tokens": len((text or "").split())}
    ending = {"model": body.get("model"), "usage": usage | {"total_tokens": sum(usage.values())}}
    message = {"role": "assistant", **said.message}
    if not body.get("stream"):
        return Raw(200, ending | {"choices": [{"index": 0, "message": message, "finish_reason": said.finish_reason}]})
    deltas = [message | {"content": text[:3]}, {"content": text[3:]}] if text else [message]
    chunks: list[Json] = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": said.finish_reason}]}, ending | {"choices": []}]
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    return Raw(200, f"{events}data: [DONE]\n\n", {"content-type": "text/event-stream"})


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

"""Requests and replies of the OpenAI API, as other people's clients send and expect them."""

import json
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from harness.calls import EMBEDDINGS, Request, Response
from harness.effects.chat import CHAT
from harness.effects.wire import Sent, restored_response, stored_request
from harness.encoding import dumps, loads, text_hash
from harness.live.completion import Json, read_completion, read_embeddings
from harness.live.failures import Received


class ModelCall(NamedTuple):
    target: str
    body: Json
    """Without what asks for a stream: that is how a reply travels, and no part of the call's identity."""
    streams: bool
    streams_usage: bool

    @classmethod
    def of(cls, sent: Sent) -> "ModelCall | None":
        path = urlsplit(sent.url).path.rstrip("/")
        is_chat = path.endswith("/chat/completions")
        if sent.method != "POST" or not (is_chat or path.endswith("/embeddings")):
            return None
        try:
            body = loads(sent.content)
        except ValueError:
            return None
        if not (isinstance(body, dict) and ("messages" if is_chat else "input") in body):
            return None
        streams, options = body.pop("stream", None), body.pop("stream_options", None)
        streams_usage = isinstance(options, dict) and bool(options.get("include_usage"))
        return cls(CHAT if is_chat else EMBEDDINGS, body, is_chat and bool(streams), streams_usage)

    @property
    def read(self) -> Callable[[bytes], Json]:
        return read_completion if self.target == CHAT else read_embeddings

    def request(self, service: str) -> Request:
        return Request("chat" if self.target == CHAT else "http", service, self.target, dumps(self.body))

    def request_without_keys(self, service: str, sent: Sent) -> Request:
        """For a call whose own bytes go out, so that what is stored need not be fit to send."""
        request = self.request(service)
        return request._replace(body=stored_request(service, sent._replace(content=request.body.encode())).body)

    def answer(self, response: Response) -> Received:
        """Made from the stored reply alone, so that a client is told the same live and in a replay."""
        if response.status != 200 or self.target != CHAT:
            return restored_response(response)
        whole = {"id": f"chatcmpl-{text_hash(response.body)}", "created": 0, **json.loads(response.body)}
        if not self.streams:
            return Received(200, {"content-type": "application/json"}, dumps(whole).encode())
        # In ASCII, since some clients split lines at U+2028 and guess at a stream's encoding.
        events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in self._chunks(whole))
        return Received(200, {"content-type": "text/event-stream"}, f"{events}data: [DONE]\n\n".encode())

    def _chunks(self, whole: Json) -> Iterator[Json]:
        head = {"id": whole["id"], "object": "chat.completion.chunk", "created": 0, "model": whole.get("model")}
        for choice in whole["choices"]:
            said = dict(choice["message"])
            if tools := said.get("tool_calls"):
                said["tool_calls"] = [{**tool, "index": index} for index, tool in enumerate(tools)]
            for piece in (
                {"delta": {"role": said.pop("role", "assistant")}},
                {"delta": said, "logprobs": choice.get("logprobs")},
                {"delta": {}, "finish_reason": choice.get("finish_reason")},
            ):
                yield head | {"choices": [{"index": choice["index"], "finish_reason": None} | piece]}
        if self.streams_usage and "usage" in whole:
            yield head | {"choices": [], "usage": whole["usage"]}

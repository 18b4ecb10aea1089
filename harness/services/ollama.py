"""What Ollama does without saying so: it ignores fields, cuts long prompts, and aborts a reply that repeats itself."""

import contextlib
import re

from harness.encoding import MALFORMED, Json, dumps, loads
from harness.errors import Refused
from harness.services.protocols.base import Answer, Protocol, Question, Usage
from harness.services.retry import AttemptError
from harness.services.service import HttpRequest, Send

FINGERPRINT = '"fp_ollama"'
"""In each of its replies in Chat Completions."""

_IGNORED_FIELDS = ("n", "top_k", "min_p", "repetition_penalty", "logit_bias")
_MOST_REPEATS = 30
_PIECE_OF_TEXT = re.compile(r'"(content|text|delta|reasoning|thinking)":("(?:[^"\\]|\\.)+")')
_TOKENS_AROUND_A_MESSAGE = 16
_ROLES = {"system": "system", "developer": "system", "assistant": "assistant", "tool call": "assistant"}


def refuse_what_it_ignores(protocol: Protocol, question: Question) -> None:
    for field in _IGNORED_FIELDS:
        value = question.fields.get(field)
        is_harmless = (field == "n" and value == 1) or (field == "top_k" and protocol.name == "anthropic")
        if value is not None and not is_harmless:
            advice = "Make a call for each sample" if field == "n" else "Leave it out, or set it in the Modelfile"
            raise Refused(f"Ollama would ignore `{field}`, so the call was not sent. {advice}.", stops_run=False)


def aborted_reply(protocol: Protocol, stream: str, model: str | None) -> Json | None:
    """A stream that it aborted just ends. This is what it says of such a reply whole: the text, and no token counts."""
    pieces = [(field, loads(text)) for field, text in _PIECE_OF_TEXT.findall(stream)]
    if len(pieces) < _MOST_REPEATS or len({text.strip() for _, text in pieces[-_MOST_REPEATS:]}) > 1:
        return None
    text = "".join(text for field, text in pieces if field not in ("reasoning", "thinking"))
    return protocol.reply(Answer(text, "", "", (), None, model, Usage()))


class ContextCheck:
    """It answers a prompt that is too long as if the first messages, or most of the last, had never been there."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._lengths: dict[str, int | None] = {}

    async def length(self, like: HttpRequest, model: str) -> int | None:
        """Known only while the model is loaded, as it is after a call. A gateway may not pass the question on."""
        if model not in self._lengths:
            running, lengths = await self._send(_native(like, "ps")), {}
            with contextlib.suppress(*MALFORMED):
                lengths = {each["name"].lower(): int(each["context_length"]) for each in loads(running.body)["models"]}
            length = lengths.get(model.lower()) or lengths.get(f"{model.lower()}:latest")
            if running.status == 200 and length is None:
                return None  # Another model has taken its place already.
            self._lengths[model] = length
        return self._lengths[model]

    async def check(self, sent: HttpRequest, protocol: Protocol, fields: Json, read: int) -> None:
        """Raises AttemptError if the prompt was cut. `read` is how many tokens of it the reply counts."""
        model = str(fields.get("model"))
        if (length := await self.length(sent, model)) is None:
            return
        if protocol.kind == "chat":
            is_cut = read >= length or await self._is_conversation_too_long(sent, protocol, fields, length - read)
        else:
            texts = [fields["input"]] if isinstance(fields["input"], str) else fields["input"]
            long = [text for text in texts if _most_tokens(str(text)) > length]
            could_be = long and read > length - _TOKENS_AROUND_A_MESSAGE
            is_cut = bool(could_be) and await self._refuses(sent, "embed", {"model": model, "input": long})
        if is_cut:
            raise AttemptError(
                f"The prompt is over the context length of {length:,} tokens, and Ollama read only part of it. "
                "Shorten it, or raise OLLAMA_CONTEXT_LENGTH or the Modelfile's num_ctx.",
                200,
                retry=False,
                stops_run=False,
            )

    async def _is_conversation_too_long(self, sent: HttpRequest, protocol: Protocol, fields: Json, room: int) -> bool:
        passages, others = protocol.conversation(fields)
        # It drops a message only if that does not fit into the room that is left.
        if all(_most_tokens(text) <= room for _, text in passages):
            return False
        tools = [("system", dumps(others["tools"]))] if others.get("tools") else []
        messages = [{"role": _ROLES.get(label, "user"), "content": text} for label, text in tools + passages]
        asked = {"model": fields["model"], "messages": messages, "stream": False, "options": {"num_predict": 1}}
        return await self._refuses(sent, "chat", asked)

    async def _refuses(self, like: HttpRequest, route: str, body: Json) -> bool:
        """Only its own API can be told not to cut."""
        response = await self._send(_native(like, route, body | {"truncate": False}))
        return response.status == 400 and "context" in response.body


def _most_tokens(text: str) -> int:
    return len(text.encode(errors="replace")) + _TOKENS_AROUND_A_MESSAGE


def _native(like: HttpRequest, route: str, body: Json | None = None) -> HttpRequest:
    url = f"{like.url.rpartition('/v1/')[0]}/api/{route}"
    content = dumps(body).encode() if body else b""
    return HttpRequest(
        "POST" if body else "GET", url, like.headers, content, connection=like.connection, repeatable=True
    )

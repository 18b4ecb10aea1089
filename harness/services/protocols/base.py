"""What every protocol does, and the neutral terms in which the rest of the package sees a model call."""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from harness.encoding import MALFORMED, Json, dumps, text_hash

Passage = tuple[str, str]
"""A label and a text, such as a role and what it said."""

CHOICE_KEY = "answer"
"""Where a server without grammars puts its choice."""

NATIVE = "native"
"""The field of a message that holds its own protocol's form of it."""
_BASE64 = re.compile(r'"(?:data:([\w/.+-]*);base64,)?([\w+/-]{200,}+={0,2})"', re.ASCII)


class ToolCall(NamedTuple):
    id: str | None
    name: str
    arguments: Any
    """JSON text in an `Answer`, and parsed in a `Reply`."""


class Usage(NamedTuple):
    prompt_tokens: int | None = None
    """Cached ones included."""
    completion_tokens: int | None = None
    """Reasoning included."""
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class Answer(NamedTuple):
    """What a model said, in the same terms for every protocol."""

    text: str
    reasoning: str
    refusal: str
    tool_calls: Sequence[ToolCall]
    finish_reason: str | None
    """stop, length, tool_calls or content_filter, or else the server's own word."""
    model: str | None
    usage: Usage
    alternatives: Sequence[str] = ()
    """The texts of further samples, as `n` asks for."""


class Question(NamedTuple):
    """What `ctx.chat` asks. Messages and tools are in the Chat Completions form, or in the protocol's own."""

    model: str
    dialect: str
    messages: Sequence[Mapping[str, Any]]
    max_tokens: int
    temperature: float | None
    schema: Json | None
    choices: Sequence[str] | None
    thinking: bool | Json
    fields: Mapping[str, Any]

    def demanded_tools(self) -> list[str]:
        """The names of the functions, one of which `tool_choice` says must be called."""
        choice = self.fields.get("tool_choice")
        named = [choice] if isinstance(choice, Mapping) else self.fields.get("tools") if choice == "required" else ()
        # A tool in a protocol's own form, such as a web search, may be one that the server calls by itself.
        return [tool["function"]["name"] for tool in named] if named and all("function" in t for t in named) else []


class Protocol:
    name: str
    kind: Literal["chat", "http"] = "chat"
    target: str
    """As a call stores it, whatever path it was sent to."""
    path: re.Pattern[str]
    """Finds the end of a URL's path."""
    reply_field: str
    """Where a reply holds what the model said."""
    streaming: Json = {"stream": True}
    """The fields with which `ctx.chat` asks for a stream."""
    key_header: str | None = None
    """Where its provider expects a key, if not as a bearer token."""
    headers: Mapping[str, str] = {}
    api_version = "v1"
    takes_seed = False
    hides_truncation: tuple[str, ...] = ()
    """The dialects that call a reply complete even when the token cap ended it."""

    # Requests

    def recognise(self, path: re.Match[str], query: str, body: Json) -> tuple[Json, Json] | None:
        """A client's request as its fields and, apart from them, those that ask for a stream. None if it is not one."""
        raise NotImplementedError

    def compose(self, question: Question) -> Json:
        raise NotImplementedError

    def wraps_choice(self, dialect: str) -> bool:
        """Whether one of `choices` comes back inside an object."""
        return True

    def with_seed(self, fields: Json, seed: int) -> Json:
        """Unless the request has one. Only where `takes_seed`."""
        raise NotImplementedError

    def on_the_wire(self, fields: Json, streaming: Json) -> tuple[str, Json]:
        """The route under the API's root, and the body."""
        return self.target.removeprefix("POST /v1"), fields | streaming

    def conversation(self, fields: Json) -> tuple[list[Passage], Json]:
        """The messages of a request, and its other fields."""
        raise NotImplementedError

    def models(self, listing: Json) -> dict[str, str]:
        """The owner of each model that a server lists."""
        raise NotImplementedError

    # Replies

    def condense(self, stream: str) -> str:
        """The same stream in fewer events."""
        return stream

    def join(self, events: list[Json], *, done: bool) -> tuple[Json, bool]:
        """The reply that the server would have sent whole, and whether the stream came to its end."""
        raise NotImplementedError

    def fault(self, reply: Json) -> Any:
        """An error that the reply holds where only this protocol would look."""
        return None

    def answer(self, reply: Json) -> Answer:
        """Raises one of MALFORMED for what is no reply."""
        raise NotImplementedError

    def reply(self, answer: Answer) -> Json:
        """A reply that no server gave: a scripted one, or a fork's."""
        raise NotImplementedError

    def outcome(self, reply: Json, answer: Answer) -> object:
        """What digests and diffs compare: the answer without the ids and counts that a server adds."""
        tool_calls = [call[1:] for call in answer.tool_calls]
        return [answer.text, answer.refusal, tool_calls, answer.finish_reason, *answer.alternatives]

    def message(self, reply: Json) -> Json:
        """The reply in the Chat Completions form, which any protocol takes. This one's own form rides along."""
        answer = self.answer(reply)
        said: Json = {"role": "assistant", "content": answer.text or None}
        if answer.tool_calls:
            said["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in answer.tool_calls
            ]
        return said | {NATIVE: {"stands_for": self._fingerprint(said), "message": self.own_message(reply)}}

    def own_message(self, reply: Json) -> Json:
        """With all that the server wants to see again, such as signed thinking."""
        raise NotImplementedError

    def history(self, question: Question) -> list[Mapping[str, Any]]:
        """The messages, each earlier reply in its own form if it came in this protocol and has not been edited."""
        return [self._as_it_came(message) if NATIVE in message else message for message in question.messages]

    def _as_it_came(self, message: Mapping[str, Any]) -> Json:
        said, native = split_off(message, NATIVE)[0], message[NATIVE]
        return native["message"] if native["stands_for"] == self._fingerprint(said) else said

    def _fingerprint(self, said: Json) -> str:
        calls = [(call["id"], *sorted(call["function"].items())) for call in said.get("tool_calls") or ()]
        return text_hash(self.name, dumps([said["role"], said.get("content"), calls]))

    def serve(self, body: str, reply: Json, streaming: Json) -> tuple[str, str]:
        """The content type and the text that a client gets for a stored reply."""
        if not streaming.get("stream"):
            return "application/json", body
        return event_stream((event["type"], event) for event in self.events(reply))

    def events(self, reply: Json) -> Iterator[Json]:
        """A stream that joins into `reply`."""
        raise NotImplementedError


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def split_off(body: Mapping[str, Any], *names: str) -> tuple[Json, Json]:
    """The body without these fields, and these fields."""
    rest, taken = dict(body), {}
    for name in names:
        if name in rest:
            taken[name] = rest.pop(name)
    return rest, taken


def event_stream(events: Iterable[tuple[str, object]], ending: str = "") -> tuple[str, str]:
    """Each event has a name, which may be empty, and data."""
    lines = []
    for name, data in events:
        if name:
            lines.append(f"event: {name}\n")
        # In ASCII, since some clients split lines at U+2028 and guess at a stream's encoding.
        lines.append(f"data: {dumps(data, ascii_only=True)}\n\n")
    return "text/event-stream", "".join(lines) + ending


def choice_schema(words: Sequence[str]) -> Json:
    answer = {CHOICE_KEY: {"type": "string", "enum": list(words)}}
    return {"type": "object", "properties": answer, "required": [CHOICE_KEY], "additionalProperties": False}


def constraint(question: Question) -> Json | None:
    """The schema that a reply must follow, where choices can be asked for in no other way."""
    return choice_schema(question.choices) if question.choices else question.schema


def parts_of(content: Any) -> list[Any]:
    """A message's content as a list of parts."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return list(content or ())


def image_url(part: Json) -> str:
    image = part["image_url"]
    return str(image["url"] if isinstance(image, dict) else image)


def inline_data(url: str) -> tuple[str, str] | None:
    """The media type and the Base64 text of a data URL."""
    found = re.match(r"data:([^;,]*)(?:;[^,]*)?,", url)
    return (found[1], url[found.end() :]) if found else None


def attachment(url: str = "", *, media_type: str = "", data: str = "") -> str:
    """One line that stands for an image or a file in a transcript."""
    media_type, data = inline_data(url) or (media_type, data)
    if not data:
        return f"[{media_type or 'attachment'}: {url}]"
    return f"[{media_type or 'attachment'}, {max(1, round(len(data) * 3 / 4 / 1024)):,} KB]"


def unfamiliar(part: object) -> str:
    """A part that has no form of its own in a transcript, as JSON, with a note in place of any Base64."""
    return _BASE64.sub(lambda found: dumps(attachment(media_type=found[1] or "", data=found[2])), dumps(part))


def called(name: str, arguments: object) -> Passage:
    return "tool call", f"{name}({arguments if isinstance(arguments, str) else dumps(arguments)})"


def extracted_usage(reply: Json, provider: str, flavor: str = "default") -> Usage:
    """Providers disagree over what each count includes, and genai-prices keeps track of that."""
    try:
        _, usage = _provider(provider).extract_usage(reply, api_flavor=flavor)
    except MALFORMED:
        return Usage()
    names = ("input_tokens", "output_tokens", "cache_read_tokens", "output_reasoning_tokens")
    return Usage(*(getattr(usage, name, None) for name in names))


@functools.cache
def _provider(name: str) -> Any:
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().find_provider(None, name, None)

"""OpenAI's Chat Completions and embeddings, and the dialects in which other servers speak them."""

import base64
import json
import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from harness.encoding import Json, as_text, dumps, text_hash
from harness.services.protocols import schemas
from harness.services.protocols.base import (
    NATIVE,
    Answer,
    Passage,
    Protocol,
    Question,
    ToolCall,
    Usage,
    attachment,
    called,
    choice_schema,
    event_stream,
    image_url,
    parts_of,
    split_off,
    unfamiliar,
)


def _schema_format(schema: Json, **extra: object) -> Json:
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, **extra}}}


def _strict_if_possible(schema: Json) -> Json:
    return _schema_format(schema, strict=can_be_strict(schema))


def can_be_strict(schema: Json) -> bool:
    """OpenAI enforces only strict schemas, and refuses to call any other strict."""
    return schema.get("type") == "object" and _is_strict(schema)


def _is_strict(node: object) -> bool:
    if isinstance(node, list):
        return all(map(_is_strict, node))
    if not isinstance(node, dict):
        return True
    if node.keys() & {"allOf", "oneOf", "not", "if", "uniqueItems", "patternProperties"}:
        return False
    requires_all = set(node.get("required", ())) == set(node.get("properties", ()))
    is_object = node.get("type") == "object" or "properties" in node
    if is_object and not (requires_all and node.get("additionalProperties") is False):
        return False
    named = (child for key in ("properties", "$defs") for child in node.get(key, {}).values())
    return _is_strict([*named, node.get("items"), node.get("anyOf")])


def _enum_object(words: Sequence[str]) -> Json:
    return _strict_if_possible(choice_schema(words))


def _grammar(words: Sequence[str]) -> Json:
    return {"grammar": "root ::= " + " | ".join(json.dumps(word, ensure_ascii=False) for word in words)}


def _regex(words: Sequence[str]) -> Json:
    return {"regex": f"({'|'.join(map(re.escape, words))})"}


_OPENAI_LEAST_EFFORT = {r"gpt-5.*-(chat|pro|codex)": None, r"gpt-5\.": "none", "gpt-5": "minimal", r"o\d": "low"}
"""Stored requests rest on this table, so it never grows. What any other model takes is learnt from the server."""


def _openai_effort(model: str) -> str | None:
    return next((effort for name, effort in _OPENAI_LEAST_EFFORT.items() if re.match(name, model)), None)


def _least_reasoning(model: str) -> Json:
    return {"reasoning_effort": effort} if (effort := _openai_effort(model)) else {}


def _template_switch(model: str) -> Json:
    return {"chat_template_kwargs": {"enable_thinking": False}}


class Dialect(NamedTuple):
    """What one kind of server wants to be told for a schema, a choice of words, and no thinking."""

    owners: tuple[str, ...]
    """The `owned_by` values in /v1/models that give it away."""
    choices: Callable[[Sequence[str]], Json]
    thinking_off: Callable[[str], Json]
    """By model."""
    schema: Callable[[Json], Json] = _schema_format
    token_cap: str = "max_tokens"
    refuses_temperature: Callable[[str], object] = lambda model: False


DIALECTS = {
    "vllm": Dialect(("vllm",), lambda words: {"structured_outputs": {"choice": list(words)}}, _template_switch),
    "vllm-old": Dialect((), lambda words: {"guided_choice": list(words)}, _template_switch),
    "llamacpp": Dialect(("llamacpp",), _grammar, _template_switch),
    "sglang": Dialect(("sglang",), _regex, _template_switch),
    "ollama": Dialect(("library", "ollama"), _enum_object, lambda model: {"reasoning_effort": "none"}),
    "openai": Dialect(
        ("openai", "system", "openai-internal"),
        _enum_object,
        _least_reasoning,
        schema=_strict_if_possible,
        token_cap="max_completion_tokens",
        refuses_temperature=_openai_effort,
    ),
    "anthropic": Dialect(("anthropic",), _enum_object, lambda model: {}, refuses_temperature=lambda model: True),
    "generic": Dialect((), _enum_object, lambda model: {}),
}


def listed_models(listing: Json) -> dict[str, str]:
    """As /v1/models gives them. Servers that speak several protocols list them so for all."""
    return {str(model["id"]): str(model.get("owned_by", "")) for model in listing["data"] or ()}


def with_fields(body: Json, fields: Mapping[str, Any]) -> Json:
    """The caller's own fields win. Settings that we nested, such as the one that stops thinking, stay beside theirs."""
    for name, value in fields.items():
        is_group = name in ("chat_template_kwargs", "generationConfig", "output_config", "text") and name in body
        body[name] = {**body[name], **value} if is_group and value is not None else value
    return body


# A run of events that differ only in one piece of text. None has a list beside `choices`, such as log probabilities.
_TEXT = r'[^"\\\n]*+(?:\\.[^"\\\n]*+)*+'
_RUN_OF_TEXT = re.compile(
    r'^(data: [^\n\[]*+\[[^\n\[]*"delta": ?\{(?:"role": ?"assistant", ?)?"(?:content|reasoning|reasoning_content)": ?")'
    rf'{_TEXT}("\}}[^\n\[]*+\n\n)(?:\1{_TEXT}\2)++',
    re.MULTILINE,
)


def _as_one_event(run: re.Match[str]) -> str:
    before, after = run.groups()
    if before.count('"delta"') > 1 or '"delta"' in after:
        # Another choice in the same events would lose all but one of its pieces.
        return run[0]
    text = slice(len(before), -len(after.rstrip("\n")))
    return before + "".join([event[text] for event in run[0].split("\n\n")]) + after


_SCHEMA_FORMS = {
    "vllm": schemas.for_vllm,
    "vllm-old": schemas.for_vllm,
    "llamacpp": schemas.for_llama_cpp,
    "ollama": schemas.for_llama_cpp,
    "openai": schemas.for_openai,
}
EFFORTS = ("none", "minimal", "low")


def fitted(protocol: Protocol, question: Question) -> Question:
    """As its dialect is known to need it on the wire, in any protocol. A call's identity is left alone."""
    dialect, fields = question.dialect, question.fields
    if question.schema is not None and dialect in _SCHEMA_FORMS:
        question = question._replace(schema=_SCHEMA_FORMS[dialect](question.schema))
    is_openai = dialect == "openai" and protocol.name.startswith("openai")
    if is_openai and not question.thinking and "reasoning" not in fields:
        # Any model may be one that reasons. One that does not will say so.
        fields = {"reasoning_effort": EFFORTS[0], **DIALECTS[dialect].thinking_off(question.model), **fields}
    if fields.get("tools"):
        fields = {**fields, "tools": _fitted_tools(question)}
    return question._replace(fields=fields)


def _fitted_tools(question: Question) -> list[Any]:
    tools, demanded = list(question.fields["tools"]), question.demanded_tools()
    match question.dialect:
        case "vllm" if demanded:
            # It constrains the arguments only of a tool that is marked strict.
            return [_with_function(tool, schemas.for_vllm, strict=True) for tool in tools]
        case "llamacpp":
            return [_with_function(tool, schemas.for_llama_cpp) for tool in tools]
        case "ollama" if question.fields.get("tool_choice") == "none":
            return []
        case "ollama" if demanded:
            # It ignores `tool_choice`, so the others are not offered.
            return [tool for tool in tools if "function" not in tool or tool["function"]["name"] in demanded]
    return tools


def _with_function(tool: Json, schema_form: Callable[[Json], Json], **unless_given: object) -> Json:
    if "parameters" not in (function := tool.get("function", {})):
        return tool
    return tool | {"function": unless_given | function | {"parameters": schema_form(function["parameters"])}}


class ChatCompletions(Protocol):
    name = "openai-chat"
    reply_field = "choices"
    target = "POST /v1/chat/completions"
    path = re.compile(r"/chat/completions$")
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    takes_seed = True

    def recognise(self, path: re.Match[str], query: str, body: Json) -> tuple[Json, Json] | None:
        return split_off(body, "stream", "stream_options") if "messages" in body else None

    def compose(self, question: Question) -> Json:
        dialect, model = DIALECTS[question.dialect], question.model
        body = {"model": model, "messages": self.history(question), dialect.token_cap: question.max_tokens}
        if question.temperature is not None:
            body["temperature"] = question.temperature
        if question.schema is not None:
            body |= dialect.schema(question.schema)
        if question.choices is not None:
            body |= dialect.choices(question.choices)
        if not question.thinking:
            body |= dialect.thinking_off(model)
        return with_fields(body, question.fields)

    def wraps_choice(self, dialect: str) -> bool:
        return DIALECTS[dialect].choices is _enum_object

    def with_seed(self, fields: Json, seed: int) -> Json:
        return fields if "seed" in fields else fields | {"seed": seed}

    def on_the_wire(self, fields: Json, streaming: Json) -> tuple[str, Json]:
        # A stream has no token counts unless they are asked for.
        return "/chat/completions", fields | (self.streaming | streaming if streaming.get("stream") else streaming)

    def conversation(self, fields: Json) -> tuple[list[Passage], Json]:
        passages = []
        for message in fields["messages"]:
            role = "tool result" if message["role"] == "tool" else str(message["role"])
            if message.get("content") or not message.get("tool_calls"):
                passages.append((role, "\n".join(map(_shown, parts_of(message.get("content"))))))
            passages += [called(*_tool_call(call)[1:]) for call in message.get("tool_calls") or ()]
        return passages, split_off(fields, "messages")[0]

    def models(self, listing: Json) -> dict[str, str]:
        return listed_models(listing)

    def condense(self, stream: str) -> str:
        """A server sends an event for each token. Joining their texts unparsed takes a tenth of the time."""
        return _RUN_OF_TEXT.sub(_as_one_event, stream)

    def join(self, events: list[Json], *, done: bool) -> tuple[Json, bool]:
        reply: Json = {}
        choices: dict[int, _Choice] = {}
        for event in events:
            _update(reply, event)
            for piece in event.get("choices") or ():
                index = piece.get("index") or 0
                if index not in choices:
                    choices[index] = _Choice(index)
                choices[index].add(piece)
        # It pads each event to hide its length, and is no part of a reply.
        reply.pop("obfuscation", None)
        reply |= {"object": "chat.completion", "choices": [choices[index].whole() for index in sorted(choices)]}
        return reply, bool(choices) and (done or all(choice["finish_reason"] for choice in reply["choices"]))

    def fault(self, reply: Json) -> Any:
        for choice in reply["choices"]:
            # A server that is shutting down says so here, and that is no fault of the model.
            if choice.get("error") or choice.get("finish_reason") in ("abort", "error"):
                return choice.get("error") or f"The server ended the reply with {choice['finish_reason']!r}"
        return None

    def history(self, question: Question) -> list[Mapping[str, Any]]:
        """Every message has this protocol's form, so what rides along for another is left out."""
        return [split_off(said, NATIVE)[0] if NATIVE in said else dict(said) for said in question.messages]

    def reply(self, answer: Answer) -> Json:
        message: Json = {"role": "assistant", "content": answer.text}
        choice = {"index": 0, "message": message, "finish_reason": answer.finish_reason}
        return {"id": "", "object": "chat.completion", "created": 0, "model": answer.model, "choices": [choice]}

    def answer(self, reply: Json) -> Answer:
        first, *others = reply["choices"]
        message = first["message"]
        text, reasoning = _text_and_reasoning(message)
        return Answer(
            text,
            reasoning,
            message.get("refusal") or "",
            list(map(_tool_call, message.get("tool_calls") or ())),
            first.get("finish_reason"),
            reply.get("model"),
            _usage(reply),
            others and [_text_and_reasoning(choice["message"])[0] for choice in others],
        )

    def outcome(self, reply: Json, answer: Answer) -> object:
        # In the form that the digests of released cassettes rest on.
        said = []
        for choice in reply["choices"]:
            message = choice["message"]
            calls = message.get("tool_calls")
            tools = [call.get("function") or call.get("custom") for call in calls] if calls else []
            said.append([message.get("content"), message.get("refusal") or None, tools, choice.get("finish_reason")])
        return said

    def message(self, reply: Json) -> Json:
        # Servers refuse some of the empty fields that they send themselves, such as `tool_calls: []`.
        said = reply["choices"][0]["message"]
        return {"role": "assistant", "content": said.get("content")} | {name: said[name] for name in said if said[name]}

    def serve(self, body: str, reply: Json, streaming: Json) -> tuple[str, str]:
        if "id" not in reply:
            # SDKs need these two, and format 1 stored neither.
            reply = {"id": f"chatcmpl-{text_hash(body)}", "created": 0, **reply}
            body = dumps(reply)
        if not streaming.get("stream"):
            return "application/json", body
        usage_apart = bool((streaming.get("stream_options") or {}).get("include_usage"))
        return event_stream((("", chunk) for chunk in _chunks(reply, usage_apart)), "data: [DONE]\n\n")


class Embeddings(Protocol):
    name = "embeddings"
    kind = "http"
    target = "POST /v1/embeddings"
    path = re.compile(r"/embeddings$")
    streaming = {"encoding_format": "base64"}
    """Reading and writing each number as text would take most of a run."""

    def recognise(self, path: re.Match[str], query: str, body: Json) -> tuple[Json, Json] | None:
        return (body, {}) if "input" in body else None

    def answer(self, reply: Json) -> Answer:
        self.vectors(reply)
        return Answer("", "", "", (), None, reply.get("model"), _usage(reply))

    def outcome(self, reply: Json, answer: Answer) -> object:
        return self.vectors(reply)

    def vectors(self, reply: Json) -> list[Any]:
        return [item["embedding"] for item in sorted(reply["data"], key=lambda item: item.get("index", 0))]

    def numbers(self, reply: Json) -> list[list[float]]:
        """A server that was asked for Base64 may send either. Raises ValueError for what is not 32-bit numbers."""
        return [_unpacked(vector) if isinstance(vector, str) else vector for vector in self.vectors(reply)]


def _unpacked(vector: str) -> list[float]:
    packed = base64.b64decode(vector, validate=True)
    if len(packed) % 4:
        raise ValueError(f"{len(packed)} bytes")
    return list(struct.unpack(f"<{len(packed) // 4}f", packed))


def _usage(reply: Json) -> Usage:
    """The log's counts are defined as this protocol's, so none needs converting."""
    usage = reply.get("usage") or {}
    return Usage(
        usage.get("prompt_tokens"),
        usage.get("completion_tokens"),
        (usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
        (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
    )


def _text_and_reasoning(message: Json) -> tuple[str, str]:
    content = message.get("content") or ""
    reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
    if isinstance(content, str):
        return content, reasoning and as_text(reasoning)
    thoughts = (inner for part in content if part["type"] == "thinking" for inner in parts_of(part["thinking"]))
    text = "".join(part["text"] for part in content if part["type"] == "text")
    return text, as_text(reasoning) or "".join(thought.get("text", "") for thought in thoughts)


def _tool_call(call: Json) -> ToolCall:
    if custom := call.get("custom"):
        return ToolCall(call.get("id"), custom.get("name", ""), dumps(custom.get("input", "")))
    function = call.get("function") or {}
    return ToolCall(call.get("id"), function.get("name", ""), as_text(function.get("arguments") or "{}"))


def _shown(part: Json) -> str:
    match part.get("type"):
        case "text":
            return str(part["text"])
        case "image_url":
            return attachment(image_url(part), media_type="image")
        case "input_audio":
            return attachment(media_type="audio", data=part["input_audio"]["data"])
        case "file":
            return attachment(part["file"].get("file_data") or part["file"].get("file_id", ""))
    return unfamiliar(part)


class _Pieces(list[str]):
    """A text that is still arriving."""


_TEXT_FIELDS = frozenset(
    {"content", "reasoning", "reasoning_content", "refusal", "text", "thinking", "summary", "arguments", "input"}
    | {"data", "transcript"}
)
"""A delta adds to these. It repeats or replaces any other, such as a role."""


class _Choice:
    """One choice of a stream, joined as its pieces come."""

    def __init__(self, index: int) -> None:
        self._fields: Json = {"index": index, "message": None, "finish_reason": None}
        self._message: Json = {"role": "assistant", "content": None}
        self._tool_calls: list[Json] = []
        self._latest_call: dict[int | None, Json] = {}

    def add(self, piece: Json) -> None:
        for name, value in piece.items():
            if name == "delta":
                self._add_delta(value or {})
            elif name == "logprobs":
                _merge(self._fields, {name: value})
            elif value is not None or name not in self._fields:
                self._fields[name] = value

    def whole(self) -> Json:
        message = self._message | {"tool_calls": self._tool_calls} if self._tool_calls else self._message
        whole: Json = _joined(self._fields | {"message": message})
        return whole

    def _add_delta(self, delta: Json) -> None:
        for part in delta.get("tool_calls") or ():
            self._add_tool_call(dict(part))
        said = {name: value for name, value in delta.items() if name != "tool_calls"}
        so_far, content = self._message["content"], said.get("content")
        if type(content) is list and type(so_far) is not list:
            self._message["content"] = parts_of(_joined(so_far))
        elif type(so_far) is list:
            said["content"] = parts_of(content)
        _merge(self._message, said)

    def _add_tool_call(self, part: Json) -> None:
        index = part.pop("index", None)
        call = self._latest_call.get(index)
        is_named = (part.get("function") or part.get("custom") or {}).get("name")
        # Some servers give every call the same index, or none: a name under a new id begins another.
        if call is None or (is_named and part.get("id") not in (None, "", call["id"])):
            call = self._latest_call[index] = {"id": part.get("id"), "type": "function"}
            if "custom" not in part:
                call["function"] = {"name": "", "arguments": ""}
            self._tool_calls.append(call)
        _merge(call, part | {"id": call["id"] or part.get("id")})


def _update(fields: Json, later: Json) -> None:
    for name, value in later.items():
        if value or fields.get(name) is None:
            fields[name] = value


def _merge(whole: Json, delta: Json) -> None:
    for name, value in delta.items():
        so_far = whole.get(name)
        if type(value) is str and name in _TEXT_FIELDS:
            if type(so_far) is not _Pieces:
                so_far = whole[name] = _Pieces([so_far] if so_far else [])
            so_far.append(value)
        elif so_far is None:
            whole[name] = value
        elif type(value) is dict:
            _merge(so_far, value)
        elif type(value) is list:
            _extend(so_far, value)
        elif name == "name" and value:
            # A name comes in pieces, or whole in every chunk.
            whole[name] = value if value.startswith(so_far) else so_far + value
        elif value:
            whole[name] = value


def _extend(items: list[Any], later: list[Any]) -> None:
    """Items that came together are meant to be apart, so only the first can be more of the last."""
    if items and later and _continues(items[-1], later[0]):
        _merge(items[-1], later[0])
        later = later[1:]
    items += later


def _continues(last: Any, item: Any) -> bool:
    """Whether an item of a list, such as a part of the content or of `reasoning_details`, is more of the last."""
    if not (type(last) is type(item) is dict) or any(last.get(key) != item.get(key) for key in ("type", "index")):
        return False
    return item.get("type") in ("text", "thinking", "reasoning.text", "reasoning.summary")


def _joined(value: Any) -> Any:
    if type(value) is _Pieces:
        return "".join(value)
    if type(value) is dict:
        return {name: _joined(inner) if isinstance(inner, list | dict) else inner for name, inner in value.items()}
    return [_joined(item) for item in value] if type(value) is list else value


def _deltas(said: Json) -> list[Json]:
    """Reasoning, content and each tool call apart, as servers send them. Much code reads only one from a chunk."""
    rest, thoughts = split_off(said, *(name for name in said if name.startswith("reasoning") and said[name]))
    calls = rest.pop("tool_calls") if rest.get("tool_calls") else ()
    deltas = [thoughts, rest]
    match rest.get("content"):
        case [*parts, {"type": "thinking"} as thinking, {"type": "text", "text": text, **others}] if (
            text and not others
        ):
            # Mistral streams its thinking as parts, and then its answer as plain text.
            deltas = [thoughts, rest | {"content": [*parts, thinking]}, {"content": text}]
    deltas += [{"tool_calls": [{**call, "index": number}]} for number, call in enumerate(calls)]
    return [delta for delta in deltas if delta] or [{}]


def _chunks(reply: Json, usage_apart: bool) -> Iterator[Json]:
    head, ending = split_off(reply | {"object": "chat.completion.chunk"}, "choices", "usage")
    usage = {"usage": ending["usage"]} if ending.get("usage") else {}
    for index, choice in enumerate(reply["choices"]):
        closing, opening = split_off({"index": index, "finish_reason": None} | choice, "message", "logprobs")
        said = dict(opening["message"])
        going_on = {"index": closing["index"], "finish_reason": None}
        yield head | {"choices": [going_on | {"delta": {"role": said.pop("role", "assistant")}}]}
        *earlier, last = _deltas(said)
        yield from (head | {"choices": [going_on | {"delta": delta}]} for delta in earlier)
        yield head | {"choices": [going_on | {"delta": last, "logprobs": opening.get("logprobs")}]}
        # Code that did not ask for a chunk with no choices would trip over one.
        yield head | {"choices": [closing | {"delta": {}}]} | ({} if usage_apart else usage)
    if usage_apart and usage:
        yield head | {"choices": []} | usage

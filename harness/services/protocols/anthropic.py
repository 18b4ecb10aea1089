"""Anthropic's Messages API."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from harness.encoding import Json, dumps, loads
from harness.services.protocols.base import (
    Answer,
    Passage,
    Protocol,
    Question,
    ToolCall,
    attachment,
    called,
    constraint,
    extracted_usage,
    image_url,
    inline_data,
    new_id,
    parts_of,
    split_off,
    unfamiliar,
)
from harness.services.protocols.openai_chat import DIALECTS, listed_models, with_fields
from harness.services.protocols.schemas import for_anthropic

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_TOOL_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
_OPENING_FIELDS = ("id", "type", "role", "model", "content", "usage")


class Messages(Protocol):
    name = "anthropic"
    reply_field = "content"
    target = "POST /v1/messages"
    path = re.compile(r"/messages$")
    key_header = "x-api-key"
    headers = {"anthropic-version": "2023-06-01"}

    def recognise(self, path: re.Match[str], query: str, body: Json) -> tuple[Json, Json] | None:
        # Other services have a route of this name too.
        return split_off(body, "stream") if "messages" in body and "model" in body else None

    def compose(self, question: Question) -> Json:
        messages = self.history(question)
        system = [message for message in messages if message["role"] in ("system", "developer")]
        turns = _turns([message for message in messages if message not in system])
        body: Json = {"model": question.model, "messages": turns, "max_tokens": question.max_tokens}
        if system:
            body["system"] = [part for message in system for part in parts_of(message["content"])]
        if question.temperature is not None:
            body["temperature"] = question.temperature
        if (schema := constraint(question)) is not None:
            # A server of no known dialect may be a gateway to Anthropic.
            schema = for_anthropic(schema) if question.dialect in ("anthropic", "generic") else schema
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if question.thinking:
            body["thinking"] = {"type": "adaptive"} if question.thinking is True else question.thinking
        else:
            body |= split_off(DIALECTS[question.dialect].thinking_off(question.model), "reasoning_effort")[0]
        return with_fields(body, _converted(dict(question.fields)))

    def conversation(self, fields: Json) -> tuple[list[Passage], Json]:
        passages = [_passage("system", block) for block in parts_of(fields.get("system"))]
        for message in fields["messages"]:
            passages += [_passage(str(message["role"]), block) for block in parts_of(message["content"])]
        return passages, split_off(fields, "system", "messages")[0]

    def models(self, listing: Json) -> dict[str, str]:
        # Anthropic's own list names no owner, and gives each model a type.
        own = {str(model["id"]): "anthropic" for model in listing["data"] or () if model.get("type") == "model"}
        return listed_models(listing) | own

    def join(self, events: list[Json], *, done: bool) -> tuple[Json, bool]:
        reply: Json = {}
        blocks: dict[int, Json] = {}
        deltas: defaultdict[int, list[Json]] = defaultdict(list)
        for event in events:
            match event.get("type"):
                case "message_start":
                    reply = dict(event["message"])
                case "content_block_start":
                    blocks[event["index"]] = event["content_block"]
                case "content_block_delta":
                    deltas[event["index"]].append(event["delta"])
                case "message_delta":
                    counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                    reply |= event["delta"] | split_off(event, "type", "delta", "usage")[0]
                    reply["usage"] = (reply.get("usage") or {}) | counts
        if not reply.get("stop_reason"):
            return reply, False
        joined = [_block(blocks[index], deltas[index]) for index in sorted(blocks)]
        return reply | {"content": [*(reply.get("content") or ()), *joined]}, True

    def reply(self, answer: Answer) -> Json:
        prompt_tokens, reply_tokens, *_ = (count or 0 for count in answer.usage)
        blocks: list[Json] = [{"type": "text", "text": answer.text}] if answer.text else []
        for call in answer.tool_calls:
            blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": loads(call.arguments)})
        stop_reasons = {"length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
        return {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": answer.model,
            "content": blocks,
            "stop_reason": stop_reasons.get(answer.finish_reason or "", "end_turn"),
            "usage": {"input_tokens": prompt_tokens, "output_tokens": reply_tokens},
        }

    def answer(self, reply: Json) -> Answer:
        blocks = reply["content"]
        tool_uses = (block for block in blocks if block["type"] == "tool_use")
        return Answer(
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            "".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
            "",
            [ToolCall(block.get("id"), block["name"], dumps(block["input"])) for block in tool_uses],
            _FINISH_REASONS.get(reply.get("stop_reason", ""), reply.get("stop_reason")),
            reply.get("model"),
            extracted_usage(reply, "anthropic"),
        )

    def own_message(self, reply: Json) -> Json:
        return {"role": "assistant", "content": reply["content"]}

    def events(self, reply: Json) -> Iterator[Json]:
        ending = split_off(reply, *_OPENING_FIELDS)[0]
        not_yet = {name: None for name in ending if name.startswith("stop_")}
        yield {"type": "message_start", "message": reply | not_yet | {"content": []}}
        for index, block in enumerate(reply["content"]):
            begun, deltas = _taken_apart(block)
            yield {"type": "content_block_start", "index": index, "content_block": begun}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        delta, beside = split_off(ending, "context_management")
        yield {"type": "message_delta", "delta": delta, "usage": reply.get("usage") or {"output_tokens": 0}, **beside}
        yield {"type": "message_stop"}


def _turns(messages: list[Mapping[str, Any]]) -> list[Json]:
    turns: list[Json] = []
    follows_result = False
    for message in messages:
        if message["role"] == "tool":
            content = message["content"]
            said = content if isinstance(content, str) else [_input_block(part) for part in parts_of(content)]
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": said}
            # The results of parallel calls must stand in one turn.
            if not follows_result:
                turns.append({"role": "user", "content": []})
            turns[-1]["content"].append(result)
        else:
            blocks = [_input_block(part) for part in parts_of(message.get("content"))]
            turns.append({"role": message["role"], "content": blocks + _tool_uses(message)})
        follows_result = message["role"] == "tool"
    return turns


def _input_block(part: Json) -> Json:
    if part["type"] != "image_url":
        return part
    if inline := inline_data(image_url(part)):
        return {"type": "image", "source": {"type": "base64", "media_type": inline[0], "data": inline[1]}}
    return {"type": "image", "source": {"type": "url", "url": image_url(part)}}


def _tool_uses(message: Mapping[str, Any]) -> list[Json]:
    uses = []
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], loads(call["function"].get("arguments") or "{}")
        uses.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return uses


def _converted(fields: Json) -> Json:
    if "tools" in fields:
        fields["tools"] = [_tool(tool["function"]) if "function" in tool else tool for tool in fields["tools"]]
    choice = fields.get("tool_choice")
    if isinstance(choice, str):
        fields["tool_choice"] = {"type": _TOOL_CHOICES.get(choice, choice)}
    elif choice and "function" in choice:
        fields["tool_choice"] = {"type": "tool", "name": choice["function"]["name"]}
    if fields.pop("parallel_tool_calls", True) is False and choice != "none":
        fields["tool_choice"] = (fields.get("tool_choice") or {"type": "auto"}) | {"disable_parallel_tool_use": True}
    if stop := fields.pop("stop", None):
        fields["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    return fields


def _tool(function: Json) -> Json:
    described, schema = split_off(function, "parameters")
    return described | {"input_schema": schema.get("parameters") or {"type": "object", "properties": {}}}


def _passage(role: str, block: Json) -> Passage:
    match block["type"]:
        case "text":
            return role, block["text"]
        case "thinking":
            return "reasoning", block["thinking"]
        case "tool_use":
            return called(block["name"], block["input"])
        case "tool_result":
            return "tool result", "\n".join(_passage(role, part)[1] for part in parts_of(block.get("content")))
        case "image" | "document":
            source = block["source"]
            where, media_type = source.get("url") or source.get("file_id", ""), source.get("media_type", block["type"])
            return role, attachment(where, media_type=media_type, data=source.get("data", ""))
    return role, unfamiliar(block)


def _block(begun: Json, deltas: list[Json]) -> Json:
    block = dict(begun)
    pieces: defaultdict[str, list[str]] = defaultdict(list)
    for delta in deltas:
        for name, value in delta.items():
            if name == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif name != "type" and isinstance(value, str):
                pieces[name].append(value)
            elif name != "type":
                block[name] = value
    if arguments := "".join(pieces.pop("partial_json", ())):
        try:
            block["input"] = loads(arguments)
        except ValueError:
            # The token cap can end a call in mid-air. Its text is kept, and no tool can mistake it for arguments.
            block["input"] = arguments
    return block | {name: (block.get(name) or "") + "".join(texts) for name, texts in pieces.items()}


def _taken_apart(block: Json) -> tuple[Json, list[Json]]:
    """A block as it begins, and the deltas that complete it."""
    begun, deltas = dict(block), []
    if block["type"] == "text" and block.get("citations"):
        begun["citations"] = []
        deltas += [{"type": "citations_delta", "citation": citation} for citation in block["citations"]]
    for name in ("text", "thinking", "signature"):
        if block["type"] in ("text", "thinking") and name in block:
            begun[name] = ""
            deltas.append({"type": f"{name}_delta", name: block[name]})
    if block["type"].endswith("tool_use"):
        begun["input"] = {}
        arguments = block["input"] if isinstance(block["input"], str) else dumps(block["input"])
        deltas.append({"type": "input_json_delta", "partial_json": arguments})
    return begun, deltas

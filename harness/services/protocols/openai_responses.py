"""OpenAI's Responses API."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from harness.encoding import Json, as_text, dumps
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
    new_id,
    parts_of,
    split_off,
    unfamiliar,
)
from harness.services.protocols.openai_chat import DIALECTS, can_be_strict, listed_models, with_fields

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_FINISH_REASONS = {"max_output_tokens": "length", "completed": "stop"}

# For each type of part: the events that stream it, and the field that they fill.
_STREAMED_PARTS = {
    "output_text": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("reasoning_text", "text"),
    "summary_text": ("reasoning_summary_text", "text"),
}
_STREAMED_CALLS = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


class Responses(Protocol):
    name = "openai-responses"
    reply_field = "output"
    target = "POST /v1/responses"
    path = re.compile(r"/responses$")
    hides_truncation = ("llamacpp", "ollama")

    def recognise(self, path: re.Match[str], query: str, body: Json) -> tuple[Json, Json] | None:
        # Other services have a route of this name too. A stored prompt brings its own model.
        is_one = ("model" in body and "input" in body) or isinstance(body.get("prompt"), dict)
        return split_off(body, "stream", "stream_options") if is_one else None

    def compose(self, question: Question) -> Json:
        items = [item for message in self.history(question) for item in _input_items(message)]
        body = {"model": question.model, "input": items, "max_output_tokens": question.max_tokens}
        if question.temperature is not None:
            body["temperature"] = question.temperature
        if (schema := constraint(question)) is not None:
            wanted = {"type": "json_schema", "name": "reply", "schema": schema, "strict": can_be_strict(schema)}
            body["text"] = {"format": wanted}
            if question.dialect == "llamacpp":
                # It ignores `text.format`, and takes its own field here too.
                body["json_schema"] = schema
        if not question.thinking:
            body |= DIALECTS[question.dialect].thinking_off(question.model)
        fields = dict(question.fields)
        if effort := fields.pop("reasoning_effort", body.pop("reasoning_effort", None)):
            body["reasoning"] = {"effort": effort}
        if "tools" in fields:
            fields["tools"] = [_tool(tool) for tool in fields["tools"]]
        if isinstance(fields.get("tool_choice"), Mapping):
            fields["tool_choice"] = _flattened(fields["tool_choice"])
        return with_fields(body, fields)

    def conversation(self, fields: Json) -> tuple[list[Passage], Json]:
        parameters, said = split_off(fields, "instructions", "input")
        passages = [("system", as_text(said["instructions"]))] if said.get("instructions") else []
        items = said.get("input") or []
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            passages += _passages(item)
        return passages, parameters

    def models(self, listing: Json) -> dict[str, str]:
        return listed_models(listing)

    def join(self, events: list[Json], *, done: bool) -> tuple[Json, bool]:
        reply = next((event["response"] for event in reversed(events) if event.get("type") in _ENDINGS), None)
        if reply is None:
            return {}, False
        items = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
        # Some servers leave out of the last event what the earlier ones gave.
        return reply | {"output": reply.get("output") or items}, True

    def fault(self, reply: Json) -> Any:
        return "The response failed" if reply.get("status") == "failed" else None

    def reply(self, answer: Answer) -> Json:
        prompt_tokens, reply_tokens, *_ = (count or 0 for count in answer.usage)
        text = {"type": "output_text", "text": answer.text, "annotations": []}
        output: list[Json] = [{"type": "message", "role": "assistant", "content": [text]}] if answer.text else []
        for call in answer.tool_calls:
            output.append({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments})
        is_cut = answer.finish_reason == "length"
        return {
            "id": new_id("resp"),
            "object": "response",
            "created_at": 0,
            "model": answer.model,
            "status": "incomplete" if is_cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": [item | {"id": new_id("item"), "status": "completed"} for item in output],
            "usage": {
                "input_tokens": prompt_tokens,
                "output_tokens": reply_tokens,
                "total_tokens": prompt_tokens + reply_tokens,
            },
        }

    def answer(self, reply: Json) -> Answer:
        items = reply["output"]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        tool_calls = [_tool_call(item) for item in items if _is_tool_call(item)]
        ending = (reply.get("incomplete_details") or {}).get("reason") or reply.get("status", "completed")
        return Answer(
            "".join(part["text"] for part in parts if part["type"] == "output_text"),
            "\n\n".join(thought for item in items if item["type"] == "reasoning" for thought in _thoughts(item)),
            "".join(part["refusal"] for part in parts if part["type"] == "refusal"),
            tool_calls,
            "tool_calls" if tool_calls and ending == "completed" else _FINISH_REASONS.get(ending, ending),
            reply.get("model"),
            extracted_usage(reply, "openai", "responses"),
        )

    def own_message(self, reply: Json) -> Json:
        return {"role": "assistant", "output": reply["output"]}

    def events(self, reply: Json) -> Iterator[Json]:
        begun: Json = reply | {"status": "in_progress", "output": [], "usage": None}
        events: list[Json] = [{"type": f"response.{name}", "response": begun} for name in ("created", "in_progress")]
        for index, item in enumerate(reply["output"]):
            events += [event | {"output_index": index} for event in _item_events(item)]
        ending = "incomplete" if reply.get("status") == "incomplete" else "completed"
        events.append({"type": f"response.{ending}", "response": reply})
        return (event | {"sequence_number": number} for number, event in enumerate(events))


def _input_items(message: Mapping[str, Any]) -> list[Any]:
    role, content = message.get("role"), message.get("content")
    if role is None:
        return [message]
    if "output" in message:
        return list(message["output"])
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": _input(content)}]
    calls = [
        {"type": "function_call", "call_id": call["id"], **call["function"]} for call in message.get("tool_calls") or ()
    ]
    if calls and not content:
        return calls
    if role == "assistant" and all(part["type"] == "text" for part in parts_of(content)):
        # As parts, it would need the id and status of a message that the server made.
        content = "".join(part["text"] for part in parts_of(content))
    return [{"type": "message", "role": role, "content": _input(content)}, *calls]


def _input(content: Any) -> str | list[Json]:
    return content if isinstance(content, str) else [_input_part(part) for part in parts_of(content)]


def _input_part(part: Json) -> Json:
    if part["type"] == "image_url":
        detail = part["image_url"].get("detail") if isinstance(part["image_url"], dict) else None
        return {"type": "input_image", "image_url": image_url(part), "detail": detail or "auto"}
    return part | {"type": "input_text"} if part["type"] == "text" else part


def _tool(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    """Left unsaid, `strict` is on here and off in Chat Completions. On, it makes optional parameters required."""
    return {"parameters": None, "strict": False, **_flattened(tool)} if "function" in tool else tool


def _flattened(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    return {"type": "function", **tool["function"]} if "function" in tool else tool


def _is_tool_call(item: Json) -> bool:
    """One that the program is to answer. The server answers the others itself, such as a web search."""
    return item["type"] in _STREAMED_CALLS or (item["type"].endswith("_call") and "call_id" in item)


def _tool_call(item: Json) -> ToolCall:
    if item["type"] not in _STREAMED_CALLS:
        asked = split_off(item, "type", "id", "call_id", "status")[0]
        return ToolCall(item["call_id"], item["type"].removesuffix("_call"), dumps(asked))
    arguments = dumps(item["input"]) if "input" in item else as_text(item.get("arguments") or "{}")
    return ToolCall(item.get("call_id"), item["name"], arguments)


def _thoughts(item: Json) -> list[str]:
    return [part["text"] for part in item.get("content") or item.get("summary") or ()]


def _passages(item: Json) -> list[Passage]:
    kind = item.get("type", "message")
    if kind == "message":
        return [(str(item["role"]), _shown(item["content"]))]
    if _is_tool_call(item):
        return [called(*_tool_call(item)[1:])]
    if kind == "reasoning":
        return [("reasoning", thought) for thought in _thoughts(item)]
    if kind.endswith("_call_output") and isinstance(item.get("output"), str | list):
        return [("tool result", _shown(item["output"]))]
    return [(kind, unfamiliar(item))]


def _shown(content: Any) -> str:
    lines = []
    for part in parts_of(content):
        if part.get("type") in ("input_image", "input_file"):
            source = next(filter(None, map(part.get, ("image_url", "file_data", "file_url", "file_id"))), "")
            lines.append(attachment(source, media_type=part["type"].removeprefix("input_")))
        else:
            lines.append(as_text(part["text"]) if "text" in part else unfamiliar(part))
    return "\n".join(lines)


def _item_events(item: Json) -> Iterator[Json]:
    lists = [name for name in ("summary", "content") if isinstance(item.get(name), list)]
    begun: Json = {name: [] for name in lists}
    stream, field = _STREAMED_CALLS.get(item["type"], ("", ""))
    if stream:
        begun[field] = ""
    if "status" in item:
        begun["status"] = "in_progress"
    yield {"type": "response.output_item.added", "item": item | begun}
    if stream:
        yield from _text_events(stream, field, item, {"item_id": item.get("id")}, name=item["name"])
    for name in lists:
        for index, part in enumerate(item[name]):
            yield from _part_events(name, part, {"item_id": item.get("id"), f"{name}_index": index})
    yield {"type": "response.output_item.done", "item": item}


def _part_events(list_name: str, part: Json, where: Json) -> Iterator[Json]:
    prefix = "response.reasoning_summary_part" if list_name == "summary" else "response.content_part"
    stream, field = _STREAMED_PARTS.get(part["type"], ("", ""))
    annotations = part.get("annotations") or []
    begun = part | {field: ""} if stream else part
    yield {"type": f"{prefix}.added", **where, "part": begun | {"annotations": []} if annotations else begun}
    if stream:
        logprobs = {"logprobs": part.get("logprobs") or []} if stream == "output_text" else {}
        delta, done = _text_events(stream, field, part, where | logprobs)
        yield delta
        for index, annotation in enumerate(annotations):
            added = {"annotation_index": index, "annotation": annotation}
            yield {"type": "response.output_text.annotation.added", **where, **added}
        yield done
    yield {"type": f"{prefix}.done", **where, "part": part}


def _text_events(stream: str, field: str, holder: Json, where: Json, **when_done: object) -> tuple[Json, Json]:
    return (
        {"type": f"response.{stream}.delta", **where, "delta": holder[field]},
        {"type": f"response.{stream}.done", **where, field: holder[field], **when_done},
    )

"""Gemini's own API. Its model is in the path on the wire, and among the fields of a stored request, as elsewhere."""

import mimetypes
import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from pydantic.alias_generators import to_camel

from harness.encoding import Json, as_text, dumps, loads
from harness.services.protocols.base import (
    Answer,
    Passage,
    Protocol,
    Question,
    ToolCall,
    attachment,
    called,
    constraint,
    event_stream,
    extracted_usage,
    image_url,
    inline_data,
    new_id,
    parts_of,
    split_off,
    unfamiliar,
)
from harness.services.protocols.openai_chat import listed_models, with_fields

_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_SAFETY")
_FINISH_REASONS = {"STOP": "stop", "MAX_TOKENS": "length"} | dict.fromkeys(_FILTERS, "content_filter")
_TOOL_MODES = {"auto": "AUTO", "required": "ANY", "none": "NONE"}
_SAMPLING = ("seed", "top_p", "top_k", "presence_penalty", "frequency_penalty")


class Gemini(Protocol):
    name = "gemini"
    reply_field = "candidates"
    target = "POST /v1beta/models:generateContent"
    path = re.compile(
        r"/(?:models|tunedModels)/(?P<model>[^/:]+)(?::|%3A)(?:generate|(?P<stream>streamGenerate))Content$"
    )
    streaming = {"stream": True, "alt": "sse"}
    key_header = "x-goog-api-key"
    api_version = "v1beta"
    takes_seed = True

    def recognise(self, path: re.Match[str], query: str, body: Json) -> tuple[Json, Json] | None:
        if "contents" not in body:
            return None
        streaming = {"stream": True, "alt": parse_qs(query).get("alt", ["json"])[0]} if path["stream"] else {}
        return {"model": unquote(path["model"])} | split_off(body, "model")[0], streaming

    def compose(self, question: Question) -> Json:
        messages = self.history(question)
        system = [message for message in messages if message["role"] in ("system", "developer")]
        contents = _contents([message for message in messages if message not in system])
        fields, sampling = split_off(dict(question.fields), *_SAMPLING)
        config: Json = {"maxOutputTokens": question.max_tokens} | {to_camel(name): sampling[name] for name in sampling}
        if question.temperature is not None:
            config["temperature"] = question.temperature
        if samples := fields.pop("n", None):
            config["candidateCount"] = samples
        if stop := fields.pop("stop", None):
            config["stopSequences"] = [stop] if isinstance(stop, str) else stop
        if (schema := constraint(question)) is not None:
            config |= {"responseMimeType": "application/json", "responseJsonSchema": schema}
        if question.thinking:
            config["thinkingConfig"] = {"includeThoughts": True} if question.thinking is True else question.thinking
        body = {"model": question.model, "contents": contents, "generationConfig": config}
        if system:
            parts = [_input_part(part) for message in system for part in parts_of(message["content"])]
            body["systemInstruction"] = {"parts": parts}
        return with_fields(body, _with_tools_converted(fields))

    def with_seed(self, fields: Json, seed: int) -> Json:
        name = "generation_config" if "generation_config" in fields else "generationConfig"
        return fields | {name: {"seed": seed} | (fields.get(name) or {})}

    def on_the_wire(self, fields: Json, streaming: Json) -> tuple[str, Json]:
        method = "streamGenerateContent?alt=sse" if streaming else "generateContent"
        model = quote(fields["model"].removeprefix("models/"), safe="")
        return f"/models/{model}:{method}", split_off(fields, "model")[0]

    def conversation(self, fields: Json) -> tuple[list[Passage], Json]:
        parameters, said = split_off(_in_camel_case(fields), "systemInstruction", "contents")
        passages = [_passage("system", part) for part in (said.get("systemInstruction") or {}).get("parts", ())]
        for content in said["contents"]:
            role = "assistant" if content.get("role") == "model" else "user"
            passages += [_passage(role, part) for part in content["parts"]]
        return passages, parameters

    def models(self, listing: Json) -> dict[str, str]:
        if "models" not in listing or "data" in listing:
            return listed_models(listing)
        return {str(model["name"]).removeprefix("models/"): "google" for model in listing["models"]}

    def join(self, events: list[Json], *, done: bool) -> tuple[Json, bool]:
        reply: Json = {}
        candidates: dict[int, Json] = {}
        parts: dict[int, list[Json]] = {}
        for event in events:
            reply |= event
            for piece in event.get("candidates") or ():
                index = piece.get("index", 0)
                _add_piece(candidates.setdefault(index, {}), piece)
                parts.setdefault(index, []).extend(_parts(piece))
        for index, candidate in candidates.items():
            if parts[index]:
                candidate["content"] = candidate["content"] | {"parts": _joined(parts[index])}
        if not candidates:
            return reply, bool(_block_reason(reply))
        reply["candidates"] = [candidates[index] for index in sorted(candidates)]
        return reply, all(candidate.get("finishReason") for candidate in candidates.values())

    def reply(self, answer: Answer) -> Json:
        prompt_tokens, reply_tokens, *_ = (count or 0 for count in answer.usage)
        parts: list[Json] = [{"text": answer.text}] if answer.text else []
        parts += [{"functionCall": {"name": call.name, "args": loads(call.arguments)}} for call in answer.tool_calls]
        reason = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}.get(answer.finish_reason or "", "STOP")
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason, "index": 0}],
            "usageMetadata": {"promptTokenCount": prompt_tokens, "candidatesTokenCount": reply_tokens},
            "modelVersion": answer.model,
            "responseId": new_id("response"),
        }

    def answer(self, reply: Json) -> Answer:
        model, usage = reply.get("modelVersion"), extracted_usage(reply, "google")
        if reason := _block_reason(reply):
            return Answer("", "", f"The prompt was blocked: {reason}", (), "content_filter", model, usage)
        first, *others = reply["candidates"]
        calls = [part["functionCall"] for part in _parts(first) if "functionCall" in part]
        ending = first.get("finishReason")
        return Answer(
            _text(first),
            "".join(part.get("text", "") for part in _parts(first) if part.get("thought")),
            "",
            [ToolCall(call.get("id"), call["name"], dumps(call.get("args") or {})) for call in calls],
            "tool_calls" if calls and ending == "STOP" else _FINISH_REASONS.get(ending, ending),
            model,
            usage,
            [_text(candidate) for candidate in others],
        )

    def own_message(self, reply: Json) -> Json:
        return {"role": "model", "parts": _parts(reply["candidates"][0]) if reply.get("candidates") else []}

    def serve(self, body: str, reply: Json, streaming: Json) -> tuple[str, str]:
        if streaming.get("alt") == "sse":
            return event_stream([("", reply)])
        return "application/json", f"[{body}]" if streaming else body


def _in_camel_case(fields: Mapping[str, Any]) -> Json:
    """Requests may spell a field either way."""
    return {to_camel(name) if "_" in name else name: value for name, value in fields.items()}


def _contents(messages: list[Mapping[str, Any]]) -> list[Json]:
    contents: list[Json] = []
    unanswered: list[Json] = []
    follows_result = False
    for message in messages:
        if message["role"] == "tool":
            # The results of parallel calls must stand in one turn.
            if not follows_result:
                contents.append({"role": "user", "parts": []})
            contents[-1]["parts"].append(_function_response(message, unanswered))
        else:
            parts = message.get("parts") or _input_parts(message)
            contents.append({"role": "user" if message["role"] == "user" else "model", "parts": parts})
            unanswered = [part["functionCall"] for part in parts if "functionCall" in part]
        follows_result = message["role"] == "tool"
    return contents


def _input_parts(message: Mapping[str, Any]) -> list[Json]:
    parts = [_input_part(part) for part in parts_of(message.get("content"))]
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], loads(call["function"].get("arguments") or "{}")
        known_as = {"id": call["id"]} if call.get("id") else {}
        parts.append({"functionCall": known_as | {"name": name, "args": arguments}})
    return parts


def _input_part(part: Json) -> Json:
    if part.get("type") == "text":
        return {"text": part["text"]}
    if part.get("type") != "image_url":
        return part
    if inline := inline_data(image_url(part)):
        return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
    media_type, _ = mimetypes.guess_type(urlsplit(image_url(part)).path)
    return {"fileData": {"fileUri": image_url(part)} | ({"mimeType": media_type} if media_type else {})}


def _function_response(message: Mapping[str, Any], unanswered: list[Json]) -> Json:
    """A result names its function. Calls may have no ids, and are then answered in order."""
    call = next((call for call in unanswered if call.get("id") == message.get("tool_call_id")), None)
    if call is None:
        raise ValueError(f"the tool result {message.get('tool_call_id')!r} follows no call with that id")
    unanswered.remove(call)
    parts = [_input_part(part) for part in parts_of(message["content"])]
    result: Json = {"response": {"output": "".join(part.get("text", "") for part in parts)}}
    if media := [part for part in parts if "text" not in part]:
        result["parts"] = media
    return {"functionResponse": split_off(call, "id", "name")[1] | result}


def _with_tools_converted(fields: Json) -> Json:
    if "tools" in fields:
        functions = [_declaration(tool["function"]) for tool in fields["tools"] if "function" in tool]
        own = [tool for tool in fields["tools"] if "function" not in tool]
        fields["tools"] = [{"functionDeclarations": functions}, *own] if functions else own
    choice = fields.pop("tool_choice", None)
    if isinstance(choice, str):
        fields["toolConfig"] = {"functionCallingConfig": {"mode": _TOOL_MODES.get(choice, choice)}}
    elif choice:
        only = {"mode": "ANY", "allowedFunctionNames": [choice["function"]["name"]]}
        fields["toolConfig"] = {"functionCallingConfig": only}
    return fields


def _declaration(function: Json) -> Json:
    declared = split_off(function, "name", "description")[1]
    return declared | {"parametersJsonSchema": function["parameters"]} if "parameters" in function else declared


def _passage(role: str, given: Json) -> Passage:
    part = _in_camel_case(given)
    if "text" in part:
        return "reasoning" if part.get("thought") else role, part["text"]
    if call := part.get("functionCall"):
        return called(call["name"], call.get("args") or {})
    if result := part.get("functionResponse"):
        response = result.get("response")
        # `output` is the API's own name for a result that is all there is to say.
        said = response["output"] if isinstance(response, dict) and response.keys() == {"output"} else response
        return "tool result", "\n".join([as_text(said), *(_passage(role, more)[1] for more in result.get("parts", ()))])
    if source := _in_camel_case(part.get("inlineData") or part.get("fileData") or {}):
        where, media_type = source.get("fileUri", ""), source.get("mimeType", "")
        return role, attachment(where, media_type=media_type, data=source.get("data", ""))
    return role, unfamiliar(given)


def _block_reason(reply: Json) -> Any:
    return (reply.get("promptFeedback") or {}).get("blockReason")


def _parts(candidate: Json) -> list[Json]:
    return list((candidate.get("content") or {}).get("parts") or ())


def _text(candidate: Json) -> str:
    return "".join(part.get("text", "") for part in _parts(candidate) if not part.get("thought"))


def _add_piece(candidate: Json, piece: Json) -> None:
    for name, value in piece.items():
        so_far = candidate.get(name)
        if so_far and name in ("citationMetadata", "logprobsResult"):
            # Each chunk lists those of its own text.
            for key, more in value.items():
                so_far[key] = so_far.get(key, []) + more if isinstance(more, list) else more
        else:
            candidate[name] = so_far | value if isinstance(so_far, dict) and value else value


def _joined(parts: list[Json]) -> list[Json]:
    """Plain text is joined. A part with a signature must go back to the server as it came."""
    joined: list[Json] = []
    for (is_plain, _), run in groupby(parts, lambda part: (part.keys() - {"thought"} == {"text"}, part.get("thought"))):
        alike = list(run)
        joined += [alike[0] | {"text": "".join(part["text"] for part in alike)}] if is_plain else alike
    return joined

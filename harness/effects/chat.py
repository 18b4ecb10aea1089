"""Model calls: chat completions and embeddings."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from harness.calls import EMBEDDINGS, Request, Response
from harness.effects import place
from harness.effects.caller import Caller
from harness.effects.endpoint import Endpoint
from harness.effects.reply import Reply, Schema, read_reply
from harness.encoding import dumps
from harness.errors import InvalidReply
from harness.events import Facts
from harness.live.attempts import Attempts
from harness.live.dialects import DIALECTS, Dialect
from harness.prompts import Prompt

CHAT = "POST /v1/chat/completions"
TEMPERATURE = 0.7
"""What Qwen advises with thinking off."""
MAX_TOKENS = 2048

Messages = str | Sequence[Mapping[str, Any]]


async def chat(
    caller: Caller,
    endpoint: Endpoint,
    messages: Messages,
    *,
    schema: Schema | None,
    choices: Sequence[str] | None,
    temperature: float | None,
    max_tokens: int,
    thinking: bool,
    check: bool,
    fields: Mapping[str, Any],
) -> Reply:
    if choices is not None and (schema is not None or not _are_words(choices)):
        raise ValueError("give `choices` as a list of words with no space around them, and without `schema`")
    if type(max_tokens) is not int or max_tokens < 1:
        raise ValueError("max_tokens must be a whole number above 0: a reply with no cap can run for ever")
    if fields.keys() & {"stream", "stream_options"}:
        raise ValueError("streaming is a setting of the run, not of a call")
    facts = await caller.facts(endpoint)
    listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
    body = chat_body(facts, listed, max_tokens, schema, choices, temperature, thinking=thinking, fields=fields)
    templates = [content.template for message in listed if isinstance(content := message.get("content"), Prompt)]
    request = Request("chat", endpoint.name, CHAT, dumps(body))
    response = await to_model(caller, endpoint, request, seeded="seed" not in body, prompt=", ".join(templates) or None)
    wrapped = _dialect(facts).wraps_choice
    return read_reply(response.body, schema, choices, wrapped=wrapped, thinking=thinking, check=check)


def chat_body(
    facts: Facts,
    messages: Sequence[Mapping[str, Any]],
    max_tokens: int,
    schema: Schema | None = None,
    choices: Sequence[str] | None = None,
    temperature: float | None = TEMPERATURE,
    *,
    thinking: bool = False,
    fields: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """The request in the server's own dialect."""
    dialect, model = _dialect(facts), fields.get("model", facts.get("model"))
    regenerations = place.scope.get().attempt - 1
    body = {"model": model, "messages": messages, dialect.token_cap: max_tokens}
    if temperature is not None and not dialect.refuses_temperature(model or ""):
        # At temperature 0 a new seed changes nothing, so a regeneration would repeat what was rejected.
        body["temperature"] = TEMPERATURE if temperature == 0 and regenerations else temperature
    if schema is not None:
        body |= dialect.schema(schema.json)
    if choices is not None:
        body |= dialect.choices(choices)
    if not thinking:
        body |= dialect.thinking_off(model or "")
    for name, value in fields.items():
        # Other template arguments must not switch thinking back on.
        body[name] = {**body.get(name, {}), **value} if name == "chat_template_kwargs" else value
    if type(fields.get("seed")) is int:
        body["seed"] += regenerations
    return body


async def embed(
    caller: Caller, endpoint: Endpoint, texts: Sequence[str], fields: Mapping[str, Any]
) -> list[list[float]]:
    if not len(texts):
        return []
    facts = await caller.facts(endpoint)
    body = {"model": facts.get("model"), "input": list(texts), "encoding_format": "float", **fields}
    response = await to_model(caller, endpoint, Request("http", endpoint.name, EMBEDDINGS, dumps(body)))
    vectors = [item["embedding"] for item in json.loads(response.body)["data"]]
    if len(vectors) != len(texts):
        raise InvalidReply(f"{len(vectors)} embeddings came back for {len(texts)} texts.", by="schema")
    return vectors


async def to_model(
    caller: Caller, endpoint: Endpoint, request: Request, *, seeded: bool = False, prompt: str | None = None
) -> Response:
    async def send(request: Request, attempts: Attempts) -> Response:
        return await caller.board.world.server(endpoint.name, endpoint.declared).send(request, attempts)

    return await caller.perform(endpoint, request, send, seeded=seeded, prompt=prompt)


def _dialect(facts: Facts) -> Dialect:
    return DIALECTS.get(facts.get("dialect", ""), DIALECTS["generic"])


def _are_words(choices: Sequence[object]) -> bool:
    is_listed = bool(choices) and not isinstance(choices, str)
    return is_listed and all(isinstance(word, str) and word and word == word.strip() for word in choices)

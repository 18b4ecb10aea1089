"""The system under test. It is given an utterance, and nothing of the record's truth."""

import json
import re
from decimal import Decimal
from typing import Any, NamedTuple

from harness import Backend, BackendError, Context, InvalidReply
from harness.suites.oracle.domain import Domain, object_schema
from harness.suites.oracle.values import MISSING, to_json, value_at

SYSTEM = "system"
"""The name of the endpoint or the backend."""


class Answer(NamedTuple):
    arguments: dict[str, Any]
    final_value: Any = MISSING


class NoAnswer(Exception):
    """The system was reached, and gave nothing to grade."""


async def ask_backend(ctx: Context, backend: Backend, utterance: str) -> Answer:
    try:
        answer = await backend.ask(ctx, {"utterance": utterance})
    except BackendError as error:
        raise NoAnswer(str(error)) from None
    return _answer_in(answer, ctx.settings.arguments_at, ctx.settings.final_value_at)


async def ask_for_json(ctx: Context, domain: Domain, utterance: str) -> Answer:
    schema = object_schema({"arguments": domain.arguments_schema, "final_value": domain.final_schema})
    try:
        text = (await ctx.chat(_messages(ctx, domain, utterance, None), schema=schema, **_options(ctx))).text
    except InvalidReply as invalid:
        if invalid.by != "schema":
            raise NoAnswer(invalid.reason) from None
        # One mistyped field should fail its own verdict, and not the others.
        text = invalid.output
    try:
        return _answer_in(json.loads(text, parse_float=Decimal), "arguments", "final_value")
    except ArithmeticError:
        raise NoAnswer("The reply holds a number too large to read.") from None


async def ask_for_tool_call(ctx: Context, domain: Domain, utterance: str) -> Answer:
    """The answer has no final value, since that is the tool's to work out."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", domain.file.name).strip("_")[:64] or "calculate"
    function = {"name": name, "description": domain.file.description, "parameters": domain.arguments_schema}
    tools = {"tools": [{"type": "function", "function": function}], "tool_choice": "required"}
    try:
        reply = await ctx.chat(_messages(ctx, domain, utterance, name), **tools, **_options(ctx))  # type: ignore[arg-type]
    except InvalidReply as invalid:
        raise NoAnswer(invalid.reason) from None
    called = [call.name for call in reply.tool_calls]
    if called != [name]:
        raise NoAnswer(f"It should call {name} once, but called {', '.join(called) or 'nothing'}.")
    return Answer(_answer_in(reply.tool_calls[0].arguments, "", "").arguments)


def _messages(ctx: Context, domain: Domain, utterance: str, tool: str | None) -> list[dict[str, str]]:
    task = ctx.prompt("oracle/system", domain=domain.file, parameters=domain.parameters, tool=tool)
    return [{"role": "system", "content": task}, {"role": "user", "content": utterance}]


def _options(ctx: Context) -> dict[str, Any]:
    return {"endpoint": SYSTEM, "temperature": ctx.settings.temperature, "max_tokens": ctx.settings.max_tokens}


def _answer_in(answer: Any, arguments_at: str, final_value_at: str) -> Answer:
    arguments = value_at(answer, arguments_at)
    if not isinstance(arguments, dict):
        raise NoAnswer(f"There is no object of arguments at {arguments_at!r} in {to_json(answer)[:300]}")
    if not arguments_at:
        # A flat answer has its final value among the arguments.
        arguments = {name: value for name, value in arguments.items() if name != final_value_at.partition(".")[0]}
    return Answer(arguments, value_at(answer, final_value_at))

"""What `ctx.chat` returns, and the checks that a reply must pass whatever the server made of its constraints."""

import contextlib
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from pydantic import BaseModel, ValidationError

from harness.encoding import dumps, loads, problems_in
from harness.errors import InvalidReply
from harness.services.protocols.base import CHOICE_KEY, Answer, Protocol, Question, ToolCall
from harness.services.service import Response

_IGNORED = "The server probably ignored the constraint; `harness doctor` checks that."
_MAY_IGNORE_TOOL_CHOICE = ("ollama", "llamacpp")
_PROBLEMS_SHOWN = 5
_ENDLESS_SPACE = 24
"""More than any indentation."""
_NO_ANY_WHITESPACE = """--structured-outputs-config '{"backend": "xgrammar", "disable_any_whitespace": true}'"""


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    """With `choices`, exactly one of them."""
    data: Any
    """With `schema`, the valid JSON, or an instance if the schema is a pydantic model. None with tool calls."""
    tool_calls: list[ToolCall]
    finish_reason: str | None
    message: dict[str, Any]
    """The assistant's message, ready to be added to a conversation."""
    raw: dict[str, Any]
    """The whole reply, as the server gave it."""
    reasoning: str = ""


class Schema(NamedTuple):
    json: dict[str, Any]
    model: type[BaseModel] | None = None

    @classmethod
    def of(cls, schema: Mapping[str, Any] | type[BaseModel]) -> "Schema":
        """Raises ValueError for a broken schema, before a call is paid for."""
        if isinstance(schema, type):
            return cls(_model_schema(schema), schema)
        _validator(dumps(schema))
        return cls(dict(schema))


def schema_problems(schema: Mapping[str, Any], value: object) -> list[str]:
    """Each way in which `value` breaks a JSON Schema, as "field: cause", in a stable order."""
    errors = _validator(dumps(schema)).iter_errors(value)
    return sorted(f"{error.json_path.removeprefix('$.')}: {error.message[:300]}" for error in errors)


def read_reply(
    protocol: Protocol, question: Question, response: Response, schema: Schema | None, *, check: bool
) -> Reply:
    """Raises InvalidReply unless `check` is off. A server can ignore a constraint and still answer 200."""
    answer, raw = response.answer(protocol), response.json()
    text, data, tool_calls = answer.text, None, []
    if question.thinking and "</think>" in text:
        text = text.partition("</think>")[2].lstrip()
    if check:
        _check_ending(protocol, question, answer, text)
        _check_demanded_tool(question, answer, text)
        tool_calls = [
            call._replace(arguments=parsed(call.arguments, f"The call of {call.name}")) for call in answer.tool_calls
        ]
    only_calls_tools = tool_calls and not text.strip() and question.choices is None
    if check and not only_calls_tools:
        _check_text(answer, text)
        if question.choices is not None:
            text = _chosen(text, question.choices, wrapped=protocol.wraps_choice(question.dialect))
        elif schema is not None:
            data = conforming(text, schema)
    return Reply(text, data, tool_calls, answer.finish_reason, protocol.message(raw), raw, answer.reasoning)


def _check_ending(protocol: Protocol, question: Question, answer: Answer, text: str) -> None:
    ending, tokens = answer.finish_reason, answer.usage.completion_tokens
    may_hide_it = question.dialect in protocol.hides_truncation
    is_capped = ending == "length" or (may_hide_it and tokens == question.max_tokens)
    if is_capped and not _is_complete(question, answer, text):
        _invalid("truncated", _why_truncated(question, text), text.rstrip())
    # Ollama gives no reason, and no token counts.
    if ending == "repetition" or (question.dialect == "ollama" and (ending is None or answer.usage[:2] == (0, 0))):
        _invalid("repetition", "The server aborted the reply, since the model kept repeating itself.", text.rstrip())
    if answer.refusal or ending == "content_filter":
        _invalid("refusal", f"The model or its filter refused: {answer.refusal or ending}", text)


def _is_complete(question: Question, answer: Answer, text: str) -> bool:
    """Whether the constraint allows nothing more, so that the token cap cut off only the end-of-text token."""
    if answer.tool_calls or (question.choices is None and question.schema is None):
        return False
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            loads(text)
            return True
    return [word for word in question.choices or () if word.startswith(text.strip())] == [text.strip()]


def _why_truncated(question: Question, text: str) -> str:
    is_constrained = question.schema is not None or question.choices is not None or question.demanded_tools()
    if not (is_constrained and len(text) - len(text.rstrip()) >= _ENDLESS_SPACE):
        return "The reply was truncated at the token cap; max_tokens raises it."
    advice = f" Start vLLM with {_NO_ANY_WHITESPACE}." if question.dialect == "vllm" else ""
    return f"The reply ran on in white space up to the token cap, so a higher cap would not help.{advice}"


def _check_demanded_tool(question: Question, answer: Answer, text: str) -> None:
    demanded = question.dialect in _MAY_IGNORE_TOOL_CHOICE and question.demanded_tools()
    if demanded and not any(call.name in demanded for call in answer.tool_calls):
        called = ", ".join(call.name for call in answer.tool_calls) or "nothing"
        _invalid("tool", f"It should call {' or '.join(demanded)}, but called {called}.", text)


def _check_text(answer: Answer, text: str) -> None:
    if not text.strip():
        if answer.reasoning:
            advice = "Check the server's reasoning parser."
            _invalid("empty", f"The content is empty and the reasoning field is not. {advice}")
        _invalid("empty", "The reply has no content.")
    if "think>" in text and shows_thinking(text):
        _invalid("thinking", "Thinking leaked into the reply. Check that the server can switch it off.", text)


def shows_thinking(text: str) -> bool:
    """Some models leave the opening tag to their template. Tags that a reply only quotes are not thinking."""
    before, closed, _ = text.partition("</think>")
    is_quoted = "<think>" in before or before.endswith(("`", "'")) or text.lstrip().startswith(('{"', "{\n", '["'))
    return text.lstrip().startswith("<think>") or bool(closed and not is_quoted)


def _invalid(by: str, reason: str, output: str = "") -> NoReturn:
    raise InvalidReply(reason, output=output, by=by)


def parsed(text: str, what: str, advice: str = "") -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON number")

    try:
        return loads(text, parse_constant=refuse)
    except ValueError as error:
        _invalid("json", f"{what} is not valid JSON ({error}). {advice}".strip(), text)


def _chosen(text: str, choices: Sequence[str], *, wrapped: bool) -> str:
    word = text.strip()
    if wrapped and word.startswith("{"):
        answer = parsed(word, "The reply", _IGNORED)
        word = answer[CHOICE_KEY] if answer.keys() == {CHOICE_KEY} else word
    if word not in choices:
        _invalid("choice", f"The reply {text[:80]!r} is not one of {', '.join(choices)}. {_IGNORED}", text)
    return word


def conforming(text: str, schema: Schema) -> Any:
    data = parsed(text, "The reply", _IGNORED)
    if schema.model is None:
        problems = schema_problems(schema.json, data)
    else:
        try:
            return schema.model.model_validate_json(text, strict=True)
        except ValidationError as error:
            problems = [f"{problem.field or '$'}: {problem.cause}" for problem in problems_in(error)]
    if problems:
        _invalid("schema", f"The reply breaks the schema. {'; '.join(problems[:_PROBLEMS_SHOWN])}", text)
    return data


@functools.cache
def _model_schema(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()


@functools.lru_cache(maxsize=256)
def _validator(schema_text: str) -> Any:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = json.loads(schema_text)
    kind = validator_for(schema, default=Draft202012Validator)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"the schema is not valid at {error.json_path}: {error.message}") from None
    # An empty registry, so that a $ref never reaches the network.
    return kind(schema, registry=Registry())

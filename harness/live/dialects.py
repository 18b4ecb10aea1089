"""What each kind of server wants to be told for a schema, a choice of words, and no thinking."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Fields = dict[str, Any]

CHOICE_KEY = "answer"
"""Where a server without grammars puts its choice."""


def _schema_format(schema: Fields, **extra: object) -> Fields:
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, **extra}}}


def _strict_if_possible(schema: Fields) -> Fields:
    # OpenAI enforces only strict schemas, and refuses to call any other strict.
    return _schema_format(schema, strict=schema.get("type") == "object" and _is_strict(schema))


def _is_strict(node: object) -> bool:
    if isinstance(node, list):
        return all(map(_is_strict, node))
    if not isinstance(node, dict):
        return True
    if node.keys() & {"allOf", "oneOf", "not", "if", "uniqueItems", "patternProperties"}:
        return False
    is_closed = node.get("additionalProperties") is False and {*node.get("required", ())} == {
        *node.get("properties", ())
    }
    if (node.get("type") == "object" or "properties" in node) and not is_closed:
        return False
    named = (child for key in ("properties", "$defs") for child in node.get(key, {}).values())
    return _is_strict([*named, node.get("items"), node.get("anyOf")])


def _enum_object(words: Sequence[str]) -> Fields:
    answer = {CHOICE_KEY: {"type": "string", "enum": list(words)}}
    return _strict_if_possible(
        {"type": "object", "properties": answer, "required": [CHOICE_KEY], "additionalProperties": False}
    )


def _grammar(words: Sequence[str]) -> Fields:
    return {"grammar": "root ::= " + " | ".join(json.dumps(word, ensure_ascii=False) for word in words)}


def _regex(words: Sequence[str]) -> Fields:
    return {"regex": f"({'|'.join(map(re.escape, words))})"}


_OPENAI_LEAST_EFFORT = {r"gpt-5.*-(chat|pro|codex)": None, r"gpt-5\.": "none", "gpt-5": "minimal", r"o\d": "low"}


def _openai_effort(model: str) -> str | None:
    return next((effort for name, effort in _OPENAI_LEAST_EFFORT.items() if re.match(name, model)), None)


def _least_reasoning(model: str) -> Fields:
    # Only reasoning models take the field, and each generation has its own lowest value.
    return {"reasoning_effort": effort} if (effort := _openai_effort(model)) else {}


def _template_switch(model: str) -> Fields:
    return {"chat_template_kwargs": {"enable_thinking": False}}


class Dialect(NamedTuple):
    owners: tuple[str, ...]
    """The `owned_by` values in /v1/models that give it away."""
    choices: Callable[[Sequence[str]], Fields]
    thinking_off: Callable[[str], Fields]
    """By model."""
    schema: Callable[[Fields], Fields] = _schema_format
    token_cap: str = "max_tokens"
    refuses_temperature: Callable[[str], object] = lambda model: False

    @property
    def wraps_choice(self) -> bool:
        return self.choices is _enum_object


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
    "generic": Dialect((), _enum_object, lambda model: {}),
}

FIRST_NEW_VLLM = (0, 12)
"""From this version on, vLLM silently ignores `guided_choice`."""

"""Rewrites a JSON Schema into what a server takes. A reply is still checked against the whole schema."""

import re
from collections.abc import Callable
from typing import Any

from harness.encoding import Json, dumps
from harness.services.protocols.base import split_off

_BY_NAME = ("properties", "$defs", "definitions", "patternProperties")
_INNER = ("anyOf", "oneOf", "allOf", "items", "prefixItems", "additionalProperties", "propertyNames")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_BEYOND_A_GRAMMAR = ("uniqueItems", "contains", "minContains", "maxContains")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


def _rewritten(schema: Any, rule: Callable[[Json], Json]) -> Any:
    """Applies the rule to a schema and to each one inside it."""
    if isinstance(schema, list):
        return [_rewritten(inner, rule) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    node = dict(schema)
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            node[keyword] = {name: _rewritten(inner, rule) for name, inner in value.items()}
        elif keyword in _INNER:
            node[keyword] = _rewritten(value, rule)
    return rule(node)


def _in_words(node: Json, is_refused: Callable[[str, Any], object]) -> Json:
    """Moves the refused keywords into the description, where a model may still read them."""
    kept, told = split_off(node, *(keyword for keyword, value in node.items() if is_refused(keyword, value)))
    return kept | {"description": f"{kept.get('description', '')} {dumps(told)}".lstrip()} if told else kept


def _with_any_of(node: Json) -> Json:
    return {"anyOf" if keyword == "oneOf" else keyword: value for keyword, value in node.items()}


def _is_beyond_a_grammar(keyword: str, value: Any) -> bool:
    if keyword == "format":
        return value not in (*_FORMATS, "uri")
    return keyword in _BEYOND_A_GRAMMAR


def for_vllm(schema: Json) -> Json:
    """vLLM refuses a schema that none of its grammar engines implements in full."""
    taken: Json = _rewritten(schema, lambda node: _in_words(node, _is_beyond_a_grammar))
    return taken


_ANTHROPIC_KEYWORDS = {"type", "title", "description", "enum", "const", "required", "additionalProperties", "$ref"}
_ANTHROPIC_KEYWORDS |= {"properties", "$defs", "definitions", "anyOf", "allOf", "items"}


def for_anthropic(schema: Json) -> Json:
    """The API refuses open objects, and keywords such as `minimum`."""

    def is_refused(keyword: str, value: Any) -> bool:
        if keyword == "format":
            return value not in (*_FORMATS, "uri")
        return keyword not in _ANTHROPIC_KEYWORDS and (keyword, value) != ("minItems", 1)

    def rule(node: Json) -> Json:
        kept = _in_words(_with_any_of(node), is_refused)
        # A mapping is left as it is: closed, it could only be empty, and the API's refusal is better than that.
        return {"additionalProperties": False} | kept if "properties" in kept or kept.get("type") == "object" else kept

    taken: Json = _rewritten(schema, rule)
    return taken


class _CannotBeStrict(Exception):
    pass


_NEVER_STRICT = {"allOf", "not", "if", "patternProperties", "propertyNames", "maxProperties", "dependentSchemas"}


def for_openai(schema: Json) -> Json:
    """The strict form, which alone is enforced. A schema that has none, such as a mapping, stays as it is."""
    try:
        strict: Json = _rewritten(schema, _strict)
    except _CannotBeStrict:
        return schema
    return strict if strict.get("type") == "object" else schema


def _is_refused_in_strict_mode(keyword: str, value: Any) -> bool:
    if keyword == "format":
        return value not in _FORMATS
    if keyword == "pattern":
        return bool(_LOOKAROUND.search(value))
    return keyword in ("prefixItems", "minProperties", *_BEYOND_A_GRAMMAR)


def _strict(node: Json) -> Json:
    if node.keys() & _NEVER_STRICT or not node.keys() & {"type", "enum", "const", "$ref", "anyOf", "oneOf"}:
        raise _CannotBeStrict
    node = split_off(_with_any_of(node), "default", "discriminator")[0]
    if "prefixItems" in node:
        node["items"] = {"anyOf": [*node["prefixItems"], *filter(None, [node.get("items")])]}
    node = _in_words(node, _is_refused_in_strict_mode)
    if "$ref" in node and len(node) > 1:
        # Nothing may stand beside a reference. Inlining it would not end for a model that holds itself.
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    if node.get("type") == "object" or "properties" in node:
        if "properties" not in node or node.get("additionalProperties") not in (None, False):
            raise _CannotBeStrict
        node |= {"required": list(node["properties"]), "additionalProperties": False}
    return node


def for_llama_cpp(schema: Json) -> Json:
    """Its grammars know few regular expressions. Another makes llama-server fail the call, and crashes Ollama."""

    def rule(node: Json) -> Json:
        if "pattern" in node and (plain := _plain_pattern(node["pattern"])):
            return node | {"pattern": plain}
        return _in_words(node, lambda keyword, value: keyword == "pattern")

    taken: Json = _rewritten(schema, rule)
    return taken


_SHORTHANDS = {"d": "0-9", "w": "A-Za-z0-9_", "s": " "}
_ESCAPE = r"\\[dws$^.|*+?/:()\[\]{}-]"
_CLASS = rf"\[\^?(?:{_ESCAPE}|[^\\\[\]])+\]"
_ATOM = rf'{_CLASS}|{_ESCAPE}|[^\\\[\](){{}}*+?^$|"\x00-\x1f]|\)'
_PLAIN_PATTERN = re.compile(rf"\^(?:(?:{_ATOM})(?:[*+?]|\{{\d{{1,3}}(?:,\d{{0,3}})?\}})?|\((?:\?:)?|\|)++\$")


def _plain_pattern(pattern: str) -> str | None:
    """The same in classes, groups and counts alone. None if it needs more, or is not anchored at both ends."""

    def spelt_out(escape: re.Match[str]) -> str:
        return _SHORTHANDS.get(escape[0][1]) or f"\\x{ord(escape[0][1]):02X}"

    def plain(piece: re.Match[str]) -> str:
        if piece[0] == "(?:":
            return "("
        members = re.sub(_ESCAPE, spelt_out, piece[0])
        return members if piece[0].startswith("[") else f"[{members}]"

    return re.sub(rf"{_CLASS}|{_ESCAPE}|\(\?:", plain, pattern) if _PLAIN_PATTERN.fullmatch(pattern) else None

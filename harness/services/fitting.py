"""How a request that the harness composed is changed on its way out, to suit the server.

None of it is part of a call's identity, so a cassette matches whatever a server, or a later release, turns out to need.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from harness.services.protocols import schemas
from harness.services.protocols.base import Json, Protocol, Question
from harness.services.protocols.openai_chat import DIALECTS

# What a dialect is known to need

_SCHEMA_FORMS = {
    "vllm": schemas.for_vllm,
    "vllm-old": schemas.for_vllm,
    "llamacpp": schemas.for_llama_cpp,
    "ollama": schemas.for_llama_cpp,
    "openai": schemas.for_openai,
}
_EFFORTS = ("none", "minimal", "low")


def fitted(protocol: Protocol, question: Question) -> Question:
    dialect, fields = question.dialect, question.fields
    if question.schema is not None and dialect in _SCHEMA_FORMS:
        question = question._replace(schema=_SCHEMA_FORMS[dialect](question.schema))
    is_openai = dialect == "openai" and protocol.name.startswith("openai")
    if is_openai and not question.thinking and "reasoning" not in fields:
        # Any model may be one that reasons. One that does not will say so.
        fields = {"reasoning_effort": _EFFORTS[0], **DIALECTS[dialect].thinking_off(question.model), **fields}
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


# What a server turns out to refuse

_ADDED_BY_US = re.compile(
    r"\b(temperature|seed|stream_options|chat_template_kwargs|max_tokens|reasoning_effort|reasoning(?=\.effort))\b"
)
_NOT_TAKEN = re.compile(r"unsupported|unknown|unrecognized|deprecated|not (support|permitted|allowed)", re.IGNORECASE)


class Concession(NamedTuple):
    """Gives up a field that the harness added."""

    field: str
    effort: str | None = None
    """The least reasoning that the model takes, if it takes any."""

    def instead_of(self, value: object) -> Json:
        if self.field == "max_tokens":
            return {"max_completion_tokens": value}
        if self.effort is None:
            return {}
        return {self.field: {"effort": self.effort} if self.field == "reasoning" else self.effort}


def concession_for(complaint: str, body: Json, theirs: Collection[str]) -> Concession | None:
    """What might get a refused body taken. None for a value that is out of range, or a field of the caller's."""
    if body.get("encoding_format") == "base64" and "encoding_format" not in theirs:
        return Concession("encoding_format") if re.search("encoding|base64", complaint, re.IGNORECASE) else None
    named = (field for field in _ADDED_BY_US.findall(complaint) if field in body)
    field = next(named, None)
    if field is None or field in theirs or not _NOT_TAKEN.search(complaint):
        return None
    if field == "max_tokens" and "max_completion_tokens" not in complaint:
        return None  # A reply with no cap can run for ever.
    sent = body[field].get("effort") if field == "reasoning" else body[field]
    higher = _EFFORTS[_EFFORTS.index(sent) + 1 :] if sent in _EFFORTS else ()
    return Concession(field, next((effort for effort in higher if re.search(rf"\b{effort}\b", complaint)), None))


def conceded(body: Json, concessions: Mapping[str, Concession], theirs: Collection[str]) -> Json:
    given_up = {field: concessions[field] for field in concessions if field in body and field not in theirs}
    kept = {field: value for field, value in body.items() if field not in given_up}
    for field, concession in given_up.items():
        kept |= concession.instead_of(body[field])
    return kept

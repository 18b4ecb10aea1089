"""Matchers for JSON, and for the tools that a model asked to call."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from harness.encoding import as_text, dumps, field_path, jsonable
from harness.errors import InvalidReply
from harness.matcher import Matcher, Unreadable, expected_text, same
from harness.services import model
from harness.services.protocols.base import ToolCall

_FENCED = re.compile(r"```(?:json)?\n(.*)```", re.DOTALL | re.IGNORECASE)


class Subset(Matcher):
    """JSON whose objects have at least these fields, at every depth. A list must have the same items, in order."""

    def __init__(self, fields: Mapping[str, Any] | Sequence[Any] | str) -> None:
        try:
            self._fields = _json_of(fields) if isinstance(fields, str) else fields
        except Unreadable as why:
            raise ValueError(f"Subset cannot read {fields!r:.80}: {why}") from None
        if not (isinstance(self._fields, Mapping | list | tuple) and self._fields):
            raise ValueError("Subset takes an object or a list that is not empty")

    def problem(self, actual: object) -> str | None:
        return _difference(self._fields, _json_of(actual), ())


class Schema(Matcher):
    """JSON that fits a JSON Schema or a pydantic model, as `ctx.chat(schema=)` checks it."""

    def __init__(self, schema: Mapping[str, Any] | type[BaseModel]) -> None:
        self._schema = model.Schema.of(schema)
        if not self._schema.json:
            raise ValueError("an empty schema would match every answer")

    def problem(self, actual: object) -> str | None:
        try:
            model.conforming(dumps(_json_of(actual)), self._schema)
        except InvalidReply as invalid:
            return invalid.reason
        return None


class _Wanted(NamedTuple):
    name: str
    arguments: object = None
    """None stands for any."""

    def fits(self, call: ToolCall) -> bool:
        return self.name == call.name and (self.arguments is None or same(self.arguments, call.arguments))

    def __str__(self) -> str:
        return self.name if self.arguments is None else f"{self.name}({expected_text(self.arguments)})"


class ToolCalls(Matcher):
    """These calls of tools, each a name or a name with its arguments. With `at_least`, there may be others."""

    def __init__(self, calls: Sequence[Any], *, in_order: bool = True, at_least: bool = False) -> None:
        if isinstance(calls, str | Mapping) or (at_least and not calls):
            raise ValueError("ToolCalls takes a list of calls, which with `at_least` must not be empty")
        self._wanted = list(map(_wanted, calls))
        self._in_order = in_order
        self._at_least = at_least

    def problem(self, actual: Any) -> str | None:
        if not _are_calls(actual):
            raise Unreadable("it is not a list of calls, such as ctx.tool_calls or reply.tool_calls.")
        paired = _paired(self._wanted, actual)
        if missing := [wanted for index, wanted in enumerate(self._wanted) if index not in paired.values()]:
            again = "further " if any(map(missing[0].fits, actual)) else ""
            return f"There is no {again}call of {missing[0]}."
        if not self._at_least and (others := [call for index, call in enumerate(actual) if index not in paired]):
            return f"It also calls {self.show(others)}."
        remaining = iter(actual)
        if self._in_order and not all(any(map(wanted.fits, remaining)) for wanted in self._wanted):
            return "The calls are in another order."
        return None

    def show(self, actual: Any) -> str:
        """Without their ids, which differ in every recording."""
        if not _are_calls(actual):
            return as_text(actual)
        return ", ".join(f"{call.name}({as_text(call.arguments)})" for call in actual) or "no calls"


def _wanted(call: Any) -> _Wanted:
    match call:
        case str(name):
            return _Wanted(name)
        case [str(name), Mapping() | Matcher() as arguments]:
            return _Wanted(name, arguments)
        case {"name": str(name), **rest} if rest.keys() <= {"arguments"}:
            return _Wanted(name, rest.get("arguments"))
    raise ValueError(f'a call is a name, (name, arguments) or {{"name": ..., "arguments": ...}}, not {call!r:.80}')


def _are_calls(actual: object) -> bool:
    return isinstance(actual, list | tuple) and all(isinstance(call, ToolCall) for call in actual)


def _paired(wanted: list[_Wanted], calls: Sequence[ToolCall]) -> dict[int, int]:
    """The index of a wanted call by that of a made one. A loose one gives up its call if a strict one needs it."""
    paired: dict[int, int] = {}

    def place(index: int, tried: set[int]) -> bool:
        fitting = [at for at, call in enumerate(calls) if wanted[index].fits(call)]
        for at in sorted(fitting, key=paired.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in paired or place(paired[at], tried):
                    paired[at] = index
                    return True
        return False

    for index in range(len(wanted)):
        place(index, set())
    return paired


def _json_of(actual: object) -> Any:
    if not isinstance(actual, str):
        return jsonable(actual)
    fenced = _FENCED.fullmatch(actual.strip())
    try:
        return model.parsed(fenced[1] if fenced else actual, "it")
    except InvalidReply as invalid:
        raise Unreadable(invalid.reason) from None


def _difference(expected: Any, actual: Any, keys: tuple[str | int, ...]) -> str | None:
    where = field_path(keys) or "It"
    if isinstance(expected, Matcher):
        problem, _ = expected.decide(actual)
        return problem and f"{where}: {problem}"
    if isinstance(expected, Mapping) and isinstance(actual, dict):
        if missing := [key for key in expected if key not in actual]:
            return f"It lacks {field_path((*keys, missing[0]))}."
        inner = list(expected)
    elif isinstance(expected, list | tuple) and isinstance(actual, list):
        if len(expected) != len(actual):
            return f"{where} has a length of {len(actual)}, not {len(expected)}."
        inner = list(range(len(expected)))
    else:
        return None if same(expected, actual) else f"{where} is {actual!r:.80}, not {expected!r:.80}."
    return next(filter(None, (_difference(expected[key], actual[key], (*keys, key)) for key in inner)), None)

"""A rule between parameters, written as a Python expression that can only compare and compute."""

import ast
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Any

from simpleeval import EvalWithCompoundTypes

from harness import InputError
from harness.suites.oracle.parameter import Parameter
from harness.suites.oracle.values import to_json


class _Day(str):
    """A date. It compares as its text does, and adds and subtracts in days."""

    def __init__(self, text: str) -> None:
        self._date = date.fromisoformat(text)
        self.year, self.month, self.day = self._date.year, self._date.month, self._date.day

    def weekday(self) -> int:
        return self._date.weekday()

    def __add__(self, days: int) -> _Day:  # type: ignore[override]
        return _Day((self._date + timedelta(days)).isoformat())

    def __sub__(self, other: str | int) -> int | _Day:
        return (self._date - date.fromisoformat(other)).days if isinstance(other, str) else self + -other


class _Object(dict[str, Any]):
    """Its fields are attributes too, even one named like a method of dict."""


def _full_years(start: str, end: str) -> int:
    first, last = _Day(start), _Day(end)
    return last.year - first.year - ((last.month, last.day) < (first.month, first.day))


def _operand(parameter: Parameter, value: Any) -> Any:
    if parameter.fields and isinstance(value, dict):
        fields = _Object(value)
        vars(fields).update({key: _operand(field, value.get(key)) for key, field in parameter.fields.items()})
        fields.update({key: part for key, part in vars(fields).items() if key in value})
        return fields
    if parameter.item and isinstance(value, list):
        return [_operand(parameter.item, item) for item in value]
    return _Day(value) if parameter.is_date and isinstance(value, str) else value


_FUNCTIONS = {function.__name__: function for function in (abs, all, any, len, max, min, round, sum)}
_DATE_FUNCTIONS = {"date": _Day, "years": _full_years}


class Constraint:
    def __init__(self, text: str, place: str, parameters: Sequence[Parameter], today: date) -> None:
        self.text = text
        self.place = place
        try:
            self._tree = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise self._error(f"is not an expression ({getattr(error, 'msg', error)})") from None
        nodes = [node for node in ast.walk(self._tree) if isinstance(node, ast.Name)]
        used = {node.id for node in nodes} - {node.id for node in nodes if isinstance(node.ctx, ast.Store)}
        self.parameters = [one for one in parameters if one.name in used]
        self.names = [one.name for one in self.parameters]
        self._constants = {"true": True, "false": False, "null": None, "today": _Day(today.isoformat())}
        self._evaluator = EvalWithCompoundTypes(functions=_FUNCTIONS | _DATE_FUNCTIONS)
        if unknown := used - {*self.names, *self._constants, *_FUNCTIONS, *_DATE_FUNCTIONS}:
            known = ", ".join(one.name for one in parameters)
            raise self._error(f"uses {min(unknown)}, which is none of {known}. Put text in quotes")
        if not self.names:
            raise self._error("names no parameter")

    def holds(self, values: Mapping[str, Any]) -> bool:
        """A parameter that is left out counts as null."""
        own = {name: values.get(name) for name in self.names}
        try:
            operands = {one.name: _operand(one, own[one.name]) for one in self.parameters}
            self._evaluator.names = self._constants | operands
            result = self._evaluator.eval(self.text, self._tree)
        except Exception as error:
            raise self._error(f"cannot be worked out for {to_json(own)} ({error})") from None
        if not isinstance(result, bool):
            raise self._error(f"is neither true nor false for {to_json(own)}")
        return result

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: the constraint {self.text!r} {cause}.")

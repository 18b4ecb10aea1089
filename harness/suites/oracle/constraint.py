"""A rule between parameters, written as a Python expression that can only compare and compute."""

import ast
from collections.abc import Collection, Mapping
from typing import Any

from simpleeval import EvalWithCompoundTypes

from harness import InputError
from harness.suites.oracle.values import to_json

_CONSTANTS = {"true": True, "false": False, "null": None}
_FUNCTIONS = {"abs": abs, "len": len, "max": max, "min": min, "round": round}


class Constraint:
    def __init__(self, text: str, place: str, parameters: Collection[str]) -> None:
        self.text = text
        self.place = place
        try:
            self._tree = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise self._error(f"is not an expression ({getattr(error, 'msg', error)})") from None
        used = {node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)}
        self.names = [name for name in parameters if name in used]
        if unknown := used - {*parameters, *_CONSTANTS, *_FUNCTIONS}:
            raise self._error(f"uses {min(unknown)}, which is none of {', '.join(parameters)}. Put text in quotes")
        if not self.names:
            raise self._error("names no parameter")
        self._evaluator = EvalWithCompoundTypes(functions=dict(_FUNCTIONS))

    def holds(self, values: Mapping[str, Any]) -> bool:
        """A parameter that is left out counts as null."""
        own = {name: values.get(name) for name in self.names}
        self._evaluator.names = _CONSTANTS | own
        try:
            result = self._evaluator.eval(self.text, self._tree)
        except Exception as error:
            raise self._error(f"cannot be worked out for {to_json(own)} ({error})") from None
        if not isinstance(result, bool):
            raise self._error(f"is neither true nor false for {to_json(own)}")
        return result

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: the constraint {self.text!r} {cause}.")

"""Pydantic's validation, with each problem put in the file's terms."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from harness.encoding import Invalid, field_path, problems_in
from harness.errors import InputError
from harness.tables.conversion import Unconvertible, convert_fields
from harness.tables.tree import Keys
from harness.tables.values import shown

M = TypeVar("M", bound=BaseModel)
_PROBLEMS_SHOWN = 5


def validate(model: type[M], data: dict[str, Any], place: str | Callable[..., str], *, from_cells: bool) -> M:
    """`place` is the row's, or a function from nested keys to theirs."""
    problems: list[tuple[Keys, str]]
    try:
        return model.model_validate(convert_fields(model, data, (), from_cells), by_name=True)
    except Unconvertible as error:
        problems = [(error.keys, error.cause)]
    except ValidationError as error:
        problems = [(problem.keys, _cause(model, problem)) for problem in problems_in(error)]
    lines = []
    for keys, cause in problems[:_PROBLEMS_SHOWN]:
        field = field_path(keys)
        parts = place if isinstance(place, str) else place(*keys), field if field.isprintable() else shown(field), cause
        lines.append(": ".join(filter(None, parts)))
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"And {len(problems) - _PROBLEMS_SHOWN} more.")
    raise InputError("\n".join(lines))


def _cause(model: type[BaseModel], problem: Invalid) -> str:
    match problem.type:
        case "missing":
            return "a value is required."
        case "extra_forbidden":
            close = get_close_matches(str(problem.keys[0]), model.model_fields, 1) if len(problem.keys) == 1 else []
            return f"unknown field. Did you mean {close[0]!r}?" if close else "unknown field."
        case "value_error":
            return problem.cause
        case _:
            return f"{problem.cause} (found {shown(problem.found)})."

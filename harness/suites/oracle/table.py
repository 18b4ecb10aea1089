"""A user's own table of parameter sets: a column for each parameter, and perhaps one for the style."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Union

from pydantic import BaseModel, BeforeValidator, ConfigDict, create_model

from harness import InputError, read_models
from harness.suites.oracle.bands import Schema, listed_values
from harness.suites.oracle.domain import Domain, Values
from harness.suites.oracle.values import as_amount, without_decimals

STYLE = "style"

# A spreadsheet may save a whole number as 1.5E+06.
_WHOLE = Annotated[int, BeforeValidator(as_amount)]
_TYPES = {"integer": _WHOLE, "number": float, "string": str, "boolean": bool, "null": None, "object": dict[str, Any]}


def read_table(path: Path, domain: Domain) -> Iterator[tuple[Values, str | None]]:
    """Each row's parameters, and its style if it names one."""
    place = None
    for row, place in read_models(path, _row_model(domain), key=None):
        cells = {name: vars(row)[name] for name in row.model_fields_set}
        # An empty cell leaves out an optional parameter, and is null for one that is required.
        given = (one.name for one in domain.parameters if one.required or one.name in cells)
        values = {name: without_decimals(cells.pop(name, None)) for name in given}
        if problem := domain.problem_with(values):
            raise InputError(f"{place}: {problem}.")
        yield values, cells.get(STYLE)
    if place is None:
        raise InputError(f"{path.name}: the table has no rows.")


def _row_model(domain: Domain) -> type[BaseModel]:
    """Typed columns let the reader turn a cell's text into the parameter's value."""
    columns: dict[str, Any] = {STYLE: (_annotation({"enum": list(domain.file.styles)}), None)}
    for one in domain.parameters:
        kinds = tuple(map(_annotation, one.alternatives))
        can_be_empty = not one.required or any(None in (listed_values(kind) or ()) for kind in one.alternatives)
        columns[one.name] = (Union[kinds], None if can_be_empty else ...)  # noqa: UP007 (built from a tuple)
    # Where a column may be left out, a misspelt one would pass unseen.
    has_optional = any(default is None for name, (_, default) in columns.items() if name != STYLE)
    with warnings.catch_warnings(action="ignore"):  # A parameter may share its name with a method of BaseModel.
        return create_model("Row", __config__=ConfigDict(extra="forbid" if has_optional else "ignore"), **columns)


def _annotation(schema: Schema) -> Any:
    choices = schema.get("enum")
    if choices and all(isinstance(choice, str | int | float | None) for choice in choices):
        return Literal[tuple(choices)]
    if schema.get("type") == "array":
        items = schema.get("items")
        return list[_annotation(items if isinstance(items, dict) else {})]  # type: ignore[misc]
    return _TYPES.get(str(schema.get("type")), Any)

"""Values as pydantic models.

Values are first brought to the form that a model's annotations ask for, which pydantic cannot do from a cell or from
a number's spelling. Pydantic then judges them, and each problem is put in the file's terms.
"""

import json
import math
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeAliasType, TypeVar, get_args, get_origin

from pydantic import AliasChoices, BaseModel, ValidationError

from harness.encoding import Invalid, field_path, problems_in
from harness.errors import InputError
from harness.tables.fields import Names, Spelled, as_typed, plain, shown
from harness.tables.source import Keys

_PROBLEMS_SHOWN = 5
_COLLECTIONS = (list, tuple, set, frozenset, abc.Sequence, abc.Set, abc.Collection)


def validate[M: BaseModel](
    model: type[M], data: dict[str, Any], place: str | Callable[..., str], *, from_cells: bool
) -> M:
    """`place` is the row's, or a function from nested keys to theirs."""
    problems: list[tuple[Keys, str]]
    try:
        return model.model_validate(_convert_fields(model, data, (), from_cells=from_cells), by_name=True)
    except Unconvertible as error:
        problems = [(error.keys, error.cause)]
    except ValidationError as error:
        problems = [(problem.keys, _cause(model, problem)) for problem in problems_in(error)]
    lines = [
        _problem_line(place if isinstance(place, str) else place(*keys), field_path(keys), cause)
        for keys, cause in problems[:_PROBLEMS_SHOWN]
    ]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"And {len(problems) - _PROBLEMS_SHOWN} more.")
    raise InputError("\n".join(lines))


def _problem_line(place: str, field: str, cause: str) -> str:
    if not field:
        return f"{place}: {cause}"
    return f"{place}: {field if field.isprintable() else shown(field)}: {cause}"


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


class Unconvertible(Exception):
    def __init__(self, keys: Keys, cause: str) -> None:
        super().__init__(cause)
        self.keys = keys
        self.cause = cause


@dataclass
class Shape:
    """Everything that one annotation accepts, with unions flattened."""

    scalars: set[Any] = field(default_factory=set)
    choices: list[Any] = field(default_factory=list)
    items: Shape | None = None
    values: Shape | None = None
    models: list[type[BaseModel]] = field(default_factory=list)
    optional: bool = False

    @property
    def takes_only_lists(self) -> bool:
        return self.items is not None and not (self.scalars or self.choices)

    def add(self, annotation: Any, aliases: tuple[Any, ...] = ()) -> Shape:
        """aliases: those that it is within, so that one which names itself ends."""
        while annotation not in aliases and (meant := _meaning_of_alias(annotation)):
            annotation, aliases = meant, (*aliases, annotation)
        origin, args = get_origin(annotation) or annotation, get_args(annotation)
        if origin is Annotated:
            self.add(args[0], aliases)
        elif origin is UnionType:
            for member in args:
                self.add(member, aliases)
        elif origin is Literal:
            self.choices += [choice.value if isinstance(choice, Enum) else choice for choice in args]
        elif origin in _COLLECTIONS:
            self.items = self.items or Shape()
            for member in args or [Any]:
                if member is not ...:
                    self.items.add(member, aliases)
        elif origin in (dict, abc.Mapping):
            self.values = (self.values or Shape()).add(args[1] if args else Any, aliases)
        else:
            self._add_plain(origin)
        return self

    def _add_plain(self, origin: Any) -> None:
        if isinstance(origin, type) and issubclass(origin, Enum):
            self.choices += [member.value for member in origin]
        elif isinstance(origin, type) and issubclass(origin, BaseModel):
            self.models.append(origin)
        elif origin is NoneType:
            self.optional = True
        elif origin in (str, int, float, bool):
            self.scalars.add(origin)
        else:
            self.scalars.add(Any)
            self.optional = True


def _meaning_of_alias(annotation: Any) -> Any:
    """What the name of a `type` statement stands for, with its arguments filled in. None for any other type."""
    alias = get_origin(annotation) or annotation
    if not isinstance(alias, TypeAliasType):
        return None
    given = dict(zip(alias.__type_params__, get_args(annotation), strict=False))
    value = alias.__value__
    if parameters := getattr(value, "__parameters__", ()):
        return value[tuple(given.get(each, Any) for each in parameters)]
    return given.get(value, Any) if isinstance(value, TypeVar) else value


class Layout(NamedTuple):
    shapes: dict[str, Shape]
    aliases: dict[str, str]
    names: Names


@cache
def layout(model: type[BaseModel]) -> Layout:
    model.model_rebuild(raise_errors=False)
    shapes, aliases = {}, {}
    for name, info in model.model_fields.items():
        shapes[name] = Shape().add(info.annotation)
        alias = info.validation_alias
        for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
            if isinstance(choice, str):
                aliases[choice] = name
    return Layout(shapes, aliases, Names(None, shapes, aliases))


def _convert_fields(
    model: type[BaseModel], data: dict[str, Any], keys: Keys, *, from_cells: bool = False
) -> dict[str, Any]:
    shapes, _, names = layout(model)
    try:
        spellings = data if data.keys() <= shapes.keys() else names.respell(data)
    except ValueError as error:
        raise Unconvertible(keys, str(error)) from error
    converted = {}
    for name, value in zip(spellings, data.values(), strict=True):
        shape = shapes.get(name)
        if from_cells and not value.strip():
            continue  # An empty cell is an absent value, so the default applies.
        if shape is None:
            converted[name] = plain(value)
        elif value is not None or shape.optional:
            is_packed = from_cells and (shape.items or shape.values or shape.models)
            here = (*keys, name)
            converted[name] = _convert(_unpack(value, shape, here) if is_packed else value, shape, here)
    return converted


def _convert(value: Any, shape: Shape, keys: Keys) -> Any:
    if value is None:
        return None
    if type(value) is dict:
        return _convert_mapping(value, shape, keys)
    if type(value) is list:
        return _convert_list(value, shape, keys)
    if shape.takes_only_lists:
        return _convert_list([value], shape, keys)
    return _convert_scalar(value, shape, keys)


def _convert_list(items: list[Any], shape: Shape, keys: Keys) -> Any:
    if shape.items is None:
        return plain(items)
    return [_convert(item, shape.items, (*keys, index)) for index, item in enumerate(items)]


def _convert_mapping(mapping: dict[str, Any], shape: Shape, keys: Keys) -> Any:
    if len(shape.models) == 1 and not shape.values:
        return _convert_fields(shape.models[0], mapping, keys)
    if shape.values and not shape.models:
        return {name: _convert(item, shape.values, (*keys, name)) for name, item in mapping.items()}
    if shape.items and not (shape.models or shape.scalars):
        return _convert_list([mapping], shape, keys)
    # It could be meant for several types, and pydantic chooses among them.
    return plain(mapping)


def _convert_scalar(value: Any, shape: Shape, keys: Keys) -> Any:
    bare = value.value if type(value) is Spelled else value
    if type(bare) in shape.scalars or Any in shape.scalars or (type(bare) is int and float in shape.scalars):
        return bare
    text = as_typed(value)
    if str in shape.scalars:
        return text
    if len(matches := _choices_matching(text.strip(), shape.choices)) == 1:
        return matches[0]
    if float in shape.scalars:
        with suppress(ValueError):
            if not math.isfinite(float(text)):
                raise Unconvertible(keys, f"{shown(text)} is not a finite number.")
    return bare.strip() if isinstance(bare, str) else bare


def _choices_matching(text: str, choices: list[Any]) -> list[Any]:
    """Those that are spelled exactly so, or else those that differ only in letter case."""
    exact = [choice for choice in choices if as_typed(choice) == text]
    return exact or [choice for choice in choices if as_typed(choice).casefold() == text.casefold()]


def _unpack(cell: str, shape: Shape, keys: Keys) -> Any:
    """The list or mapping written in one cell."""
    text = cell.strip()
    takes_text = bool(shape.scalars or shape.choices)
    if text[0] + text[-1] in ("[]", "{}"):
        try:
            value = json.loads(text, parse_float=lambda number: Spelled(number, float(number)))
            plain(value)  # Meets the recursion limit here, where there is a message for it.
        except (ValueError, RecursionError) as error:
            if takes_text:
                return cell
            raise Unconvertible(keys, f'{shown(text)} is not valid JSON. Write a list as ["a", "b"] or a|b.') from error
        return value
    if takes_text or not shape.items:
        return cell
    return [item.strip() for item in text.split("|" if "|" in text else ";") if item.strip()]

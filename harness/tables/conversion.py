"""Bring values as typed to the form that a model's annotations ask for. Pydantic then judges them."""

import json
import math
from collections import abc
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import AliasChoices, BaseModel

from harness.tables.names import Names
from harness.tables.tree import Keys
from harness.tables.values import Spelled, as_typed, plain, shown

_COLLECTIONS = (list, tuple, set, frozenset, abc.Sequence, abc.Set, abc.Collection)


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
    items: "Shape | None" = None
    values: "Shape | None" = None
    models: list[type[BaseModel]] = field(default_factory=list)
    optional: bool = False

    def add(self, annotation: Any) -> "Shape":
        origin, args = get_origin(annotation) or annotation, get_args(annotation)
        if origin is Annotated:
            self.add(args[0])
        elif origin in (Union, UnionType):
            for member in args:
                self.add(member)
        elif origin is Literal:
            self.choices += [choice.value if isinstance(choice, Enum) else choice for choice in args]
        elif origin in _COLLECTIONS:
            self.items = self.items or Shape()
            for member in args or [Any]:
                if member is not ...:
                    self.items.add(member)
        elif origin in (dict, abc.Mapping):
            self.values = (self.values or Shape()).add(args[1] if args else Any)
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


def convert_fields(model: type[BaseModel], data: dict[str, Any], keys: Keys, from_cells: bool) -> dict[str, Any]:
    shapes, _, names = layout(model)
    try:
        spellings = data if data.keys() <= shapes.keys() else names.respell(data)
    except ValueError as error:
        raise Unconvertible(keys, str(error)) from error
    converted = {}
    for name, value in zip(spellings, data.values(), strict=True):
        shape = shapes.get(name)
        if from_cells and not value.strip():
            continue
        if shape is None:
            converted[name] = plain(value)
        elif value is not None or shape.optional:
            converted[name] = _convert(value, shape, (*keys, name), from_cells)
    return converted


def _convert(value: Any, shape: Shape, keys: Keys, is_cell: bool = False) -> Any:
    if is_cell and (shape.items or shape.values or shape.models):
        value = _unpack(value, shape, keys)
    if value is None:
        return None
    if type(value) is list:
        items = shape.items
        return [_convert(item, items, (*keys, index)) for index, item in enumerate(value)] if items else plain(value)
    if type(value) is dict:
        if len(shape.models) == 1 and not shape.values:
            return convert_fields(shape.models[0], value, keys, False)
        if shape.values and not shape.models:
            return {name: _convert(item, shape.values, (*keys, name)) for name, item in value.items()}
        if shape.models or shape.scalars or not shape.items:
            return plain(value)
    elif shape.scalars or shape.choices or not shape.items:
        return _scalar(value, shape, keys)
    return [_convert(value, shape.items, (*keys, 0))]


def _scalar(value: Any, shape: Shape, keys: Keys) -> Any:
    bare = value.value if type(value) is Spelled else value
    if type(bare) in shape.scalars or Any in shape.scalars or (type(bare) is int and float in shape.scalars):
        return bare
    text = as_typed(value)
    if str in shape.scalars:
        return text
    for normal in (str, str.casefold):
        matches = [choice for choice in shape.choices if normal(as_typed(choice)) == normal(text.strip())]
        if len(matches) == 1:
            return matches[0]
    if float in shape.scalars:
        with suppress(ValueError):
            if not math.isfinite(float(text)):
                raise Unconvertible(keys, f"{shown(text)} is not a finite number.")
    return bare.strip() if isinstance(bare, str) else bare


def _unpack(cell: str, shape: Shape, keys: Keys) -> Any:
    """The list or mapping written in one cell."""
    text = cell.strip()
    takes_text = bool(shape.scalars or shape.choices)
    if text[0] + text[-1] in ("[]", "{}"):
        try:
            value = json.loads(text, parse_float=lambda number: Spelled(number, float(number)))
            plain(value)
        except (ValueError, RecursionError) as error:
            if takes_text:
                return cell
            raise Unconvertible(keys, f'{shown(text)} is not valid JSON. Write a list as ["a", "b"] or a|b.') from error
        return value
    if takes_text or not shape.items:
        return cell
    return [item.strip() for item in text.split("|" if "|" in text else ";") if item.strip()]

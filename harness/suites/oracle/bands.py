"""The values that a parameter's schema allows, in bands: the units of drawing, coverage and accuracy."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from typing import Any, Final, NamedTuple

from harness.suites.oracle.values import as_number, shown, without_decimals

Schema = dict[str, Any]

MAX_DIGITS = 15
"""As many as a JSON number keeps in every language."""
_MOST_VALUES_LISTED = 8
_DEFAULT_BANDS = 4
_DEFAULT_EXTRA_ITEMS = 3
"""Without maxItems, a list has up to this many items more than its minItems."""

FILLED: Final[dict[str, Any]] = {}
"""Stands in a band for an object whose fields are drawn in their turn."""


class Length(int):
    """Stands in a band for a list of this many items, which are drawn in their turn."""


class Axis(NamedTuple):
    """Evenly spaced values, by whole-numbered position."""

    value: Callable[[int], Any]
    position: Callable[[Any], Decimal | None]
    """None for a value of another type, and a fraction for one between two steps."""


class Band(NamedTuple):
    positions: range
    value: Callable[[int], Any]

    @classmethod
    def of(cls, value: Any) -> Band:
        return cls(range(1), lambda _: value)

    def pick(self, draw: int) -> Any:
        return self.value(self.positions[draw % len(self.positions)])

    def edges(self) -> list[Any]:
        return [self.pick(0), self.pick(-1)][: len(self.positions)]


def alternatives(schema: Schema) -> Iterator[Schema]:
    """The schema once for each type that it allows."""
    members, types = schema.get("anyOf") or schema.get("oneOf"), schema.get("type")
    if members:
        shared = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
        for member in members:
            yield from alternatives(shared | member) if isinstance(member, dict) else ()
    elif isinstance(types, list) and "enum" not in schema:
        yield from (schema | {"type": one} for one in types)
    else:
        yield schema


def listed_values(schema: Schema) -> list[Any] | None:
    """Every value of one alternative, if it can have no others."""
    if "const" in schema:
        return [schema["const"]]
    by_type: dict[str, list[Any]] = {"boolean": [False, True], "null": [None]}
    return schema.get("enum") or by_type.get(str(schema.get("type")))


def bands_of(schema: Schema, thresholds: Sequence[Any]) -> list[Band]:
    """Empty if the schema does not say what to draw from. Raises ValueError."""
    bands: list[Band] = []
    for one in alternatives(schema):
        if (values := listed_values(one)) is None and (span := _span(one)):
            bands += _cut(*span, thresholds)
            thresholds = ()
        elif values := values or one.get("examples"):
            bands += map(Band.of, values)
        elif one.get("properties"):
            bands.append(Band.of(FILLED))
        else:
            return []
    if thresholds:
        raise ValueError("it has thresholds, so it needs a minimum and a maximum")
    return list({(type(band.pick(0)) is Length, shown(band.pick(0))): band for band in bands}.values())


def _span(schema: Schema) -> tuple[range, Axis] | None:
    if schema.get("format") == "date" and schema.keys() >= {"formatMinimum", "formatMaximum"}:
        first, last = day_number(schema["formatMinimum"]), day_number(schema["formatMaximum"])
        if first is None or last is None:
            raise ValueError("write formatMinimum and formatMaximum as YYYY-MM-DD")
        return range(int(first), int(last) + 1), Axis(lambda day: date.fromordinal(day).isoformat(), day_number)
    if isinstance(schema.get("items"), dict) and "examples" not in schema:
        fewest = schema.get("minItems", 0)
        return range(fewest, schema.get("maxItems", fewest + _DEFAULT_EXTRA_ITEMS) + 1), Axis(Length, as_number)
    step = as_number(schema.get("multipleOf", 1 if schema.get("type") == "integer" else None))
    if step is None:
        return None

    def position(value: object) -> Decimal | None:
        return None if (number := as_number(value)) is None else number / step

    def bound(keyword: str, rounded: Callable[[Decimal], int], inward: int) -> list[int]:
        return [] if (at := position(schema.get(keyword))) is None else [rounded(at) + inward]

    lows = bound("minimum", math.ceil, 0) + bound("exclusiveMinimum", math.floor, 1)
    highs = bound("maximum", math.floor, 0) + bound("exclusiveMaximum", math.ceil, -1)
    if not (lows and highs):
        return None
    low, high = max(lows), min(highs)
    if len((max(abs(low), abs(high)) * step).as_tuple().digits) > MAX_DIGITS:
        raise ValueError(f"its values have more than {MAX_DIGITS} digits, which not every JSON reader keeps")
    return range(low, high + 1), Axis(lambda at: without_decimals(at * step), position)


def day_number(value: object) -> Decimal | None:
    try:
        day = date.fromisoformat(str(value))
    except ValueError:
        return None
    return Decimal(day.toordinal()) if day.isoformat() == value else None


def _cut(span: range, axis: Axis, thresholds: Sequence[Any]) -> Iterator[Band]:
    if not span:
        raise ValueError("no value lies between its minimum and its maximum")
    starts = set()
    for threshold in thresholds:
        if (position := axis.position(threshold)) is None or math.ceil(position) not in span:
            raise ValueError(f"its threshold {shown(threshold)} is outside its range")
        starts.add(math.ceil(position))
    if not starts:
        count = len(span) if len(span) <= _MOST_VALUES_LISTED else _DEFAULT_BANDS
        starts = {span[len(span) * part // count] for part in range(count)}
    for start, stop in itertools.pairwise(sorted({span.start, *starts, span.stop})):
        yield Band(range(start, stop), axis.value)

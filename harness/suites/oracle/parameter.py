"""One parameter of the oracle, and the argument that stands for it in a golden record."""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any

from harness import schema_problems
from harness.suites.oracle.bands import MAX_DIGITS, Band, Schema, alternatives, bands_of, day_number, listed_values
from harness.suites.oracle.values import MISSING, as_amount, as_number, equal, shown, to_json, without_decimals

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "formatMinimum", "formatMaximum")
_HINTS = ("examples", "default", "title")
_DRAWN_RIGHT = {*_BOUNDS, *_HINTS, "type", "enum", "const", "multipleOf", "format", "description"}


class Parameter:
    def __init__(
        self,
        name: str,
        schema: Schema,
        *,
        required: bool,
        thresholds: Sequence[Any],
        argument: str,
        renamed: Mapping[str, Any],
    ) -> None:
        """`renamed` gives the argument's value for the text of each of the parameter's. Raises ValueError."""
        self.name = name
        self.argument = argument
        self.required = required
        self.description = str(schema.get("description") or schema.get("title") or "")
        self.alternatives = list(alternatives(schema))
        self.bands = bands_of(schema, thresholds)
        if self.bands and not required:
            self.bands.append(Band.of(MISSING))
        self.is_plain = schema.keys() <= _DRAWN_RIGHT
        """Whether every value in its bands fits its schema."""
        # jsonschema divides floats, and so finds that 19.99 is no multiple of 0.01.
        self.schema = _without(schema, ["multipleOf"])
        self._steps = [step for one in self.alternatives if (step := as_number(one.get("multipleOf")))]
        self._is_amount = any(one.get("type") == "number" for one in self.alternatives)
        self._renamed = self._pairs(renamed)
        listed = {"enum": [new for _, new in self._renamed], "description": self.description}
        # Without bounds, since a constrained decoder would turn a stated 17 into the minimum of 18.
        self.argument_schema = listed if renamed else _without(self.schema, _BOUNDS + _HINTS)
        for value in self.edges() if self.is_plain else ():
            if value is not MISSING and (problems := schema_problems(self.schema, value)):
                raise ValueError(problems[0].removeprefix("$: "))

    def edges(self) -> list[Any]:
        return [edge for band in self.bands for edge in band.edges()]

    def to_argument(self, value: Any) -> Any:
        return next((new for old, new in self._renamed if equal(old, value)), value)

    def from_argument(self, value: Any) -> Any:
        return next((old for old, new in self._renamed if equal(new, value)), without_decimals(value))

    def read(self, arguments: Mapping[str, Any]) -> Any:
        """Its value among a model's or a system's arguments."""
        value = arguments.get(self.argument, MISSING)
        return as_amount(value) if self._is_amount else value

    def problem_with(self, value: Any) -> str | None:
        """What is wrong with a value from outside, of the things that jsonschema leaves unchecked."""
        if number := as_number(value):
            if isinstance(value, float) and len(number.as_tuple().digits) > MAX_DIGITS:
                return f"has more than {MAX_DIGITS} digits"
            if self._steps and all(Fraction(number) % Fraction(step) for step in self._steps):
                return "does not fit its multipleOf"
        texts = [one for one in self.alternatives if one.get("type") == "string"]
        if isinstance(value, str) and len(texts) == 1 and texts[0].get("format") == "date":
            if day_number(value) is None:
                return "is not a date written as YYYY-MM-DD"
            if not texts[0].get("formatMinimum", value) <= value <= texts[0].get("formatMaximum", value):
                return "is outside its formatMinimum and formatMaximum"
        return None

    def _pairs(self, renamed: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        if not renamed:
            return []
        lists = [listed_values(one) for one in self.alternatives]
        own = {old if isinstance(old, str) else to_json(old): old for values in lists for old in values or ()}
        if None in lists:
            raise ValueError("only an enum or a boolean can have its `values` mapped")
        if own.keys() != renamed.keys():
            raise ValueError(f"its argument's `values` must map exactly {', '.join(own)}")
        if len({shown(new) for new in renamed.values()}) < len(renamed):
            raise ValueError("two of its values map to one, so the oracle could not be given a system's arguments")
        return [(old, renamed[text]) for text, old in own.items()]


def _without(schema: Schema, keywords: Collection[str]) -> Schema:
    kept = {key: value for key, value in schema.items() if key not in keywords}
    for key in kept.keys() & {"anyOf", "oneOf"}:
        kept[key] = [_without(member, keywords) if isinstance(member, dict) else member for member in kept[key]]
    return kept

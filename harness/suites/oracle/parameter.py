"""One parameter of the oracle, or a part of one, and the argument that stands for it in a golden record."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from harness import schema_problems
from harness.suites.oracle.bands import (
    FILLED,
    MAX_DIGITS,
    Band,
    Length,
    alternatives,
    bands_of,
    day_number,
    listed_values,
)
from harness.suites.oracle.values import MISSING, as_amount, as_number, equal, shown, to_json, without_decimals

ITEM = "*"
"""In a dotted name, any item of a list."""

_Phrases = Annotated[list[str], Field(min_length=1)]
Words = _Phrases | dict[str, _Phrases]
"""The words that name a parameter, or those that name each of its values."""

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "formatMinimum", "formatMaximum")
_LENGTHS = ("minItems", "maxItems")
_HINTS = ("examples", "default", "title")
_DRAWN_RIGHT = {*_BOUNDS, *_HINTS, "type", "enum", "const", "multipleOf", "format", "description"}


class Declared(NamedTuple):
    """What a domain file says of its parameters outside their schema, by dotted name."""

    thresholds: Mapping[str, Sequence[Any]]
    words: Mapping[str, Words]


class Parameter:
    def __init__(
        self,
        name: str,
        schema: object,
        declared: Declared,
        *,
        required: bool,
        argument: str,
        renamed: Mapping[str, Any] = {},
    ) -> None:
        """`renamed` gives the argument's value for the text of each of the parameter's. Raises ValueError."""
        if not isinstance(schema, dict):
            raise ValueError("give it a type or an enum")
        self.name = name
        self.argument = argument
        self.required = required
        self.description = str(schema.get("description") or schema.get("title") or "")
        self.label = self.description or argument.replace(f".{ITEM}", "").replace("_", " ").replace(".", " ")
        """What a generator is told in place of the field's name, which it would copy."""
        self.alternatives = list(alternatives(schema))
        self.bands = bands_of(schema, declared.thresholds.get(name, ()))
        if self.bands and not required:
            self.bands.append(Band.of(MISSING))
        self.is_plain = schema.keys() <= _DRAWN_RIGHT
        """Whether every value in its bands fits its schema."""
        # jsonschema divides floats, and so finds that 19.99 is no multiple of 0.01.
        self.schema = _without(schema, ["multipleOf"])
        self.is_set = any(one.get("uniqueItems") for one in self.alternatives)
        texts = [one for one in self.alternatives if one.get("type") == "string" or "type" not in one]
        self._dates = texts[0] if len(texts) == 1 and texts[0].get("format") == "date" else {}
        self.is_date = bool(self._dates)
        self._steps = [step for one in self.alternatives if (step := as_number(one.get("multipleOf")))]
        self._is_amount = any(one.get("type") == "number" for one in self.alternatives)
        self._renamed = self._pairs(renamed)
        listed = {"enum": [new for _, new in self._renamed], "description": self.description}
        # Without bounds, since a constrained decoder would turn a stated 17 into the minimum of 18.
        self.argument_schema = listed if renamed else _without(self.schema, _BOUNDS + _LENGTHS + _HINTS)
        self.choices = [value for one in alternatives(self.argument_schema) for value in listed_values(one) or ()]
        self.words, self.words_by_value = self._words(declared.words.get(name, []))
        self.fields, self.item = self._parts(declared)
        for value in self.edges() if self.is_plain else ():
            if value is not MISSING and (problems := schema_problems(self.schema, value)):
                raise ValueError(problems[0].removeprefix("$: "))

    def names_of(self, value: Any) -> list[str]:
        """For a value of its argument: the domain's words for it, or else its own text."""
        if self.words_by_value and (listed := self.words_by_value.get(shown(value))):
            return listed
        # A single letter, as for the plan A, is in too many sentences to name anything.
        return [value] if isinstance(value, str) and len(value) > 1 else []

    def words_for(self, value: Any) -> list[str]:
        """Those of which the domain wants one wherever its argument has this value."""
        return self.words_by_value.get(shown(value), []) if self.words_by_value else self.words

    @property
    def glossary(self) -> str:
        """For a prompt: its argument's values, each with the domain's other words for it."""
        entries = []
        for name in map(shown, self.choices):
            others = (word for word in self.words_by_value.get(name, ()) if name.casefold() not in word.casefold())
            entries.append(" = ".join([name, *others]))
        return ", ".join(entries)

    def edges(self) -> list[Any]:
        return [edge for band in self.bands for edge in band.edges()]

    def with_parts(self) -> Iterator[Parameter]:
        """Itself, and every field and item inside it."""
        yield self
        for part in [self.item] if self.item else self.fields.values():
            yield from part.with_parts()

    def factors(self) -> Iterator[Parameter]:
        """Itself and the parts inside it, where a draw has something to choose."""
        edges = self.edges()
        if not (len(edges) == 1 and edges[0] is FILLED):
            yield self
        if any(edge is FILLED or type(edge) is Length for edge in edges):
            for part in [self.item] if self.item else self.fields.values():
                yield from part.factors()

    def to_argument(self, value: Any) -> Any:
        return next((new for old, new in self._renamed if equal(old, value)), value)

    def from_argument(self, value: Any) -> Any:
        return next((old for old, new in self._renamed if equal(new, value)), without_decimals(value))

    def read(self, value: Any, *, sort: bool = False) -> Any:
        """A model's or a system's value, with amounts as numbers. With `sort`, equal sets become equal lists."""
        if self.fields and isinstance(value, dict):
            known = {key: field.read(value[key], sort=sort) for key, field in self.fields.items() if key in value}
            return known | {key: part for key, part in value.items() if key not in known}
        if isinstance(value, list):
            items = [self.item.read(item, sort=sort) for item in value] if self.item else value
            return sorted(items, key=to_json) if sort and self.is_set else items
        return as_amount(value) if self._is_amount else value

    def scalars_in(self, value: Any) -> Iterator[tuple[Parameter, Any]]:
        """Each plain value inside one of its own, with the part that it is a value of."""
        if self.fields and isinstance(value, dict):
            for key, field in self.fields.items():
                yield from field.scalars_in(value.get(key))
        elif self.item and isinstance(value, list):
            for item in value:
                yield from self.item.scalars_in(item)
        else:
            yield self, value

    def is_bad_date(self, value: Any) -> bool:
        return self.is_date and isinstance(value, str) and day_number(value) is None

    def problem_with(self, value: Any) -> str | None:
        """What is wrong with a plain value from outside, of the things that jsonschema leaves unchecked."""
        if number := as_number(value):
            if isinstance(value, float) and len(number.as_tuple().digits) > MAX_DIGITS:
                return f"has more than {MAX_DIGITS} digits"
            if self._steps and all(Fraction(number) % Fraction(step) for step in self._steps):
                return "does not fit its multipleOf"
        if self.is_bad_date(value):
            return "is not a date written as YYYY-MM-DD"
        first, last = self._dates.get("formatMinimum", value), self._dates.get("formatMaximum", value)
        if isinstance(value, str) and not first <= value <= last:
            return "is outside its formatMinimum and formatMaximum"
        return None

    def _parts(self, declared: Declared) -> tuple[dict[str, Parameter], Parameter | None]:
        """An object's fields, or a list's item."""

        def part(key: str, schema: object, required: bool) -> Parameter:
            name, argument = f"{self.name}.{key}", f"{self.argument}.{key}"
            try:
                return Parameter(name, {} if schema is True else schema, declared, required=required, argument=argument)
            except ValueError as error:
                raise ValueError(f"in {key}, {error}") from None

        shapes = [one for one in self.alternatives if one.get("properties") or isinstance(one.get("items"), dict)]
        if len(shapes) != 1:
            # With several shapes, a name would not say which one's part it means.
            if any(edge is FILLED or type(edge) is Length for edge in self.edges()):
                self.bands = []
            return {}, None
        if not (properties := shapes[0].get("properties")):
            return {}, part(ITEM, shapes[0]["items"], True)
        required = shapes[0].get("required", [*properties])
        return {key: part(key, schema, key in required) for key, schema in properties.items()}, None

    def _words(self, words: Words) -> tuple[list[str], dict[str, list[str]]]:
        """Those for the parameter, and those for each value of its argument, as that is shown."""
        if isinstance(words, list):
            return words, {}
        own = {_as_key(value): value for one in self.alternatives for value in listed_values(one) or ()}
        if unknown := words.keys() - own.keys():
            raise ValueError(f"it has `words` for {min(unknown)!r}, which is none of its listed values")
        return [], {shown(self.to_argument(own[key])): listed for key, listed in words.items()}

    def _pairs(self, renamed: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        if not renamed:
            return []
        lists = [listed_values(one) for one in self.alternatives]
        own = {_as_key(old): old for values in lists for old in values or ()}
        if None in lists:
            raise ValueError("only an enum or a boolean can have its `values` mapped")
        if own.keys() != renamed.keys():
            raise ValueError(f"its argument's `values` must map exactly {', '.join(own)}")
        if len({shown(new) for new in renamed.values()}) < len(renamed):
            raise ValueError("two of its values map to one, so the oracle could not be given a system's arguments")
        return [(old, renamed[text]) for text, old in own.items()]


def _as_key(value: Any) -> str:
    """As a domain file's mapping names a value."""
    return value if isinstance(value, str) else to_json(value)


def _without(schema: Any, keywords: Collection[str]) -> Any:
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key not in keywords}
    for key in kept.keys() & {"anyOf", "oneOf"}:
        kept[key] = [_without(member, keywords) for member in kept[key]]
    if "items" in kept:
        kept["items"] = _without(kept["items"], keywords)
    if "properties" in kept:
        kept["properties"] = {name: _without(field, keywords) for name, field in kept["properties"].items()}
    return kept

"""A domain, read from its file and checked, with every problem named by its line."""

import re
from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from harness import InputError, read_document, schema_problems
from harness.suites.language import codes_in
from harness.suites.oracle.bands import Schema
from harness.suites.oracle.constraint import Constraint
from harness.suites.oracle.parameter import Declared, Parameter, Words
from harness.suites.oracle.values import MISSING, as_amount, as_number, shown, value_at, without_decimals

Values = dict[str, Any]

RESERVED = ("oracle", "utterance", "final_value", "other_arguments")
"""Each argument has a verdict under its own name, and these are the names of the others."""

_PLAIN_KEYWORDS = {"type", "properties", "required", "additionalProperties", "title", "description", "$schema"}
_MAX_SCHEMA_PARTS = 100_000

Text = Annotated[str, Field(min_length=1)]
ScalarType = Literal["number", "string", "boolean"]


def _checkable(language: str) -> str:
    codes_in(language)
    return language


Language = Annotated[Text, AfterValidator(_checkable)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Argument(_Part):
    name: Text | None = None
    values: dict[str, Any] = {}


class Style(_Part):
    instruction: Text
    language: Language | None = None


class DomainFile(_Part):
    """docs/oracle.md describes each field."""

    name: Text
    description: Text
    reference_date: date
    language: Language = "English"
    parameters: dict[str, Any]
    thresholds: dict[str, list[Any]] = {}
    words: dict[str, Words] = {}
    constraints: list[Text] = []
    arguments: dict[str, Argument] = {}
    oracle: Text
    final_value: str = ""
    final_type: ScalarType | Annotated[dict[Text, ScalarType], Field(min_length=1)] = "number"
    styles: dict[str, Style] = Field(min_length=1)
    table: Text | None = None
    system_instructions: str = ""

    @field_validator("arguments", "styles", mode="before")
    @classmethod
    def _spell_out(cls, entries: Any, info: Any) -> Any:
        """Text alone is short for an argument's name, or a style's instruction."""
        key = "name" if info.field_name == "arguments" else "instruction"
        if not isinstance(entries, dict):
            return entries
        return {name: {key: entry} if isinstance(entry, str) else entry for name, entry in entries.items()}

    @field_validator("final_type", mode="before")
    @classmethod
    def _names_its_fields(cls, value: object) -> object:
        if value == "object":
            raise ValueError("give the type of each field, as in {amount: number, is_waived: boolean}.")
        return value

    @field_validator("reference_date", mode="before")
    @classmethod
    def _is_a_calendar_date(cls, value: object) -> object:
        # Pydantic would take a bare number as seconds since 1970.
        if not re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)):
            raise ValueError("write it as YYYY-MM-DD.")
        return value


class Domain:
    def __init__(self, path: Path) -> None:
        self.folder = path.parent
        document = read_document(path)
        self.place = document.place
        self.file = file = document.as_model(DomainFile)
        schema = self._checked_schema()
        names = list(schema["properties"])
        required = schema.get("required", names)
        self._check_names(names, required)
        self.parameters = [self._parameter(name, schema["properties"][name], name in required) for name in names]
        self._check_arguments()
        self._check_dotted_names()
        self.factors = [factor for one in self.parameters for factor in one.factors()]
        """What a draw chooses: each plain parameter, each field of an object, and each list's length and item."""
        self.constraints = [
            Constraint(text, self.place("constraints", index), self.parameters, file.reference_date)
            for index, text in enumerate(file.constraints)
        ]
        kinds = file.final_type.values() if isinstance(file.final_type, dict) else [file.final_type]
        self.has_numeric_truth = "number" in kinds
        self.languages = {name: codes_in(style.language or file.language) for name, style in file.styles.items()}
        self._schema = schema | {"properties": {one.name: one.schema for one in self.parameters}, "required": required}
        self.is_plain = schema.keys() <= _PLAIN_KEYWORDS and all(one.is_plain for one in self.parameters)
        """Whether values drawn from the bands always fit the schema."""
        self.arguments_schema = object_schema(
            {one.argument: one.argument_schema for one in self.parameters},
            [one.argument for one in self.parameters if one.required],
        )

    def error(self, cause: str, *keys: str | int) -> InputError:
        return InputError(f"{self.place(*keys)}: {cause}")

    def allows(self, drawn: Values) -> bool:
        return (self.is_plain or self.fits_schema(drawn)) and all(rule.holds(drawn) for rule in self.constraints)

    def fits_schema(self, values: Values) -> bool:
        return not schema_problems(self._schema, values)

    def problem_with(self, values: Values) -> str | None:
        """Why a set of parameters from outside is not in the domain."""
        if problems := schema_problems(self._schema, values):
            return problems[0].removeprefix("$: ")
        for part, value in self.scalars_in(values):
            if problem := part.problem_with(value):
                return f"{part.name}: {shown(value)} {problem}"
        broken = (rule for rule in self.constraints if not rule.holds(values))
        return next((f"it breaks the constraint {rule.text!r} ({rule.place})" for rule in broken), None)

    def scalars_in(self, values: Values) -> Iterator[tuple[Parameter, Any]]:
        for one in self.parameters:
            yield from one.scalars_in(values.get(one.name))

    def to_arguments(self, values: Values) -> Values:
        return {one.argument: one.to_argument(values[one.name]) for one in self.parameters if one.name in values}

    def to_parameters(self, arguments: Mapping[str, Any]) -> Values:
        """The way back, ignoring unknown names. Raises ValueError for an argument that is missing or mistyped."""
        known = {one: one.read(arguments[one.argument]) for one in self.parameters if one.argument in arguments}
        plain = {one.argument: without_decimals(value) for one, value in known.items()}
        if problems := schema_problems(self.arguments_schema, plain):
            raise ValueError(problems[0].removeprefix("$: "))
        return {one.name: one.from_argument(value) for one, value in known.items()}

    def read_final(self, value: Any) -> Any:
        """With amounts as numbers. Of an object, only the fields that final_type names."""
        kind = self.file.final_type
        if isinstance(kind, str):
            return _read_scalar(value, kind)
        if not isinstance(value, dict):
            return value
        return {name: _read_scalar(value[name], field) for name, field in kind.items() if name in value}

    def is_final(self, value: object) -> bool:
        kind = self.file.final_type
        if isinstance(kind, str):
            return _is_scalar(value, kind)
        return isinstance(value, dict) and all(_is_scalar(value.get(name, MISSING), kind[name]) for name in kind)

    @property
    def final_schema(self) -> Schema:
        kind = self.file.final_type
        return {"type": kind} if isinstance(kind, str) else object_schema({name: {"type": kind[name]} for name in kind})

    @property
    def final_kind(self) -> str:
        """For messages."""
        kind = self.file.final_type
        return kind if isinstance(kind, str) else f"set of fields ({', '.join(map(': '.join, kind.items()))})"

    def _checked_schema(self) -> Schema:
        try:
            schema: Schema = _inlined(self.file.parameters)
            schema_problems(schema, None)
        except ValueError as error:
            path = re.search(r"valid at \$(\S*):", str(error))
            keys = re.findall(r"[\w-]+", path[1]) if path else []
            raise self.error(f"{error}.", "parameters", *keys) from None
        if not schema.get("properties") or schema.get("type", "object") != "object":
            raise self.error("parameters is the JSON Schema of an object: list them under `properties`.", "parameters")
        return schema

    def _check_names(self, names: list[str], required: list[str]) -> None:
        for keys, mentioned in ((("arguments",), [*self.file.arguments]), (("parameters", "required"), required)):
            if unknown := [name for name in mentioned if name not in names]:
                raise self.error(f"{unknown[0]!r} is none of the parameters {', '.join(names)}.", *keys, unknown[0])
        for keys, declared in ((("parameters", "properties"), names), (("styles",), [*self.file.styles])):
            if bad := [name for name in declared if not re.fullmatch(r"[^\W_][\w-]*", name)]:
                raise self.error(f"the name {bad[0]!r} must be letters and digits, with - or _ inside.", *keys, bad[0])

    def _check_dotted_names(self) -> None:
        names = [part.name for one in self.parameters for part in one.with_parts()]
        for key, mentioned in (("thresholds", self.file.thresholds), ("words", self.file.words)):
            if unknown := [name for name in mentioned if name not in names]:
                raise self.error(f"{unknown[0]!r} is none of the parameters {', '.join(names)}.", key, unknown[0])

    def _parameter(self, name: str, schema: object, required: bool) -> Parameter:
        argument = self.file.arguments.get(name, Argument())
        declared = Declared(self.file.thresholds, self.file.words)
        try:
            return Parameter(
                name, schema, declared, required=required, argument=argument.name or name, renamed=argument.values
            )
        except ValueError as error:
            raise self.error(f"the parameter {name}: {error}.", "parameters", "properties", name) from None

    def _check_arguments(self) -> None:
        taken = set(RESERVED)
        for one in self.parameters:
            if one.argument in taken:
                cause = f"the argument name {one.argument!r} is taken. Give {one.name} another under `arguments`."
                raise self.error(cause, "arguments", one.name)
            taken.add(one.argument)


def _read_scalar(value: Any, kind: ScalarType) -> Any:
    return as_amount(value) if kind == "number" else value


def _is_scalar(value: object, kind: ScalarType) -> bool:
    return as_number(value) is not None if kind == "number" else isinstance(value, str if kind == "string" else bool)


def object_schema(properties: dict[str, Schema], required: list[str] | None = None) -> Schema:
    names = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": names, "additionalProperties": False}


def _inlined(root: Schema) -> Any:
    """The schema with each $ref written out, as pydantic's have them, so that a parameter's part stands alone."""
    budget = iter(range(_MAX_SCHEMA_PARTS))

    def inline(node: Any, within: tuple[str, ...]) -> Any:
        if next(budget, None) is None:
            raise ValueError(f"the schema has more than {_MAX_SCHEMA_PARTS:,} parts")
        if isinstance(node, list):
            return [inline(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        rest = {key: inline(item, within) for key, item in node.items() if key not in ("$ref", "$defs")}
        if (reference := node.get("$ref")) is None:
            return rest
        target = value_at({"#": root}, str(reference).replace("/", "."))
        if not isinstance(target, dict) or reference in within:
            raise ValueError(f"the $ref {reference} must name a part of this schema that does not hold itself")
        return inline(target, (*within, reference)) | rest

    return inline(root, ())

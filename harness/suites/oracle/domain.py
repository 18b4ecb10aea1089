"""A domain, read from its file and checked, with every problem named by its line."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness import InputError, read_document, schema_problems
from harness.suites.oracle.bands import Schema
from harness.suites.oracle.constraint import Constraint
from harness.suites.oracle.domain_file import Argument, DomainFile
from harness.suites.oracle.parameter import Parameter
from harness.suites.oracle.values import MISSING, as_amount, as_number, shown, value_at, without_decimals

Values = dict[str, Any]

RESERVED = ("oracle", "utterance", "final_value", "other_arguments")
"""Each argument has a verdict under its own name, and these are the names of the others."""

_PLAIN_KEYWORDS = {"type", "properties", "required", "additionalProperties", "title", "description", "$schema"}
_MAX_SCHEMA_PARTS = 100_000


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
        self.constraints = [
            Constraint(text, self.place("constraints", index), names) for index, text in enumerate(file.constraints)
        ]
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
        for one in self.parameters:
            if problem := one.problem_with(values.get(one.name)):
                return f"{one.name}: {shown(values[one.name])} {problem}"
        broken = (rule for rule in self.constraints if not rule.holds(values))
        return next((f"it breaks the constraint {rule.text!r} ({rule.place})" for rule in broken), None)

    def to_arguments(self, values: Values) -> Values:
        return {one.argument: one.to_argument(values[one.name]) for one in self.parameters if one.name in values}

    def to_parameters(self, arguments: Mapping[str, Any]) -> Values:
        """The way back, ignoring unknown names. Raises ValueError for an argument that is missing or mistyped."""
        known = {one: value for one in self.parameters if (value := one.read(arguments)) is not MISSING}
        plain = {one.argument: without_decimals(value) for one, value in known.items()}
        if problems := schema_problems(self.arguments_schema, plain):
            raise ValueError(problems[0].removeprefix("$: "))
        return {one.name: one.from_argument(value) for one, value in known.items()}

    def read_final(self, value: Any) -> Any:
        return as_amount(value) if self.file.final_type == "number" else value

    def is_final(self, value: object) -> bool:
        if self.file.final_type == "number":
            return as_number(value) is not None
        return isinstance(value, str if self.file.final_type == "string" else bool)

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
        mentions = {("arguments",): [*self.file.arguments], ("thresholds",): [*self.file.thresholds]}
        for keys, mentioned in [*mentions.items(), (("parameters", "required"), required)]:
            if unknown := [name for name in mentioned if name not in names]:
                raise self.error(f"{unknown[0]!r} is none of the parameters {', '.join(names)}.", *keys, unknown[0])
        for keys, declared in ((("parameters", "properties"), names), (("styles",), [*self.file.styles])):
            if bad := [name for name in declared if not re.fullmatch(r"[^\W_][\w-]*", name)]:
                raise self.error(f"the name {bad[0]!r} must be letters and digits, with - or _ inside.", *keys, bad[0])

    def _parameter(self, name: str, schema: object, required: bool) -> Parameter:
        argument = self.file.arguments.get(name, Argument())
        try:
            if not isinstance(schema, dict):
                raise ValueError("give it a type or an enum")
            return Parameter(
                name,
                schema,
                required=required,
                thresholds=self.file.thresholds.get(name, ()),
                argument=argument.name or name,
                renamed=argument.values,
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

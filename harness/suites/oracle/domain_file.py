"""What a domain file may hold. docs/oracle.md describes each field."""

import re
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

Text = Annotated[str, Field(min_length=1)]
FinalType = Literal["number", "string", "boolean"]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Argument(_Part):
    name: Text | None = None
    values: dict[str, Any] = {}


class Style(_Part):
    instruction: Text
    language: Text | None = None


class DomainFile(_Part):
    name: Text
    description: Text
    reference_date: date
    language: Text = "English"
    parameters: dict[str, Any]
    thresholds: dict[str, list[Any]] = {}
    constraints: list[Text] = []
    arguments: dict[str, Argument] = {}
    oracle: Text
    final_value: str = ""
    final_type: FinalType = "number"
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

    @field_validator("reference_date", mode="before")
    @classmethod
    def _is_a_calendar_date(cls, value: object) -> object:
        # Pydantic would take a bare number as seconds since 1970.
        if not re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)):
            raise ValueError("write it as YYYY-MM-DD.")
        return value

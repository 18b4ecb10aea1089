"""What `--set` can change."""

import re
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, field_validator

from harness import Backend


class Settings(BaseModel, frozen=True):
    items: Path | None = None
    """In place of the shipped items."""
    gates: bool = True
    matrix: Literal["contract", "wide"] = "contract"
    answers: str = "yes/no"
    """The words in which the model says yes and no."""
    validator: str | None = None
    """Takes the judge's place: FILE.py:FUNCTION, module:FUNCTION, a URL or cmd:COMMAND."""
    trust_code: bool = False
    """Also checks scripts that the engines would run in part."""
    max_tokens: int = Field(default=2048, ge=16)
    """For each script and record."""

    @field_validator("answers")
    @classmethod
    def _two_words(cls, value: str) -> str:
        words = [word.strip() for word in re.split("[/,]", value)]
        if len(words) != 2 or not all(words) or words[0].casefold() == words[1].casefold():
            raise ValueError("give two different words, yes first, such as oui/non")
        return "/".join(words)

    @field_validator("validator")
    @classmethod
    def _is_a_backend(cls, spec: str | None) -> str | None:
        if spec:
            Backend("validator", spec)
        return spec or None

    @cached_property
    def words(self) -> list[str]:
        return self.answers.split("/")

    @cached_property
    def own_validator(self) -> Backend | None:
        spec = self.validator
        return Backend("validator", spec, answered_by=f"the validator {spec}") if spec else None

"""How to reach services: from flags, then the environment, then `[tool.harness]` in pyproject.toml."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from harness.errors import HarnessError
from harness.live.dialects import DIALECTS
from harness.redaction import SECRET_NAME

DEFAULT = "default"
"""The endpoint that a call goes to unless it names another."""

S = TypeVar("S", bound=BaseModel)

_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "": 1}
_AMOUNT = r"(\d+(?:\.\d+)?) ?"


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if not re.fullmatch(rf"{_AMOUNT}|({_AMOUNT}(ms|s|sec|m|min|h) ?)+", text):
        raise ValueError("give a duration such as 90s, 10m or 1h30m")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(rf"{_AMOUNT}([a-z]*)", text))


Seconds = Annotated[float, BeforeValidator(_seconds)]


class EndpointSettings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, str_strip_whitespace=True
    )

    base_url: str | None = None
    model: str | None = None
    dialect: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_underscores(cls, values: object) -> object:
        return {name.replace("-", "_"): values[name] for name in values} if isinstance(values, dict) else values

    @field_validator("dialect")
    @classmethod
    def _is_known(cls, dialect: str | None) -> str | None:
        if dialect is not None and dialect.lower() not in DIALECTS:
            raise ValueError(f"choose one of {', '.join(DIALECTS)}")
        return dialect and dialect.lower()


class LiveSettings(EndpointSettings):
    timeout: Seconds = Field(default=120, gt=0)
    """How long a server may stay silent."""
    wait: Seconds = Field(default=0, ge=0)
    """How long to ride out an outage."""
    backoff: Seconds = Field(default=0.5, ge=0)
    """The pause before the first retry. It doubles each time."""
    rate: float | None = Field(default=None, gt=0)
    """Requests a second, for each endpoint."""
    stream: bool = True
    concurrency: int = Field(default=8, ge=1, le=10_000)
    endpoints: dict[str, EndpointSettings] = {}

    @field_validator("endpoints")
    @classmethod
    def _are_named(cls, endpoints: dict[str, EndpointSettings]) -> dict[str, EndpointSettings]:
        if DEFAULT in endpoints:
            raise ValueError("the default endpoint's settings go directly under [tool.harness]")
        return endpoints

    def endpoint_names(self) -> set[str]:
        """Those that pyproject.toml or the environment gives an address or a model."""
        found = (re.fullmatch(r"HARNESS_(\w+)_(BASE_URL|MODEL)", name) for name in os.environ)
        listed = {variable(name, "model"): name for name in self.endpoints}
        return {*self.endpoints, *(listed.get(variable(m[1], "model"), m[1].lower()) for m in found if m)}

    def endpoint(self, name: str) -> EndpointSettings:
        """What is set for this endpoint itself."""
        if name == DEFAULT:
            return self
        stated = self.endpoints.get(name, EndpointSettings()).model_dump()
        found = {field: variable(name, field) for field in stated if os.environ.get(variable(name, field), "").strip()}
        return _validated(EndpointSettings, stated | {field: os.environ[found[field]] for field in found}, found)


def variable(endpoint: str, field: str) -> str:
    """The environment variable of a setting, such as HARNESS_MODEL or HARNESS_JUDGE_MODEL."""
    middle = "" if endpoint == DEFAULT else re.sub(r"\W", "_", endpoint) + "_"
    return f"HARNESS_{middle}{field}".upper()


def load_settings(flags: Mapping[str, object]) -> LiveSettings:
    project_file, values = _project_settings()
    places = {field: f"{project_file}: [tool.harness] {field}" for field in values}
    for field in LiveSettings.model_fields:
        if flags.get(field) is not None:
            values[field], places[field] = flags[field], f"--{field.replace('_', '-')}"
        elif text := os.environ.get(variable(DEFAULT, field), "").strip():
            values[field], places[field] = text, variable(DEFAULT, field)
    return _validated(LiveSettings, values, places)


def _project_settings() -> tuple[Path | None, dict[str, Any]]:
    candidates = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if path is None:
        return None, {}
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {}).get("harness", {})
        return path, {name.replace("-", "_"): value for name, value in table.items()}
    except (ValueError, OSError, AttributeError) as error:
        raise HarnessError(f"Cannot read [tool.harness] in {path}: {error}") from error


def _validated(model: type[S], values: dict[str, Any], places: dict[str, str]) -> S:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        field, *inner = map(str, first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            known = (EndpointSettings if inner else model).model_fields
            cause = f"there is no such setting; the settings are {', '.join(known)}"
            if (name := [field, *inner][-1]) == "key" or SECRET_NAME.search(name):
                cause = "keys come only from the environment. Remove it, and set HARNESS_API_KEY"
        raise HarnessError(f"{'.'.join([places.get(field, field), *inner])}: {cause}.") from None

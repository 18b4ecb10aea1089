"""The rule engine, called directly, and the settings that name it. No truth comes from anywhere else."""

import itertools
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from harness import Backend, BackendFailed, BackendRefused, Context, InputError
from harness.suites.oracle.domain import Domain, Values
from harness.suites.oracle.values import MISSING, equal, shown, to_json, value_at

EXAMPLE = Path(__file__).parent / "example"
_TRIAL_INPUTS = 10


class Truth(NamedTuple):
    outcome: Literal["answered", "refused", "failed", "unstable"]
    value: Any = MISSING
    reason: str | None = None


class Oracle:
    def __init__(self, domain: Domain, override: str | None) -> None:
        self._domain = domain
        self._place = "--set oracle" if override else domain.place("oracle")
        self._backend = Backend(
            "oracle",
            override or domain.file.oracle,
            beside=None if override else domain.folder,
            decimals=True,
            declared_at=self._place,
        )

    async def ask(self, ctx: Context, parameters: Values) -> Truth:
        file = self._domain.file
        try:
            answer = await self._backend.ask(ctx, parameters)
        except BackendRefused as refusal:
            return Truth("refused", reason=str(refusal))
        except BackendFailed as failure:
            return Truth("failed", reason=str(failure))
        value = self._domain.read_final(value_at(answer, file.final_value))
        if self._domain.is_final(value):
            return Truth("answered", value)
        if error := isinstance(answer, dict) and answer.get("error"):
            return Truth("refused", reason=shown(error)[:300])
        where = f"at {file.final_value!r}" if file.final_value else "by itself, and final_value names no field"
        return Truth("failed", reason=f"its answer {to_json(answer)[:300]} has no {self._domain.final_kind} {where}")

    async def ask_twice(self, ctx: Context, parameters: Values) -> Truth:
        first = await self.ask(ctx, parameters)
        if first.outcome != "answered":
            return first
        with ctx.step("again"):
            second = await self.ask(ctx, parameters)
        if equal(first.value, second.value):
            return first
        then = f"{second.outcome}: {second.reason}" if second.reason else shown(second.value)
        return Truth("unstable", reason=f"it answered {shown(first.value)}, and then {then}")

    async def prove(self, ctx: Context, inputs: Iterable[Values]) -> None:
        """Stops the run, before a model is paid, if the oracle breaks on everything that it is first given."""
        reasons = []
        for parameters in itertools.islice(inputs, _TRIAL_INPUTS):
            truth = await self.ask(ctx, parameters)
            if truth.outcome != "failed":
                return
            reasons.append(f"Given {to_json(parameters)}: {truth.reason}")
        raise InputError(f"{self._place}: the oracle failed on every input tried ({len(reasons)}). {reasons[0]}")


class DomainSettings(BaseModel):
    """The settings that both suites have."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    domain: Path | None = Field(None, description="The domain file. By default, the car-insurance example.")
    oracle: str | None = Field(None, description="A function, URL or command in place of the domain's oracle.")

    @cached_property
    def loaded(self) -> Domain:
        return Domain(self.domain or EXAMPLE / "domain.yaml")

    @cached_property
    def rules(self) -> Oracle:
        return Oracle(self.loaded, self.oracle)

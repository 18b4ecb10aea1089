"""`oracle-eval`: grades a system against golden records, and tells misreading from miscalculation."""

from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from harness import Backend, Context, HarnessError, Suite
from harness.suites.oracle import summaries, systems
from harness.suites.oracle.golden import extractor_models, read_golden
from harness.suites.oracle.grading import NO_ANSWER, ArgumentCells, log_bands
from harness.suites.oracle.oracle import EXAMPLE, DomainSettings, Truth
from harness.suites.oracle.systems import Answer, NoAnswer
from harness.suites.oracle.values import MISSING, equal, shown

_MODELS = {"chat": systems.ask_for_json, "tool": systems.ask_for_tool_call}


class Settings(DomainSettings):
    golden: Path | None = Field(None, description="The golden records. By default, the example's.")
    system: str = Field("chat", description="chat, tool, or a function, URL or command.")
    arguments_at: str = Field("arguments", description="The dotted path of the arguments in a service's answer.")
    final_value_at: str = Field("final_value", description="The dotted path of the final value in it.")
    tolerance: Decimal = Field(Decimal(0), ge=0, description="How far a final value may be from the truth.")
    ask_oracle: bool = Field(True, description="Whether to give a system's own arguments to the oracle.")
    temperature: float = Field(0, ge=0, description="For chat and tool.")
    max_tokens: int = Field(512, ge=1, description="For chat and tool.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.domain and not self.golden:
            raise ValueError("a domain needs its records. Name them with --set golden=FILE")
        if self.system == "tool" and not self.ask_oracle:
            raise ValueError("with system=tool the oracle plays the tool, so ask_oracle must stay on")
        return self

    @property
    def records(self) -> Path:
        return self.golden or EXAMPLE / "golden.jsonl"

    @cached_property
    def backend(self) -> Backend | None:
        if self.system in _MODELS:
            return None
        return Backend(systems.SYSTEM, self.system, decimals=True, declared_at="--set system (or chat, or tool)")


def cases(settings: Settings) -> Iterator[dict[str, Any]]:
    settings.rules, settings.backend  # noqa: B018 (a malformed one is named before the run starts)
    return read_golden(settings.records, settings.loaded)


suite = Suite("oracle-eval", cases=cases, settings=Settings, summary=summaries.EVALUATE)


async def set_up(ctx: Context) -> None:
    settings: Settings = ctx.settings
    log_bands(ctx, settings.loaded)
    for model in extractor_models(settings.records):
        ctx.score("filtered the records", 1, model=model)
    if settings.ask_oracle:
        await settings.rules.prove(ctx, (case["parameters"] for case in cases(settings)))


@suite.case
async def evaluate(ctx: Context, case: dict[str, Any]) -> None:
    settings: Settings = ctx.settings
    domain, truth = settings.loaded, case["final_value"]
    cells = ArgumentCells(ctx, domain, case["parameters"])
    truths = _final_cells(truth, truth)
    for name, expected in truths.items():
        ctx.plan(name, expected=shown(expected))
    await ctx.shared("set-up", set_up)

    try:
        answer = await _ask_system(ctx, case["utterance"])
    except NoAnswer as reason:
        cells.fail()
        for name, expected in truths.items():
            ctx.verdict(name, expected=shown(expected), actual=NO_ANSWER, decided_by="no answer", message=str(reason))
        return

    read_right = cells.fill(answer.arguments)
    known = {one.argument for one in domain.parameters}
    if others := {name: value for name, value in answer.arguments.items() if name not in known}:
        read_right = ctx.verdict("other_arguments", expected={}, actual=shown(others), decided_by="extraction")

    value, fault, message = domain.read_final(answer.final_value), None, None
    if not (read_right and equal(truth, value, settings.tolerance)):
        own = await _truth_for(ctx, cells.expected if read_right else answer.arguments)
        if settings.system == "tool":
            if read_right and own.outcome != "answered":
                raise HarnessError(f"The oracle, as the tool, has no answer for the right arguments: {own.reason}")
            value = own.value
        fault, message = _fault(read_right, truth, value, own, settings.tolerance)
    for name, actual in _final_cells(truth, value).items():
        passed = equal(truths[name], actual, settings.tolerance)
        # The whole value carries the case's fault even when it passes, as after a misreading within one band.
        blame = {"decided_by": fault, "message": message} if name == "final_value" or not passed else {}
        ctx.verdict(name, expected=shown(truths[name]), actual=shown(actual), passed=passed, **blame)


def _final_cells(truth: Any, value: Any) -> dict[str, Any]:
    """By the name of its verdict: the whole of `value`, and each field if the truth is an object."""
    given = value if isinstance(value, dict) else {}
    fields = truth if isinstance(truth, dict) else ()
    return {"final_value": value} | {f"final_value.{name}": given.get(name, MISSING) for name in fields}


async def _ask_system(ctx: Context, utterance: str) -> Answer:
    settings: Settings = ctx.settings
    with ctx.step("system"):
        if settings.backend:
            return await systems.ask_backend(ctx, settings.backend, utterance)
        return await _MODELS[settings.system](ctx, settings.loaded, utterance)


async def _truth_for(ctx: Context, arguments: dict[str, Any]) -> Truth:
    settings: Settings = ctx.settings
    if not settings.ask_oracle:
        return Truth("refused", reason="ask_oracle is off")
    try:
        parameters = settings.loaded.to_parameters(arguments)
    except ValueError as error:
        return Truth("refused", reason=str(error))
    with ctx.step("oracle"):
        return await settings.rules.ask(ctx, parameters)


def _fault(
    read_right: bool, truth: object, value: object, own: Truth, tolerance: Decimal
) -> tuple[str | None, str | None]:
    """What went wrong, and the evidence. `own` is the oracle's answer to the system's own arguments."""
    if read_right and equal(truth, value, tolerance):
        return None, None
    if own.outcome != "answered":
        return "calculation" if read_right else "extraction", f"Its own arguments have no truth: {own.reason}"
    evidence = f"For its own arguments the oracle gives {shown(own.value)}."
    if equal(own.value, value, tolerance):
        # With the right arguments, the system and today's rules agree: it is the record that is out of date.
        return "stale truth" if read_right else "extraction", evidence
    return "calculation" if read_right else "both", evidence

"""`oracle-inject`: pairs utterances that hide known parameters with the oracle's answer for those parameters."""

import itertools
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from harness import Context, InputError, Suite
from harness.suites.oracle import drawing, summaries
from harness.suites.oracle.extraction import Extractor
from harness.suites.oracle.golden import duplicate_keys, record_line, trace_id
from harness.suites.oracle.grading import ArgumentCells, log_bands, scalars
from harness.suites.oracle.oracle import DomainSettings
from harness.suites.oracle.table import read_table
from harness.suites.oracle.utterance import Utterance
from harness.suites.oracle.values import shown, to_json

Method = Literal["table", "boundary", "pairwise", "random"]

MAX_COUNT = 5_000_000


class Settings(DomainSettings):
    draw: list[Method] = Field([], description="Where parameter sets come from. By default, everywhere.")
    table: Path | None = Field(None, description="Your own parameter sets. Without `draw`, only these are used.")
    count: int = Field(20, ge=0, le=MAX_COUNT, description="How many random sets.")
    draw_seed: int = Field(0, description="Changes the sets, where --seed changes only their wording.")
    styles: list[str] = Field([], description="Which of the domain's styles to use. By default, all.")
    attempts: int = Field(3, ge=1, description="Utterances tried before a case is quarantined.")
    recheck: float = Field(0.1, ge=0, le=1, description="The share of cases for which the oracle is asked twice.")
    audits: int = Field(20, ge=0, description="For how many cases of each style guessing and style are measured.")
    temperature: float = Field(0.7, ge=0, description="The generator's.")
    max_tokens: int = Field(512, ge=1, description="For each reply of the generator and the extractor.")

    @cached_property
    def _used_styles(self) -> list[str]:
        known = list(self.loaded.file.styles)
        if unknown := set(self.styles) - set(known):
            raise InputError(f"The setting styles: {min(unknown)!r} is none of {', '.join(known)}.")
        return [style for style in known if style in self.styles] or known

    @cached_property
    def _pairwise(self) -> list[drawing.Styled]:
        return drawing.Covering(self.loaded, self._used_styles, self.draw_seed).sets()

    def sets(self) -> Iterator[drawing.Styled]:
        domain, styles = self.loaded, self._used_styles
        table = self.table or (domain.folder / domain.file.table if domain.file.table else None)
        methods = set(self.draw or (["table"] if self.table else ["table", "boundary", "pairwise", "random"]))
        if "table" in self.draw and table is None:
            raise InputError("The setting draw asks for a table. Name one with --set table=FILE.")
        if methods != {"table"}:
            drawing.check_drawable(domain)
        if "table" in methods and table:
            for values, style in read_table(table, domain):
                if style is None or style in styles:
                    yield values, style or styles[drawing.drawn(to_json(values)) % len(styles)]
        if "boundary" in methods:
            yield from drawing.boundary_sets(domain, styles, self.draw_seed)
        if "pairwise" in methods:
            yield from self._pairwise
        if "random" in methods:
            yield from drawing.random_sets(domain, styles, self.draw_seed, self.count)


def cases(settings: Settings) -> Iterator[dict[str, Any]]:
    settings.rules  # noqa: B018 (a malformed oracle is named before the run starts)
    seen: Counter[str] = Counter()
    for case in drawing.with_trace_ids(settings.loaded, settings.sets()):
        seen[case["style"]] += 1
        yield case | {"is_audited": seen[case["style"]] <= settings.audits}


suite = Suite("oracle-inject", cases=cases, settings=Settings, summary=summaries.INJECT, exports=summaries.EXPORTS)


async def set_up(ctx: Context) -> Extractor:
    """Proves the oracle, and logs the size of the parameter space for the coverage view."""
    settings: Settings = ctx.settings
    await settings.rules.prove(ctx, (values for values, _ in settings.sets()))
    log_bands(ctx, settings.loaded)
    drawable = sorted(scalars(settings.loaded), key=lambda one: one.argument)
    for one in drawable:
        ctx.score("possible values", sum(len(band.positions) for band in one.bands), of=one.argument)
    for first, second in itertools.combinations(drawable, 2):
        pairs = drawing.possible_pairs(settings.loaded, first, second)
        ctx.score("possible pairs of bands", pairs, of=f"{first.argument} x {second.argument}")
    return Extractor(ctx, settings.loaded)


@suite.case
async def inject(ctx: Context, case: dict[str, Any]) -> None:
    settings: Settings = ctx.settings
    parameters = case["parameters"]
    ctx.plan("oracle", expected="an answer")
    ctx.plan("utterance", expected="faithful")
    cells = ArgumentCells(ctx, settings.loaded, parameters)
    extractor = await ctx.shared("set-up", set_up)

    is_sampled = drawing.drawn("recheck", ctx.case_id) % 10**6 < settings.recheck * 10**6
    with ctx.step("oracle"):
        truth = await (settings.rules.ask_twice if is_sampled else settings.rules.ask)(ctx, parameters)
    answered = truth.outcome == "answered"
    actual = shown(truth.value) if answered else truth.outcome
    ctx.verdict("oracle", expected="an answer", actual=actual, passed=answered, message=truth.reason)

    # Written whatever the oracle said, so that a change of rules never changes which model calls are made.
    utterance = Utterance(ctx, settings.loaded, extractor, cells, case["style"])
    await utterance.write()
    if case["is_audited"]:
        await utterance.audit()
    utterance.refuse_if_it_holds(truth.value)

    reading, rejection = utterance.reading, utterance.rejection
    ctx.score("attempts", utterance.attempts)
    if reading:
        cells.fill(reading.arguments)
    ctx.verdict(
        "utterance",
        expected="faithful",
        actual="quarantined" if rejection else "faithful",
        decided_by=rejection.by if rejection else None,
        message=rejection.reason if rejection else None,
    )
    if rejection:
        held = {"test_trace_id": trace_id(ctx), "utterance": rejection.output, "arguments": cells.expected}
        ctx.artifact("quarantine.jsonl", to_json(held | {"reason": rejection.reason}))
    elif answered and reading:
        line = record_line(ctx, reading.text, cells.expected, truth.value)
        ctx.artifact("golden.jsonl", line, **duplicate_keys(reading.text, cells.expected))

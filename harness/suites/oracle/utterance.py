"""Has a model hide the arguments in an utterance, and keeps it only if it can be shown to state them."""

import contextlib
import re
from dataclasses import dataclass, field
from typing import Any

from harness import Context, Exhausted, Rejected
from harness.suites.language import other_language
from harness.suites.oracle import wording
from harness.suites.oracle.domain import Domain
from harness.suites.oracle.drawing import drawn
from harness.suites.oracle.extraction import EXTRACTOR, Extractor, Reading, Unsupported
from harness.suites.oracle.grading import ArgumentCells
from harness.suites.oracle.parameter import Parameter
from harness.suites.oracle.values import MISSING, as_number, shown

_UNWRITABLE = re.compile("[\0\ud800-\udfff]")


@dataclass
class Utterance:
    """The tries at one case's utterance. No model is told the truth."""

    ctx: Context
    domain: Domain
    extractor: Extractor
    cells: ArgumentCells
    style: str
    attempts: int = 0
    reading: Reading | None = None
    """What the extractor made of the last try that reached it."""
    rejection: Rejected | None = None
    """Why it is quarantined."""
    missed: dict[Parameter, list[str]] = field(default_factory=dict)
    """What the last try did not get across, and any words that the domain wants for it."""

    async def write(self) -> None:
        try:
            await self.ctx.regenerate(self._attempt, attempts=self.ctx.settings.attempts)
        except Exhausted as exhausted:
            self.rejection = exhausted

    def refuse_if_it_holds(self, truth: Any) -> None:
        """There is no further try, since a change of rules must not change which model calls are made."""
        if self.rejection or self.reading is None:
            return
        for part in truth.values() if isinstance(truth, dict) else [truth]:
            if _gives_away(self.reading, part):
                self.rejection = Rejected(f"it holds the answer, {shown(part)}", output=self.reading.text, by="leak")

    async def audit(self) -> None:
        """Measures the checks and the generator. It changes no outcome."""
        if (reading := self.reading) is None:
            return
        stated = [claim for claim in reading.claims if not self.rejection or reading.is_plain(claim)]
        with contextlib.suppress(Rejected):  # An invalid reply measures nothing.
            if stated := list(filter(reading.stands_alone, stated)):
                await self.extractor.probe(self.ctx, reading, stated[drawn("probe", self.ctx.case_id) % len(stated)])
        with contextlib.suppress(Rejected), self.ctx.step("style"):
            if not self.rejection:
                await self._judge_style(reading.text)

    async def _attempt(self, rejection: Rejected | None) -> None:
        self.attempts += 1
        text = await self._generate(rejection)
        self.missed = {}
        self._check_wording(text)
        self._check_for_needed_words(text)
        with self.ctx.step("extract"):
            self.reading = reading = await self.extractor.read(self.ctx, text)
            if differences := self.cells.differences(reading.arguments):
                self.missed = {one: one.words_for(value) for one, value in self.cells.cells if one in differences}
                raise Rejected("; ".join(differences.values()), output=text, by="extraction")
            self._check_for_a_price(reading)
            try:
                await self.extractor.check_quotations(self.ctx, reading)
            except Unsupported as unsupported:
                self.missed = {unsupported.claim.parameter: unsupported.claim.needed_words}
                raise

    async def _generate(self, rejection: Rejected | None) -> str:
        ctx, file, cells = self.ctx, self.domain.file, self.cells.cells
        prompt = ctx.prompt(
            "oracle/generate",
            domain=file,
            language=file.styles[self.style].language or file.language,
            instruction=file.styles[self.style].instruction,
            facts=[(one, shown(value)) for one, value in cells if _is_a_fact(one, value)],
            unsaid=[one for one, value in cells if value is MISSING],
            rejection=rejection,
            missed=self.missed,
        )
        with ctx.step("generate"):
            reply = await ctx.chat(
                prompt,
                schema=ctx.schema("oracle-utterance"),
                temperature=ctx.settings.temperature,
                max_tokens=ctx.settings.max_tokens,
            )
        return str(reply.data["utterance"]).strip()

    def _check_wording(self, text: str) -> None:
        if not text or _UNWRITABLE.search(text):
            raise Rejected("it is blank, or holds a broken character", by="wording")
        # No person writes customer_age, and a system would find it too easy.
        for one, _ in self.cells.cells:
            if "_" in (name := one.argument.rpartition(".")[2]) and name in text:
                raise Rejected(f"it copies the field name {name}", output=text, by="wording")
        if language := other_language(text, self.domain.languages[self.style]):
            raise Rejected(f"it is written in {language}", output=text, by="language")

    def _check_for_needed_words(self, text: str) -> None:
        """No quotation could pass without them, so the extractor need not be paid."""
        for one, value in self.cells.cells:
            words = [] if value is MISSING else one.words_for(value)
            if words and not any(wording.holds(text, word) for word in words):
                self.missed[one] = words
        if self.missed:
            lacks = (f"{one.argument} needs one of {', '.join(words)}" for one, words in self.missed.items())
            raise Rejected("; ".join(lacks), output=text, by="words")

    def _check_for_a_price(self, reading: Reading) -> None:
        """The generator is not told the truth, so an answer that it lets slip is one that it made up."""
        if self.domain.has_numeric_truth and (amount := wording.amount_of_money(reading.text, reading.numbers_used())):
            reason = f"it names an amount of money, {amount}, that is no argument and may be taken for the answer"
            raise Rejected(reason, output=reading.text, by="leak")

    async def _judge_style(self, text: str) -> None:
        instruction = self.domain.file.styles[self.style].instruction
        prompt = self.ctx.prompt("oracle/style", instruction=instruction, utterance=text)
        reply = await self.ctx.chat(prompt, choices=["yes", "no"], endpoint=EXTRACTOR, temperature=0, max_tokens=16)
        self.ctx.score("in style", reply.text == "yes")
        self.ctx.score("words", len(text.split()))


def _is_a_fact(one: Parameter, value: Any) -> bool:
    """An object is told field by field."""
    return value is not MISSING and not (one.fields and value)


def _gives_away(reading: Reading, truth: Any) -> bool:
    """Not if the same number or words state an argument. A yes or a no cannot be seen in words."""
    if (number := as_number(truth)) is not None:
        return abs(number) in wording.numbers(reading.text) and abs(number) not in reading.numbers_used()
    is_said = isinstance(truth, str) and len(truth) > 1 and wording.holds(reading.text, truth)
    return is_said and not any(wording.holds(shown(claim.value), truth) for claim in reading.claims)

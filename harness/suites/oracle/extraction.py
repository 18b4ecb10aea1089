"""A model reads the arguments back from an utterance. It is not told them, and each one needs a quotation."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from harness import Context, Exhausted, Rejected
from harness.suites.oracle import wording
from harness.suites.oracle.bands import Schema, alternatives
from harness.suites.oracle.domain import Domain, Values, object_schema
from harness.suites.oracle.parameter import Parameter
from harness.suites.oracle.values import as_number, equal, shown

EXTRACTOR = "extractor"
NOT_STATED = "not stated"
"""Without this way out, a forced guess would confirm half of the utterances that omit a yes or no."""

_ATTEMPTS = 2

# A small model copies the form of earlier turns far better than it follows a description of it.
_EXAMPLES = {
    "Fields:\n"
    "- nights: the number of nights\n"
    "- room_type: the kind of room (Single, Double)\n"
    "- has_breakfast: whether breakfast is wanted (true, false)\n"
    "Message: A double room for 3 nights, without breakfast. How much?": {
        "nights": {"value": 3, "quote": "3 nights"},
        "room_type": {"value": "Double", "quote": "double room"},
        "has_breakfast": {"value": False, "quote": "without breakfast"},
    },
    "Fields:\n"
    "- has_pet: whether a pet comes along (true, false)\n"
    "- seat: the class of seat (Economy, First)\n"
    "- bags: the number of bags\n"
    "Message: taking my dog with me and 2 bags, whats the fare": {
        "has_pet": {"value": True, "quote": "taking my dog"},
        "seat": NOT_STATED,
        "bags": {"value": 2, "quote": "2 bags"},
    },
}


class Claim(NamedTuple):
    """The extractor's word that a quotation states a value: a scalar, or an empty list or object."""

    parameter: Parameter
    value: Any
    quote: str

    @property
    def needed_words(self) -> list[str]:
        return self.parameter.words_for(self.value)

    def is_spelled_out(self, text: str) -> bool:
        """Whether code can see the value in the quotation, with no trust in a model's judgement."""
        one = self.parameter
        if names := self.needed_words:
            return self._names_only(names, text)
        if isinstance(self.value, bool):
            return wording.holds(self.quote, one.name.rpartition(".")[2])
        if (number := as_number(self.value)) is not None:
            return number in wording.numbers(self.quote)
        return self._names_only(one.names_of(self.value), text)

    def _names_only(self, names: list[str], text: str) -> bool:
        """Not so for "Basic or Premium?". A name within this value's own, as Plus is in Premium Plus, is no other."""
        one = self.parameter
        # Of the name "premium cover" a model may quote only "premium".
        said = (name for name in names if wording.holds(text, name))
        found = [name for name in said if wording.holds(self.quote, name) or wording.holds(name, self.quote)]
        others = (name for value in one.choices if value != self.value for name in one.names_of(value))
        rivals = (name for name in others if wording.holds(self.quote, name))
        return bool(found) and all(any(wording.holds(own, rival) for own in found) for rival in rivals)


class Reading(NamedTuple):
    text: str
    arguments: Values
    claims: list[Claim]

    def numbers_used(self) -> set[Decimal]:
        """The numbers in the text that state an argument, as 1900 (grams) may state 1.9."""
        used: set[Decimal] = set()
        for claim in self.claims:
            quoted, number = wording.numbers(claim.quote), as_number(claim.value)
            if number is not None and number in quoted:
                used.add(number)
            elif number is not None:
                used.update(quoted)
            elif isinstance(claim.value, str):
                used.update(wording.numbers(claim.value))
        return used

    def stands_alone(self, claim: Claim) -> bool:
        """Whether its quotation can be cut out with the other arguments left in."""
        return not any(other is not claim and wording.holds(claim.quote, other.quote) for other in self.claims)

    def is_plain(self, claim: Claim) -> bool:
        """Whether it is spelled out by words that are really there, and by a number that states nothing else."""
        if not (wording.holds(self.text, claim.quote) and claim.is_spelled_out(self.text)):
            return False
        if (number := as_number(claim.value)) is None:
            return True
        alike = sum(as_number(other.value) == number for other in self.claims)
        return alike == 1 or alike <= wording.numbers(self.text).count(number)


class Unsupported(Rejected):
    """An argument was read right, but may have been guessed."""

    def __init__(self, reading: Reading, claim: Claim, cause: str) -> None:
        reason = f"{claim.parameter.argument} reads as {shown(claim.value)}, but its quotation {claim.quote!r} {cause}"
        super().__init__(reason, output=reading.text, by="quotation")
        self.claim = claim


class Extractor:
    def __init__(self, ctx: Context, domain: Domain) -> None:
        self._parameters = {one.argument: one for one in domain.parameters}
        self._schema = _quoted_fields(self._parameters)
        given = {"domain": domain.file, "parameters": domain.parameters, "not_stated": NOT_STATED}
        self._fields = ctx.prompt("oracle/extract_fields", **given).rstrip()
        self._turns = [{"role": "system", "content": ctx.prompt("oracle/extract", **given)}]
        for asked, answer in _EXAMPLES.items():
            self._turns += [{"role": "user", "content": asked}, {"role": "assistant", "content": json.dumps(answer)}]

    async def read(self, ctx: Context, text: str) -> Reading:
        """Raises Rejected if the model gives no valid reply."""
        messages = [*self._turns, {"role": "user", "content": f"{self._fields}\nMessage: {text}"}]
        options = {"schema": self._schema, "temperature": 0, "max_tokens": ctx.settings.max_tokens}
        try:
            reply = await ctx.regenerate(
                lambda _: ctx.chat(messages, endpoint=EXTRACTOR, **options), attempts=_ATTEMPTS
            )
        except Exhausted as exhausted:
            reason = f"the extractor gave no reading. {exhausted.rejections[-1].reason}"
            raise Rejected(reason, output=text, by="extractor") from None
        claims: list[Claim] = []
        return Reading(text, _unquoted_fields(self._parameters, reply.data, claims), claims)

    async def check_quotations(self, ctx: Context, reading: Reading) -> None:
        """Raises Unsupported. A quotation that does not spell its value out must be what the value depends on."""
        doubted = [claim for claim in reading.claims if not reading.is_plain(claim)]
        for claim in doubted:
            if not wording.holds(reading.text, claim.quote):
                raise Unsupported(reading, claim, "is not in the utterance")
            if claim.needed_words:
                raise Unsupported(reading, claim, f"should name it alone, with one of {', '.join(claim.needed_words)}")
            if not reading.stands_alone(claim):
                raise Unsupported(reading, claim, "does not spell that out, and holds another argument's")
        for claim in reading.claims:
            # A model takes "does that include a dashcam?" for a yes.
            if isinstance(claim.value, bool) and wording.only_asks(reading.text, claim.quote):
                raise Unsupported(reading, claim, "is part of a question, which may say neither yes nor no")
        if doubted:
            await self._read_without(ctx, reading, doubted)

    async def _read_without(self, ctx: Context, reading: Reading, doubted: list[Claim]) -> None:
        with ctx.step("without-quotations"):
            again = await self.read(ctx, wording.without(reading.text, [claim.quote for claim in doubted]))
        for claim in doubted:
            if any(_is_guess(again, other, claim) for other in again.claims if other.parameter is claim.parameter):
                raise Unsupported(reading, claim, "is not the source: the extractor gives a value without it too")

    async def probe(self, ctx: Context, reading: Reading, claim: Claim) -> None:
        """Leaves one argument out of an utterance, and scores whether the extractor gives it all the same."""
        one = claim.parameter
        with ctx.step("left-out"):
            again = await self.read(ctx, wording.without(reading.text, [claim.quote, *claim.needed_words]))
        before = sum(other.parameter is one for other in reading.claims)
        given = [other for other in again.claims if other.parameter is one]
        guessed = len(given) >= before
        is_quoted = guessed and all(wording.holds(again.text, other.quote) for other in given)
        ctx.score("guessed", guessed, of=one.argument, with_real_quotation=is_quoted)


def _is_guess(again: Reading, other: Claim, doubted: Claim) -> bool:
    """Another value that the text spells out, such as a brother's age, is a misreading and no guess."""
    return equal(other.value, doubted.value) or not again.is_plain(other)


def _quoted_fields(fields: dict[str, Parameter]) -> Schema:
    return object_schema({key: {"anyOf": [_quoted(one), {"enum": [NOT_STATED]}]} for key, one in fields.items()})


def _quoted(one: Parameter) -> Schema:
    """The value comes first: asked for a quotation first, a small model writes the value there."""
    kinds = list(_kinds_of_value(one))
    return object_schema({"value": kinds[0] if len(kinds) == 1 else {"anyOf": kinds}, "quote": {"type": "string"}})


def _kinds_of_value(one: Parameter) -> Iterator[Schema]:
    for kind in alternatives(one.argument_schema):
        if one.fields and kind.get("properties"):
            yield _quoted_fields(one.fields)
        elif one.item and "items" in kind:
            yield {"type": "array", "items": _quoted(one.item)}
        else:
            yield {keyword: value for keyword, value in kind.items() if keyword != "description"}


def _unquoted_fields(fields: dict[str, Parameter], said: Values, claims: list[Claim]) -> Values:
    return {key: _unquoted(one, said[key], claims) for key, one in fields.items() if said[key] != NOT_STATED}


def _unquoted(one: Parameter, said: Values, claims: list[Claim]) -> Any:
    """The plain value. Each scalar in it adds its claim to `claims`."""
    value, before = said["value"], len(claims)
    if one.fields and isinstance(value, dict):
        value = _unquoted_fields(one.fields, value, claims)
    elif one.item and isinstance(value, list):
        value = [_unquoted(one.item, item, claims) for item in value]
    if len(claims) == before:
        claims.append(Claim(one, value, said["quote"]))
    return value

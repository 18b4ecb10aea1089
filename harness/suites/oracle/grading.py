"""A verdict for each argument. Both suites grade a reading of an utterance in this way."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from harness import Context
from harness.suites.oracle.domain import Domain, Values
from harness.suites.oracle.parameter import Parameter
from harness.suites.oracle.values import MISSING, equal, shown

NO_ANSWER = "(no answer)"


def with_fields(parameters: Iterable[Parameter], arguments: Mapping[str, Any]) -> Iterator[tuple[Parameter, Any]]:
    """Each parameter with its argument's value, and after an object each of its fields."""
    for one in parameters:
        value = arguments.get(one.argument, MISSING)
        yield one, value
        if one.fields:
            inner = value if isinstance(value, dict) else {}
            yield from with_fields(one.fields.values(), {f"{one.argument}.{key}": inner[key] for key in inner})


class ArgumentCells:
    """Announced on creation, so that a case that ends early still counts in every table."""

    def __init__(self, ctx: Context, domain: Domain, parameters: Values) -> None:
        self._ctx = ctx
        self._parameters = domain.parameters
        self.expected = domain.to_arguments(parameters)
        self.cells = list(with_fields(self._parameters, self.expected))
        self._shown = [shown(expected) for _, expected in self.cells]
        for (one, _), expected in zip(self.cells, self._shown, strict=True):
            ctx.plan(one.argument, expected=expected)

    def differences(self, read: Mapping[str, Any]) -> dict[Parameter, str]:
        """What each misread argument was read as."""
        return {
            one: f"{one.argument} reads as {shown(one.read(actual))}, not {shown(expected)}"
            for (one, expected), (_, actual) in zip(self.cells, with_fields(self._parameters, read), strict=True)
            if not equal(one.read(expected, sort=True), one.read(actual, sort=True))
        }

    def fill(self, read: Mapping[str, Any]) -> bool:
        """Returns whether every argument is right."""
        wrong = self.differences(read)
        for (one, value), expected in zip(with_fields(self._parameters, read), self._shown, strict=True):
            fault = "extraction" if one in wrong else None
            actual = shown(one.read(value))
            self._ctx.verdict(one.argument, expected=expected, actual=actual, passed=not fault, decided_by=fault)
        return not wrong

    def fail(self) -> None:
        """With no answer no argument is right, not even one that should be missing."""
        for (one, _), expected in zip(self.cells, self._shown, strict=True):
            self._ctx.verdict(one.argument, expected=expected, actual=NO_ANSWER, decided_by="no answer")


def scalars(domain: Domain) -> list[Parameter]:
    """The graded parameters and fields whose bands hold their values, and not lengths or other fields."""
    graded = (one for one, _ in with_fields(domain.parameters, {}))
    return [one for one in graded if one.bands and not (one.fields or one.item)]


def log_bands(ctx: Context, domain: Domain) -> None:
    """Lets SQL group a range's values. As a dimension of each verdict, bands would scatter the matrix."""
    for one in scalars(domain):
        for band in one.bands:
            if len(band.positions) > 1:
                low, high = map(shown, band.edges())
                ctx.score("values in band", len(band.positions), of=one.argument, low=low, high=high)

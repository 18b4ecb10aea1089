"""A verdict for each argument. Both suites grade a reading of an utterance in this way."""

from collections.abc import Mapping
from typing import Any

from harness import Context
from harness.suites.oracle.domain import Domain, Values
from harness.suites.oracle.values import MISSING, equal, shown

NO_ANSWER = "(no answer)"


class ArgumentCells:
    """Announced on creation, so that a case that ends early still counts in every table."""

    def __init__(self, ctx: Context, domain: Domain, parameters: Values) -> None:
        self._ctx = ctx
        self.expected = domain.to_arguments(parameters)
        self._cells = [(one, self.expected.get(one.argument, MISSING)) for one in domain.parameters]
        for one, expected in self._cells:
            ctx.plan(one.argument, expected=shown(expected))

    def differences(self, read: Mapping[str, Any]) -> dict[str, str]:
        """By the name of each argument that was misread."""
        return {
            one.argument: f"{one.argument} reads as {shown(one.read(read))}, not {shown(expected)}"
            for one, expected in self._cells
            if not equal(expected, one.read(read))
        }

    def fill(self, read: Mapping[str, Any]) -> bool:
        """Returns whether every argument is right."""
        wrong = self.differences(read)
        for one, expected in self._cells:
            fault = "extraction" if one.argument in wrong else None
            actual = shown(one.read(read))
            self._ctx.verdict(one.argument, expected=shown(expected), actual=actual, passed=not fault, decided_by=fault)
        return not wrong

    def fail(self) -> None:
        """With no answer no argument is right, not even one that should be missing."""
        for one, expected in self._cells:
            self._ctx.verdict(one.argument, expected=shown(expected), actual=NO_ANSWER, decided_by="no answer")


def log_bands(ctx: Context, domain: Domain) -> None:
    """Lets SQL group a range's values. As a dimension of each verdict, bands would scatter the matrix."""
    for one in domain.parameters:
        for band in one.bands:
            if len(band.positions) > 1:
                low, high = map(shown, band.edges())
                ctx.score("values in band", len(band.positions), of=one.argument, low=low, high=high)

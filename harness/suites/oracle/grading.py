"""A verdict for each argument. Both suites grade a reading of an utterance in this way."""

from collections.abc import Mapping
from typing import Any

from harness import Context
from harness.suites.oracle.domain import Domain, Values
from harness.suites.oracle.values import MISSING, equal, shown


class ArgumentCells:
    """Announced on creation, so that a case that ends early still counts in every table."""

    def __init__(self, ctx: Context, domain: Domain, parameters: Values, style: str) -> None:
        self._ctx = ctx
        self.expected = domain.to_arguments(parameters)
        self._cells = [
            (one, self.expected.get(one.argument, MISSING), {"style": style, **one.band(parameters.get(one.name))})
            for one in domain.parameters
        ]
        for one, expected, dimensions in self._cells:
            ctx.plan(one.argument, expected=shown(expected), **dimensions)

    def differences(self, read: Mapping[str, Any]) -> dict[str, str]:
        """By the name of each argument that was misread."""
        return {
            one.argument: f"{one.argument} reads as {shown(one.read(read))}, not {shown(expected)}"
            for one, expected, _ in self._cells
            if not equal(expected, one.read(read))
        }

    def fill(self, read: Mapping[str, Any], *, no_answer: str | None = None) -> bool:
        """Returns whether every argument is right. With no answer, none is, even one that should be missing."""
        wrong = self.differences(read)
        for one, expected, dimensions in self._cells:
            passed = one.argument not in wrong and not no_answer
            self._ctx.verdict(
                one.argument,
                expected=shown(expected),
                actual="(no answer)" if no_answer else shown(one.read(read)),
                passed=passed,
                decided_by=None if passed else "no answer" if no_answer else "extraction",
                message=no_answer,
                **dimensions,
            )
        return not (wrong or no_answer)

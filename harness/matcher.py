"""How an actual value is held against an expected one: by equality, or by a matcher. `harness.match` has those."""

import re
from collections.abc import Mapping
from typing import Any, Self

from harness.encoding import as_text

UNREADABLE = "unreadable"
"""The `decided_by` of a verdict whose answer could not be read."""


class Unreadable(Exception):
    """The answer holds nothing that could be right or wrong. It fails, and says why."""


class Matcher:
    """A value for `expected=` and `==` that stands for many. A subclass defines `problem`."""

    _arguments: tuple[tuple[object, ...], dict[str, object]]

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        matcher = super().__new__(cls)
        matcher._arguments = args, kwargs
        return matcher

    def problem(self, actual: Any) -> str | None:
        """Why `actual` does not match, or None if it does. May raise Unreadable."""
        raise NotImplementedError

    def show(self, actual: object) -> str:
        """`actual` as the log holds it."""
        return as_text(actual)

    def decide(self, actual: object) -> tuple[str | None, str]:
        """The problem, if there is one, and the verdict's `decided_by`."""
        try:
            problem = self.problem(actual)
        except Unreadable as why:
            return f"Unreadable: {why}", UNREADABLE
        if problem is not None and not (isinstance(problem, str) and problem):
            raise TypeError(f"{type(self).__name__}.problem must return a reason or None, not {problem!r:.80}")
        return problem, type(self).__name__

    def __eq__(self, actual: object) -> bool:
        return self.decide(actual)[0] is None

    def __bool__(self) -> bool:
        raise TypeError(f"{self!r} has checked nothing yet: give it as `expected=`, or compare it with ==")

    def __repr__(self) -> str:
        args, kwargs = self._arguments
        written = [*map(_written, args), *(f"{name}={_written(value)}" for name, value in kwargs.items())]
        return f"{type(self).__name__}({', '.join(written)})"


def same(expected: object, actual: object) -> bool:
    """Equality in which True is not 1, and a tuple is the list that JSON makes of it."""
    if type(expected) is str:
        return bool(expected == actual)
    if isinstance(expected, Matcher):
        return expected.decide(actual)[0] is None
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        return expected.keys() == actual.keys() and all(same(expected[key], actual[key]) for key in expected)
    if isinstance(expected, list | tuple) and isinstance(actual, list | tuple):
        return len(expected) == len(actual) and all(map(same, expected, actual, strict=True))
    return isinstance(expected, bool) == isinstance(actual, bool) and bool(expected == actual)


def expected_text(expected: object) -> str:
    return as_text(expected if type(expected) is str else _with_matchers_written(expected))


def _with_matchers_written(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _with_matchers_written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_matchers_written, value))
    return repr(value) if isinstance(value, Matcher) else value


def _written(value: object) -> str:
    """As `repr`, but the same in every process, since a digest rests on it."""
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(_written, value)))}}}"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key!r}: {_written(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, str | int | float):
        return repr(value)
    return getattr(value, "__name__", None) or re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))

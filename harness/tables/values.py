"""Values that remember how they were typed, until it is known whether text or a number is wanted."""

import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Spelled:
    """A value such as `4.10` or `True` that would print differently. It never leaves this package."""

    text: str
    value: float | bool


def plain(value: Any) -> Any:
    """A deep copy made of JSON's types alone."""
    kind = type(value)
    if kind is dict:
        return {name: plain(item) for name, item in value.items()}
    if kind is list:
        return [plain(item) for item in value]
    return value.value if kind is Spelled else value


def as_typed(value: Any) -> str:
    """A scalar's text in the file."""
    if isinstance(value, Spelled):
        return value.text
    return json.dumps(value) if isinstance(value, bool) else str(value)


def shown(value: Any) -> str:
    """A value, short and safe to print in a message."""
    text = repr(plain(value))
    return text if len(text) <= 80 else f"{text[:77]}..."

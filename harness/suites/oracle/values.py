"""JSON values compared and written exactly: numbers are decimals, `true` is not 1, and missing is not null."""

import enum
import json
import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from typing import Any, Final


class _Missing(enum.Enum):
    MISSING = "(missing)"


MISSING: Final = _Missing.MISSING

_DECIMAL_TEXT = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
_OTHER_THAN_TEXT = re.compile(rf'{_DECIMAL_TEXT.pattern}|true|false|null|\(missing\)|["\[{{].*|\s.*|.*\s|', re.DOTALL)
_MAX_EXPONENT = 100
"""Past this, writing a number out in full could take all memory."""

_dumps = json.JSONEncoder(ensure_ascii=False).encode


def as_number(value: object) -> Decimal | None:
    """None for all but a finite number. A float counts as the digits that it prints as."""
    if type(value) not in (int, float, Decimal):
        return None
    number = Decimal(value) if isinstance(value, int) else Decimal(str(value))
    return number if number.is_finite() and abs(number.adjusted()) <= _MAX_EXPONENT else None


def as_amount(value: Any) -> Any:
    """Reads "12.30" as a number, since that is how money usually crosses JSON. Anything else stays as it is."""
    return Decimal(value) if isinstance(value, str) and _DECIMAL_TEXT.fullmatch(value) else value


def without_decimals(value: Any) -> Any:
    """As JSON Schema and a request take it. Parameters have few enough digits for a float to print them back."""
    if isinstance(value, dict):
        return {name: without_decimals(item) for name, item in value.items()}
    if isinstance(value, list):
        return [without_decimals(item) for item in value]
    if not isinstance(value, Decimal | float):
        return value
    number = as_number(value)
    return str(value) if number is None else int(number) if number == int(number) else float(number)


def equal(expected: Any, actual: Any, tolerance: Decimal | int = 0) -> bool:
    if type(expected) is type(actual) in (int, bool, str) and expected == actual:
        return True
    if isinstance(expected, str) and isinstance(actual, str):
        return unicodedata.normalize("NFC", expected) == unicodedata.normalize("NFC", actual)
    if isinstance(expected, dict) and isinstance(actual, dict):
        same_names = expected.keys() == actual.keys()
        return same_names and all(equal(expected[name], actual[name], tolerance) for name in expected)
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(equal, expected, actual, strict=True))
    wanted, got = as_number(expected), as_number(actual)
    if wanted is None or got is None:
        return expected is actual
    # Fractions, because decimal subtraction rounds at 28 digits.
    return wanted == got or (tolerance > 0 and abs(Fraction(wanted) - Fraction(got)) <= Fraction(tolerance))


def to_json(value: object) -> str:
    """Equal numbers get equal text, with every digit and no exponent."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_dumps(name)}: {to_json(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_json, value)) + "]"
    if type(value) is int:
        return str(value)
    if (number := as_number(value)) is None:
        return str(value) if isinstance(value, Decimal) else _dumps(value)
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def shown(value: object) -> str:
    """For a verdict. Text is quoted only where it could be taken for something else."""
    if value is MISSING:
        return MISSING.value
    return value if isinstance(value, str) and not _OTHER_THAN_TEXT.fullmatch(value) else to_json(value)


def value_at(answer: Any, path: str) -> Any:
    """What a dotted path names, or MISSING. The empty path names the whole answer."""
    for name in path.split(".") if path else ():
        answer = answer.get(name, MISSING) if isinstance(answer, dict) else MISSING
    return answer

"""Values as exact text, text as hashes, and the limits on both."""

import contextlib
import dataclasses
import hashlib
import json
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from pydantic_core import ValidationError, from_json, to_json, to_jsonable_python

# Each limit is set well above real use. docs/commands.md lists them.
MEGABYTE = 1 << 20

MAX_REQUEST_BYTES = 32 * MEGABYTE
MAX_REPLY_BYTES = 64 * MEGABYTE
MAX_TOOL_OUTPUT_BYTES = 16 * MEGABYTE
MAX_NESTING = 100

Json = dict[str, Any]
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading JSON of another shape raises."""

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FIVE_ZEROS = re.compile(r"0\.0000(?<!\d0\.0000)\d+")
_EXPONENT = re.compile(r"e([-+]?\d+)")


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"nested more than {MAX_NESTING} levels deep")


def jsonable(value: object) -> object:
    if isinstance(value, set | frozenset):
        # Set order follows the hash seed, which must not change a request.
        return sorted(value, key=dumps)
    return with_sorted_sets(value, to_jsonable_python(value, bytes_mode="base64"))


def with_sorted_sets(value: Any, converted: Any) -> Any:
    """pydantic lists the sets inside a model or a dataclass in their own order."""
    if type(converted) not in (list, dict):
        return converted
    if isinstance(value, set | frozenset) and type(converted) is list:
        # A model's own serializer may have written other members.
        is_alike = len(value) == len(converted)
        return sorted(map(with_sorted_sets, value, converted, strict=True) if is_alike else converted, key=dumps)
    if isinstance(value, list | tuple) and type(converted) is list and len(value) == len(converted):
        return list(map(with_sorted_sets, value, converted, strict=True))
    if isinstance(value, dict | frozendict) and type(converted) is dict and len(value) == len(converted):
        return dict(zip(converted, map(with_sorted_sets, value.values(), converted.values(), strict=True), strict=True))
    fields = getattr(type(value), "__pydantic_fields__", {})
    if getattr(value, "__pydantic_root_model__", False):
        return with_sorted_sets(value.root, converted)
    if type(converted) is dict and (fields or dataclasses.is_dataclass(value)):
        names = {field.serialization_alias or name: name for name, field in fields.items()}
        return {key: with_sorted_sets(getattr(value, names.get(key) or key, None), converted[key]) for key in converted}
    return converted


# Keys keep their order: a schema's property order sets the order of generation.
_ORDERED = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=jsonable)
_SORTED = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=jsonable, sort_keys=True)
_ASCII = json.JSONEncoder(separators=(",", ":"), default=jsonable)


def storable(text: str) -> str:
    """Spells out lone surrogates, which UTF-8 cannot hold. Inside a JSON string that is their own escape."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def dumps(value: object, *, sort_keys: bool = False, ascii_only: bool = False) -> str:
    """JSON that loses nothing: NaN, NUL, lone surrogates and integers of any size all come back."""
    if ascii_only:
        return _ASCII.encode(value)
    if not sort_keys:
        # Five times as fast, but it refuses lone surrogates.
        try:
            if _is_plain(value):
                return to_json(value).decode()
        except _HoldsVectors:
            with contextlib.suppress(ValueError, RecursionError):
                return _around_vectors(value)
        except ValueError, RecursionError:
            pass
    return storable((_SORTED if sort_keys else _ORDERED).encode(value))


class _HoldsVectors(Exception):
    """Looking at each number of an embedding, or having the standard library write it, would take most of a run."""


def _around_vectors(value: Any) -> str:
    if type(value) is list:
        return floats_text(value) if set(map(type, value)) == {float} else f"[{','.join(map(dumps, value))}]"
    if set(map(type, value)) != {str}:
        raise ValueError("a key is not a string")
    return "{" + ",".join(f"{dumps(key)}:{dumps(item)}" for key, item in value.items()) + "}"


def _is_plain(value: Any) -> bool:
    """Whether pydantic writes it to the letter as the standard library does. Hashes rest on that text."""
    kind = type(value)
    if kind is dict:
        for key, item in value.items():
            if type(key) is not str or not (type(item) is str or _is_plain(item)):
                return False
        return True
    if kind is list:
        if len(value) > 64 and type(value[0]) is float:
            raise _HoldsVectors
        for item in value:  # noqa: SIM110 (a call for each string takes twice as long)
            if not (type(item) is str or _is_plain(item)):
                return False
        return True
    if kind is float:
        # They spell exponents differently.
        return bool(value == 0 or 1e-4 <= abs(value) < 1e15)
    return value is None or kind in (int, bool) or isinstance(value, str)


def floats_text(numbers: list[float]) -> str:
    """As `dumps`, in a tenth of the time. Only the few that pydantic spells otherwise are written again."""
    text = _FIVE_ZEROS.sub(lambda found: repr(float(found[0])), to_json(numbers).decode())
    return _EXPONENT.sub(lambda found: f"e{int(found[1]):+03}", text) if "e" in text else text


def reread(text: str | bytes) -> Any:
    """Parses JSON that is known to be within the limits, such as what `dumps` wrote."""
    try:
        return from_json(text, cache_strings="keys")
    except ValueError, TypeError:
        # The quick parser refuses some of what servers send, such as lone surrogates, and explains less.
        return json.loads(text)


def loads(text: str | bytes, **options: Any) -> Any:
    """Parses JSON from outside. Raises ValueError for what is not JSON, and TooDeep past the nesting limit."""
    try:
        value = json.loads(text, **options) if options else reread(text)
    except RecursionError:
        raise TooDeep from None
    if isinstance(text, bytes) or text.count("[") + text.count("{") > MAX_NESTING:
        check_nesting(value)
    return value


def json_in(content: bytes) -> Any:
    """As `loads`, for the body of a request."""
    return loads(content.decode().removeprefix("\ufeff"))


def check_nesting(value: object) -> None:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_NESTING):
        inner: Any = (item.values() if isinstance(item, dict) else item for item in level)
        # A long list may be a vector, which is quicker to rule out as a whole.
        inner = (each for each in inner if len(each) < 64 or not {dict, list}.isdisjoint(map(type, each)))
        level = [child for children in inner for child in children if type(child) in (dict, list)]
        if not level:
            return
    raise TooDeep


def as_text(value: object) -> str:
    """A string as it is, and anything else as JSON."""
    try:
        return storable(value) if isinstance(value, str) else dumps(value, sort_keys=True)
    except TypeError:
        # Keys of several types, or of one that JSON lacks, become text first.
        return dumps(jsonable(value), sort_keys=True)


def text_hash(*parts: str) -> str:
    """The first 128 bits of SHA-256, in hex. Seeds and digests rest on it, so it is part of the format."""
    return hashlib.sha256("\x1f".join(parts).encode("utf-8", "backslashreplace")).hexdigest()[:32]


def for_terminal(text: str) -> str:
    """Spells out what could move the cursor, recolour the screen or reorder a line."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def dollars(amount: float | None) -> str:
    """A small amount keeps three digits, so that it never reads as nothing."""
    if amount is None:
        return "unknown"
    if amount == 0 or amount >= 1:
        return f"${amount:,.2f}"
    digits = f"{amount:.{2 - math.floor(math.log10(amount))}f}"
    return f"${digits[:4]}{digits[4:].rstrip('0')}"


class Invalid(NamedTuple):
    """One problem that pydantic found."""

    keys: tuple[str | int, ...]
    type: str
    cause: str
    found: object

    @property
    def field(self) -> str:
        return field_path(self.keys)


def problems_in(error: ValidationError) -> list[Invalid]:
    return [
        Invalid(detail["loc"], detail["type"], detail["msg"].removeprefix("Value error, "), detail["input"])
        for detail in error.errors()
    ]


def field_path(keys: Iterable[object]) -> str:
    """Such as `rules[2].name`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")

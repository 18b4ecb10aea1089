"""Values as exact text, and text as hashes."""

import hashlib
import json
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from harness.limits import MAX_NESTING


def _jsonable(value: object) -> object:
    if isinstance(value, set | frozenset):
        # Set order follows the hash seed, which must not change a request.
        return sorted(value, key=dumps)
    return to_jsonable_python(value, bytes_mode="base64")


# Keys keep their order: a schema's property order sets the order of generation.
_ORDERED = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_jsonable)
_SORTED = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_jsonable, sort_keys=True)


def storable(text: str) -> str:
    """Spells out lone surrogates, which UTF-8 cannot hold. Inside a JSON string that is their own escape."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def dumps(value: object, *, sort_keys: bool = False) -> str:
    """JSON that loses nothing: NaN, NUL, lone surrogates and integers of any size all come back."""
    return storable((_SORTED if sort_keys else _ORDERED).encode(value))


def reread(text: str) -> Any:
    """Parses what `dumps` wrote. The quick parser knows all of it but lone surrogates."""
    return json.loads(text) if "\\ud" in text else from_json(text, cache_strings="keys")


def loads(text: str | bytes, **options: Any) -> Any:
    """Parses JSON from outside, raising ValueError past the nesting limit."""
    too_deep = ValueError(f"nested more than {MAX_NESTING} levels deep")
    try:
        value = json.loads(text, **options)
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MAX_NESTING + 1):
        inner = (item.values() if type(item) is dict else item for item in level if type(item) in (dict, list))
        level = [child for children in inner for child in children if type(child) in (dict, list)]
        if not level:
            return value
    raise too_deep


def as_text(value: object) -> str:
    """A string as it is, and anything else as JSON."""
    return storable(value) if isinstance(value, str) else dumps(value, sort_keys=True)


def text_hash(*parts: str) -> str:
    """The first 128 bits of SHA-256, in hex. Seeds and digests rest on it, so it is part of the format."""
    return hashlib.sha256("\x1f".join(parts).encode("utf-8", "backslashreplace")).hexdigest()[:32]

"""Values as exact text, and text as hashes."""

import dataclasses
import hashlib
import json
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from harness.limits import MAX_NESTING


def jsonable(value: object) -> object:
    if isinstance(value, set | frozenset):
        # Set order follows the hash seed, which must not change a request.
        return sorted(value, key=dumps)
    return with_sorted_sets(value, to_jsonable_python(value, bytes_mode="base64"))


def with_sorted_sets(value: Any, converted: Any) -> Any:
    """pydantic lists the sets inside a model or a dataclass in their own order."""
    if type(converted) not in (list, dict):
        return converted
    if isinstance(value, set | frozenset):
        return sorted(map(with_sorted_sets, value, converted), key=dumps)
    if isinstance(value, list | tuple) and type(converted) is list and len(value) == len(converted):
        return list(map(with_sorted_sets, value, converted))
    if isinstance(value, dict) and type(converted) is dict and len(value) == len(converted):
        return dict(zip(converted, map(with_sorted_sets, value.values(), converted.values()), strict=True))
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
    try:
        return storable(value) if isinstance(value, str) else dumps(value, sort_keys=True)
    except TypeError:
        # Keys of several types, or of one that JSON lacks, become text first.
        return dumps(jsonable(value), sort_keys=True)


def text_hash(*parts: str) -> str:
    """The first 128 bits of SHA-256, in hex. Seeds and digests rest on it, so it is part of the format."""
    return hashlib.sha256("\x1f".join(parts).encode("utf-8", "backslashreplace")).hexdigest()[:32]

"""YAML, built from the C safe loader's events.

Its composer overflows the C stack on deep nesting, and its constructor follows YAML 1.1, where `no` is false,
`007` is 7 and `12:30` is 750. Events also give every key's line, and an alias's size before it is expanded.
"""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import yaml

from harness.encoding import MAX_NESTING
from harness.errors import InputError
from harness.tables.fields import Spelled, as_typed, shown
from harness.tables.source import TOO_DEEP, Keys, Source, Tree

MAX_ALIASED_VALUES = 2_000_000
CHARACTERS_A_VALUE = 100
"""Towards that limit, a text counts as one more value for so many characters."""
TOO_MANY_ALIASED = f"aliases expand to more than {MAX_ALIASED_VALUES:,} values."

_NUMBER = re.compile(
    r"[-+]?(?:(?P<whole>0|[1-9][0-9]{0,99})|(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
)
_WORDS: dict[str, Any] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **{word: Spelled(word, True) for word in ("true", "True", "TRUE")},
    **{word: Spelled(word, False) for word in ("false", "False", "FALSE")},
}
_STANDARD = "tag:yaml.org,2002:"
_RESOLVED_TAGS = {f"{_STANDARD}{name}" for name in ("int", "float", "bool", "null")}
_TAGS = {None, "!", *_RESOLVED_TAGS, *(f"{_STANDARD}{name}" for name in ("str", "timestamp", "seq", "map"))}


class _Anchor(NamedTuple):
    value: Any
    size: int
    """How many values it expands to."""
    height: int
    """How many levels it nests."""


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if (number := _NUMBER.fullmatch(text)) and math.isfinite(float(text)):
        return Spelled(text, int(text) if number["whole"] else float(text))
    return text


class _Builder:
    def __init__(self, source: Source, events: Iterator[Any]) -> None:
        self._source = source
        self._events = events
        self._anchors: dict[str, _Anchor] = {}
        self._lines: dict[Keys, int] = {}
        self._size = 0
        """Values so far, with aliases expanded."""
        self._aliased = 0
        """Those of them that came from aliases."""
        self._deepest = 0
        """The deepest level reached within the value that is being built."""

    def documents(self) -> Iterator[Tree]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                self._lines = {(): _line(event)}
                if (value := self._value(event, ())) is not None:
                    yield Tree(value, partial(_nearest_line, self._lines))

    def _error(self, event: Any, cause: str) -> InputError:
        return self._source.error(_line(event), cause)

    def _value(self, event: Any, keys: Keys) -> Any:
        kind, depth = type(event), len(keys)
        if kind is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.tag not in _TAGS:
            raise self._error(event, f"the tag {shown(event.tag)} is not supported. If it is text, put it in quotes.")
        size_before, deepest_before = self._size, self._deepest
        self._deepest = depth
        self._size += 1
        if kind is yaml.ScalarEvent:
            self._size += len(event.value) // CHARACTERS_A_VALUE
            is_bare = event.tag is None and not event.style
            value = _scalar(event.value) if is_bare or event.tag in _RESOLVED_TAGS else event.value
        elif depth >= MAX_NESTING:
            raise self._error(event, TOO_DEEP)
        else:
            value = self._sequence(keys) if kind is yaml.SequenceStartEvent else self._mapping(keys)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(value, self._size - size_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"*{event.anchor} names no finished anchor. If it is text, put it in quotes.")
        value, size, height = self._anchors[event.anchor]
        self._size += size
        self._aliased += size
        self._deepest = max(self._deepest, depth + height)
        if self._aliased > MAX_ALIASED_VALUES:
            raise self._error(event, TOO_MANY_ALIASED)
        if self._deepest > MAX_NESTING:
            raise self._error(event, TOO_DEEP)
        return value

    def _sequence(self, keys: Keys) -> list[Any]:
        items: list[Any] = []
        while type(event := next(self._events)) is not yaml.SequenceEndEvent:
            here = (*keys, len(items))
            self._lines[here] = _line(event)
            items.append(self._value(event, here))
        return items

    def _mapping(self, keys: Keys) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := next(self._events)) is not yaml.MappingEndEvent:
            name = self._key(event, keys)
            here = (*keys, name)
            if name in own:
                raise self._error(event, f"the key {shown(name)} is already on line {self._lines[here]}. Remove one.")
            self._lines[here] = _line(event)
            value = self._value(next(self._events), here)
            if name == "<<" and not getattr(event, "style", None):  # In quotes, it is a key like any other.
                merged |= self._merged(event, value)
            else:
                own[name] = value
        return merged | own if merged else own

    def _merged(self, event: Any, value: Any) -> dict[str, Any]:
        """What `<<` brings in. Of several mappings, the first wins."""
        merged: dict[str, Any] = {}
        for defaults in reversed(value if isinstance(value, list) else [value]):
            if not isinstance(defaults, dict):
                raise self._error(event, "<< takes a mapping or a list of mappings.")
            merged |= defaults
        return merged

    def _key(self, event: Any, keys: Keys) -> str:
        if type(event) is yaml.ScalarEvent and not event.anchor:
            self._size += len(event.value) // CHARACTERS_A_VALUE
            return str(event.value)
        if not isinstance(event, yaml.CollectionStartEvent):
            anchored_or_aliased = self._value(event, keys)
            if not isinstance(anchored_or_aliased, dict | list):
                return as_typed(anchored_or_aliased)
        raise self._error(event, "a key must be text. Put quotes around text that starts with { or [.")


def _line(event: Any) -> int:
    return int(event.start_mark.line + 1)


def _nearest_line(lines: dict[Keys, int], keys: Keys) -> int:
    while keys not in lines:
        keys = keys[:-1]
    return lines[keys]


def read_yaml(source: Source) -> Iterator[Tree]:
    """Each document in the file that is not empty."""
    text = source.text()
    source.needs_plain_copy = True
    try:
        yield from _Builder(source, yaml.parse(text, Loader=yaml.CSafeLoader)).documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        if "nesting depth" in str(error.problem):  # The scanner reads ahead, so it can meet its own limit first.
            raise source.error(line, TOO_DEEP) from error
        context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        advice = "Indent with spaces, and put quotes around text that holds ': ' or starts with a symbol."
        raise source.error(line, f"not valid YAML: {error.problem}{context}. {advice}") from error
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise source.error(line, f"not valid YAML: {error.reason}.") from error

"""Reads the settings of a project.godot that decide whether a script compiles.

The engines would read it themselves only by starting the project's code, and configparser knows neither their quoted
names nor their values of several lines.
"""

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import InputError, read_text
from harness.suites.godot.tokens import CLOSERS, OPENERS

_STRING = r'"(?:\\[\s\S]|[^"\\])*+"'
_GAP = r"(?:\s|;.*+)*+"
_ENTRY = re.compile(
    rf"""{_GAP} (?:
          \[ (?P<section>[^\]\n]*+) \]
        | (?P<key>(?:"[^"\n]*+"|[^\n=";])*+) {_GAP} = {_GAP}
        | (?P<stray>.+)
    )""",
    re.VERBOSE,
)
_CONSTANT = r"(?:true|false|null|nil|nan|inf|inf_neg)\b"
_SCALAR = re.compile(rf"[&@]?{_STRING}|[-+.#\d][\w.+-]*|{_CONSTANT}")
_HEADING = re.compile(rf"\[\s*(?!{_CONSTANT})[A-Za-z_][\w/]*\s*\]")
_OPENING = re.compile(r"[\[{]|\w++\s*+(?:\[[^\]]*+\]\s*+)?\(")
"""Of an array, a dictionary, or a constructor such as `Array[int](`."""
_INSIDE_BRACKETS = re.compile(rf'{_STRING}|;.*|["()\[\]{{}}]')

_AUTOLOAD = re.compile(r"autoload/\w+")
_WARNING = re.compile(r"debug/gdscript/warnings/(?!treat_warnings_as_errors)[\w.]+", re.ASCII)
_RELAXED_LEVELS = (0, 1, "0", "1")
"""Ignore and warn. False and true are equal to them."""

_BYTE_ORDER_MARK = (
    "Godot takes the byte order mark as part of the next name, and so loses {}. Save the file without it."
)
_STRAY_TEXT = "Godot takes this line as part of the next name, and so loses {}. Begin a comment with `;`."
_NOT_ASCII = "Godot misreads a name that is not ASCII, and so loses {}. Put the name in double quotes."
_BAD_VALUE = (
    "Godot cannot read this value, and stops here. Close its quotes and brackets, and put text in double quotes."
)


class ProjectSettings(NamedTuple):
    autoloads: dict[str, str]
    """The path of each that scripts can name."""
    warnings: list[str]
    """Lines for the section [debug] that turn an error into a warning, or turn a warning off."""


class _Slip(NamedTuple):
    """An edit that makes the engines store a setting under another name than the one meant."""

    offset: int
    cause: str


def read_project_settings(file: Path) -> ProjectSettings:
    """Raises InputError where the engines would lose one of these settings."""
    text = read_text(file)
    values = {}
    for name, value, slip in _settings(file, text):
        if _AUTOLOAD.fullmatch(name) or _WARNING.fullmatch(name):
            if slip:
                raise _error(file, text, slip.offset, slip.cause.format(name))
            values[name] = _plain(value)
    return ProjectSettings(
        autoloads={
            name.removeprefix("autoload/"): value.removeprefix("*")
            for name, value in values.items()
            if _AUTOLOAD.fullmatch(name) and isinstance(value, str) and value.startswith("*")
        },
        warnings=[
            f"{name.removeprefix('debug/')}={json.dumps(value, ensure_ascii=False)}"
            for name, value in values.items()
            if _WARNING.fullmatch(name) and _is_relaxed(value)
        ],
    )


def _settings(file: Path, text: str) -> Iterator[tuple[str, str, _Slip | None]]:
    """Each setting's full name, as a person would read it, and the text of its value."""
    # To the engines, a name is all that stands before its `=`, even on earlier lines and even a section's heading.
    before_name = _Slip(0, _BYTE_ORDER_MARK) if file.read_bytes().startswith(codecs.BOM_UTF8) else None
    section, before_section, offset = "", None, 0
    while entry := _ENTRY.match(text, offset):
        offset = entry.end()
        if entry["stray"]:
            before_name = before_name or _Slip(entry.start("stray"), _STRAY_TEXT)
        elif entry["section"] is not None:
            section, before_section = entry["section"].strip(), before_name
        else:
            if (end := _end_of_value(text, offset)) is None:
                raise _error(file, text, entry.start("key"), _BAD_VALUE)
            key, slip = _key(entry, before_name)
            yield f"{section}/{key}" if section else key, text[offset:end], before_section or slip
            before_name, offset = None, end


def _key(entry: re.Match[str], before: _Slip | None) -> tuple[str, _Slip | None]:
    """The engines drop the spaces in a bare name, and whatever stands before a quoted one."""
    written = entry["key"].strip()
    if re.fullmatch(_STRING, written):
        return written[1:-1], None
    if not written.isascii():
        before = before or _Slip(entry.start("key"), _NOT_ASCII)
    return "".join(written.split()), before


def _end_of_value(text: str, start: int) -> int | None:
    if scalar := _SCALAR.match(text, start):
        return scalar.end()
    if _HEADING.match(text, start):
        return None  # The value is empty, and this is the next section, not an array.
    if opening := _OPENING.match(text, start):
        depth = 1
        for token in _INSIDE_BRACKETS.finditer(text, opening.end()):
            if token[0] == '"':
                return None
            depth += (token[0] in OPENERS) - (token[0] in CLOSERS)
            if not depth:
                return token.end()
    return None


def _plain(value: str) -> object:
    """None for a constructor, which could load a file or make an object, and so must never reach an engine."""
    without_comments = _INSIDE_BRACKETS.sub(lambda token: "" if token[0].startswith(";") else token[0], value)
    try:
        return json.loads(without_comments.removeprefix("&"), strict=False)
    except ValueError, RecursionError:
        return None


def _is_relaxed(value: object) -> bool:
    """A dictionary is `directory_rules`, which turns warnings off and on by folder."""
    levels = value.values() if isinstance(value, dict) else [value]
    return all(level in _RELAXED_LEVELS for level in levels)


def _error(file: Path, text: str, offset: int, cause: str) -> InputError:
    line = text.count("\n", 0, offset) + 1
    return InputError(f"{file}, line {line}: {cause}")

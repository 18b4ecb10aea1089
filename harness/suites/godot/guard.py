"""Keeps from the engines any script that their check would run, or read only in part.

Godot 4's --check-only runs static initialisers, and both engines run what `preload` and `extends "path"` load.
A script that is checked alone may have neither. In a project's copy nothing runs, so it may load what is in the copy.
The patterns read raw text, strings included, so that safety never rests on our tokenizer agreeing with Godot's.
"""

import bisect
import posixpath
import re
from collections.abc import Iterator

MAX_SCRIPT_CHARACTERS = 1_000_000

# Whether a # starts a comment or stands in a string, nothing is code before the next quote or line end.
_INERT = re.compile(r"""#[^\n"'\\]*""")
_GAP = r"(?:[\s\\]|#[^\n]*+)*+"
_WORD = r"(?<![A-Za-z_])"
_LITERAL = r"""-?\d[\d_.]*|true|false|null|\[\]|\{\}|"[^"\\\n]*"|'[^'\\\n]*'"""
_STRING = r"""("[^"\\\n]++"|'[^'\\\n]++')"""
_TYPE = r"[\w.]++(?:\[[\w., ]++\])?"
_PLAIN_VARIABLE = rf" var \w++(?: *+: *+{_TYPE})?(?: *+:? *+= *+(?:{_LITERAL}))?[ \t]*+(?:#[^\n]*)?\r?(?:\n|\Z)"

_UNREADABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]|\r(?!\n)")
_LOADS = {
    "`preload` loads a file, which can run code. Use `load`.": re.compile(rf"{_WORD}preload{_GAP}\("),
    "`extends` with a path loads a file, which can run code. Extend an engine class.": re.compile(
        rf"""{_WORD}extends{_GAP}[r&^@(\s]*["']"""
    ),
}
_INITIALISES = {
    "Godot 4's check would run `_static_init`. Leave it out.": re.compile(r"_static_init(?![A-Za-z0-9_])"),
    "Godot 4's check would run this static variable's code. Give it a plain literal, or drop `static`.": re.compile(
        rf"{_WORD}static(?!{_PLAIN_VARIABLE}){_GAP}var(?![A-Za-z0-9_])"
    ),
}
# As a lookahead, so that a match in a comment or a string cannot swallow the next one.
_LOADED_PATH = re.compile(
    rf"""{_WORD}(?=preload{_GAP}\({_GAP}(?:{_STRING}{_GAP},?{_GAP}\))?|extends{_GAP}(?=[r&^@(\s]*["'])(?:{_STRING})?)"""
)


def unreadable(code: str) -> str | None:
    """Why no engine may be given the script, even a trusted one."""
    if len(code) > MAX_SCRIPT_CHARACTERS:
        return f"The script is over the limit of {MAX_SCRIPT_CHARACTERS:,} characters."
    if found := _UNREADABLE.search(code):
        return f"{_line(found)}: The character U+{ord(found[0]):04X} is not text that an engine reads reliably."
    return None


def hazard(code: str, version: int, *, trusted: bool = False) -> str | None:
    """Why this version's --check-only must not be given the script, if it must not."""
    if reason := unreadable(code):
        return reason
    if trusted:
        return None
    live = _INERT.sub("#", code)
    for reason, pattern in (_LOADS | _INITIALISES if version == 4 else _LOADS).items():
        if found := pattern.search(live):
            return f"{_line(found)}: {reason}"
    return None


def outside_load(code: str, script: str) -> str | None:
    """Why the script must stay out of its project's copy, if it must."""
    for found, path in _loads(code, script):
        if path is None:
            return f"{_line(found)}: It may load a file from outside the project, which can run code."
    return None


def loaded_paths(code: str, script: str) -> list[str]:
    """What the script preloads or extends in its project."""
    return [path for _, path in _loads(code, script) if path]


def resolved(written: str, script: str) -> str | None:
    """The res:// or uid:// path that a script means. None if it leads out of the project."""
    if re.fullmatch(r"uid://\w+", written):
        return written
    folder = "" if written.startswith("res://") else posixpath.dirname(script.removeprefix("res://"))
    path = posixpath.normpath(posixpath.join(folder, written.removeprefix("res://")))
    return None if ":" in path or path.startswith(("/", "..")) else f"res://{path}"


def _loads(code: str, script: str) -> Iterator[tuple[re.Match[str], str | None]]:
    """A path that is not one plain string could be anything."""
    comments = [found.span() for found in _INERT.finditer(code)]
    for found in _LOADED_PATH.finditer(code):
        before = bisect.bisect(comments, (found.start(),))
        if not before or comments[before - 1][1] <= found.start():
            literal = found[1] or found[2]
            yield found, resolved(literal[1:-1], script) if literal else None


def _line(found: re.Match[str]) -> str:
    line = found.string.count("\n", 0, found.start()) + 1
    return f"line {line}"

"""Keeps from the engines any script that their check would run, or read only in part.

Godot 4's --check-only runs static initialisers, and both engines run what `preload` and `extends "path"` load.
The patterns read raw text, strings included, so that safety never rests on our tokenizer agreeing with Godot's.
"""

import re

MAX_SCRIPT_CHARACTERS = 1_000_000

# Whether a # starts a comment or stands in a string, nothing is code before the next quote or line end.
_INERT = re.compile(r"""#[^\n"'\\]*""")
_GAP = r"(?:[\s\\]|#[^\n]*+)*+"
_WORD = r"(?<![A-Za-z_])"
_LITERAL = r"""-?\d[\d_.]*|true|false|null|\[\]|\{\}|"[^"\\\n]*"|'[^'\\\n]*'"""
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


def hazard(code: str, version: int, *, trusted: bool = False) -> str | None:
    """Why this version's engine must not be given the script, if it must not."""
    if len(code) > MAX_SCRIPT_CHARACTERS:
        return f"The script is over the limit of {MAX_SCRIPT_CHARACTERS:,} characters."
    if found := _UNREADABLE.search(code):
        return f"{_line(found)}: The character U+{ord(found[0]):04X} is not text that an engine reads reliably."
    if trusted:
        return None
    live = _INERT.sub("#", code)
    for reason, pattern in (_LOADS | _INITIALISES if version == 4 else _LOADS).items():
        if found := pattern.search(live):
            return f"{_line(found)}: {reason}"
    return None


def _line(found: re.Match[str]) -> str:
    line = found.string.count("\n", 0, found.start()) + 1
    return f"line {line}"

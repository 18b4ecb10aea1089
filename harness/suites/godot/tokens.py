"""Splits GDScript of either version, whole or a fragment, into tokens."""

import functools
import itertools
import re
from typing import NamedTuple

OPENERS, CLOSERS = ("(", "[", "{"), (")", "]", "}")

_TOKEN = re.compile(
    r"""
      (?P<comment>\#[^\n]*)
    | (?P<string>[r&^@]?(?P<quote>\"\"\"|'''|"|')(?:\\.?|(?!(?P=quote))[^\\])*+(?:(?P=quote)|\Z))
    | (?P<node>\$[\w/%]+)
    | (?P<name>@?[^\W\d]\w*)
    | (?P<number>\d\w*(?:\.\d\w*)?)
    | (?P<end>[\n;])
    | \\\r?\n
    | (?P<symbol>->|[-+*/%<>=!:&|^]=|[^\s\ufeff])
    """,
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    kind: str
    """comment, string, node ($Path), name (with its @, if an annotation), number, symbol or end (of a statement)."""
    text: str
    line: int
    column: int

    @property
    def content(self) -> str:
        """A string without its prefix and quotes."""
        return self.text.lstrip("r&^@").strip("\"'")


@functools.lru_cache(maxsize=256)
def _scan(code: str) -> tuple[Token, ...]:
    found, line, line_start = [], 1, 0
    for match in _TOKEN.finditer(code):
        text = match[0]
        if match.lastgroup:
            found.append(Token(match.lastgroup, text, line, match.start() - line_start))
        if "\n" in text:
            line, line_start = line + text.count("\n"), match.start() + text.rindex("\n") + 1
    return tuple(found)


def comments(code: str) -> list[Token]:
    return [token for token in _scan(code) if token.kind == "comment"]


def tokens(code: str) -> list[Token]:
    """Without comments and statement ends."""
    return [token for token in _scan(code) if token.kind not in ("comment", "end")]


def statements(code: str) -> list[list[Token]]:
    """Each logical line, without comments. Brackets keep a line open."""
    found: list[list[Token]] = [[]]
    depth = 0
    for token in _scan(code):
        depth = max(0, depth + (token.text in OPENERS) - (token.text in CLOSERS))
        if token.kind == "end" and not depth:
            found.append([])
        elif token.kind not in ("comment", "end"):
            found[-1].append(token)
    return [statement for statement in found if statement]


def declared(code: str, *keywords: str) -> set[str]:
    """The names that follow one of the keywords."""
    every = tokens(code)
    return {name.text for word, name in itertools.pairwise(every) if word.text in keywords}

"""Splits GDScript of either version, whole or a fragment, into tokens, and finds quotations in it."""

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
_SEPARATOR = "\0"
_OPEN_CALL = re.compile(r"\(\s*(?:\.\.\.|…)?\s*\)\Z")
_QUALIFIED = re.compile(r"([A-Z]\w*)\.(\w+\(?)")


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


def own_names(code: str) -> set[str]:
    """Everything that the code declares, with parameters and the members of enums."""
    names = declared(code, "func", "var", "const", "signal", "class", "class_name", "enum", "for")
    every = tokens(code)
    ends = bracket_ends(every)
    for at, token in enumerate(every):
        if token.text in ("func", "signal", "enum"):
            opener = at + 1 if at + 1 in ends else at + 2
            names.update(every[start].text for start in item_starts(every, opener, ends))
    return names


def text_at(line: list[Token], at: int) -> str:
    return line[at].text if 0 <= at < len(line) else ""


def word_after(line: list[Token], keyword: str) -> str:
    return next((text_at(line, at + 1) for at, token in enumerate(line) if token.text == keyword), "")


def bracket_ends(line: list[Token]) -> dict[int, int]:
    """Where each bracket closes."""
    unclosed, ends = [], {}
    for at, token in enumerate(line):
        if token.text in OPENERS:
            unclosed.append(at)
        elif token.text in CLOSERS and unclosed:
            ends[unclosed.pop()] = at
    return ends


def item_starts(line: list[Token], opener: int, ends: dict[int, int]) -> list[int]:
    """Where each of a bracket's comma-separated items begins."""
    starts, at = [], opener + 1
    while at < ends.get(opener, 0):
        if at == opener + 1 or line[at - 1].text == ",":
            starts.append(at)
        at = ends.get(at, at) + 1
    return starts


def arguments_after(line: list[Token], at: int, ends: dict[int, int]) -> tuple[bool, ...] | None:
    """If the token is called, whether each argument is a string literal."""
    if text_at(line, at + 1) != "(":
        return None
    starts = item_starts(line, at + 1, ends)
    return tuple(line[start].kind == "string" and text_at(line, start + 1) in (",", ")") for start in starts)


def occurs(quotation: str, code: str, *, literally: bool = False) -> bool:
    """As whole tokens outside comments: `rpc` is not `@rpc`, and `instance` is not a word in a string.

    A last `()` stands for any arguments, unless it is taken literally. `Class.member` also counts where the script
    names the class and uses the member on a value.
    """
    quotation = _OPEN_CALL.sub("()" if literally else "(", quotation.strip().strip("`"))
    if not any(token.kind in ("name", "string", "node") for token in tokens(quotation)):
        return False
    script = _joined(code)
    if _joined(quotation) in script:
        return True
    if not (qualified := _QUALIFIED.fullmatch(quotation)) or _joined(qualified[1]) not in script:
        return False
    before_member = script.split(_joined(f".{qualified[2]}"))[:-1]
    return any(not text.rpartition(_SEPARATOR)[2][:1].isupper() for text in before_member)


def occurs_only_in(quotation: str, code: str, other: str) -> bool:
    """`move_and_slide()` counts as absent from a script that always gives it arguments."""
    return any(
        occurs(quotation, code, literally=literally) and not occurs(quotation, other, literally=literally)
        for literally in (False, True)
    )


@functools.lru_cache(maxsize=256)
def _joined(code: str) -> str:
    words = (f'"{token.content}"' if token.kind == "string" else token.text for token in tokens(code))
    return _SEPARATOR + _SEPARATOR.join(words) + _SEPARATOR

"""Finds each `receiver.member` in a script, with the receiver's class where the script shows it."""

from collections.abc import Iterator
from typing import NamedTuple

from harness.suites.godot.reference import Member, Reference
from harness.suites.godot.tokens import (
    Token,
    arguments_after,
    bracket_ends,
    item_starts,
    statements,
    text_at,
    word_after,
)

_KEYWORDS_BEFORE_VALUES = ("return", "in", "and", "or", "not", "if", "elif", "else", "while", "match", "await")


class Known(NamedTuple):
    name: str
    exact: bool
    """No subclass or attached script can add members."""


class Use(NamedTuple):
    member: Token
    receiver: Known | None
    arguments: tuple[bool, ...] | None
    """For a call, whether each argument is a string literal."""


class _Value(NamedTuple):
    start: int
    """Where in the statement the expression begins."""
    known: Known | None


def uses(code: str, reference: Reference) -> Iterator[Use]:
    lines = statements(code)
    reader = _Reader(reference, lines)
    for statement in lines:
        yield from reader.read(statement)


class _Reader:
    """Follows declared types, constructors, literals and the engine's return types. All else is unknown."""

    def __init__(self, reference: Reference, lines: list[list[Token]]) -> None:
        self._reference = reference
        self._reassigned = {
            name.text
            for line in lines
            for before, name, after in zip([None, *line], line, line[1:], strict=False)
            if after.text == "=" and not (before and before.text in ("var", "const"))
        }
        self._functions = {name for line in lines if (name := word_after(line, "func"))}
        self._attaches_scripts = any(token.text in ("set_script", "script") for line in lines for token in line)
        self._script_base = self._base = "Object"
        self._fields: dict[str, Known | None] = {}
        self._locals: dict[str, Known | None] = {}
        self._function_column: int | None = None

    def read(self, line: list[Token]) -> Iterator[Use]:
        self._enter(line)
        closers = bracket_ends(line)
        openers = {close: start for start, close in closers.items()}
        values: dict[int, _Value] = {}
        """The expression that ends at each token. A callee's entry holds what the call returns."""
        path_start = None
        """Where the `%Unique/Node` that is being read begins."""
        for at, token in enumerate(line):
            is_call = text_at(line, at + 1) == "("
            if token.text == "%" and at - 1 not in values:
                path_start = at
            elif token.text != "/" and text_at(line, at - 1) not in ("%", "/"):
                path_start = None
            if token.kind == "name" and path_start is not None:
                values[at] = _Value(path_start, self._known("Node"))
            elif token.kind == "name" and text_at(line, at - 1) == ".":
                start, receiver = values.get(at - 2, _Value(at, None))
                yield Use(token, receiver, arguments_after(line, at, closers))
                values[at] = _Value(start, self._member(receiver, token.text, is_call))
            elif token.kind == "name" and token.text not in _KEYWORDS_BEFORE_VALUES:
                values[at] = _Value(at, self._name(token.text, is_call))
            elif token.kind == "node" or (token.kind == "string" and text_at(line, at - 1) in ("$", "%")):
                values[at] = _Value(at - (token.kind == "string"), self._known("Node"))
            elif token.kind == "string":
                values[at] = _Value(at, self._known("String") if token.text[0] in "\"'" else None)
            elif at in openers:
                values[at] = self._bracketed(line, openers[at], at, values)
        self._declare_variable(line, values)

    def _enter(self, line: list[Token]) -> None:
        column = line[0].column
        if self._function_column is not None and column <= self._function_column:
            self._function_column, self._locals = None, {}
        if column == 0:
            self._base = self._script_base
        if word_after(line, "class"):
            self._base = "Object"
        if base := word_after(line, "extends"):
            self._base = base
            if column == 0 and line[0].text != "class":
                self._script_base = base
        if line[0].text == "set" and [text_at(line, at) for at in (1, 3, 4)] == ["(", ")", ":"]:
            self._function_column = column
            self._locals[line[2].text] = None
        for at, token in enumerate(line):
            if token.text == "func":
                self._function_column = column if self._function_column is None else self._function_column
                self._declare_parameters(line, at)
            elif token.text == "for":
                self._locals[text_at(line, at + 1)] = None

    def _declare_parameters(self, line: list[Token], at: int) -> None:
        is_lambda = text_at(line, at + 1) == "("
        is_callback = text_at(line, at + 1).startswith("_")
        overridden = self._reference.inherited(self._base, text_at(line, at + 1)) if is_callback else []
        engine_types = (overridden[0].parameters or ()) if overridden else ()
        for number, start in enumerate(item_starts(line, at + (1 if is_lambda else 2), bracket_ends(line))):
            stated = text_at(line, start + 2) if text_at(line, start + 1) == ":" else None
            self._locals[line[start].text] = self._known(stated or next(iter(engine_types[number:]), None))

    def _declare_variable(self, line: list[Token], values: dict[int, _Value]) -> None:
        for at in (at for at, token in enumerate(line[:-1]) if token.text in ("var", "const")):
            name, sign, last = line[at + 1].text, text_at(line, at + 2), values.get(len(line) - 1)
            known = None
            if sign == ":" and text_at(line, at + 3) != "=":
                known = self._known(text_at(line, at + 3)) if text_at(line, at + 4) != "." else None
                if known and last and last.start == at + 5 and last.known == Known(known.name, True):
                    known = last.known
            elif sign == ":=" or (sign == "=" and name not in self._reassigned):
                if text_at(line, len(line) - 2) == "as":
                    known = self._known(line[-1].text)
                elif last and last.start == at + 3:
                    known = last.known
            if known and (name in self._reassigned or self._attaches_scripts):
                known = self._known(known.name)
            scope = self._fields if self._function_column is None else self._locals
            # Blocks and inner classes are not told apart, so a name declared in two ways is unknown.
            scope[name] = known if scope.get(name, known) == known else None

    def _bracketed(self, line: list[Token], start: int, end: int, values: dict[int, _Value]) -> _Value:
        bracket, before = line[start].text, values.get(start - 1)
        if before and bracket != "{":
            return before if bracket == "(" else _Value(before.start, None)
        if bracket != "(":
            return _Value(start, self._known("Array" if bracket == "[" else "Dictionary"))
        inner = values.get(end - 1)
        if text_at(line, end - 2) == "as":
            return _Value(start, self._known(line[end - 1].text))
        return _Value(start, inner.known if inner and inner.start == start + 1 else None)

    def _name(self, name: str, is_call: bool) -> Known | None:
        for scope in () if is_call else (self._locals, self._fields):
            if name in scope:
                return scope[name]
        if name == "self":
            return self._known(self._base)
        if name != "Variant" and self._reference.has_class(name):
            return Known(name, True)
        owners = () if name in self._functions else (self._base, "@GDScript", "@GlobalScope")
        return self._type([member for owner in owners for member in self._reference.inherited(owner, name)], is_call)

    def _member(self, receiver: Known | None, name: str, is_call: bool) -> Known | None:
        if receiver is None or name == "new":
            return receiver if receiver and receiver.exact else None
        return self._type(self._reference.inherited(receiver.name, name), is_call)

    def _type(self, members: list[Member], is_call: bool) -> Known | None:
        types = {member.type for member in members if (member.kind == "method") == is_call}
        return self._known(types.pop()) if len(types) == 1 else None

    def _known(self, name: str | None) -> Known | None:
        if name is None or name == "Variant" or not self._reference.has_class(name):
            return None
        return Known(name, "Object" not in self._reference.ancestry(name))

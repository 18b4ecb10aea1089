"""The rules of the code contract that can be checked without a model."""

import re
from collections.abc import Iterator, Sequence

from harness.suites.godot.tables import OTHER
from harness.suites.godot.tokens import Token, comments, statements

# Shaped like code, so that the English words "await", "export" and "remote" pass.
_RESERVED = {
    3: re.compile(
        r"\byield\s*\(|\bsetget\b|(?<![@\w])(?:onready var|export var|export\()"
        r"|\b(?:remote|master|puppet)(?:sync)? (?:func|var)\b"
    ),
    4: re.compile(r"(?<!\w)@(?:rpc|export\w*|onready|tool|icon)\b|\bawait +(?:\$\w+|\w+(?:\.\w|\())"),
}


def breaches(code: str, versions: Sequence[int]) -> Iterator[str]:
    lines = statements(code)
    if not lines or lines[0][0].text != "extends":
        yield "The first statement must be `extends`."
    elif len(lines) == 1:
        yield "The script has nothing but `extends`."
    for at, line in enumerate(lines):
        if _is_only_pass(lines, at):
            yield f"line {line[0].line}: A function's body is only `pass`. Use the real API."
    for comment in comments(code):
        for other in (OTHER[version] for version in versions):
            if found := _RESERVED[other].search(comment.text):
                yield f"line {comment.line}: A comment holds Godot {other} syntax: `{found[0]}`."


def _is_only_pass(lines: list[list[Token]], at: int) -> bool:
    header = [token.text for token in lines[at]]
    if "func" not in header or not (header[-1] == ":" or header[-2:] == [":", "pass"]):
        return False
    for number in range(at + 1, len(lines)):
        first, *rest = lines[number]
        if first.column <= lines[at][0].column:
            break
        if rest or not (first.text == "pass" or first.kind == "string"):
            return False
    return True

"""A hash of a function's source, so that an edit never gets an answer that was recorded before it.

It is of the syntax tree, so comments, docstrings, formatting and the Python version do not count.
"""

import ast
import functools
import inspect
import linecache
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from harness.encoding import text_hash
from harness.project import is_users_file

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_UNSAID = ("kind", "ctx", "type_comment")


def fingerprint(function: Any) -> str | None:
    """None for code that is not the project's, or whose source is gone."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return _of_code(code, id(code)) if isinstance(code, CodeType) else None


def fingerprint_in_file(path: Path, name: str) -> str | None:
    """Of what a file defines under this name, without running the file."""
    try:
        module = ast.parse(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, SyntaxError, ValueError):
        return "source:unreadable"
    binding = [node for node in module.body if name in _bound_by(node)]
    return _with_what_it_names(module, binding) if is_users_file(str(path.absolute())) else None


@functools.lru_cache(maxsize=1024)
def _of_code(code: CodeType, identity: int) -> str | None:
    """By identity too, since code that names an edited helper is equal to the code from before the edit."""
    if not is_users_file(code.co_filename) and not code.co_filename.startswith("<ipython"):
        return None
    linecache.checkcache(code.co_filename)
    try:
        module = ast.parse("".join(linecache.getlines(code.co_filename)).removeprefix("\ufeff"))
    except (SyntaxError, ValueError):
        return None
    found = _definition(module, code)
    if found is None:
        return None
    # A method stands for its class, whose other methods it may call.
    owner = next((node for node in ast.walk(module) if isinstance(node, ast.ClassDef) and found in node.body), found)
    return _with_what_it_names(module, [owner])


def _definition(module: ast.Module, code: CodeType) -> ast.AST | None:
    if code.co_name != "<lambda>":
        named = (node for node in ast.walk(module) if isinstance(node, _DEFINITIONS) and node.name == code.co_name)
        return next((node for node in named if _first_line(node) == code.co_firstlineno), None)
    # Several may share a line. It is the innermost whose body holds all its instructions.
    spans = [(line or 0, column or 0) for line, _, column, end in code.co_positions() if column or end]
    lambdas = [node for node in ast.walk(module) if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno]
    holding = [node for node in lambdas if any(_holds(node.body, start) for start in spans)]
    exact = [node for node in holding if all(_holds(node, start) for start in spans)]
    return next(reversed(exact or holding or lambdas), None)


def _first_line(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> int:
    return min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])


def _holds(node: ast.expr, place: tuple[int, int]) -> bool:
    return (node.lineno, node.col_offset) <= place < (node.end_lineno or 0, node.end_col_offset or 0)


def _bound_by(node: ast.stmt) -> set[str]:
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    stored = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name) and type(inner.ctx) is ast.Store}
    return stored | {inner.asname or inner.name for inner in ast.walk(node) if isinstance(inner, ast.alias)}


def _with_what_it_names(module: ast.Module, nodes: list[Any]) -> str:
    """The functions, classes and constants of its own file that it names are as much its source as its body is."""
    bindings = [node for node in module.body if isinstance(node, (*_DEFINITIONS, ast.Assign, ast.AnnAssign))]
    others = {name: node for node in bindings for name in _bound_by(node) if node not in nodes}
    for node in nodes:
        names = sorted({inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)} & others.keys())
        nodes += map(others.pop, names)
    return f"source:{text_hash(*_spelt(nodes))[:12]}"


def _spelt(node: object) -> Iterator[str]:
    """Unlike `ast.dump`, it leaves out empty fields, which each Python version has others of."""
    if isinstance(node, list):
        yield "["
        for item in node:
            if not _says_nothing(item):
                yield from _spelt(item)
        yield "]"
    elif isinstance(node, ast.AST):
        yield type(node).__name__
        for name, value in ast.iter_fields(node):
            if name not in _UNSAID and value is not None and value != []:
                yield name
                # Python versions differ over empty pieces in an f-string.
                is_text = isinstance(node, ast.JoinedStr)
                yield from _spelt([part for part in value if getattr(part, "value", None) != ""] if is_text else value)
    else:
        yield ascii(node)


def _says_nothing(node: object) -> bool:
    """As a docstring does."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

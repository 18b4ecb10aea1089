"""A hash of a function's source, so that an edit never gets an answer that was recorded before it.

It is of the syntax tree, so comments, docstrings, formatting and the Python version do not count.
"""

import ast
import contextlib
import functools
import inspect
import linecache
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from harness.encoding import text_hash
from harness.project import is_users_file

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_PLAIN_BINDINGS = (*_DEFINITIONS, ast.Assign, ast.AnnAssign)
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_UNSAID = ("kind", "ctx", "type_comment", "is_lazy")


def fingerprint(function: Any) -> str | None:
    """None for code that is not the project's, or whose source is gone."""
    while isinstance(function, functools.partial):
        function = function.func
    sources = [source for code in _code_behind(function) if (source := _of_code(code, id(code)))]
    return _as_version(sources) if len(sources) > 1 else next(iter(sources), None)


def _code_behind(function: Any) -> list[CodeType]:
    """Its own, that of the functions which it closes over, as a decorator does, and that of a method's subclass."""
    pending, found = [function], []
    if inspect.ismethod(function) and function.__name__ not in (own := vars(type(function.__self__))):
        pending += filter(inspect.isfunction, own.values())
    for each in map(inspect.unwrap, pending):  # The list grows as closures are found.
        code = getattr(each, "__code__", None) or getattr(type(each).__call__, "__code__", None)
        if isinstance(code, CodeType) and code not in found:
            found.append(code)
            for cell in getattr(each, "__closure__", None) or ():
                # A cell is empty until its variable is set.
                with contextlib.suppress(ValueError):
                    pending += filter(inspect.isfunction, [cell.cell_contents])
    return found


def fingerprint_in_file(path: Path, name: str) -> str | None:
    """Of what a file defines under this name, without running the file."""
    try:
        module = ast.parse(path.read_bytes())
    except FileNotFoundError:
        return None
    except OSError, SyntaxError, ValueError:
        return "source:unreadable"
    binding = [node for node in module.body if name in _bound_by(node) | _imported_by(node)]
    return _with_what_it_names(module, binding) if is_users_file(str(path.absolute())) else None


@functools.lru_cache(maxsize=1024)
def _of_code(code: CodeType, identity: int) -> str | None:
    """By identity too, since code that names an edited helper is equal to the code from before the edit."""
    if not is_users_file(code.co_filename) and not code.co_filename.startswith("<ipython"):
        return None
    linecache.checkcache(code.co_filename)
    try:
        module = ast.parse("".join(linecache.getlines(code.co_filename)).removeprefix("\ufeff"))
    except SyntaxError, ValueError:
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


def _bound_by(node: ast.AST) -> set[str]:
    """The names that a statement sets or changes in its own scope, as `RATES["a"] = 1` and `RATES.update()` do."""
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    if isinstance(node, _SCOPES):
        return set()
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
        return _owner_of(node.value.func)
    if isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", None), ast.Store | ast.Del) and _owner_of(node):
        return _owner_of(node)
    return {name for inner in ast.iter_child_nodes(node) for name in _bound_by(inner)}


def _owner_of(node: ast.expr) -> set[str]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def _imported_by(node: ast.stmt) -> set[str]:
    aliases = () if isinstance(node, _DEFINITIONS) else ast.walk(node)
    return {(alias.asname or alias.name).partition(".")[0] for alias in aliases if isinstance(alias, ast.alias)}


def _named_in(node: ast.AST) -> set[str]:
    """Without a function's own variables, which only share a name with the file's."""
    if isinstance(node, ast.Name):
        return {node.id}
    names = {name for inner in ast.iter_child_nodes(node) for name in _named_in(inner)}
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return names
    own = {inner.arg for inner in ast.walk(node.args) if isinstance(inner, ast.arg)}
    own |= {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name) and type(inner.ctx) is ast.Store}
    own -= {name for inner in ast.walk(node) if isinstance(inner, ast.Global) for name in inner.names}
    return (names - own) | _named_in(node.args)


def _with_what_it_names(module: ast.Module, nodes: list[Any]) -> str:
    """The functions, classes and constants of its own file that it names are as much its source as its body is."""
    others: dict[str, list[ast.stmt]] = {}
    # `sys.path.insert(...)` changes no constant of this file.
    imported = {name for node in module.body for name in _imported_by(node)}
    for node in module.body:
        if node not in nodes and not (isinstance(node, ast.If) and "__name__" in _named_in(node.test)):
            for name in _bound_by(node) - (set() if isinstance(node, _PLAIN_BINDINGS) else imported):
                others.setdefault(name, []).append(node)
    for node in nodes:  # The list grows, so what those name is followed too.
        for name in sorted(_named_in(node) & others.keys()):
            nodes += others.pop(name)
    return _as_version(_spelt(nodes))


def _as_version(parts: Iterable[str]) -> str:
    return f"source:{text_hash(*parts)[:12]}"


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

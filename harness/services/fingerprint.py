"""A version for a Python function, so that `--reuse` and `resume` notice when its code or tables change."""

import copyreg
import dis
import functools
import importlib.util
import inspect
import json
import logging
import sys
import sysconfig
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from harness.encoding import dumps, storable, text_hash
from harness.services.tool import described_path

PARTIAL = "partial:"
"""Begins a version that leaves something out. It shows a change, but cannot prove that there was none."""

_INSTALLED = tuple(
    {sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")} | {str(Path(__file__).parents[1])}
)
_VALUES = (Decimal, date, time, timedelta, bytes)
_BOOKKEEPING = ("_abc_impl", "__dict__", "__weakref__")


def fingerprint(function: object) -> str | None:
    """Hashes the source of the function, and the project's code and values that it names."""
    if getattr(function, "__name__", "") == "<lambda>":
        # A function's lambdas share one name, so no version would fit them all.
        return None
    walk = _Walk()
    if isinstance(function, FunctionType) and not function.__closure__:
        parts = walk.describe(function)
    else:
        # Every closure or instance of one code goes by one name, so the state of the first says nothing of the rest.
        walk.is_whole = False
        parts = walk.code_behind(function)
    try:
        digest = text_hash(*parts)[:16]
    except RecursionError:
        return None
    return ("sha256:" if walk.is_whole else PARTIAL) + digest


class _Walk:
    def __init__(self) -> None:
        self.is_whole = True
        # Holds each thing, since a freed one's id would be given to another.
        self._seen: dict[int, object] = {}

    def code_behind(self, function: Any) -> Iterator[str]:
        if isinstance(function, MethodType):
            owner = function.__self__
            return self.describe(owner if isinstance(owner, type) else type(owner))
        function = inspect.unwrap(function)
        return self._code(function) if isinstance(function, FunctionType) else self.describe(type(function))

    def describe(self, thing: Any) -> Iterator[str]:
        if id(thing) in self._seen:
            return
        if not isinstance(thing, FunctionType | ModuleType | type):
            try:
                yield storable(json.dumps(thing, ensure_ascii=False, separators=(",", ":"), default=_plain_value))
                return
            except (ValueError, TypeError, RecursionError):
                pass
        self._seen[id(thing)] = thing
        if isinstance(thing, FunctionType | ModuleType | type):
            yield from self._code(thing)
        elif isinstance(thing, Path):
            yield dumps(described_path(thing))
        elif isinstance(thing, set | frozenset):
            yield from sorted(text_hash(*self._alone(item)) for item in thing)
            return
        for part in self._parts(thing):
            yield from self.describe(part)

    def _alone(self, thing: object) -> Iterator[str]:
        """Leaves no trace, so that the order of a set does not count."""
        seen = dict(self._seen)
        yield from self.describe(thing)
        self._seen = seen

    def _code(self, thing: FunctionType | ModuleType | type) -> Iterator[str]:
        module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
        if _is_installed(module):
            package = sys.modules.get(getattr(module, "__name__", "").partition(".")[0])
            yield f"{thing.__name__} {getattr(package, '__version__', '')}"
            return
        try:
            # A package with no __init__.py has only members.
            yield "" if thing is module and not getattr(thing, "__file__", None) else inspect.getsource(thing)
        except (OSError, TypeError):
            self.is_whole = False
        if isinstance(thing, FunctionType):
            codes = list(_codes(thing.__code__))
            self.is_whole &= not any(map(_imports_project_code, codes))
            named = [thing.__globals__[name] for code in codes for name in code.co_names if name in thing.__globals__]
            members = [*named, thing.__defaults__, thing.__kwdefaults__]
        else:
            members = [member for name, member in list(vars(thing).items()) if _is_written(name, member)]
            members += [base for base in getattr(thing, "__bases__", ()) if base is not object]
        for member in members:
            yield from self.describe(member)

    def _parts(self, thing: Any) -> list[Any]:
        """What a value is made of."""
        if isinstance(thing, FunctionType):
            return [thing.__dict__.get("__wrapped__"), *_cells(thing)] if thing.__closure__ else []
        if isinstance(thing, ModuleType | type | Path | logging.Logger) or type(thing).__module__ == "_thread":
            return []
        if isinstance(thing, property):
            return [thing.fget, thing.fset]
        if isinstance(thing, functools.cached_property):
            return [thing.func]
        if isinstance(thing, MethodType):
            return [thing.__func__, thing.__self__]
        if type(thing) in (dict, MappingProxyType):
            return [part for pair in list(thing.items()) for part in pair]
        if type(thing) in (list, tuple):
            return [len(thing), *thing]
        return self._pickled_parts(thing)

    def _pickled_parts(self, thing: Any) -> list[Any]:
        try:
            if wrapped := inspect.getattr_static(thing, "__wrapped__", None):
                return [getattr(thing, "__func__", wrapped)]
            # As pickle would take it apart.
            reduce = copyreg.dispatch_table.get(type(thing))
            parts = reduce(thing) if reduce else thing.__reduce_ex__(4)
        except Exception:
            self.is_whole = False
            return [type(thing)]
        if isinstance(parts, str):
            return [parts]
        return [type(thing), *(list(part) if isinstance(part, Iterator) else part for part in parts)]


def _plain_value(value: object) -> object:
    is_words = isinstance(value, set | frozenset) and all(type(item) in (str, int) for item in value)
    if not (is_words or isinstance(value, _VALUES)):
        raise TypeError("it has code or state of its own")
    return json.loads(dumps(value))


def _cells(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            yield None


def _is_written(name: str, member: object) -> bool:
    """Whether a member of a class or a module is its author's, and not Python's or a decorator's."""
    if not name.startswith("__"):
        return name not in _BOOKKEEPING
    function = inspect.unwrap(member) if isinstance(member, FunctionType | staticmethod | classmethod) else None  # type: ignore[arg-type]
    return isinstance(function, FunctionType) and function.__code__.co_filename != "<string>"


def _is_installed(module: ModuleType | None) -> bool:
    """A notebook's code has no file either, but it has no spec."""
    spec, file = getattr(module, "__spec__", None), getattr(module, "__file__", None)
    return _is_installed_at(file, spec) if file or spec else False


def _is_installed_at(file: str | None, spec: Any) -> bool:
    places = [file] if file else list(spec.submodule_search_locations or ())
    return all(place.startswith(_INSTALLED) for place in places)


def _imports_project_code(code: CodeType) -> bool:
    """What a function imports as it runs may not be loaded yet, so it cannot be followed."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            try:
                spec = importlib.util.find_spec(instruction.argval.partition(".")[0])
            except (ImportError, ValueError):
                return True
            if spec is None or not _is_installed_at(spec.origin if spec.has_location else None, spec):
                return True
    return False


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)

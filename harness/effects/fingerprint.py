"""A version for a Python function, so that `--reuse` notices when its code or tables change."""

import inspect
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from harness.encoding import dumps, text_hash

_INSTALLED = tuple(
    {sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")} | {str(Path(__file__).parents[1])}
)


def fingerprint(function: object) -> str | None:
    """Hashes the source of the function and of the project's code and constants that it names.

    None for a closure or a bound method, whose state cannot be seen: its answers are never reused.
    """
    if not isinstance(function, FunctionType) or function.__closure__ or function.__name__ == "<lambda>":
        return None
    try:
        return "sha256:" + text_hash(*_describe(function, set()))[:16]
    except OSError:
        return None


def _describe(thing: object, seen: set[int]) -> Iterator[str]:
    if id(thing) in seen:
        return
    if callable(thing):
        thing = inspect.unwrap(thing)
    if isinstance(thing, FunctionType | ModuleType | type):
        seen.add(id(thing))
        yield from _describe_code(thing, seen)
        return
    try:
        if isinstance(thing, Iterator):
            raise TypeError("reading it would use it up")
        yield dumps(thing)
    except (ValueError, TypeError, RecursionError):
        seen.add(id(thing))
        inner = thing.values() if isinstance(thing, dict) else thing if isinstance(thing, list | tuple) else ()
        for item in (type(thing), *inner):
            yield from _describe(item, seen)


def _describe_code(thing: FunctionType | ModuleType | type, seen: set[int]) -> Iterator[str]:
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
    file = getattr(module, "__file__", None)
    if file is None or file.startswith(_INSTALLED):
        yield f"{thing.__name__} {getattr(module, '__version__', '')}"
        return
    yield inspect.getsource(thing)
    if isinstance(thing, FunctionType):
        named = [thing.__globals__[name] for name in _names(thing.__code__) if name in thing.__globals__]
        members = [*named, thing.__defaults__, thing.__kwdefaults__]
    else:
        members = [member for name, member in vars(thing).items() if name == "__init__" or not name.startswith("__")]
    for member in members:
        yield from _describe(member, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)

"""Loads users' Python files, and words their exceptions as a line with a place."""

import contextlib
import importlib
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.errors import HarnessError, InputError
from harness.project_modules import make_importable

_PACKAGE = Path(__file__).parent
_NOT_THE_USERS = (str(_PACKAGE), "<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))


def load_object(reference: str, *, beside: Path | None = None) -> Any:
    """What FILE.py:NAME or package.module:NAME names. A file is looked for in `beside`, or the working folder."""
    home, _, name = reference.rpartition(":")
    if not (home and name):
        raise InputError(f"{reference!r} should be FILE.py:NAME or package.module:NAME.")
    if not (home.endswith(".py") or home.startswith("harness.")):
        make_importable(Path.cwd())
    with explained(f"Cannot load {home}"):
        module = load_file((beside or Path()) / home) if home.endswith(".py") else importlib.import_module(home)
    if not hasattr(module, name):
        raise InputError(f"{home} has no {name!r}.")
    return getattr(module, name)


def load_file(path: Path) -> ModuleType:
    """Runs the file afresh, since cached bytecode could hide an edit. Its folder and the working one are importable."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    absolute = path.absolute()
    # A name of its own, so that a file called json.py replaces nothing.
    module = sys.modules[f"harness_user_{path.stem}"] = ModuleType(f"harness_user_{path.stem}")
    module.__file__ = str(absolute)
    make_importable(absolute.parent, Path.cwd())
    with explained(f"Cannot load {path}"):
        exec(compile(path.read_bytes(), absolute, "exec"), vars(module))
    return module


@contextlib.contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turns an exception from users' code into a message."""
    try:
        yield
    except HarnessError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{doing}: {describe_exception(error)}") from error


def is_users_file(file: str) -> bool:
    return not file.startswith(_NOT_THE_USERS)


def describe_exception(error: BaseException) -> str:
    if isinstance(error, HarnessError):
        return str(error)
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    theirs = [frame for frame in frames if is_users_file(frame[0])]
    bundled = [frame for frame in frames if frame[0].startswith(str(_PACKAGE / "suites"))]
    what = f"{type(error).__name__}: {error}".removesuffix(": ").replace(f"{Path.cwd()}/", "")
    if "'coroutine'" in what:
        what += "; is an `await` missing?"
    if isinstance(error, SyntaxError) or not (theirs or bundled):
        return what
    file, line = (bundled or theirs)[-1]
    return f"{what} ({Path(file).name}, line {line})"

"""The user's project: where its files are, how its code is loaded, and how that code's exceptions read."""

import contextlib
import importlib
import importlib.util
import math
import os
import sys
import sysconfig
import time
import traceback
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Any

from harness.errors import HarnessError, InputError

_PACKAGE = Path(__file__).parent

BUNDLED = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent
"""Holds cassettes/, prompts/, schemas/ and store/: inside the package in a wheel, beside it in a checkout."""

DEFAULT_STORE = Path("store/events.duckdb")


def relative(path: Path | str) -> str:
    """A path as it is stored: from the working directory, with forward slashes."""
    absolute = Path(path).absolute()
    same_drive = absolute.drive == Path.cwd().drive
    return Path(os.path.relpath(absolute) if same_drive else absolute).as_posix()


def as_path(given: Path | str) -> Path:
    """`Path` parses even a path anew, and each test of a pytest session would pay for several."""
    return given if isinstance(given, Path) else Path(given)


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def leaves_its_folder(name: str) -> bool:
    # Windows rules see both kinds of slash, and drives.
    path = PureWindowsPath(name)
    return bool(path.anchor) or ".." in path.parts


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
    name = f"harness_user_{path.stem}"
    spec = ModuleSpec(name, SourceFileLoader(name, str(absolute)))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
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


_added: set[str] = set()
"""The folders that were put on the import path here."""
_looked_at = time.time_ns()


def make_importable(*folders: Path) -> None:
    """Also forgets modules that were edited, or that would stand in for one of these folders' own.

    One process, such as a notebook's, may make several runs, and each must see the files as they are now.
    """
    global _looked_at
    since, _looked_at = _looked_at, time.time_ns()
    here = list(dict.fromkeys(map(str, folders)))
    _put_on_path(here)
    imported = _imported_from({*here, *_added})
    edited = [file for file in imported.values() if _changed_at(file) > since]
    for file in edited:
        # Bytecode is checked against its source's size and second alone.
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(file)).unlink()
    if edited or any(_stands_in(name, file, here) for name, file in imported.items()):
        # All of them, since each may hold what it imported from another.
        for name in imported:
            sys.modules.pop(name, None)


def _put_on_path(folders: list[str]) -> None:
    """After installed packages, so that none is shadowed, but before the folders of files that were loaded earlier."""
    _added.update(folder for folder in folders if folder not in sys.path)
    earlier = [folder for folder in sys.path if folder in _added and folder not in folders]
    others = [folder for folder in sys.path if folder not in _added]
    sys.path[:] = [*others, *(folder for folder in folders if folder in _added), *earlier]
    importlib.invalidate_caches()


def _imported_from(folders: set[str]) -> dict[str, str]:
    """The file of each module that one of the folders supplied, by name."""
    roots, found = tuple(folders), {}
    for name, module in list(sys.modules.items()):
        # Not by attribute, which would wake a lazy module.
        fields = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        file = fields.get("__file__")
        if not (isinstance(file, str) and file.startswith(roots) and file.endswith(".py")):
            continue
        if not Path(file).is_relative_to(_PACKAGE) and any(_supplies(folder, name, file) for folder in folders):
            found[name] = file
    return found


def _supplies(folder: str, module: str, file: str) -> bool:
    top = str(Path(folder, module.partition(".")[0]))
    return module != "__main__" and (file == f"{top}.py" or file.startswith(top + os.sep))


def _stands_in(module: str, file: str, folders: list[str]) -> bool:
    if not any(_supplies(folder, module, file) for folder in _added):
        # Its folder comes first on the path, so a new import would find it again.
        return False
    top = module.partition(".")[0]
    for folder in folders:
        if Path(folder, f"{top}.py").is_file() or Path(folder, top, "__init__.py").is_file():
            return not _supplies(folder, module, file)
    return False


def _changed_at(file: str) -> float:
    try:
        status = Path(file).stat()
    except OSError:
        return math.inf
    return max(status.st_mtime_ns, status.st_ctime_ns)

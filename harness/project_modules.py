"""Keeps `import` true to a project's files when one process, such as a notebook's, makes several runs."""

import contextlib
import importlib
import importlib.util
import math
import os
import sys
import time
from pathlib import Path
from types import ModuleType

_OWN_PACKAGE = f"{Path(__file__).parent}{os.sep}"

_added: set[str] = set()
"""The folders that were put on the import path here."""
_looked_at = time.time_ns()


def make_importable(*folders: Path) -> None:
    """Also forgets modules that were edited, or that would stand in for one of these folders' own."""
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
        if not file.startswith(_OWN_PACKAGE) and any(_supplies(folder, name, file) for folder in folders):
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

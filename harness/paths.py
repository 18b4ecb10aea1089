"""Where bundled files live, and how paths are written down."""

import os
from pathlib import Path, PureWindowsPath

_PACKAGE = Path(__file__).parent

BUNDLED = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent
"""Holds cassettes/, prompts/, schemas/ and store/: inside the package in a wheel, beside it in a checkout."""

DEFAULT_STORE = Path("store/events.duckdb")


def relative(path: Path | str) -> str:
    """A path as it is stored: from the working directory, with forward slashes."""
    absolute = Path(path).absolute()
    same_drive = absolute.drive == Path.cwd().drive
    return Path(os.path.relpath(absolute) if same_drive else absolute).as_posix()


def leaves_its_folder(name: str) -> bool:
    # Windows rules see both kinds of slash, and drives.
    path = PureWindowsPath(name)
    return bool(path.anchor) or ".." in path.parts

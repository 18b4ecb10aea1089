"""How what is handed to a tool or a function counts in its request."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from harness.encoding import jsonable, storable
from harness.paths import relative


def described_path(path: Path) -> dict[str, object]:
    """By its place in the project and its content, not by this machine's path or line endings."""
    content = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else None
    return {"path": relative(path), "sha256": content and hashlib.sha256(content).hexdigest()}


def _argument(value: object) -> object:
    if isinstance(value, Iterator):
        raise TypeError("recording a generator, an iterator or an open file would use it up: pass a list or a Path")
    if not isinstance(value, Path):
        return jsonable(value)
    # Not by content: a function may write the file, or it may be a database that a replay does without.
    return {"path": relative(value) if value.is_relative_to(Path.cwd()) else value.as_posix(), "sha256": None}


_ARGUMENTS = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_argument)


def described_arguments(arguments: object) -> str:
    return storable(_ARGUMENTS.encode(arguments))


def names_unread_path(request: str) -> bool:
    """Such as a folder. What it holds is not in the request, so a recorded answer may be stale."""
    return '"sha256":null}' in request

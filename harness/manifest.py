"""What suites add to the harness: names, views, case labels, commands, demos and optional tools.

There are two manifests, of one shape: the bundled suites' and `[tool.harness]` in the project's pyproject.toml.
Both are only data, so reading one runs none of the code that it names.
"""

# `harness --help` reads the manifests, and pathlib, tomllib or pydantic would each slow it measurably.
# ruff: noqa: PTH109, PTH113, PTH118, PTH120, PTH123

import functools
import importlib
import os
import re
from collections.abc import Mapping
from typing import Any

from harness.errors import InputError

_ANY_NAME = "NAME"
_SHAPE: dict[str, Any] = {
    "suites": {_ANY_NAME: str},
    "views": list,
    "labels": list,
    "commands": {_ANY_NAME: {"function": str, "help": str}},
    "demos": {_ANY_NAME: {"suite": str, "cassettes": list, "then": list}},
    "optional_tools": {_ANY_NAME: str},
}
_REQUIRED = {"function", "suite", "cassettes"}

MANIFEST_KEYS = tuple(_SHAPE)
"""The other keys of `[tool.harness]` are settings."""


class Manifest:
    def __init__(self, file: str, table: Mapping[str, Any]) -> None:
        self.file = file
        self.folder = os.path.dirname(file)
        """Where its paths start."""
        self._check({key: table[key] for key in MANIFEST_KEYS if key in table}, _SHAPE, [])
        self.suites: dict[str, str] = table.get("suites", {})
        self.views: list[str] = table.get("views", [])
        self.labels: list[str] = table.get("labels", [])
        self.commands: dict[str, dict[str, str]] = table.get("commands", {})
        self.demos: dict[str, dict[str, Any]] = table.get("demos", {})
        self.optional_tools: dict[str, str] = table.get("optional_tools", {})

    def error(self, key: str, cause: str) -> InputError:
        return InputError(f"{self.file}: [tool.harness] {key}: {cause}")

    def load(self, key: str, reference: str, kind: type) -> Any:
        """Imports what the entry `key` names, which must be of this kind."""
        from pathlib import Path

        from harness.project import load_object

        try:
            found = load_object(reference, beside=Path(self.folder))
        except InputError as error:
            raise self.error(key, str(error)) from error
        if not isinstance(found, kind):
            raise self.error(key, f"{reference} is not a {kind.__module__.partition('.')[0]}.{kind.__name__}.")
        return found

    def _check(self, value: Any, shape: Any, keys: list[str]) -> None:
        if shape is str:
            is_right, wanted = isinstance(value, str), "text in quotes"
        elif shape is list:
            is_right = isinstance(value, list) and all(isinstance(item, str) for item in value)
            wanted = 'a list of text, such as ["a", "b"]'
        else:
            is_right, wanted = isinstance(value, dict), "a table"
        if not is_right:
            raise self.error(".".join(keys), f"give {wanted}.")
        if isinstance(shape, dict):
            self._check_table(value, shape, keys)

    def _check_table(self, table: dict[str, Any], shape: dict[str, Any], keys: list[str]) -> None:
        for key, value in table.items():
            place = ".".join([*keys, key])
            if key not in shape and _ANY_NAME not in shape:
                raise self.error(place, f"there is no such key; the keys are {', '.join(shape)}.")
            if not re.fullmatch(r"\w[\w.-]*", key):
                raise self.error(ascii(place), "a name has only letters, digits, '-', '_' and '.'.")
            self._check(value, shape.get(key) or shape[_ANY_NAME], [*keys, key])
        for key in shape:
            if key in _REQUIRED and not table.get(key):
                raise self.error(".".join([*keys, key]), "a value is required.")


@functools.cache
def bundled_manifest() -> Manifest:
    # By name, since the suites import the core.
    suites = importlib.import_module("harness.suites")
    return Manifest(str(suites.__file__), suites.MANIFEST)


def project_manifest() -> Manifest:
    """Read afresh each time, since a process may outlive an edit or change its folder. Raises InputError."""
    file = find_pyproject()
    if file is None or not _mentions_a_key(file):
        return Manifest(file or "", {})
    manifest, bundled = Manifest(file, harness_table(file)), bundled_manifest()
    for key in ("suites", "commands", "demos"):
        if taken := getattr(manifest, key).keys() & getattr(bundled, key).keys():
            raise manifest.error(f"{key}.{min(taken)}", "a bundled suite has that name. Choose another.")
    return manifest


def find_pyproject() -> str | None:
    """The nearest one, in the working folder or above it."""
    folder = os.getcwd()
    while not os.path.isfile(file := os.path.join(folder, "pyproject.toml")):
        if os.path.dirname(folder) == folder:
            return None
        folder = os.path.dirname(folder)
    return file


def harness_table(file: str) -> dict[str, Any]:
    """`[tool.harness]`, with underscores for the hyphens in its keys."""
    try:
        with open(file, encoding="utf-8-sig") as text:
            table = _parsed_table(text.read())
        return {name.replace("-", "_"): value for name, value in table.items()}
    except (ValueError, OSError, AttributeError) as error:
        raise InputError(f"Cannot read [tool.harness] in {file}: {error}") from error


@functools.lru_cache(maxsize=8)
def _parsed_table(text: str) -> Any:
    """Each test of a pytest session asks again."""
    if "harness" not in text:
        return {}
    import tomllib

    return tomllib.loads(text).get("tool", {}).get("harness", {})


def _mentions_a_key(file: str) -> bool:
    """Most projects add nothing, and are spared the TOML parser."""
    try:
        with open(file, encoding="utf-8-sig") as opened:
            text = opened.read().replace("-", "_")
    except ValueError, OSError:
        return True  # `harness_table` words the error.
    return "harness" in text and any(key in text for key in MANIFEST_KEYS)

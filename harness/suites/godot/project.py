"""Reads a Godot project of either version, and makes the copy of it that an engine is given.

The copy holds scripts and nothing else of the project's: no scene, resource, plugin, extension or setting that could
start code. Its autoloads are empty nodes, and its resources are empty ones of the right class.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field, computed_field

from harness import InputError, read_text
from harness.suites.godot.guard import loaded_paths, resolved
from harness.suites.godot.project_settings import read_project_settings
from harness.suites.godot.tokens import declared, statements, word_after

_SETTINGS = "project.godot"
_EMPTY_NODE = ".harness/empty.gd"
_CLASSES_BY_SUFFIX = {
    ".tscn": "PackedScene",
    ".scn": "PackedScene",
    ".gdshader": "Shader",
    ".shader": "Shader",
    ".json": "JSON",
}
_UID = re.compile(r'(?:\A|^uid=|\A\[gd_.* uid=)"?(uid://\w+)', re.MULTILINE)
_SPACED_EQUALS = re.compile(r"(?<=\w)[ \t]*=[ \t]*")
_INDENT = re.compile(r"^[ \t]+", re.MULTILINE)
_HEADER_BYTES = 1000


class Project(BaseModel, frozen=True):
    """Paths start with res://. A recorded call holds only its digest."""

    scripts: dict[str, str] = Field(exclude=True)
    is_whole: bool = Field(default=False, exclude=True)
    """Not so for scripts that were found outside any project."""
    autoloads: dict[str, str | None] = Field(default={}, exclude=True)
    """Each one's script, if it has one."""
    resources: dict[str, str | None] = Field(default={}, exclude=True)
    """The class of each file that is preloaded. None where it is unknown, or a script gives the resource its class."""
    uids: dict[str, str] = Field(default={}, exclude=True)
    warnings: list[str] = Field(default=[], exclude=True)
    """The settings that turn an error into a warning, or turn a warning off."""

    @computed_field  # type: ignore[prop-decorator]
    @functools.cached_property
    def digest(self) -> str:
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()

    @functools.cached_property
    def names(self) -> frozenset[str]:
        """What its scripts may find on one another."""
        keywords = ("func", "var", "const", "signal", "class", "class_name", "enum")
        members = (line for code in self._shared.values() for line in statements(code) if line[0].column == 0)
        return frozenset(word_after(line, keyword) for line in members for keyword in keywords).union(self.autoloads)

    @functools.cached_property
    def inexact_names(self) -> frozenset[str]:
        """The variables and constants that hold a resource of which the copy has only a plain one."""
        return frozenset(
            word_after(line, "const") or word_after(line, "var")
            for path, code in self.scripts.items()
            if "preload" in code
            for line in statements(code)
            if any(token.kind == "string" and self.is_inexact(token.content, path) for token in line)
        )

    def is_inexact(self, written: str, script: str) -> bool:
        path = self.uids.get(written) or resolved(written, script)
        return path in self.resources and self.resources[path] is None

    def copy_for(self, version: int, wanted: Sequence[str], withheld: Sequence[str]) -> dict[str, str]:
        """The files with which an engine's driver compiles the wanted scripts."""
        scripts = {path: self.scripts[path] for path in sorted(self.scripts.keys() - withheld)}
        autoloads = {name: path for name, path in self.autoloads.items() if path in scripts}
        # The true bases stay out: the engine starts every class that says that it is a ResourceFormatLoader.
        classes = [
            {"class": name, "path": path, "language": "GDScript", "base": "Object", "icon": ""}
            | {"is_abstract": False, "is_tool": False}
            for path in scripts
            for name in declared(self._shared.get(path, ""), "class_name")
        ]
        settings = [
            f"config_version={version + 1}",
            f"_global_script_classes={_literal(classes if version == 3 else [])}",
            "[autoload]",
            *(f'"{name}"="*res://{_EMPTY_NODE}"' for name in self.autoloads),
            "[debug]",
            # Each error would otherwise come with the driver's two thousand frames.
            "settings/gdscript/max_call_stack=2",
            *self.warnings,
        ]
        plan = {
            # Godot 3 knows an autoload's type only once it is compiled, and one may need another's.
            "scripts": [*autoloads.values(), *autoloads.values(), *wanted],
            "autoloads": autoloads,
            "resources": {path: name or "Resource" for path, name in self.resources.items()},
            "uids": self.uids,
        }
        return {path.removeprefix("res://"): code for path, code in scripts.items()} | {
            _SETTINGS: "\n".join(settings) + "\n",
            _EMPTY_NODE: "extends Node\n",
            ".godot/global_script_class_cache.cfg": f"list={_literal(classes)}\n",
            ".harness/plan.cfg": "[plan]\n" + "".join(f"{key}={_literal(value)}\n" for key, value in plan.items()),
        }

    @property
    def _shared(self) -> dict[str, str]:
        """Scripts outside a project know nothing of one another."""
        return self.scripts if self.is_whole else {}


class Source(NamedTuple):
    """A script's place in its project."""

    project: Project
    path: str

    @property
    def code(self) -> str:
        return self.project.scripts[self.path]


def locate(files: Sequence[Path]) -> list[Source]:
    """Each file in the nearest project above it. Each project is read once, and files in none share one."""
    # Links stay unresolved, since an add-on is often linked into its project.
    places = [Path(os.path.normpath(file.absolute())) for file in files]
    roots = [next(filter(_is_root, place.parents), None) for place in places]
    paths, named = [], {root: dict[str, str]() for root in roots}
    for file, place, root in zip(files, places, roots, strict=True):
        code = read_text(file)
        alone = f"res://{hashlib.sha256(code.encode()).hexdigest()[:16]}/script.gd"
        paths.append(_res(place, root) if root and file.suffix == ".gd" else alone)
        named[root][paths[-1]] = code
    projects = {root: _read(root, scripts) if root else Project(scripts=scripts) for root, scripts in named.items()}
    return [Source(projects[root], path) for root, path in zip(roots, paths, strict=True)]


def scripts_in(folder: Path) -> list[Path]:
    if not (found := sorted(file for file in _files(folder, in_one_project=False) if file.suffix == ".gd")):
        raise InputError(f"There is no .gd file in {folder}.")
    return found


def _files(folder: Path, *, in_one_project: bool) -> Iterator[Path]:
    """Those that the editor sees: none in a hidden folder, or in one with a .gdignore."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        is_skipped = ".gdignore" in files or (in_one_project and _SETTINGS in files)
        if here.resolve() in seen or (is_skipped and here != folder):
            folders.clear()
            continue
        seen.add(here.resolve())
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (here / name for name in sorted(files) if not name.startswith("."))


def _read(root: Path, named: dict[str, str]) -> Project:
    files = {_res(file, root): file for file in _files(root, in_one_project=True) if file.is_file()}
    scripts = dict(named)
    for path in (path for path in files if path.endswith(".gd") and path not in named):
        # Whatever needs a script that cannot be read is undecided.
        with contextlib.suppress(InputError):
            scripts[path] = read_text(files[path])
    settings = read_project_settings(root / _SETTINGS)
    autoloads = {name: resolved(path, "res://") or "" for name, path in settings.autoloads.items()}
    loaded = {path for script, code in scripts.items() for path in loaded_paths(code, script)}
    uids = dict(_uids(files)) if any(path.startswith("uid://") for path in [*loaded, *autoloads.values()]) else {}
    resources = sorted({uids.get(path, path) for path in loaded} & files.keys())
    return Project(
        scripts=scripts,
        is_whole=True,
        autoloads={name: _script_of(uids.get(path, path), files) for name, path in autoloads.items()},
        resources={path: _class_of(path, files) for path in resources if not path.endswith(".gd")},
        uids={uid: path for uid, path in uids.items() if uid in loaded},
        warnings=settings.warnings,
    )


def _uids(files: dict[str, Path]) -> Iterator[tuple[str, str]]:
    for path, file in files.items():
        if file.suffix in (".uid", ".import", ".tscn", ".tres") and (found := _UID.search(_header(file))):
            yield found[1], path.removesuffix(".uid").removesuffix(".import")


def _class_of(path: str, files: dict[str, Path]) -> str | None:
    file = files[path]
    if imported := files.get(f"{path}.import"):
        found = re.search(r'^type="(\w+)"', _header(imported), re.MULTILINE)
    elif file.suffix == ".tres" and not re.search(r"^script=", _text(file).rpartition("[resource]")[2], re.MULTILINE):
        found = re.match(r'\[gd_resource\b.* type="(\w+)"', _header(file))
    else:
        return _CLASSES_BY_SUFFIX.get(file.suffix)
    return found[1] if found else None


def _script_of(path: str, files: dict[str, Path]) -> str | None:
    """The file itself, or the script of a scene's root, which may come from a scene that it inherits."""
    seen = set()
    while path.endswith(".tscn") and path in files and path not in seen:
        seen.add(path)
        head, _, nodes = _text(files[path]).partition("\n[node ")
        root = nodes.partition("\n[")[0]
        used = re.findall(r'(?:\nscript=|instance=)ExtResource\( *"?(\w+)', root)
        listed = used and re.search(rf'^\[ext_resource (?=.* id="?{used[-1]}\b).*\bpath="(.*?)"', head, re.MULTILINE)
        path = (listed and resolved(listed[1], path)) or ""
    return path if path.endswith(".gd") else None


def _is_root(folder: Path) -> bool:
    return (folder / _SETTINGS).is_file()


def _res(file: Path, root: Path) -> str:
    return f"res://{file.relative_to(root).as_posix()}"


def _text(file: Path) -> str:
    return _unspaced(file.read_text(encoding="utf-8", errors="replace"))


def _header(file: Path) -> str:
    with file.open(encoding="utf-8", errors="replace") as opened:
        return _unspaced(opened.read(_HEADER_BYTES))


def _unspaced(text: str) -> str:
    """In a scene or a resource, the engines ignore indentation and the spaces round `=`."""
    return _SPACED_EQUALS.sub("=", _INDENT.sub("", text))


def _literal(value: object) -> str:
    """Godot's settings files read JSON."""
    return json.dumps(value, ensure_ascii=False)

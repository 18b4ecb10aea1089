"""Where a test's project begins, and where its cassette lies. Neither depends on the folder that pytest starts in."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.project import DEFAULT_STORE

_PROJECT_FILES = ("pyproject.toml", "pytest.ini", "setup.py", ".git")
_ROOTS = pytest.StashKey[dict[Path, Path]]()
_FILES = pytest.StashKey[dict[Path, tuple[Path, str, Path]]]()
_HOME = pytest.StashKey["Home"]()
_LONGEST_NAME = 80
_FIT_FOR_A_FILE = re.compile(rf"[\w.]{{1,{_LONGEST_NAME}}}")
_UNFIT = re.compile(r"[^A-Za-z0-9_.]+")

TEST_CASSETTES = Path("cassettes", "pytest")
FIXTURE = "fixture"
"""Begins the name of a recording that belongs to a fixture."""
TEARDOWN = "teardown"


class Home(NamedTuple):
    """Where a recording belongs."""

    root: Path
    file: str
    """The test file, from the root."""
    name: str
    """Within the file. It is the id of the case in the cassette."""
    cassette: Path

    @property
    def id(self) -> str:
        """A test's node id, as pytest gives it when the project's root is its rootdir."""
        return f"{self.file}::{self.name}"

    def of_teardown(self) -> Home:
        cassette = self.cassette.with_suffix(f".{TEARDOWN}.json")
        return self._replace(name=f"{self.name}::{TEARDOWN}", cassette=cassette)


def root_of(folder: Path, config: pytest.Config) -> Path:
    """The folder that `harness` commands would be run in."""
    known = config.stash.setdefault(_ROOTS, {})
    if folder not in known:
        found = (
            above
            for signs in (_PROJECT_FILES, ("cassettes",))
            for above in (folder, *folder.parents)
            if any((above / sign).exists() for sign in signs)
        )
        known[folder] = next(found, config.rootpath if folder.is_relative_to(config.rootpath) else folder)
    return known[folder]


@contextlib.contextmanager
def working_in(root: Path) -> Iterator[None]:
    try:
        os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        # A test has deleted the folder that it went to.
        os.chdir(root)
    with contextlib.chdir(root):
        yield


def store_of(root: Path, config: pytest.Config) -> Path:
    given: str | None = config.getoption("harness_store")
    return config.invocation_params.dir / given if given else root / DEFAULT_STORE


def name_in_file(node: pytest.Item | pytest.Collector) -> str:
    """Such as `TestQuotes::test_total[eur]`. A node id moves with the rootdir, and xdist adds to it."""
    chain = node.listchain()
    file = max(place for place, link in enumerate(chain) if isinstance(link, pytest.File))
    return "::".join(link.name for link in chain[file + 1 :])


def home_of(item: pytest.Item) -> Home:
    if _HOME not in item.stash:
        item.stash[_HOME] = home_in(item.path, name_in_file(item), item.config)
    return item.stash[_HOME]


def home_in(file: Path, name: str, config: pytest.Config) -> Home:
    known = config.stash.setdefault(_FILES, {})
    if file not in known:
        root = root_of(file.parent, config)
        inside = file.relative_to(root)
        known[file] = root, inside.as_posix(), root / TEST_CASSETTES / inside.with_suffix("")
    root, reference, folder = known[file]
    return Home(root, reference, name, folder / f"{_file_name(name.replace('::', '.'))}.json")


def _file_name(name: str) -> str:
    if _FIT_FOR_A_FILE.fullmatch(name):
        return name
    from harness.encoding import text_hash

    # The hash keeps apart parameters that differ only in letter case or punctuation.
    readable = _UNFIT.sub("-", name)[:_LONGEST_NAME].strip("-")
    return f"{readable}-{text_hash(name)[:8]}"

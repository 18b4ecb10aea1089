"""Where a test's project begins, and where its cassette lies. Neither depends on the folder that pytest starts in."""

import re
from pathlib import Path

import pytest

from harness.project import DEFAULT_STORE

_PROJECT_FILES = ("pyproject.toml", "pytest.ini", "setup.py", ".git")
_ROOTS = pytest.StashKey[dict[Path, Path]]()
_LONGEST_NAME = 80

TEST_CASSETTES = Path("cassettes", "pytest")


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


def store_of(root: Path, config: pytest.Config) -> Path:
    given: str | None = config.getoption("harness_store")
    return config.invocation_params.dir / given if given else root / DEFAULT_STORE


def name_in_file(item: pytest.Item) -> str:
    """Such as `TestQuotes::test_total[eur]`. A node id moves with the rootdir, and xdist adds to it."""
    chain = item.listchain()
    file = max(place for place, node in enumerate(chain) if isinstance(node, pytest.File))
    return "::".join(node.name for node in chain[file + 1 :])


def cassette_of(item: pytest.Item) -> Path:
    root, name = root_of(item.path.parent, item.config), name_in_file(item).replace("::", ".")
    if not re.fullmatch(rf"[\w.]{{1,{_LONGEST_NAME}}}", name):
        from harness.encoding import text_hash

        # The hash keeps apart parameters that differ only in letter case or punctuation.
        readable = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:_LONGEST_NAME].strip("-")
        name = f"{readable}-{text_hash(name)[:8]}"
    return root / TEST_CASSETTES / item.path.relative_to(root).with_suffix("") / f"{name}.json"

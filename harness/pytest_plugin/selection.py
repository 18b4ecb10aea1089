"""Which tests are cases of the session's run, and which cassettes belong to tests that are left out or gone."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.pytest_plugin.layout import FIXTURE, TEARDOWN, TEST_CASSETTES, home_of, root_of

UNRECORDED = "harness_unrecorded"
_FOUND = pytest.StashKey["_Found"]()


class _Found(NamedTuple):
    """What there was before any test was deselected."""

    cases: int
    in_use: set[Path]
    """The cassettes of tests that still exist."""


class Selection(NamedTuple):
    ids: list[str]
    is_narrowed: bool
    left_out: set[Path]
    """The folders that hold cassettes of tests which will not run."""


def captures(config: pytest.Config) -> bool:
    given: bool | None = config.getoption("harness_capture")
    return bool(config.getini("harness_capture")) if given is None else given


def is_captured(item: pytest.Item) -> bool:
    """A suite's cases are a run of their own."""
    return captures(item.config) and not hasattr(item, "harness_cassette") and not item.get_closest_marker(UNRECORDED)


def is_case(item: pytest.Item) -> bool:
    return "ctx" in getattr(item, "fixturenames", ()) or is_captured(item)


def selection_of(session: pytest.Session, root: Path) -> Selection:
    found, cases = session.stash[_FOUND], list(filter(is_case, session.items))
    homes = [home for home in map(home_of, cases) if home.root == root]
    chosen = {home.cassette for home in homes}
    left_out = {path.parent for path in found.in_use - chosen if path.is_relative_to(root / TEST_CASSETTES)}
    names_files = any(not Path(session.config.invocation_params.dir, each).is_dir() for each in session.config.args)
    is_narrowed = bool(left_out) or names_files or _picks_tests(session.config) or len(cases) < found.cases
    return Selection(sorted({home.id for home in homes}), is_narrowed, left_out)


def unused_cassettes(session: pytest.Session, collected: Sequence[pytest.Item]) -> set[Path]:
    """Blames none whose test was merely left out. `collected` holds the deselected tests too."""
    config = session.config
    files = {item.path for item in collected}
    roots = {root_of(folder, config) for folder in {config.rootpath, *(file.parent for file in files)}}
    by_suites = {path for item in collected if (path := getattr(item, "harness_cassette", None))}
    cassettes = {cassette: file for root in roots for cassette, file in _of_tests(root)}
    seen = set() if _picks_tests(config) else files.intersection(cassettes.values())
    named = {home_of(item).cassette for item in collected if item.path in seen}
    unused = {cassette for cassette, file in cassettes.items() if _is_unused(cassette, file, seen, named)}
    in_use = {_without_teardown(cassette) for cassette in cassettes.keys() - unused if not _is_a_fixtures(cassette)}
    session.stash[_FOUND] = _Found(sum(map(is_case, collected)), in_use)
    if by_suites and _is_everything(session):
        unused |= {path for root in roots for path in (root / "cassettes").glob("*.json")}
    return unused - by_suites


def _of_tests(root: Path) -> Iterator[tuple[Path, Path]]:
    """Each cassette, with its test file."""
    files: dict[Path, Path] = {}
    for cassette in (root / TEST_CASSETTES).rglob("*.json"):
        folder = cassette.parent
        if folder not in files:
            files[folder] = root / f"{folder.relative_to(root / TEST_CASSETTES)}.py"
        if folder.suffix != ".parts":
            yield cassette, files[folder]


def _is_unused(cassette: Path, file: Path, seen: set[Path], named: set[Path]) -> bool:
    if _is_a_fixtures(cassette):
        # Those of other packages' fixtures lie under the project's conftest.py, which need not exist.
        return file.name != "conftest.py" and not file.exists()
    if file in seen:
        return _without_teardown(cassette) not in named
    # A doctest's file has another ending.
    return not file.exists() and not any(path.stem == file.stem for path in file.parent.glob("*.*"))


def _is_a_fixtures(cassette: Path) -> bool:
    return cassette.name.startswith(f"{FIXTURE}.")


def _without_teardown(cassette: Path) -> Path:
    name = cassette.name.removesuffix(f".{TEARDOWN}.json")
    return cassette if name == cassette.name else cassette.with_name(f"{name}.json")


def _picks_tests(config: pytest.Config) -> bool:
    return config.getoption("lf", False) or any("::" in argument for argument in config.args)


def _is_everything(session: pytest.Session) -> bool:
    config = session.config
    has_no_paths = config.args_source != pytest.Config.ArgsSource.ARGS
    starts_at_root = config.invocation_params.dir == root_of(config.rootpath, config)
    leaves_out = any(config.getoption(name, None) for name in ("lf", "ignore", "ignore_glob"))
    return has_no_paths and starts_at_root and not leaves_out and not session.testsfailed

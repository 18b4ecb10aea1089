"""Finds cassettes that no test uses, without blaming those whose tests were merely left out."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from harness.pytest_plugin.layout import TEST_CASSETTES, cassette_of, root_of


def unused_cassettes(session: pytest.Session, collected: Sequence[pytest.Item]) -> set[Path]:
    """`collected` holds the deselected tests too."""
    config = session.config
    files = {item.path for item in collected}
    roots = {root_of(folder, config) for folder in {config.rootpath, *(file.parent for file in files)}}
    by_suites = {path for item in collected if (path := getattr(item, "harness_cassette", None))}
    is_narrowed = config.getoption("lf", False) or any("::" in argument for argument in config.args)
    found = {path for root in roots for path in _of_tests(root, set() if is_narrowed else files)}
    if by_suites and _is_everything(session):
        found |= {path for root in roots for path in (root / "cassettes").glob("*.json")}
    if found:
        found -= by_suites | {cassette_of(item) for item in collected if "ctx" in getattr(item, "fixturenames", ())}
    return found


def _of_tests(root: Path, seen: set[Path]) -> Iterator[Path]:
    """The cassettes of test files that were collected whole, or are gone."""
    for cassette in (root / TEST_CASSETTES).rglob("*.json"):
        file = root / f"{cassette.parent.relative_to(root / TEST_CASSETTES)}.py"
        if cassette.parent.suffix != ".parts" and (file in seen or not file.exists()):
            yield cassette


def _is_everything(session: pytest.Session) -> bool:
    config = session.config
    has_no_paths = config.args_source != pytest.Config.ArgsSource.ARGS
    starts_at_root = config.invocation_params.dir == root_of(config.rootpath, config)
    leaves_out = any(config.getoption(name, None) for name in ("lf", "ignore", "ignore_glob"))
    return has_no_paths and starts_at_root and not leaves_out and not session.testsfailed

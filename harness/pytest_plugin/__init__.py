"""The pytest plugin: a suite becomes one test for each case, and any test can ask for `ctx`.

pytest loads this module for every project that has the package, so it imports the rest only when a test needs it.
"""

import importlib
import sys
from collections.abc import Collection, Generator, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from harness.project import DEFAULT_STORE
from harness.pytest_plugin import workers
from harness.pytest_plugin.tally import tally_of
from harness.pytest_plugin.unused import unused_cassettes

if TYPE_CHECKING:
    from harness.context import Context
    from harness.suite import Suite

__all__ = ["suite_tests"]


class SuiteTests(NamedTuple):
    suite: "Suite | str | Path"
    cassette: str | Path | None
    settings: Mapping[str, Any]
    known_failures: frozenset[str]


def suite_tests(
    suite: "Suite | str | Path",
    *,
    cassette: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    known_failures: Collection[str | int] = (),
) -> SuiteTests:
    """Assigned to a name in a test file, it becomes one test for each case. Paths begin at the project's root.

    suite: what `harness replay` takes, or a Suite.
    known_failures: ids of cases whose verdicts are expected to fail.
    """
    ids = [known_failures] if isinstance(known_failures, str) else known_failures
    return SuiteTests(suite, cassette, settings or {}, frozenset(map(str, ids)))


@pytest.fixture
def ctx(request: pytest.FixtureRequest) -> Iterator["Context"]:
    """A suite's `ctx`, with a cassette of this test's own. Its calls block in sync code, and are awaited in async."""
    _activate(request.config, "outcomes", "fixture")
    from harness.pytest_plugin.fixture import case_of

    with case_of(request.node) as context:
        yield context


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("harness", "recorded LLM tests (replay-harness)")
    group.addoption(
        "--harness",
        choices=("replay", "reuse", "record"),
        default="replay",
        help="replay: from cassettes alone (the default). reuse: record what they lack. record: record afresh.",
    )
    group.addoption("--harness-store", metavar="FILE", help=f"The log. By default, the project's {DEFAULT_STORE}.")


def pytest_pycollect_makeitem(
    collector: pytest.Module | pytest.Class, name: str, obj: object
) -> pytest.Collector | None:
    # No object is a Suite until something has imported the class.
    if (module := sys.modules.get("harness.suite")) and issubclass(type(obj), module.Suite):
        is_declared = any(type(other) is SuiteTests and other.suite is obj for other in vars(collector.obj).values())
        obj = None if is_declared else suite_tests(obj)  # type: ignore[arg-type]
    if type(obj) is not SuiteTests or name.startswith("_"):
        return None
    _activate(collector.config, "outcomes")
    from harness.pytest_plugin.suites import SuiteCollector

    return SuiteCollector.from_parent(collector, name=name, declared=obj)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> Generator[None, None, None]:
    tally_of(session.config).unused.update(map(str, unused_cassettes(session, items)))
    return (yield)


def pytest_sessionfinish(session: pytest.Session) -> None:
    tally = tally_of(session.config)
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["harness"] = tally.as_plain()
    else:
        tally.fold()


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    workers.introduce(node.config, node.workerinput)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    if plain := getattr(node, "workeroutput", {}).pop("harness", None):
        tally_of(node.config).add(plain)


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter", config: pytest.Config) -> None:
    if lines := list(tally_of(config).summary(config.invocation_params.dir)):
        from harness.encoding import for_terminal

        terminalreporter.section("harness")
        terminalreporter.line(for_terminal("\n".join(lines)))


def _activate(config: pytest.Config, *modules: str) -> None:
    """Hooks that run for every test are registered only once a test needs them."""
    for name in (f"{__name__}.{module}" for module in modules):
        if not config.pluginmanager.has_plugin(name):
            config.pluginmanager.register(importlib.import_module(name), name)

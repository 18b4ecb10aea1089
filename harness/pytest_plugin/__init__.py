"""The pytest plugin: a suite becomes one test for each case, and any test can ask for `ctx` or be captured.

pytest loads this module for every project that has the package, so it imports the rest only when a test needs it.
"""

import importlib
import pickle
import sys
from collections.abc import Collection, Generator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from harness.project import DEFAULT_STORE
from harness.pytest_plugin import workers
from harness.pytest_plugin.selection import UNRECORDED, captures, is_captured, is_case, unused_cassettes
from harness.pytest_plugin.tally import tally_of

if TYPE_CHECKING:
    from harness.context import Context
    from harness.suite import Suite

__all__ = ["suite_tests"]

_SESSION = f"{__name__}.session"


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
def ctx(request: pytest.FixtureRequest) -> "Context":
    """A suite's `ctx`, with a cassette of this test's own. Its calls block in sync code, and are awaited in async."""
    __tracebackhide__ = True
    _activate(request.config, "outcomes", "fixture")
    from harness.pytest_plugin.fixture import context_of

    return context_of(request.node)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("harness", "recorded LLM tests (replay-harness)")
    group.addoption(
        "--harness",
        choices=("replay", "reuse", "record", "resume"),
        default="replay",
        help="replay: from cassettes alone (the default). reuse: record what they lack. record: record afresh. "
        "resume: finish the latest session that recorded.",
    )
    capture = "Record and replay the calls of every test, with its fixtures, threads and subprocesses."
    group.addoption("--harness-capture", action="store_true", default=None, help=capture)
    group.addoption(
        "--no-harness-capture",
        action="store_false",
        default=None,
        dest="harness_capture",
        help="Overrule the ini file.",
    )
    group.addoption(
        "--harness-baseline",
        metavar="RUN",
        help="Compare the session with this run or cassette. A test that failed there too does not fail the session.",
    )
    group.addoption("--harness-budget", metavar="DOLLARS", help="Stop sending before the session could spend more.")
    group.addoption("--harness-name", metavar="LABEL", help="The label of the session's run. By default, pytest.")
    group.addoption("--harness-store", metavar="FILE", help=f"The log. By default, the project's {DEFAULT_STORE}.")
    parser.addini("harness_capture", capture, type="bool", default=False)
    parser.addini("harness_unrecorded", "Hosts that captured tests reach for real: HOST or HOST:PORT.", type="args")
    parser.addini("harness_volatile", "Patterns, one a line, for values that a replay may rename.", type="linelist")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{UNRECORDED}: --harness-capture leaves this test alone, so its calls are real."
    )


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    is_given = any(
        config.getoption(name) is not None for name in ("harness_baseline", "harness_name", "harness_budget")
    )
    needs_checking = is_given or config.getoption("harness") == "resume" or config.getini("harness_volatile")
    if needs_checking and not workers.is_worker(config):
        importlib.import_module(_SESSION).check_options(config)


def pytest_collection(session: pytest.Session) -> None:
    """Not on the controller of xdist, which answers this hook first."""
    if captures(session.config):
        from harness.pytest_plugin.capturing import Capturing

        _activate(session.config, "fixture", "outcomes")
        session.config.pluginmanager.register(Capturing(session.config))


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
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> Generator[None]:
    tally_of(session.config).unused.update(unused_cassettes(session, items))
    return (yield)


def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    others = [item for item in session.items if not is_captured(item)]
    if any(map(is_case, others)):
        _activate(config, "outcomes", "fixture")
    if not captures(config):
        what = "fixtures, subprocesses and tests that do not use ctx. --harness-capture records those too."
        if not all(hasattr(item, "harness_cassette") for item in others):
            tally_of(config).unwatched.add(what)
    elif any(item.get_closest_marker(UNRECORDED) for item in others):
        tally_of(config).unwatched.add(f"the tests marked {UNRECORDED}")


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    """After pytest has torn down the last fixtures, and xdist has ended its workers."""
    config = session.config
    if config.pluginmanager.has_plugin(f"{__name__}.fixture"):
        importlib.import_module(f"{__name__}.recording").abandon_all(config)
        importlib.import_module(_SESSION).hand_in(config)
    if workers.is_worker(config):
        vars(config)["workeroutput"]["harness"] = pickle.dumps(tally_of(config))
    elif tally_of(config).shares or config.getoption("harness_baseline") is not None:
        importlib.import_module(_SESSION).end(session)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    workers.introduce(node.config, node.workerinput)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any, error: object) -> None:
    tally = tally_of(node.config)
    if handed_in := getattr(node, "workeroutput", {}).pop("harness", None):
        tally.add(pickle.loads(handed_in))
        if tally.shares:
            importlib.import_module(_SESSION).take_over(node.config)
    elif error:
        tally.unwatched.add("a worker that crashed. The counts above leave its tests out, and the log holds them.")


def pytest_assertrepr_compare(op: str, left: object, right: object) -> list[str] | None:
    """Adds a matcher's reason to a failed `assert`."""
    if op != "==" or "harness.matcher" not in sys.modules:
        return None
    from harness.matcher import Matcher

    matcher, actual = (left, right) if isinstance(left, Matcher) else (right, left)
    problem = matcher.decide(actual)[0] if isinstance(matcher, Matcher) else None
    return [f"{left!r:.200} == {right!r:.200}", problem] if problem else None


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    if lines := list(tally_of(config).summary(config.invocation_params.dir)):
        from harness.encoding import for_terminal

        terminalreporter.section("harness")
        terminalreporter.line(for_terminal("\n".join(lines)))


def _activate(config: pytest.Config, *modules: str) -> None:
    """Hooks that run for every test are registered only once a test needs them."""
    for name in (f"{__name__}.{module}" for module in modules):
        if not config.pluginmanager.has_plugin(name):
            config.pluginmanager.register(importlib.import_module(name), name)

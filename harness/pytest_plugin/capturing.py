"""--harness-capture: each test, each fixture that outlives a test, and each teardown is recorded in its turn."""

import contextlib
import inspect
import json
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

import pytest

from harness.integrations.watch import Watch
from harness.project import is_users_file
from harness.pytest_plugin.fixture import TEST, TestRecording
from harness.pytest_plugin.layout import FIXTURE, Home, home_in, home_of, name_in_file
from harness.pytest_plugin.outcomes import Unjudged
from harness.pytest_plugin.recording import Recording, open_recordings
from harness.pytest_plugin.selection import is_captured
from harness.pytest_plugin.tally import tally_of

__tracebackhide__ = True

_OWN_FIXTURES = pytest.StashKey[list[tuple[pytest.FixtureDef[Any], int]]]()
"""A test's own, each with the number of finalizers that it had before it was set up."""
_ENDS_THE_SESSION = (KeyboardInterrupt, pytest.exit.Exception)
"""These leave a recording unfinished."""


class Capturing:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        is_replay = config.getoption("harness") == "replay"
        self._watch = Watch(config.getini("harness_unrecorded"), tally_of(config).unwatched, is_replay=is_replay)
        config.add_cleanup(self._watch.close)
        self._fixtures: dict[str, Recording] = {}
        """The set-up of each fixture that is alive, and that made calls."""
        self._is_testing = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._is_testing, self._watch.is_strict = True, is_captured(item)
        try:
            return (yield)
        finally:
            self._is_testing, self._watch.is_strict = False, True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if not is_captured(item):
            return (yield)
        test = self._begin(TestRecording(item), _names(item))
        yield
        if test.case.stops:
            raise Unjudged("A call of its set-up got no answer.")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        test = item.stash.get(TEST, None)
        if not (test and is_captured(item)):
            return (yield)

        def begin() -> Recording:
            teardown = self._begin(Recording(item, test.home.of_teardown(), data=test.case.data), ())
            teardown.learn([test.run.secrets])
            return teardown

        # Most tests have nothing to tear down, and a recording costs as much as the test's own.
        teardown = begin() if _tears_down(item) or test.home.of_teardown().cassette.exists() else None
        try:
            yield
        except _ENDS_THE_SESSION:
            raise
        except Unjudged:
            # It is a shared fixture's, whose own case holds it.
            if teardown:
                _end_teardown(teardown, test, None)
            raise
        except BaseException as error:
            _end_teardown(teardown or begin(), test, error)
            raise
        if teardown:
            _end_teardown(teardown, test, None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if request.scope == "function":
            request.node.stash.setdefault(_OWN_FIXTURES, []).append((fixturedef, len(fixturedef._finalizers)))
            return (yield)
        item, name = request._pyfuncitem, fixturedef.argname
        needs = _needs(fixturedef, request)
        home, data = _home_of(fixturedef, request, needs), getattr(request, "param", None)
        setup = self._begin(Recording(item, home, data=data), needs - {name})
        teardowns: list[Recording] = []

        def begin_teardown() -> None:
            teardowns.append(self._begin(Recording(item, home.of_teardown(), data=data), ()))
            teardowns[0].learn([setup.run.secrets])

        def end_teardown() -> None:
            self._fixtures.pop(name, None)
            for teardown in teardowns:
                _end_teardown(teardown, setup, None, raises=self._is_testing)

        # Finalizers run last first, so the fixture's own come between these two.
        fixturedef.addfinalizer(end_teardown)
        try:
            value = yield
        except _ENDS_THE_SESSION:
            raise
        except BaseException as error:
            self._end_setup(name, setup, error)
            raise
        finally:
            fixturedef.addfinalizer(begin_teardown)
        self._end_setup(name, setup, None)
        return value

    def _begin(self, recording: Recording, fixtures: Iterable[str]) -> Recording:
        recording.resources.enter_context(self._watch.in_front(recording.case))
        for name in self._fixtures.keys() & fixtures:
            _rest_on(self._fixtures[name], recording)
        return recording

    def _end_setup(self, name: str, setup: Recording, raised: BaseException | None) -> None:
        is_skipped = isinstance(raised, pytest.skip.Exception)
        setup.end(None if is_skipped else raised, is_cut_short=raised is not None, spares_cassette=raised is not None)
        if setup.run.has_made_calls or setup.stop:
            self._fixtures[name] = setup
            for asker in open_recordings(self._config):
                _rest_on(setup, asker)
        setup.raise_stop()


def _rest_on(fixture: Recording, asker: Recording) -> None:
    """A fixture that got no answer leaves no verdict to any test that uses it, even if it swallowed the error."""
    asker.learn([fixture.run.secrets])
    if fixture.stop:
        asker.case.stops.append(fixture.stop)


def _end_teardown(teardown: Recording, before: Recording, raised: BaseException | None, *, raises: bool = True) -> None:
    is_cut_short = raised is not None or before.is_cut_short
    spares = raised is not None or (before.is_cut_short and not before.run.result.cassette_written)
    teardown.end(raised, is_cut_short=is_cut_short, spares_cassette=spares)
    if raises:
        teardown.raise_stop()


def _names(item: pytest.Item) -> list[str]:
    return getattr(item, "fixturenames", [])


def _tears_down(item: pytest.Item) -> bool:
    finalizers, _ = item.session._setupstate.stack.get(item, ([], None))
    idle = sum(len(fixture._finalizers) == before for fixture, before in item.stash.get(_OWN_FIXTURES, []))
    # pytest adds one for the item and one for each fixture or parameter, whether or not that has a teardown.
    return len(finalizers) > 1 + idle


def _needs(fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest) -> set[str]:
    """Its own name, and those of all the fixtures that it rests on."""
    seen, pending = {fixturedef.argname}, list(fixturedef.argnames)
    while pending:
        if (name := pending.pop()) not in seen and name in request._fixture_defs:
            seen.add(name)
            pending += request._fixture_defs[name].argnames
    return seen


def _home_of(fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest, needs: set[str]) -> Home:
    """The same whichever test asks first: it goes by the fixture, what it is set up for, and its parameters."""
    function, root = inspect.unwrap(fixturedef.func), home_of(request._pyfuncitem).root
    source = Path(getattr(getattr(function, "__code__", None), "co_filename", "<unknown>"))
    is_users = is_users_file(str(source)) and source.is_relative_to(root)
    within = name_in_file(request.node) if request.node.getparent(pytest.File) else None
    file = request.node.path if within is not None else source if is_users else root / "conftest.py"
    owner = function.__qualname__.split(".")[:-1] if is_users and "<" not in function.__qualname__ else []
    name = "::".join(dict.fromkeys([FIXTURE, *(within.split("::") if within else ()), *owner, fixturedef.argname]))
    if parameters := _parameters(request._pyfuncitem, needs):
        name += f"[{parameters}]"
    if is_users and source != file:
        # The file may override it with a fixture of the same name.
        name += f"@{source.relative_to(root).as_posix()}"
    return home_in(file, name, request.config)


def _parameters(item: pytest.Item, names: set[str]) -> str:
    """Each by its value, or else by its place in the list, since an object's `repr` may hold an address."""
    if (callspec := getattr(item, "callspec", None)) is None:
        return ""
    shown = []
    for name in sorted(names & callspec.params.keys()):
        text = f"{name}{callspec.indices[name]}"
        with contextlib.suppress(TypeError, ValueError):
            text = json.dumps(callspec.params[name], sort_keys=True, ensure_ascii=False)
        shown.append(text)
    return ",".join(shown)

"""A test as a case. It ends when the test function does, with the test's outcome as its verdict."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable, Generator
from typing import Any

import pytest

from harness.context import Context
from harness.errors import Rejected
from harness.events import CallFinished
from harness.integrations.loop import block_on, running_loop
from harness.integrations.place import THREADS, naming_branches, standing_at
from harness.pytest_plugin import outcomes
from harness.pytest_plugin.blocking import TestContext
from harness.pytest_plugin.layout import home_of, working_in
from harness.pytest_plugin.recording import Recording
from harness.pytest_plugin.selection import is_case
from harness.pytest_plugin.tally import tally_of
from harness.services.settings import load_settings
from harness.services.silence import is_silence

_FAILURES = (AssertionError, pytest.fail.Exception, Rejected)
TEST = pytest.StashKey["TestRecording"]()


def context_of(item: pytest.Item) -> Context:
    test = item.stash.get(TEST, None) or TestRecording(item)
    test.read_settings_again()
    test.uses_ctx = test.run.minds_awaits = True
    test.check_can_begin()
    return test.ctx


class TestRecording(Recording):
    def __init__(self, item: pytest.Item) -> None:
        callspec = getattr(item, "callspec", None)
        super().__init__(item, home_of(item), is_a_test=True, data=callspec and callspec.params)
        item.stash[TEST] = self
        # A sync test's threads can call `ctx` directly, and must keep their step.
        THREADS.hold(self.run)
        self.case.has_clients = True
        self.ctx = TestContext(self.case)
        self.uses_ctx = self.run.minds_awaits = False
        self.is_running = False
        self.has_ended = self.has_failed = False
        self.failed_reports = 0
        self.raised_in_subtests: list[BaseException] = []

    def read_settings_again(self) -> None:
        """A captured test begins before its fixtures, and one of those may have set the endpoint for `ctx`."""
        plan = self.run.plan
        if self.case.captures_all and plan.mode != "replay":
            with working_in(self.home.root):
                plan.live = self.run.registry.settings = load_settings({})

    def check_can_begin(self) -> None:
        if self.trouble:
            self.case.stops.append(self.trouble)
            outcomes.stop("error", str(self.trouble))

    def around(self, test: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        @functools.wraps(test)
        async def in_case(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            loop = running_loop()
            with standing_at(self.case.place()), naming_branches(loop) if loop else contextlib.nullcontext():
                self.case.trunk.task = asyncio.current_task() if loop else None
                try:
                    returned = await test(*args, **kwargs)
                except BaseException:
                    await self.case.settle(has_raised=self.uses_ctx)
                    raise
                self.case.check_returned(returned)
                await self.case.settle()
                return returned

        return in_case

    def judge(self, raised: BaseException | None, when: str) -> None:
        """Raises whatever the test's outcome should be instead of its own."""
        self.has_ended = True
        is_skipped = isinstance(raised, pytest.skip.Exception)
        is_failure = isinstance(raised, _FAILURES)
        crash = None if raised is None or is_skipped or self._is_a_verdict(raised, when) else raised
        block_on(self.case.settle())
        with standing_at(self.case.root):
            if is_skipped:
                self.ctx.not_applicable("test", message=str(raised))
            elif crash is None:
                message = None if raised is None else str(raised) if is_failure else repr(raised)
                self.ctx.verdict("test", expected="passed", actual="failed" if raised else "passed", message=message)
        is_worth_keeping = raised is None or (is_failure and self._has_called_live())
        case = self.end(crash, is_cut_short=raised is not None, spares_cassette=not is_worth_keeping)
        self.has_failed = case.finished.status == "failed"
        self.raise_stop()
        if raised is None and self.has_failed:
            outcomes.fail(case.details())

    def _is_a_verdict(self, raised: BaseException, when: str) -> bool:
        """A test that knows nothing of the harness fails by any exception, as pytest has it."""
        if isinstance(raised, pytest.xfail.Exception) or (when == "call" and isinstance(raised, _FAILURES)):
            return True
        if when != "call" or self.uses_ctx:
            return False
        return not is_silence(raised) or self.item.get_closest_marker("xfail") is not None

    def _has_called_live(self) -> bool:
        calls = (event for event in self.case.events if isinstance(event, CallFinished))
        return bool(self.run.result.calls["live"]) or any(call.source == "live" for call in calls)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    if not (test := item.stash.get(TEST, None)):
        return (yield)
    test.check_can_begin()
    with contextlib.ExitStack() as during:
        if isinstance(item, pytest.Function) and inspect.iscoroutinefunction(item.obj):
            during.callback(setattr, item, "obj", item.obj)
            item.obj = test.around(item.obj)
        else:
            during.enter_context(standing_at(test.case.place()))
        test.is_running = True
        during.callback(setattr, test, "is_running", False)
        return (yield)


def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    """The case ends here, since only here is the outcome of a unittest method or a subtest known."""
    raised = call.excinfo.value if call.excinfo else None
    test = item.stash.get(TEST, None)
    if test and test.is_running:
        test.raised_in_subtests += [raised] if raised and not isinstance(raised, pytest.skip.Exception) else []
        return
    is_over = call.when == "call" or (call.when == "setup" and raised)
    if not (is_over and (test or is_case(item))) or (test and test.has_ended):
        return
    try:
        # It has none yet if it was skipped, or an earlier fixture failed.
        test = test or TestRecording(item)
        test.judge(raised or next(iter(test.raised_in_subtests), None), call.when)
    except pytest.fail.Exception:
        call.excinfo = pytest.ExceptionInfo.from_current()


@pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_makereport")
def pytest_runtest_count_failures(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if (test := item.stash.get(TEST, None)) and report.when == "call":
        test.failed_reports += report.failed
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None]:
    if test := item.stash.get(TEST, None):
        # One that has not ended leaves its cassette as it was.
        test.resources.close()
        tally_of(item.config).failed_verdicts += test.failed_reports if test.has_failed else 0
    try:
        return (yield)
    finally:
        if test:
            del item.stash[TEST]


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Runs an async test that uses `ctx`, and that no other plugin has taken."""
    __tracebackhide__ = True
    test = pyfuncitem.stash.get(TEST, None)
    if not (test and test.uses_ctx and inspect.iscoroutinefunction(pyfuncitem.obj)):
        return None
    asyncio.run(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}))
    return True

"""A test that uses `ctx`: a run of one case, with a cassette of its own. It ends when the test function does."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from harness.context import Context
from harness.errors import HarnessError, LogError, Rejected
from harness.integrations.loop import block_on, running_loop
from harness.integrations.place import THREADS, naming_branches, standing_at
from harness.project import relative
from harness.pytest_plugin import outcomes
from harness.pytest_plugin.blocking import TestContext
from harness.pytest_plugin.layout import cassette_of, name_in_file, root_of, store_of
from harness.pytest_plugin.tally import tally_of
from harness.run.plan import Plan, plan_record, plan_replay
from harness.run.result import CaseResult
from harness.run.run import Run
from harness.storage.log import Log
from harness.suite import Suite

SUITE = "pytest"

_FAILURES = (AssertionError, pytest.fail.Exception, Rejected)
_RUN = pytest.StashKey["TestRun"]()


@contextlib.contextmanager
def case_of(item: pytest.Item) -> Iterator[Context]:
    test = item.stash[_RUN] = TestRun(item)
    try:
        yield test.ctx
    finally:
        del item.stash[_RUN]
        test.close()


class TestRun:
    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._name = name_in_file(item)
        self._root = root_of(item.path.parent, item.config)
        self._cassette = cassette_of(item)
        self._mode = item.config.getoption("harness")
        self._tally = tally_of(item.config)
        self._tally.used.add(str(self._cassette))
        self._tally.counts["tests"] += 1
        self.is_running = False
        self.raised_in_subtest: BaseException | None = None
        if self._mode == "replay" and not self._cassette.exists():
            self._tally.counts["error"] += 1
            outcomes.stop("error", outcomes.missing(self._cassette, item, self._name))
        try:
            with contextlib.chdir(self._root), contextlib.ExitStack() as resources:
                self._run = resources.enter_context(Run(resources.enter_context(self._plan()), 1))
                self.case = self._run.open_case(self._name)
                self._resources = resources.pop_all()
        except HarnessError as error:
            self._tally.counts["error"] += 1
            outcomes.stop("error", str(error))
        # A sync test's threads can call `ctx` directly, and must keep their step.
        THREADS.hold(self._run)
        self.case.has_clients = True
        self.ctx = TestContext(self.case)
        self._is_open = True

    def around(self, test: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        @functools.wraps(test)
        async def in_case(*args: Any, **kwargs: Any) -> Any:
            loop = running_loop()
            with standing_at(self.case.place()), naming_branches(loop) if loop else contextlib.nullcontext():
                self.case.trunk.task = asyncio.current_task() if loop else None
                try:
                    returned = await test(*args, **kwargs)
                except BaseException:
                    await self.case.settle(has_raised=True)
                    raise
                self.case.check_returned(returned)
                await self.case.settle()
                return returned

        return in_case

    def end(self, raised: BaseException | None) -> None:
        """Raises whatever the test's outcome should be instead of its own."""
        try:
            with contextlib.chdir(self._root):
                case = self._finish(raised)
        except HarnessError as error:
            self._run.result.status = "error"
            outcomes.stop("error", str(error))
        finally:
            self.close()
        status = case.finished.status
        if self.case.stops or status in ("blocked", "diverged"):
            outcomes.stop(status, case.reason(), outcomes.advice(status, self._item, self._name))
        if raised is None and status == "failed":
            outcomes.fail(case.details())

    def close(self) -> None:
        """A run that was not ended is logged as interrupted, and leaves its cassette as it was."""
        if self._is_open:
            self._is_open = False
            self._resources.close()
            self._tally.count(self._run.result)

    def _plan(self) -> Plan:
        item, store = self._item, store_of(self._root, self._item.config)
        self._tally.stores.add(str(store))
        suite = Suite(SUITE, cases=())
        suite.folder, suite.reference = item.path.parent, relative(item.path)
        if self._mode == "replay":
            plan = plan_replay(suite, cassette=self._cassette, store=store)
        else:
            plan = plan_record(suite, reuse=self._mode == "reuse", cassette=self._cassette, store=store)
            plan.logged_runs = _logged_runs(store) if plan.cassette else None
        plan.label, plan.fold = f"{suite.reference}::{self._name}", False
        return plan

    def _finish(self, raised: BaseException | None) -> CaseResult:
        ctx, result = self.ctx, self._run.result
        is_skipped = isinstance(raised, pytest.skip.Exception)
        crash = None if is_skipped or isinstance(raised, _FAILURES) else raised
        block_on(self.case.settle())
        if raised is not None and self.case.recorded:
            # The calls that come after an exception went unasked because of it, and it is what the user must see.
            self.case.recorded.unused.clear()
        with standing_at(self.case.root):
            if is_skipped:
                ctx.not_applicable("test", message=str(raised))
            elif crash is None:
                message = None if raised is None else str(raised)
                ctx.verdict("test", expected="passed", actual="failed" if raised else "passed", message=message)
        case = self._run.close_case(self.case, crash)
        would_only_lose_calls = is_skipped or (raised is not None and not result.calls["live"])
        if would_only_lose_calls and self._mode != "replay" and self._cassette.exists():
            result.status = case.finished.status
        else:
            self._run.finish()
        return case


@functools.cache
def _logged_runs(store: Path) -> frozenset[str]:
    """Read once, so that replacing a cassette need not ask the log whether it holds the old run."""
    try:
        with Log.open(store, patience=1) as log:
            rows = log.select("SELECT data ->> '$.origin.run_id' FROM events WHERE seq = 0").rows
    except LogError:
        return frozenset()
    return frozenset(run_id for (run_id,) in rows)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if not ((test := item.stash.get(_RUN, None)) and isinstance(item, pytest.Function)):
        return (yield)
    function = item.obj
    is_async = inspect.iscoroutinefunction(function)
    item.obj, test.is_running = test.around(function) if is_async else function, True
    try:
        with contextlib.nullcontext() if is_async else standing_at(test.case.place()):
            return (yield)
    finally:
        item.obj, test.is_running = function, False


def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    """The run ends here, since only here is the outcome of a unittest method or a subtest known."""
    if not (test := item.stash.get(_RUN, None)):
        return
    raised = call.excinfo.value if call.excinfo else None
    is_skipped = isinstance(raised, pytest.skip.Exception)
    if test.is_running:
        test.raised_in_subtest = test.raised_in_subtest or (None if is_skipped else raised)
    elif call.when == "call" or (call.when == "setup" and raised and (is_skipped or test.case.stops)):
        try:
            test.end(raised or test.raised_in_subtest)
        except pytest.fail.Exception:
            call.excinfo = pytest.ExceptionInfo.from_current()


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Runs an async test that no other plugin has taken."""
    __tracebackhide__ = True
    if not (_RUN in pyfuncitem.stash and inspect.iscoroutinefunction(pyfuncitem.obj)):
        return None
    asyncio.run(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}))
    return True

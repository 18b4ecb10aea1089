"""Runs a plan's cases side by side, and stops cleanly on Ctrl-C or SIGTERM."""

import asyncio
import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from harness.context import Context
from harness.errors import HarnessError, InputError
from harness.run.plan import Plan
from harness.run.result import CaseResult, RunResult
from harness.run.run import Run
from harness.run.selection import Selection
from harness.suite import Case, CaseFunction, own_copy
from harness.user_code import describe_exception

_CASES_BETWEEN_PAUSES = 32
"""A case may never wait, so the loop must be given its turn: after each live case, and now and then in a replay."""


class Watcher(Protocol):
    def started(self, total: int) -> None: ...

    def case_finished(self, case: CaseResult) -> None: ...


def execute(plan: Plan, *watchers: Watcher) -> RunResult:
    """Works from any thread, and under a running event loop such as a notebook's."""
    stops: list[Callable[[], object]] = []

    def run() -> RunResult:
        with plan:
            try:
                return asyncio.run(_execute(plan, watchers, stops))
            except SystemExit as error:
                # asyncio lets it out of any task, and its code would pass for the run's.
                raise HarnessError(
                    f"A task of the suite ended the run: {describe_exception(error)}. `harness resume` finishes it."
                ) from error

    with _stopping_on_signals(stops):
        if not _loop_is_running():
            return run()
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(run).result()


async def _execute(plan: Plan, watchers: tuple[Watcher, ...], stops: list[Callable[[], object]]) -> RunResult:
    function = plan.suite.function
    if function is None:
        raise InputError(f"The suite {plan.suite.name!r} has no case function. Mark one with @suite.case.")

    def tell_watchers(case: CaseResult) -> None:
        for watcher in watchers:
            watcher.case_finished(case)

    run = Run(plan, 0, tell_watchers)
    selection = Selection(plan.suite, plan.recipe, run.settings)
    run.result.total = selection.count * plan.recipe.repeat
    for watcher in watchers:
        watcher.started(run.result.total)
    jobs = ((case_id, repeat, case) for case_id, case in selection for repeat in range(plan.recipe.repeat))

    async def work() -> None:
        for done, (case_id, repeat, case) in enumerate(jobs, 1):
            if run.stopping:
                return
            await run.run_case(case_id, repeat, functools.partial(_run_function, function, case))
            if done % _CASES_BETWEEN_PAUSES == 0 or plan.mode != "replay":
                await asyncio.sleep(0)

    main = asyncio.current_task()
    assert main is not None
    # The default pool would hold blocking code under `asyncio.to_thread` to a few cases at a time.
    main.get_loop().set_default_executor(ThreadPoolExecutor(plan.live.concurrency + 32))

    def stop() -> None:
        # At once, since the cancellation may queue behind cases that block the loop.
        run.stopping = True
        main.get_loop().call_soon_threadsafe(main.cancel)

    stops.append(stop)
    try:
        async with run:
            workers = [asyncio.create_task(work()) for _ in range(min(plan.live.concurrency, run.result.total))]
            folder = Path.cwd()
            try:
                await asyncio.gather(*workers)
                if run.stopping:
                    raise asyncio.CancelledError
            finally:
                stops[:] = [lambda: None]
                run.stopping = True
                for worker in workers:
                    worker.cancel()
                await asyncio.gather(*workers, return_exceptions=True)
                # The log and the cassette are named from here, whatever folder a case went to.
                os.chdir(folder)
            if plan.policy.replay and plan.cassette:
                run.report_unasked(
                    key for key in plan.cassette if key[0] not in selection.ids and selection.takes(key[0])
                )
            # Before the fold, which is when a run needs most memory.
            selection.release()
            run.finish()
    except asyncio.CancelledError:
        pass
    return run.result


async def _run_function(function: CaseFunction, case: Case, ctx: Context) -> None:
    await function(ctx, own_copy(case))


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@contextlib.contextmanager
def _stopping_on_signals(stops: list[Callable[[], object]]) -> Iterator[None]:
    """The first signal stops the run in good order. A second gets the usual treatment."""
    numbers = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    # Under nohup a hang-up is ignored, and must stay so.
    numbers = [n for n in numbers if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def stop(*_: object) -> None:
        restore()
        if not stops:
            raise KeyboardInterrupt
        stops[0]()

    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        restore()

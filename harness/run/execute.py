"""Runs a suite's cases side by side, and stops cleanly on Ctrl-C or SIGTERM."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, Protocol, Unpack

from harness.clock import new_event_loop
from harness.context import Context
from harness.errors import HarnessError, InputError
from harness.integrations.loop import running_loop
from harness.integrations.place import CaseExecutor, naming_branches
from harness.project import describe_exception
from harness.run.plan import Plan, RunOptions, plan_record, plan_replay, plan_resume
from harness.run.result import CaseResult, RunResult
from harness.run.run import Run
from harness.run.selection import Selection
from harness.run.signals import on_first_signal
from harness.suite import CaseData, CaseFunction, Suite, is_a_program, load_suite, own_copy


def record(
    suite: Suite | str | Path,
    *,
    reuse: bool = False,
    on_outage: Literal["block", "replay"] = "block",
    only: Sequence[str] = (),
    limit: int | None = None,
    sample: int | None = None,
    shard: tuple[int, int] | None = None,
    seed: int = 0,
    repeat: int = 1,
    **options: Unpack[RunOptions],
) -> RunResult:
    """Runs live, logs, and writes the cassette."""
    loaded = load_suite(suite)
    return execute(
        plan_record(
            loaded,
            reuse=reuse,
            on_outage=on_outage,
            only=only,
            limit=limit,
            sample=sample,
            shard=shard,
            seed=seed,
            repeat=repeat,
            **options,
        )
    )


def replay(
    suite: Suite | str | Path,
    *,
    only: Sequence[str] = (),
    limit: int | None = None,
    sample: int | None = None,
    shard: tuple[int, int] | None = None,
    live: Sequence[str] = (),
    live_from: int | None = None,
    overrides: Mapping[int, int | str | Path] | None = None,
    **options: Unpack[RunOptions],
) -> RunResult:
    """Runs from the cassette alone, but for the services named in `live`.

    `live_from` and `overrides` fork one case. Each override is a status, or a file that holds an answer.
    """
    return execute(
        plan_replay(
            load_suite(suite),
            only=only,
            limit=limit,
            sample=sample,
            shard=shard,
            live=live,
            live_from=live_from,
            overrides=overrides,
            **options,
        )
    )


def resume(run: str | None = None, *, suite: Suite | None = None, **options: Unpack[RunOptions]) -> RunResult:
    """Finishes a blocked, interrupted or killed run. Give `suite` if it is not in a file of its own."""
    return execute(plan_resume(run, lambda reference: load_suite(suite) if suite else load_again(reference), **options))


def load_again(reference: str) -> Suite:
    """The suite of a logged run."""
    if not is_a_program(reference):
        return load_suite(reference)
    from harness.run.program import suite_from

    return suite_from(reference)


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
                with asyncio.Runner(loop_factory=new_event_loop) as runner:
                    return runner.run(_execute(plan, watchers, stops))
            except SystemExit as error:
                # asyncio lets it out of any task, and its code would pass for the run's.
                raise HarnessError(
                    f"A task of the suite ended the run: {describe_exception(error)}. `harness resume` finishes it."
                ) from error

    def stop(_: int) -> None:
        if not stops:
            raise KeyboardInterrupt
        stops[0]()

    with on_first_signal(stop):
        if running_loop() is None:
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
    run.result.suite_size = len(selection.ids)
    for watcher in watchers:
        watcher.started(run.result.total)
    main = asyncio.current_task()
    assert main is not None
    loop = main.get_loop()
    # The default pool would hold blocking code under `asyncio.to_thread` to a few cases at a time.
    loop.set_default_executor(CaseExecutor(plan.live.concurrency + 32))

    def stop() -> None:
        # At once, since the cancellation may queue behind cases that block the loop.
        run.stopping = True
        loop.call_soon_threadsafe(main.cancel)

    stops.append(stop)
    run.on_failure = stop
    with contextlib.suppress(asyncio.CancelledError), run, naming_branches(loop):
        try:
            await run.prove_tools()
            await _run_cases(run, function, selection)
        finally:
            stops[:] = [lambda: None]
            if run.failure:
                raise run.failure
        if plan.policy.replay and plan.cassette:
            unlisted = (key for key in plan.cassette if key[0] not in selection.ids and key not in plan.joined)
            run.report_unasked(key for key in unlisted if selection.takes(key[0]))
        _check_tools_used_the_proxy(run)
        # Before the fold, which is when a run needs most memory.
        selection.release()
        run.finish()
    return run.result


def _check_tools_used_the_proxy(run: Run) -> None:
    """One case may need no model. A tool that never asks the proxy goes round it, and would pay in every replay."""
    plan, counts = run.plan, run.result.counts
    is_whole = not (plan.recipe.only or plan.recipe.shard or counts["blocked"] or counts["error"])
    unused = [name for name, calls in plan.proxied.items() if not calls]
    if unused and is_whole and not (plan.policy.replay or plan.fork):
        from harness.integrations.proxy import HOW_TO_POINT

        raise HarnessError(f"The tool {unused[0]!r} made no call through the proxy in any case. {HOW_TO_POINT}")


async def _run_cases(run: Run, function: CaseFunction, selection: Selection) -> None:
    plan = run.plan
    jobs = ((case_id, repeat, case) for case_id, case in selection for repeat in range(plan.recipe.repeat))

    async def work() -> None:
        for done, (case_id, repeat, case) in enumerate(jobs, 1):
            if run.stopping:
                return
            await run.run_case(case_id, repeat, functools.partial(_run_function, function, case), case)
            if done % _CASES_BETWEEN_PAUSES == 0 or plan.mode != "replay":
                await asyncio.sleep(0)

    at_once = 1 if plan.suite.is_serial else plan.live.concurrency
    workers = [asyncio.create_task(work()) for _ in range(min(at_once, run.result.total))]
    folder = Path.cwd()
    try:
        await asyncio.gather(*workers)
        if run.stopping:
            raise asyncio.CancelledError
    finally:
        run.stopping = True
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        await run.shared.cancel()
        # The log and the cassette are named from here, whatever folder a case went to.
        os.chdir(folder)


async def _run_function(function: CaseFunction, case: CaseData, ctx: Context) -> object:
    return await function(ctx, own_copy(case))

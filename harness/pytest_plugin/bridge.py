"""Lets a test use a case's `ctx`, though the run is on another thread's loop."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from harness.calls import Request, Response
from harness.context import Context
from harness.effects import place
from harness.effects.caller import Caller, Send
from harness.effects.service import Service
from harness.errors import CaseStopped, FunctionFailed, HarnessError, Rejected
from harness.live.attempts import Attempts
from harness.pytest_plugin.loop import await_on, block_on, is_async, shared_loop
from harness.run.run import Run

__tracebackhide__ = True

AsyncFunction = Callable[..., Awaitable[Any]]

_AWAITED = [name for name, member in vars(Context).items() if inspect.iscoroutinefunction(member)]
_RUN_THE_TESTS_CODE = ("call", "regenerate")
"""They stay on the test's loop, to which that code's connections and locks belong."""
_SELF_EXPLAINING = (CaseStopped, FunctionFailed, HarnessError, Rejected)
"""pytest would print the arguments of each frame that these came through, and a request's headers are among them."""


class Bridge:
    """Make it on the run's loop."""

    def __init__(self, run: Run, case_id: str) -> None:
        self.variables = contextvars.Context()
        """What marks running code as this case's."""
        self.ctx, self.caller = self.variables.run(run.open_case, case_id)
        self._askers: set[asyncio.Task[Any]] = set()
        for name in _AWAITED:
            setattr(self.ctx, name, self._for_any_test(name, getattr(self.ctx, name)))
        vars(self.ctx)["_caller"] = _CallerFromAfar(self.caller, self._on_the_runs_loop)

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        tokens = [variable.set(value) for variable, value in self.variables.items()]
        try:
            yield
        finally:
            for token in tokens:
                token.var.reset(token)

    def around(self, test: AsyncFunction) -> AsyncFunction:
        @functools.wraps(test)
        async def in_case(*args: Any, **kwargs: Any) -> Any:
            loop = asyncio._get_running_loop()
            with self.inside(), place.naming_branches(loop) if loop else contextlib.nullcontext():
                if loop:
                    self.caller.trunk.task = asyncio.current_task()
                try:
                    return await test(*args, **kwargs)
                finally:
                    # As in a suite: `gather` leaves siblings running, and a replay must ask for the same calls.
                    while loop and (siblings := self._running_on(loop)):
                        await asyncio.wait(siblings)

        return in_case

    def _running_on(self, loop: asyncio.AbstractEventLoop) -> list[asyncio.Task[Any]]:
        others = self._askers - {asyncio.current_task()}
        return [task for task in others if task.get_loop() is loop and not task.done()]

    def _for_any_test(self, name: str, method: AsyncFunction) -> Callable[..., Any]:
        @functools.wraps(method)
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            work = functools.partial(method, *args, **kwargs)
            try:
                return await (work() if name in _RUN_THE_TESTS_CODE else self._on_the_runs_loop(work))
            except _SELF_EXPLAINING as error:
                raise error.with_traceback(None) from None

        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_async():
                return awaited(*args, **kwargs)
            if name == "regenerate" and args and not inspect.iscoroutinefunction(args[0]):
                args = (functools.partial(asyncio.to_thread, args[0]), *args[1:])
            try:
                return block_on(functools.partial(method, *args, **kwargs))
            except _SELF_EXPLAINING as error:
                raise error.with_traceback(None) from None

        return call

    async def _on_the_runs_loop(self, work: Callable[[], Awaitable[Any]]) -> Any:
        running = asyncio._get_running_loop()
        if running is shared_loop():
            return await work()
        if running and (asker := asyncio.current_task()):
            self._askers.add(asker)

        async def keeping_the_case_open() -> Any:
            # A call that the test gave up on is logged a moment later.
            if task := asyncio.current_task():
                self.caller.tasks.add(task)
            return await work()

        return await await_on(keeping_the_case_open, shared_loop())


class _CallerFromAfar:
    """Performs on the run's loop. A function that `ctx.call` was given still runs on the loop that asked."""

    def __init__(self, caller: Caller, hand_over: AsyncFunction) -> None:
        self._caller = caller
        self._hand_over = hand_over

    def __getattr__(self, name: str) -> Any:
        return getattr(self._caller, name)

    async def perform(self, service: Service, request: Request, send: Send, **options: Any) -> Any:
        home = asyncio._get_running_loop() or shared_loop()

        async def send_at_home(request: Request, attempts: Attempts) -> Response:
            return await await_on(lambda: send(request, attempts), home)

        return await self._hand_over(lambda: self._caller.perform(service, request, send_at_home, **options))

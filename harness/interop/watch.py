"""What a run keeps for the code that it did not write: its open cases, the guard, and a second event loop."""

import asyncio
import contextlib
import threading
from typing import TYPE_CHECKING, Self

from harness.effects.caller import Caller
from harness.effects.switchboard import Switchboard
from harness.interop import guard
from harness.interop.cases import OpenCase, current, follow_cases_into_threads

if TYPE_CHECKING:
    from harness.interop.aside import Aside


class Watch:
    def __init__(self, board: Switchboard) -> None:
        self.board = board
        self.resources = contextlib.ExitStack()
        """Released when the run ends."""
        self.is_over = False
        self.cases: dict[Caller, OpenCase] = {}
        self._loop = asyncio.get_running_loop()
        self._aside: Aside | None = None
        self._mutex = threading.Lock()

    def __enter__(self) -> Self:
        follow_cases_into_threads()
        if self.board.policy.replay:
            guard.install()
        return self

    def __exit__(self, *_: object) -> None:
        self.is_over = True
        self.resources.close()

    def is_on_loop(self) -> bool:
        return asyncio._get_running_loop() is self._loop

    def open(self, caller: Caller) -> OpenCase:
        """Also makes the case the current one in this task."""
        case = self.cases[caller] = OpenCase(caller, self)
        caller.trunk.task = asyncio.current_task()
        current.set(case)
        return case

    async def close(self, caller: Caller) -> None:
        """Lets calls that the case's threads have begun end, so that none is paid for and lost."""
        case = self.cases.pop(caller)
        while running := list(case.calls_aside):
            await asyncio.gather(*map(asyncio.wrap_future, running))

    def aside(self) -> "Aside":
        from harness.interop.aside import Aside

        with self._mutex:
            if self.is_over:
                raise RuntimeError("The run has finished. Await every task and thread that a case starts.")
            if self._aside is None:
                self._aside = Aside(self.board)
                self.resources.callback(self._aside.close)
            return self._aside

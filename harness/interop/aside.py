"""A second event loop, for calls that cannot wait for the run's own.

A blocking client may hold the run's loop itself, or run in a thread for which a case on that loop is waiting.
"""

import asyncio
import concurrent.futures
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

from harness.effects.caller import Caller
from harness.effects.switchboard import Switchboard
from harness.interop.cases import OpenCase
from harness.live.world import World

T = TypeVar("T")


# Each twin shares its original's `__dict__`, and keeps in slots only what is bound to an event loop.
class _TwinBoard(Switchboard):
    __slots__ = ("_asking", "world")

    def __init__(self, board: Switchboard) -> None:
        self.__dict__ = vars(board)
        self.world, self._asking = World(board.world.settings, board.world.secrets), {}


class _TwinCaller(Caller):
    __slots__ = ("_slots", "board", "tasks")

    def __init__(self, caller: Caller, board: _TwinBoard) -> None:
        self.__dict__ = vars(caller)
        self.board, self.tasks, self._slots = board, set(), None


class Aside:
    def __init__(self, board: Switchboard) -> None:
        self._board = _TwinBoard(board)
        self._loop = asyncio.new_event_loop()
        self._ended = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="harness-aside", daemon=True)
        self._thread.start()

    def submit(self, case: OpenCase, work: Callable[[Caller], Awaitable[T]]) -> concurrent.futures.Future[T]:
        """The work runs in a copy of this thread's context, so it keeps its step and branch."""

        async def run() -> T:
            # Apart from the result: a call that its asker gave up on is logged a moment after that.
            ended: concurrent.futures.Future[None] = concurrent.futures.Future()
            ended.set_running_or_notify_cancel()
            case.calls_aside.add(ended)
            try:
                return await work(_TwinCaller(case.caller, self._board))
            finally:
                case.calls_aside.discard(ended)
                ended.set_result(None)

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._ended.set)
        self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._wait_for_end())

    async def _wait_for_end(self) -> None:
        await self._ended.wait()
        calls = asyncio.all_tasks() - {asyncio.current_task()}
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        await self._board.world.close()

"""Work that a run's cases share. It runs as a case of its own, so its calls do not depend on who asked first."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from typing import Any

from harness.context import Context
from harness.errors import STOPS, Rejected
from harness.events import SHARED
from harness.run.case import Case
from harness.run.result import CaseResult

Body = Callable[[Context], Awaitable[Any]]


class SharedWork:
    def __init__(self, run_case: Callable[[str, int, Body], Awaitable[CaseResult]]) -> None:
        self._run_case = run_case
        self._tasks: dict[str, asyncio.Task[tuple[CaseResult, Any]]] = {}
        self._awaits: dict[str, set[str]] = {}

    def __contains__(self, case_id: str) -> bool:
        return case_id in self._tasks

    async def get(self, asker: Case, name: str, build: Body) -> Any:
        case_id = SHARED + name
        if asker.id.startswith(SHARED):
            if self._leads_to(case_id, asker.id):
                raise RuntimeError(f"the shared work {name!r} awaits itself")
            self._awaits.setdefault(asker.id, set()).add(case_id)
        if case_id not in self._tasks:
            self._tasks[case_id] = asyncio.create_task(self._build(case_id, build), context=contextvars.Context())
        case, value = await asyncio.shield(self._tasks[case_id])
        status = case.finished.status
        if status == "passed":
            return value
        reason = f"In the shared work {name!r}: {case.reason()}"
        if status == "failed":
            raise Rejected(reason)
        asker.stops.append(STOPS[status](reason))
        raise asker.stops[-1]

    async def cancel(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _leads_to(self, start: str, end: str) -> bool:
        return start == end or any(self._leads_to(awaited, end) for awaited in self._awaits.get(start, ()))

    async def _build(self, case_id: str, build: Body) -> tuple[CaseResult, Any]:
        value = None

        async def body(ctx: Context) -> None:
            nonlocal value
            value = await build(ctx)

        case = await self._run_case(case_id, 0, body)
        return case, value

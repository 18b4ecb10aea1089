"""The path of every call that one case makes: identify it, answer it, log it."""

import asyncio
import contextlib
import functools
import threading
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from harness.calls import Call, Request, Response
from harness.effects import place
from harness.effects.inputs import names_unread_path
from harness.effects.service import Service
from harness.effects.switchboard import Route, Switchboard
from harness.encoding import text_hash
from harness.errors import Blocked, CaseStopped, Diverged, LogError, Refused
from harness.events import SHARED, CallFailed, CaseEvent, Facts, Source
from harness.limits import MAX_REQUEST_BYTES, MEGABYTE
from harness.live.attempts import Attempts
from harness.matching.miss import explain_miss
from harness.matching.recorded import RecordedCase

Send = Callable[[Request, Attempts], Awaitable[Response]]
"""Makes a call for real, or raises Blocked or Refused."""

_CANCELLATION_MARGIN = 5.0
"""Seconds beyond the recorded wait in which a replayed case must give up on a call, as it did when recorded."""


class Caller:
    def __init__(self, board: Switchboard, case_id: str, repeat: int) -> None:
        self.board = board
        self.case_id = case_id
        self.repeat = repeat
        self.trunk = place.Branch()
        self.events: list[CaseEvent] = []
        self.stops: list[CaseStopped] = []
        """Remembered here, so that no `except` can hide one."""
        self.tasks: set[asyncio.Task[Any]] = set()
        """The case's other tasks that made calls."""
        self.closed = False
        self.recorded = board.recorded_case(board.cassette, (case_id, repeat))
        self._earlier = board.recorded_case(board.earlier, (case_id, repeat))
        self._slots: asyncio.Semaphore | None = None
        # A case's threads make calls too.
        self._numbering = threading.Lock()
        self._next_occurrence: dict[tuple[str, Request], int] = {}
        self._taken: set[tuple[str, Request, int]] = set()

    def where(self) -> dict[str, Any]:
        """The fields that place the next event."""
        position = (place.branch.get() or self._outside_any_task()).next_position()
        return {"case_id": self.case_id, "repeat": self.repeat, "step": place.scope.get().step, "position": position}

    def log(self, event: CaseEvent) -> None:
        self._check_open()
        self.events.append(self.board.emit(event))

    async def facts(self, service: Service) -> Facts:
        """What the service is, for a request that depends on it."""
        self.enlist()
        route = self.board.routes.get(service.key) or await self.board.route(service)
        if route.facts is not None:
            return route.facts
        where = self.where()
        try:
            self._check_line_is_open(route)
            self._miss(where["step"], lambda: f"The recording has no call to {service.name}.")
        except CaseStopped as stop:
            self._stopped(stop, service, where)
            raise

    async def perform(
        self, service: Service, request: Request, send: Send, *, seeded: bool = False, prompt: str | None = None
    ) -> Response:
        """With `seeded`, a seed that follows from the call's place is added to the JSON body."""
        board, where, branch = self.board, self.where(), self.enlist()
        route = board.routes.get(service.key) or await board.route(service)
        step = where["step"]
        remove = board.world.secrets.remove
        request = Request(request.kind, request.service, remove(request.target), remove(request.body))
        request_at = functools.partial(self._with_seed if seeded else _as_it_is, request, step)
        with self._numbering:
            occurrence = self._occurrence(step, request, branch, request_at)
        request = request_at(occurrence)
        source: Source = "recording"
        timing = {}
        try:
            response = self._recorded_answer(route, step, request, occurrence)
            if response is None and route.replay:
                await self._replay_miss(service, request, where)
            if response is None:
                attempts = board.attempts(service, request.hash, **where)
                try:
                    response = await self._send(route, service, request, send, attempts, where)
                    source, timing = "live", {"attempt": attempts.number or 1, "duration_ms": attempts.elapsed_ms()}
                except Blocked:
                    if (response := self._fall_back(step, request, occurrence)) is None:
                        raise
        except CaseStopped as stop:
            self._stopped(stop, service, where, request, prompt)
            raise
        call = Call(step, occurrence, request, response, branch or None, prompt)
        self.log(call.event(self.case_id, self.repeat, where["position"], source, **timing))
        if source == "live":
            board.journal.flush()
        return response

    def unused_recorded_call(self) -> Diverged | None:
        """In a replay, a recorded call that nothing asked for is a divergence too."""
        policy = self.board.policy
        if not (policy.replay and self.recorded):
            return None
        left = [call for call in self.recorded.unused.values() if call.request.service not in policy.live]
        if not left:
            return None
        first, more = left[0], f", nor for {len(left) - 1} more" * (len(left) > 1)
        kind, service, *_ = first.request
        return Diverged(f"{_at(first.step)}Nothing asked for the recorded {kind} call to {service}{more}.")

    def enlist(self) -> str:
        """Keeps the case open until the running task ends, and returns the name of its branch."""
        self._check_open()
        branch = place.branch.get() or self.trunk
        if branch is not self.trunk and (task := asyncio.current_task()):
            self.tasks.add(task)
        return branch.name

    def _outside_any_task(self) -> place.Branch:
        if place.in_function.get():
            raise RuntimeError(
                "a replay does not run a function given to ctx.call, so it cannot use ctx: await it directly"
            )
        return self.trunk

    def _check_open(self) -> None:
        if self.closed:
            raise RuntimeError(f"Case {self.case_id} has finished. Await every task that it starts.")

    def _slot(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Holds a case that gathers thousands of calls to the run's concurrency."""
        if place.branch.get() in (None, self.trunk):
            return contextlib.nullcontext()
        self._slots = self._slots or asyncio.Semaphore(self.board.world.settings.concurrency)
        return self._slots

    def _with_seed(self, request: Request, step: str, occurrence: int) -> Request:
        drawn = text_hash(str(self.board.seed), self.case_id, str(self.repeat), step, str(occurrence))
        # Below 2**31, which every server accepts.
        return Request(*request[:-1], f'{request.body[:-1]},"seed":{int(drawn[:8], 16) >> 1}}}')

    def _occurrence(self, step: str, request: Request, branch: str, request_at: Callable[[int], Request]) -> int:
        occurrence = None
        for recording in (self._earlier, self.recorded):
            if occurrence is None and recording:
                occurrence = recording.occurrence_of(step, branch, request_at)
        while occurrence is None or (step, request, occurrence) in self._taken:
            occurrence = self._next_occurrence.get((step, request), 0)
            self._next_occurrence[step, request] = occurrence + 1
        self._taken.add((step, request, occurrence))
        return occurrence

    def _recorded_answer(self, route: Route, step: str, request: Request, occurrence: int) -> Response | None:
        if route.replay:
            call = self.recorded and self.recorded.take(step, request, occurrence)
            return call.response if call else None
        reuse = route.reuse or (route.unchanged and self.board.keeps_other_cases and self.case_id.startswith(SHARED))
        reuse = reuse and not (request.kind in ("exec", "call") and names_unread_path(request.body))
        for allowed, recording in ((route.resume, self._earlier), (reuse, self.recorded)):
            call = recording.take(step, request, occurrence) if allowed and recording else None
            # A crash of the service, or a wrong key or address, is worth another try.
            if call and call.response.status < 500 and call.response.status not in (401, 403, 404, 405):
                return call.response
        return None

    def _fall_back(self, step: str, request: Request, occurrence: int) -> Response | None:
        call = self.recorded.take(step, request, occurrence) if self.board.policy.fallback and self.recorded else None
        if call is None:
            return None
        self.board.fell_back = True
        return call.response

    def _check_line_is_open(self, route: Route) -> None:
        if route.unavailable:
            raise type(route.unavailable)(*route.unavailable.args)
        if self.board.refused and not route.replay:
            raise Blocked("Not sent, because an earlier error stopped the run.")

    async def _send(
        self, route: Route, service: Service, request: Request, send: Send, attempts: Attempts, where: dict[str, Any]
    ) -> Response:
        if len(request.body) > MAX_REQUEST_BYTES:
            raise Refused(f"The request to {service.name} is over the limit of {MAX_REQUEST_BYTES // MEGABYTE} MB.")
        slot = self._slot()
        outside = place.branch.set(None)
        try:
            async with slot:
                self._check_line_is_open(route)
                # An answer that cannot be kept is not worth paying for.
                self.board.journal.check()
                response = await send(request, attempts)
        except LogError as error:
            raise Refused(str(error)) from error
        except asyncio.CancelledError:
            self._log_cancellation(service, request, where, attempts.elapsed_ms())
            raise
        finally:
            place.branch.reset(outside)
        # The case sees what a replay will see.
        return response._replace(body=self.board.world.secrets.remove(response.body))

    async def _replay_miss(self, service: Service, request: Request, where: dict[str, Any]) -> NoReturn:
        step, recorded = where["step"], self.recorded
        if recorded and (cancelled := recorded.cancellation(step, request)):
            try:
                await asyncio.sleep(cancelled["duration_ms"] / 1000 + _CANCELLATION_MARGIN)
            except asyncio.CancelledError:
                self._log_cancellation(service, request, where, cancelled["duration_ms"])
                raise
        self._miss(step, lambda: explain_miss(step, request, recorded.unused.values() if recorded else ()))

    def _miss(self, step: str, explain: Callable[[], str]) -> NoReturn:
        recorded: RecordedCase | None = self.recorded
        if recorded is None:
            raise Diverged("The cassette does not hold this case.")
        if stop := recorded.stop(step):
            raise (Blocked if stop["status"] == "blocked" else Refused)(stop["message"])
        # Only the first miss is shown, and explaining thousands in one case would take quadratic time.
        raise Diverged(f"{_at(step)}No recording matches. {'' if self.stops else explain()}".strip())

    def _log_cancellation(self, service: Service, request: Request, where: dict[str, Any], waited_ms: float) -> None:
        if not self.closed:
            what: dict[str, Any] = {"kind": service.kind, "name": service.name, "request_hash": request.hash()}
            message = "The call was cancelled before its answer came."
            self.log(CallFailed(**where, **what, status="cancelled", message=message, duration_ms=waited_ms))

    def _stopped(
        self,
        stop: CaseStopped,
        service: Service,
        where: dict[str, Any],
        request: Request | None = None,
        prompt: str | None = None,
    ) -> None:
        self.stops.append(stop)
        self.board.refused |= isinstance(stop, Refused)
        kept = request if request and len(request.body) <= MAX_REQUEST_BYTES else None
        self.log(
            CallFailed(
                **where,
                kind=service.kind,
                name=service.name,
                status=stop.status,
                message=str(stop),
                prompt=prompt,
                request_hash=kept.hash() if kept else None,
                request=kept.body if kept else None,
            )
        )


def _as_it_is(request: Request, step: str, occurrence: int) -> Request:
    return request


def _at(step: str) -> str:
    return f"Step {step}: " if step else ""

"""One case, and the path of every call that it makes: identify it, answer it, log it."""

import asyncio
import contextlib
import functools
import operator
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from harness.clock import monotonic
from harness.encoding import MAX_REQUEST_BYTES, MEGABYTE, loads, text_hash
from harness.errors import Blocked, CaseStopped, Diverged, HarnessError, LogError, NotRecorded, OverBudget, Refused
from harness.events import COMPLETE, SHARED, CallFailed, CallFinished, CaseEvent, Facts, Source, Status, VerdictRecorded
from harness.integrations.guard import asking_line
from harness.integrations.loop import hand_over, own_loop, where_it_can_await
from harness.integrations.place import Branch, Place, current
from harness.judging import is_a_judgement
from harness.run.ending import (
    PATIENCE,
    at_step,
    check_tasks_were_awaited,
    crashes,
    gravest,
    has_failed_verdict,
    left_running,
    mistake,
    outcome_of,
    unasked_calls,
)
from harness.run.fork import OVERRIDDEN, Forking
from harness.run.matching import Asked, RecordedCase
from harness.run.renaming import MAY_HOLD_A_VALUE
from harness.run.route import Route
from harness.run.trace import Trace
from harness.run.values import RenamedValues
from harness.services.model import ModelRequest
from harness.services.protocols import STORED_AS
from harness.services.protocols.base import ToolCall
from harness.services.retry import Attempts
from harness.services.service import Call, Declared, Request, Response, ServerIds, Service
from harness.storage.cassette import Cassette

if TYPE_CHECKING:
    from harness.run.run import Run

Draft = Request | Callable[[int], Request]
"""A request, or a way to make it with the seed that follows from its place."""

_TURNS_TO_REACT = 10
_WITHOUT_THE_SECRET = (
    "The case failed when it was recorded, and passes on an answer in which a secret is masked. "
    "Set the secret's variable, or record the case again."
)
_WORTH_ANOTHER_TRY = (401, 403, 404, 405)
"""Like a crash of the service, a wrong key or address is not reused."""


class Case:
    def __init__(self, run: Run, case_id: str, repeat: int, data: object = None) -> None:
        self.run = run
        self.data = data
        self.id = case_id
        self.repeat = repeat
        self.trunk = Branch()
        self.events: list[CaseEvent] = []
        self.stops: list[CaseStopped] = []
        """Remembered here, so that no `except` can hide one."""
        self.planned: dict[object, VerdictRecorded] = {}
        """Cells that were announced and have no verdict yet."""
        self.tasks: dict[asyncio.Task[Any], None] = {}
        """The case's other tasks that made calls."""
        self.started: list[asyncio.Task[Any]] = []
        """The tasks that it started in the user's own code."""
        self.gave_up_on: str | None = None
        """A service that the case stopped waiting for."""
        self.has_clients = False
        """Its threads may make calls."""
        self.captures_all = False
        """Whatever the process sends is its call, from any thread."""
        self.closed = False
        self.began = monotonic()
        self._recordings: dict[Cassette | None, RecordedCase] = {}
        for recording in (run.plan.earlier, run.plan.cassette):
            if recording is not None and (stored := recording.case((case_id, repeat))):
                self._recordings[recording] = RecordedCase(stored, run.secrets)
        self.recorded = self._recordings.get(run.plan.cassette)
        self._server_ids = ServerIds()
        self._renamed: RenamedValues | None = None
        self._fork = Forking(run.plan.fork, case_id) if run.plan.fork else None
        self._forecast = run.plan.forecaster.begin(self) if run.plan.forecaster else None
        self._lacks_a_secret = False
        self._turns_to_react = 0
        """For how many turns of the loop the latest answer may still be why another call is cancelled."""
        self._slots: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}
        self._in_flight: dict[Attempts, tuple[str, int]] = {}
        """The service of each live call, and how many events the case had when it was sent."""
        # A case's threads make calls too.
        self._numbering = threading.Lock()
        self._next_occurrence: dict[tuple[str, ...], int] = {}
        self._taken: set[tuple[tuple[str, ...], int]] = set()

    # Where the code stands

    @property
    def root(self) -> Place:
        """Not kept, since a case that refers to itself is freed only by the collector, long after it has ended."""
        return Place(self, self.trunk, capturing=self.captures_all)

    def place(self) -> Place:
        """Code that did not inherit a place in this case, such as a sync test or a bare thread, stands at its root."""
        place = current.get()
        return place if place is not None and place.case is self else self.root

    def where(self, place: Place | None = None) -> dict[str, Any]:
        """The fields that place the next event."""
        place = place or self.place()
        if place.in_call:
            raise RuntimeError(
                "a replay does not run a function given to ctx.call, so it cannot use ctx: await it directly"
            )
        position = self._next_position(place.branch or self.trunk)
        return {"case_id": self.id, "repeat": self.repeat, "step": place.step, "position": position}

    def spawn(self, parent: Branch) -> Branch:
        parent.children += 1
        return Branch(f"{parent.name}.{parent.children}".lstrip("."), f"{self._next_position(parent)}.", parent)

    def enlist(self, place: Place) -> None:
        """Keeps the case open until the running task ends."""
        if place.branch and place.branch.task and place.branch is not self.trunk:
            self.tasks[place.branch.task] = None

    def log(self, event: CaseEvent) -> None:
        self.check_open()
        if self._renamed:
            event = self._renamed.with_recorded_values(event)
        self.events.append(self.run.journal.append(event))

    def stop(self, stop: CaseStopped) -> BaseException:
        """Settles the case's status, whatever catches the exception that this returns for raising."""
        # A thread or task that outlived its case may be working for any other.
        for case in list(self.run.open_cases) if self.closed else [self]:
            case.stops.append(stop)
        # A thread of the code's own may be a worker that others wait for, and would not survive the stop itself.
        place = current.get()
        return stop if place and place.case is self else HarnessError(str(stop))

    def check_open(self) -> None:
        if self.closed:
            raise self.run.abort(
                f"{asking_line()}: a task or thread of case {self.id} went on after the case had finished. "
                "Await every task that a case starts, and give each case a worker of its own."
            )

    def _next_position(self, branch: Branch) -> str:
        branch.events += 1
        return f"{branch.prefix}{branch.events:06}"

    # The path of a call

    async def route(self, kind: type[Service], declared: Declared) -> Route:
        self.check_open()
        place = self.place()
        self.enlist(place)
        try:
            service = self.run.registry.service(kind, declared)
        except Refused as refusal:
            raise self.stop(refusal) from None
        if route := self.run.routes.known.get(service):
            return route
        # What finding it does is not this case's, and must not be taken for the case's own tasks or connections.
        token = current.set(Place(self, None, place.step, in_call=True))
        try:
            return await self.run.routes.find(service)
        finally:
            current.reset(token)

    def facts(self, route: Route) -> Facts:
        """What the service is, for a request that depends on it."""
        if route.facts is not None:
            return route.facts
        where = self.where()
        try:
            self._check_may_send(route)
            self._diverge(where["step"], lambda: f"The recording has no call to {route.service.name}.")
        except CaseStopped as stop:
            self._log_stop(stop, route.service, where)
            raise

    async def call(
        self, route: Route, draft: Draft, prompt: str | None = None, *, by_a_client: bool = False
    ) -> Response:
        """The code gets a live response as the service gave it. Only the stored copy is masked.

        by_a_client: the code's own client asks, and can be handed an error.
        """
        place = self.place()
        where, asked = self.where(place), self._identify(draft, place)
        asked.request.records_errors = by_a_client and place.records_errors
        timing: dict[str, Any] = {}
        try:
            call, source = (
                self._forked_call(route, asked, by_a_client) if self._fork else self._recorded_call(route, asked)
            )
            if self._forecast:
                call = self._forecast.answer(route, asked, call)
            if call is None and not self._may_go_live(route):
                await self._miss(route, asked, where)
            if call is None:
                attempts = self.run.routes.attempts(route.service, asked.request, **where)
                try:
                    response, cost = await self._send(route, asked, attempts, place, where)
                except Blocked as stop:
                    call = self._fall_back(route, asked, stop)
                else:
                    source, timing = "live", {"attempt": attempts.number or 1, "duration_ms": attempts.elapsed_ms()}
                    # A scripted answer's time measures no model, and would change its line in every recording.
                    is_timed = isinstance(asked.request.outgoing, ModelRequest) and not route.is_scripted
                    latency_ms = round(timing["duration_ms"]) if is_timed else None
                    call = self._stored(asked, route.service.stored(response), cost, latency_ms)
        except CaseStopped as stop:
            self._log_stop(stop, route.service, where, asked.request, prompt)
            raise
        event = _as_asked(call, asked.branch or None, prompt).event(
            self.id, self.repeat, where["position"], source, **timing
        )
        if event.model and source != "override":
            self.run.routes.credit(route, asked.request, event)
            self._server_ids.unread.append(event)
        self.log(event)
        if source != "live":
            return self._restored(call.response)
        self.run.journal.flush()
        if self._in_flight and (loop := own_loop()):
            self._note_fresh_answer(loop)
        return response

    def _note_fresh_answer(self, loop: asyncio.AbstractEventLoop) -> None:
        """A race or a task group cancels its other calls in reply to an answer. That says nothing of their service."""
        if not self._turns_to_react:
            loop.call_soon(self._let_answer_age, loop)
        self._turns_to_react = _TURNS_TO_REACT

    def _let_answer_age(self, loop: asyncio.AbstractEventLoop) -> None:
        self._turns_to_react -= 1
        if self._turns_to_react:
            loop.call_soon(self._let_answer_age, loop)

    def _identify(self, draft: Draft, place: Place) -> Asked:
        """The request as it is stored, and which of the step's identical requests it is."""
        step, branch = place.step, place.branch.name if place.branch else ""
        first = self._drafted(draft, step, 0)
        # A recording has been searched for secrets and fresh values already.
        is_as_recorded = self.run.plan.policy.replay and self.recorded and self.recorded.holds_plainly(step, first)
        if not is_as_recorded:
            self._mask(first)
        asked = (step, *first.identity())

        def request_at(occurrence: int) -> Request:
            return self._mask(self._drafted(draft, step, occurrence)) if occurrence else first

        with self._numbering:
            occurrence, fresh = None, None
            for recording in self._recordings.values():
                if occurrence is None:
                    occurrence = recording.occurrence_of(step, branch, request_at)
            while occurrence is None or (asked, occurrence) in self._taken:
                occurrence = self._next_occurrence.get(asked, 0)
                self._next_occurrence[asked] = occurrence + 1
            self._taken.add((asked, occurrence))
            if self.run.volatile or (not is_as_recorded and MAY_HOLD_A_VALUE.search(f"{first.target} {first.body}")):
                fresh = self._values().renaming.fresh(first)
        return Asked(step, branch, occurrence, request_at(occurrence), request_at, fresh)

    def _drafted(self, draft: Draft, step: str, occurrence: int) -> Request:
        if isinstance(draft, Request):
            return draft
        drawn = text_hash(str(self.run.plan.recipe.seed), self.id, str(self.repeat), step, str(occurrence))
        # Below 2**31, which every server accepts.
        return draft(int(drawn[:8], 16) >> 1)

    def _mask(self, request: Request) -> Request:
        secrets = self.run.secrets
        secrets.add_shapes(request.body, from_the_code=True)
        request.target, request.body = secrets.mask(request.target), secrets.mask(request.body)
        return request

    def _values(self) -> RenamedValues:
        self._renamed = self._renamed or RenamedValues(self)
        return self._renamed

    def _take(self, held: RecordedCase, asked: Asked) -> Call | None:
        if asked.fresh is None:
            return held.take(asked.step, asked.request, asked.occurrence)
        with self._numbering:
            return self._values().take(held, asked)

    def _stored(self, asked: Asked, response: Response, cost: float | None = None, ms: int | None = None) -> Call:
        fresh = asked.fresh or None
        call = Call(asked.step, asked.occurrence, asked.request, response, fresh=fresh, cost=cost, latency_ms=ms)
        if self._renamed:
            call = self._renamed.with_recorded_ids(call)
        return call._replace(identity_hash=self._server_ids.identity_hash(call.request))

    def _forked_call(self, route: Route, asked: Asked, by_a_client: bool) -> tuple[Call | None, Source]:
        fork = self._fork
        assert fork is not None
        held = self.recorded if route.service.name not in self.run.plan.policy.live else None
        call = self._take(held, asked) if held else None
        number = fork.count(held.number_of(call) if held and call else None)
        if (override := fork.override(number, asked.request)) and (call or fork.has_begun):
            fork.has_begun = True
            self.run.routes.note("override", {"answered_by": OVERRIDDEN})
            if override.status != 200 and asked.request.kind == "chat" and not by_a_client:
                raise Blocked(f"Call {number} was overridden with the status {override.status}.")
            override = route.service.stored(override)
            stored = call or self._stored(asked, override)
            return stored._replace(response=override, cost=None, latency_ms=None), "override"
        is_served = call and not (fork.is_live(number) or _is_stale(call, asked.request))
        return call if is_served else None, "recording"

    def _recorded_call(self, route: Route, asked: Asked) -> tuple[Call | None, Source]:
        step, request = asked.step, asked.request
        recordings = route.recordings + route.for_shared_work if self.id.startswith(SHARED) else route.recordings
        for recording in recordings:
            if isinstance(recording, Trace):
                return self._values().take_from_trace(recording, asked), "recording"
            held = self._recordings.get(recording)
            if held is None or (call := self._take(held, asked)) is None:
                continue
            if route.on_miss == "diverge" and _is_stale(call, request):
                raise Diverged(
                    f"{at_step(step)}The source of the function {request.service!r} has changed since it was recorded."
                )
            if route.on_miss == "diverge" or self._is_worth_keeping(call, request, held):
                return self.run.routes.repriced(call, request) if self.run.plan.live.prices else call, "recording"
        return None, "recording"

    def _is_worth_keeping(self, call: Call, request: Request, held: RecordedCase) -> bool:
        """Whether a run that may call live should take a recorded answer."""
        is_reused = held is self.recorded
        if _is_stale(call, request) or (is_reused and not request.reusable):
            return False
        if held.gives_a_credential(call) and (is_reused or held.status not in COMPLETE):
            return False  # The live calls that follow need the real one.
        if is_a_judgement(call.prompt) and held.status == "error":
            return False  # It may be the reply that could not be read.
        return call.response.status < 500 and call.response.status not in _WORTH_ANOTHER_TRY

    def _fall_back(self, route: Route, asked: Asked, stop: Blocked) -> Call:
        held = self._recordings.get(route.fallback)
        call = self._take(held, asked) if held else None
        if call is None or _is_stale(call, asked.request) or isinstance(stop, OverBudget):
            raise stop
        self.run.result.mode = "fallback"
        return call

    def _restored(self, stored: Response) -> Response:
        if self._renamed:
            stored = self._renamed.with_new_values(stored)
        restore = self.run.secrets.restore
        body = restore(stored.body)
        self._lacks_a_secret = self._lacks_a_secret or "[redacted" in body
        headers = stored.headers and {name: restore(value) for name, value in stored.headers.items()}
        return stored if body is stored.body and not headers else Response(stored.status, body, headers)

    async def _send(
        self, route: Route, asked: Asked, attempts: Attempts, place: Place, where: dict[str, Any]
    ) -> tuple[Response, float | None]:
        service, request = route.service, asked.request
        if len(request.body) > MAX_REQUEST_BYTES:
            limit = f"the limit of {MAX_REQUEST_BYTES // MEGABYTE} MB"
            raise Refused(f"The request to {service.name} is over {limit}.", stops_run=False)

        async def send() -> tuple[Response, float | None]:
            async with contextlib.nullcontext() if service.blocks else self._slot(place):
                self._check_may_send(route)
                # An answer that cannot be kept is not worth paying for.
                self.run.journal.check()
                return await self.run.routes.send(service, request, attempts)

        token = current.set(Place(self, None, place.step, in_call=True))
        self._in_flight[attempts] = service.name, len(self.events)
        try:
            if service.runs_user_code:
                return await (send() if service.blocks else where_it_can_await(send))
            return await hand_over(functools.partial(self.run.registry.until_closed, send))
        except LogError as error:
            raise Refused(str(error)) from error
        except CaseStopped:
            raise
        except BaseException as error:
            if not isinstance(error, Exception):
                if not self._turns_to_react:
                    self.gave_up_on = service.name
                self._log_cancellation(service, asked, where, attempts.elapsed_ms())
            raise
        finally:
            current.reset(token)
            del self._in_flight[attempts]

    def give_up_on_a_thread(self) -> None:
        """A thread's call cannot be cancelled. If an answer came meanwhile, the thread only lost a race."""
        for service, sent_after in list(self._in_flight.values()):
            if not any(type(event) is CallFinished for event in self.events[sent_after:]):
                self.gave_up_on = service

    def _slot(self, place: Place) -> contextlib.AbstractAsyncContextManager[None]:
        """Holds a case that gathers thousands of calls to the run's concurrency."""
        if place.branch in (None, self.trunk):
            return contextlib.nullcontext()
        loop = asyncio.get_running_loop()
        if loop not in self._slots:
            self._slots[loop] = asyncio.Semaphore(self.run.plan.live.concurrency)
        return self._slots[loop]

    def _may_go_live(self, route: Route) -> bool:
        if self._fork:
            return self._fork.has_begun or route.service.name in self.run.plan.policy.live
        return route.on_miss == "send"

    def _check_may_send(self, route: Route) -> None:
        if route.unavailable:
            raise type(route.unavailable)(*route.unavailable.args)
        if self.run.refused and route.on_miss == "send":
            raise Blocked("Not sent, because an earlier error stopped the run.")

    async def _miss(self, route: Route, asked: Asked, where: dict[str, Any]) -> NoReturn:
        service, step, recorded = route.service, asked.step, self.recorded
        if not self._fork:
            self._check_may_send(route)
        if recorded and (waited_ms := recorded.cancellation(step, self._hashes(asked))) is not None:
            # The case gave up on this call when it was recorded, and must do so again.
            try:
                await where_it_can_await(functools.partial(asyncio.sleep, waited_ms / 1000 + PATIENCE))
            except BaseException:
                if recorded.status == "blocked":
                    self.gave_up_on = service.name
                self._log_cancellation(service, asked, where, waited_ms)
                raise
        self._diverge(step, lambda: self._values().explain_miss(asked))

    def _diverge(self, step: str, explain: Callable[[], str]) -> NoReturn:
        if self.recorded is None and not isinstance(self.run.plan.cassette, Trace):
            trial = self.run.plan.cassette.header.recipe.trial if self.run.plan.cassette is not None else None
            why = f" It was recorded with {trial}; a replay with that option takes just those cases." if trial else ""
            raise NotRecorded(f"The cassette does not hold this case.{why}")
        if self.recorded and (stop := self.recorded.stop(step)):
            raise Blocked(stop["message"]) if stop["status"] == "blocked" else Refused(stop["message"], stops_run=False)
        # Only the first miss is shown, and explaining thousands in one case would take quadratic time.
        explanation = "" if self.stops else explain()
        raise Diverged(f"{at_step(step)}No recording matches. {explanation}".strip())

    def _hashes(self, asked: Asked) -> dict[str, str]:
        """Of a call that gets no answer, by which a replay knows it again."""
        hashes = {"request_hash": asked.request.hash()}
        if asked.fresh or self.run.volatile:
            hashes["identity_hash"] = self._values().renaming.blanked(asked.request, asked.fresh or ())
        return hashes

    def _log_cancellation(self, service: Service, asked: Asked, where: dict[str, Any], waited_ms: float) -> None:
        if not self.closed:
            what: dict[str, Any] = {"kind": service.kind, "name": service.name, **self._hashes(asked)}
            message = "The call was cancelled before its answer came."
            self.log(CallFailed(**where, **what, status="cancelled", message=message, duration_ms=waited_ms))

    def _log_stop(
        self,
        stop: CaseStopped,
        service: Service,
        where: dict[str, Any],
        request: Request | None = None,
        prompt: str | None = None,
    ) -> None:
        self.stops.append(stop)
        if isinstance(stop, Refused) and stop.stops_run:
            self.run.refused = True
        failed = CallFailed(
            **where, kind=service.kind, name=service.name, status=stop.status, message=str(stop), prompt=prompt
        )
        if request and len(request.body) <= MAX_REQUEST_BYTES:
            hashes = {"request_hash": request.hash(), "identity_hash": self._server_ids.identity_hash(request)}
            failed = failed.model_copy(update={"target": request.target, "request": request.body, **hashes})
        self.log(failed)

    def tool_calls(self) -> list[ToolCall]:
        """Read from each reply as the code got it, since the log holds recorded values and masks."""
        calls: list[ToolCall] = []
        for event in sorted(self.events, key=operator.attrgetter("position")):
            if type(event) is CallFinished and event.answer and event.answer.get("tool_calls"):
                reply = self._restored(Call.of(event).response)
                calls += map(_with_parsed_arguments, reply.answer(STORED_AS[event.kind, event.target]).tool_calls)
        return calls

    # How it ends

    async def settle(self, *, has_raised: bool = False) -> None:
        """Waits for the tasks and threads that are making its calls, so that none is paid for and lost.

        `gather` leaves siblings running when one raises. Letting them end makes a replay ask for the same calls.
        """
        if self.trunk.children and own_loop():
            # A task that was never awaited has not even begun, and its verdicts would be lost.
            await asyncio.sleep(0)
        if has_raised:
            self.tasks |= dict.fromkeys(self.started)
        events, idle_since = len(self.events), monotonic()
        while (tasks := self._running_tasks()) or self._in_flight:
            if self._in_flight or len(self.events) != events:
                events, idle_since = len(self.events), monotonic()
            elif monotonic() - idle_since > PATIENCE:
                if not has_raised:
                    self.stops.append(left_running(tasks[0]))
                return
            pause = functools.partial(asyncio.sleep, 0.01)
            await (asyncio.wait(tasks, timeout=0.1) if tasks else where_it_can_await(pause))
        check_tasks_were_awaited(self, has_raised=has_raised)

    def check_returned(self, value: object) -> None:
        """`return ctx.verdict(...)` is harmless. A truth value that no verdict accounts for was meant as one."""
        if type(value).__name__ not in ("bool", "bool_"):
            return
        has_verdict = any(type(event) is VerdictRecorded for event in self.events)
        if not has_verdict or not (value or has_failed_verdict(self)):
            self.stops.append(mistake(f"The case returned {value}, which is no verdict. Use ctx.verdict or assert."))

    def close(self, raised: BaseException | None) -> tuple[Status, str | None]:
        """Returns the status and its reason, after showing the cells that were planned and never reached."""
        outcomes = [*map(outcome_of, self.stops), *crashes(self, raised), *unasked_calls(self)]
        if self._fork and not outcomes and (unused := self._fork.unused()):
            outcomes.append(("error", unused))
        status, message = gravest(outcomes)
        if self.gave_up_on and status != "diverged" and not self.stops and (outcomes or has_failed_verdict(self)):
            status, message = (
                "blocked",
                f"The case gave up waiting for {self.gave_up_on!r}, and did not pass without it.",
            )
        for cell in self.planned.values():
            shown_as = "unreached" if status in COMPLETE else status
            self.log(cell.model_copy(update=self.where() | {"status": shown_as}))
        self.closed = True
        if status == "passed" and has_failed_verdict(self):
            status = "failed"
        if status == "passed" and self._lacks_a_secret and self._failed_when_recorded():
            status, message = "diverged", _WITHOUT_THE_SECRET
        return status, message and self.run.secrets.remove_from_message(message)

    def _running_tasks(self) -> list[asyncio.Task[Any]]:
        if not self.tasks or (loop := own_loop()) is None:
            return []
        others = (task for task in self.tasks if task is not asyncio.current_task())
        return [task for task in others if task.get_loop() is loop and not task.done()]

    def _failed_when_recorded(self) -> bool:
        return self.recorded is not None and self.recorded.status == "failed"


def _with_parsed_arguments(call: ToolCall) -> ToolCall:
    try:
        return call._replace(arguments=loads(call.arguments))
    except ValueError:
        return call


def _as_asked(call: Call, branch: str | None, prompt: str | None) -> Call:
    return call if (call.branch, call.prompt) == (branch, prompt) else call._replace(branch=branch, prompt=prompt)


def _is_stale(call: Call, request: Request) -> bool:
    """Where either source is unknown, as in a replay without the function's file, no change shows."""
    return (
        request.kind == "call"
        and None not in (call.request.origin, request.origin)
        and call.request.origin != request.origin
    )

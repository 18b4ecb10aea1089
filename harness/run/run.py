"""A run in progress. The command line drives one over a whole suite; a test can drive one case by case."""

import asyncio
import contextlib
import gc
import os
import re
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, Self

from harness.clock import monotonic
from harness.context import Context
from harness.encoding import MEGABYTE
from harness.errors import HarnessError, LogError, Refused
from harness.events import (
    SHARED,
    CallFailed,
    CallFinished,
    CaseFinished,
    Origin,
    RunFinished,
    RunInfo,
    RunStarted,
    Status,
    case_digest,
    run_digest,
    worst,
)
from harness.integrations import guard
from harness.integrations.loop import block_on, hand_over
from harness.integrations.place import THREADS, current, standing_at
from harness.project import explained, relative
from harness.run.case import Case
from harness.run.keeping import keep_recording, set_aside
from harness.run.plan import Plan
from harness.run.prompts import Library
from harness.run.result import CaseResult, RunResult, who_answered
from harness.run.route import Routes
from harness.run.shared import SharedWork
from harness.run.trace import Trace
from harness.services.model import ModelEndpoint
from harness.services.secrets import Secrets
from harness.services.service import Registry
from harness.services.settings import DEFAULT
from harness.services.tool import ToolService
from harness.storage import git
from harness.storage.cassette import Cassette
from harness.storage.fold import fold, logged_bodies
from harness.storage.format import CaseKey, Header, case_lines
from harness.storage.journal import Journal, new_run_id, now
from harness.storage.scrubbing import scrub_run, scrubbed
from harness.storage.writer import CassetteWriter

SYNC_SECONDS = 0.5
_FOLD_PATIENCE = 1.0
_FREED_EVERY = 32 * MEGABYTE
_KEPT_OF_A_CASE = 1000
"""Bytes. The collector visits them all, so a long run calls it less and less often."""
_MOST_CALLS_LOOKED_UP = 250_000
"""The hashes of more would cost too much memory, so their bodies are journalled again."""


class Run:
    """Use in `with`, and call `finish` inside it. A run left without that is interrupted, and can be resumed."""

    def __init__(self, plan: Plan, total: int, on_case: Callable[[CaseResult], None] | None = None) -> None:
        self.plan = plan
        self.process = os.getpid()
        self.settings = plan.suite.settings_from(plan.recipe.settings)
        self.result = RunResult(new_run_id(), plan.mode, plan.recipe, plan.store, plan.cassette_path, total)
        self.library = Library(plan.folders)
        self.volatile = [*plan.suite.volatile, *map(re.compile, plan.recipe.volatile)]
        self.secrets = _secrets(plan)
        self.registry = Registry(plan.live, self.secrets, plan.project)
        self.tools = {tool.name: tool for tool in plan.suite.tools}
        self.shared = SharedWork(self.run_case)
        self.open_cases: set[Case] = set()
        self.resources = contextlib.ExitStack()
        """Released when the run ends."""
        self.refused = False
        """Set by a fault that every call would meet, such as a bad key; nothing more is sent."""
        self.stopping = False
        """Set before cancelling the tasks that run cases, so that those cases stay unfinished."""
        self.is_over = False
        self.lets_through: Callable[[guard.Connecting], bool] = lambda _: False
        """Whether a connection is neither captured nor kept from a replay."""
        self.minds_awaits = True
        """Whether a coroutine that is never awaited is an error of its case."""
        self.failure: HarnessError | None = None
        self.on_failure: Callable[[], object] = lambda: None
        self._on_case = on_case
        self._statuses: set[Status] = set()
        self._digests: list[str] = []
        self._recorded_digests: list[str] = []
        self._writer: CassetteWriter | None = None
        self._known_at_start = 0
        self._unfreed = 0
        self._scrubbed: dict[str, str] = {}
        """The new digests of cases that held a secret which the run learnt later, by their old ones."""

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, HarnessError):
            self.result.status = "error"
        self.stopping = self.is_over = True
        self.resources.close()

    async def prove_tools(self) -> None:
        """Before a live run pays for anything."""
        tools = [tool for tool in self.tools.values() if not self.routes.replays(tool.name)]
        with explained(f"Cannot check the tools of suite {self.plan.suite.name!r}"):
            routes = await asyncio.gather(
                *(self.routes.find(self.registry.service(ToolService, tool)) for tool in tools)
            )
        for route in routes:
            if route.unavailable and route.facts is None:
                raise HarnessError(self.secrets.remove_from_message(str(route.unavailable)))

    def open_case(self, case_id: str, repeat: int = 0, data: object = None) -> Case:
        """data: what the case was given. No id that stands there is ever renamed."""
        case = Case(self, case_id, repeat, data)
        self.open_cases.add(case)
        return case

    def close_case(self, case: Case, raised: BaseException | None) -> CaseResult:
        status, message = case.close(raised)
        self.open_cases.discard(case)
        if case.recorded:
            self._recorded_digests.append(case.recorded.digest)
        return self._add((case.id, case.repeat), status, message, case.events, monotonic() - case.began)

    async def run_case(
        self, case_id: str, repeat: int, body: Callable[[Context], Awaitable[object]], data: object = None
    ) -> CaseResult:
        case = self.open_case(case_id, repeat, data)
        case.trunk.task = asyncio.current_task()
        raised = None
        outside = current.set(case.root)
        try:
            returned = await body(Context(case))
            case.check_returned(returned)
            # A coroutine that was returned must be dropped while its case is the current one.
            del returned
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raised = error
        current.reset(outside)
        try:
            # Not read from `raised`: a case may have swallowed its cancellation, or raised one of its own.
            if self.stopping:
                raise asyncio.CancelledError
            await case.settle(has_raised=raised is not None)
        except asyncio.CancelledError:
            for sibling in case.tasks:
                sibling.cancel()
            await asyncio.gather(*case.tasks, return_exceptions=True)
            raise
        return self.close_case(case, raised)

    def abort(self, message: str) -> HarnessError:
        """Ends the run in an error that belongs to no open case. Returns it for raising."""
        error = HarnessError(message)
        if not self.stopping:
            self.failure = error
            self.on_failure()
        return error

    def report_unasked(self, keys: Iterable[CaseKey]) -> None:
        """Takes the recorded cases that are not the suite's own. Shared work that a case asked for is passed over."""
        is_whole = not (self.plan.recipe.only or self.plan.recipe.shard or self.result.counts["diverged"])
        for key in keys:
            if key[0].startswith(SHARED) and (key[0] in self.shared or not is_whole):
                continue
            if not key[0].startswith(SHARED):
                self.result.total += 1
            self._add(key, "diverged", "The cassette holds this case, but the suite no longer asks for it.", [], 0)

    def finish(self) -> RunResult:
        if self.failure:
            raise self.failure
        result = self.result
        self.routes.note_the_rest()
        self.journal.flush()
        self.journal.check()
        result.status = worst(self._statuses)
        if self._writer and len(self.secrets) > self._known_at_start:
            self._scrubbed = self._writer.rewrite(lambda case: scrubbed(case, self.secrets))
        result.digest = run_digest(self._scrubbed.get(digest, digest) for digest in self._digests)
        if self.plan.policy.replay and not isinstance(self.plan.cassette, Trace):
            result.recorded_digest = run_digest(self._recorded_digests)
        if self._writer:
            services = dict(sorted(self.routes.facts.items()))
            header = Header(recipe=self._info.recipe, origin=self._info.origin, services=services)
            # Closed before the fold, which is when a run needs most memory.
            with self._writer:
                keep_recording(self.plan, self._writer, header, result, self._set_aside)
        return result

    def _start(self) -> None:
        plan, resources = self.plan, self.resources
        self._open_files()
        self.routes = Routes(plan, self.journal)
        try:
            self._declare_endpoints()
            self._known_at_start = len(self.secrets)
            self._log_start()
        except BaseException:
            # A run whose start is not in the log could not be resumed, and has paid for nothing.
            self.journal.discard()
            raise
        resources.callback(self._close_log)
        if plan.mode not in ("replay", "fork"):
            self.journal.way_out = f"run `harness resume {self.result.run_id}`, which keeps what was written"
        guard.FORGOTTEN_AWAITS.hold(self)
        if plan.policy.replay:
            guard.install()
            THREADS.hold(self)
        if plan.mode != "replay":
            self._prepare_for_live_calls()

    def _log_start(self) -> None:
        self._info = log_start(self.journal, self._describe(git.state(Path.cwd())))

    def _prepare_for_live_calls(self) -> None:
        self.resources.callback(lambda: block_on(hand_over(self.registry.close)))
        block_on(hand_over(self._start_syncing))

    def _open_files(self) -> None:
        plan = self.plan
        if not (plan.policy.replay or plan.fork):
            self._writer = self.resources.enter_context(CassetteWriter(plan.cassette_path))
        self.journal = Journal(plan.store, self.result.run_id, secrets=self.secrets)
        cassette = plan.cassette if plan.mode == "replay" else None
        if cassette and cassette.is_large and cassette.calls <= _MOST_CALLS_LOOKED_UP:
            self.journal.in_the_log = logged_bodies(plan.store, relative(plan.cassette_path))

    def _set_aside(self, old: Cassette) -> None:
        set_aside(old, self.plan.store)

    def _declare_endpoints(self) -> None:
        try:
            for endpoint in self.plan.suite.endpoints:
                self.registry.service(ModelEndpoint, endpoint)
        except Refused as refusal:
            raise HarnessError(str(refusal)) from None
        if self.plan.mode != "replay":
            # Read now, so that a key in it is known before any event could hold it. It need not be set, or used.
            with contextlib.suppress(Refused):
                self.registry.address(self.registry.endpoint(DEFAULT))

    async def _start_syncing(self) -> None:
        async def keep_synced() -> None:
            while True:
                await asyncio.sleep(SYNC_SECONDS)
                self.journal.flush()
                await asyncio.to_thread(self.journal.sync)

        with standing_at(None):
            self.registry.start(keep_synced())

    def _add(self, key: CaseKey, status: Status, message: str | None, events: list[Any], seconds: float) -> CaseResult:
        digest = case_digest(*key, status, events)
        finished = CaseFinished(
            case_id=key[0],
            repeat=key[1],
            status=status,
            message=message,
            outcome_hash=digest,
            duration_ms=round(seconds * 1000, 1),
        )
        case = CaseResult(self.journal.append(finished), events)
        self.journal.check()
        self._free_memory(events)
        # As recorded, it shares the cassette's string: a run may keep a million.
        as_recorded = self._recorded_digests and self._recorded_digests[-1] == digest
        self._digests.append(self._recorded_digests[-1] if as_recorded else digest)
        self._statuses.add(status)
        if self._writer:
            self._writer.add(case_lines(*case))
        if status != "passed" and len(self.secrets) > self._known_at_start:
            # The terminal and JUnit quote its verdicts, which may hold what it only later sent as a credential.
            case = case._replace(events=[self._without_secrets(event) for event in events])
        if key[0].startswith(SHARED):
            self.result.count_calls(events)
            if status != "passed":
                self.result.notes.append(f"{key[0]} {status}: {case.reason()}")
        else:
            self.result.count(case)
            if self._on_case:
                self._on_case(case)
        return case

    def _free_memory(self, events: list[Any]) -> None:
        """A case that raised is freed only by the collector, which counts objects and would let images pile up."""
        for event in events:
            if type(event) is CallFinished:
                self._unfreed += len(event.request) + len(event.response)
            elif type(event) is CallFailed:
                self._unfreed += len(event.request or "")
        if self._unfreed > _FREED_EVERY + len(self._digests) * _KEPT_OF_A_CASE:
            self._unfreed = 0
            gc.collect()

    def _without_secrets(self, event: Any) -> Any:
        said = event.model_dump(include={"expected", "actual", "message", "dimensions"})
        return event.model_copy(update=self.secrets.remove_within(said))

    def _describe(self, git_state: dict[str, Any]) -> RunInfo:
        plan = self.plan
        origin = Origin(
            run_id=self.result.run_id,
            mode=plan.mode,
            started_at=now(),
            **git_state,
            label=plan.label,
            resumes=plan.resumes,
        )
        return RunInfo(
            mode=plan.mode,
            label=plan.label,
            cassette=relative(plan.cassette_path),
            cases=self.result.total,
            recipe=plan.recipe,
            origin=origin,
            policy=plan.policy,
            group=plan.group,
        )

    def _close_log(self) -> None:
        result, journal = self.result, self.journal
        for case in list(self.open_cases):
            # Unfinished, but its calls were made.
            result.count_calls(case.events)
        self.routes.note_the_rest()
        result.answered_by = who_answered(self.routes.facts)
        journal.append(RunFinished(status=result.status, outcome_hash=result.digest, kind=result.mode))
        journal.flush()
        self._scrub_log()
        close_or_note(result, journal)
        result.logged = self.plan.fold and fold_or_note(result)

    def _scrub_log(self) -> None:
        if self.plan.mode != "replay" and len(self.secrets) > self._known_at_start:
            self._scrub()

    def _scrub(self) -> None:
        scrub_or_note(self.result, self.journal.segments, self.secrets, self._scrubbed, self.plan.resumes)


def log_start(journal: Journal, info: RunInfo) -> RunInfo:
    """Returns it as it was logged."""
    logged = journal.append(RunStarted(data=info)).data
    journal.flush()
    journal.check()
    return logged


def close_or_note(result: RunResult, journal: Journal) -> None:
    journal.close()
    try:
        journal.check()
    except LogError as error:
        result.notes.append(f"The log will show this run as interrupted. {error}")


def fold_or_note(result: RunResult) -> bool:
    """Returns whether the run is in the log."""
    try:
        fold(result.store, patience=_FOLD_PATIENCE)
    except LogError as error:
        result.notes.append(f"This run waits in the journal, and the next command will log it. {error}")
        return False
    return True


def scrub_or_note(
    result: RunResult, segments: list[Path], secrets: Secrets, digests: dict[str, str], resumes: str | None
) -> None:
    try:
        scrub_run(result.store, result.run_id, segments, secrets, digests, [resumes] if resumes else [])
    except (LogError, OSError) as error:
        result.notes.append(f"The log may hold a credential that this run was issued. Delete it. {error}")


def _secrets(plan: Plan) -> Secrets:
    secrets = Secrets()
    secrets.add_fields(plan.recipe.settings)
    endpoints = [plan.live, *plan.live.endpoints.values(), *(endpoint.declared for endpoint in plan.suite.endpoints)]
    for value in [*plan.recipe.settings.values(), *(endpoint.base_url for endpoint in endpoints)]:
        if isinstance(value, str) and "://" in value:
            secrets.add_url(value)
        if isinstance(value, str):
            secrets.add_shapes(value)
    return secrets

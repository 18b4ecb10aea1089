"""A run in progress. The command line drives one over a whole suite; a test can drive one case by case."""

import asyncio
import contextlib
import functools
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from harness.cassette.format import CaseKey, Header, case_lines
from harness.cassette.writer import CassetteWriter
from harness.context import Context
from harness.effects import place
from harness.effects.caller import Caller
from harness.effects.endpoint import Endpoint
from harness.effects.switchboard import Switchboard
from harness.effects.tool import Tool
from harness.errors import HarnessError, LogError
from harness.events import SHARED, CallFinished, CaseFinished, Origin, RunFinished, RunInfo, RunStarted
from harness.interop.watch import Watch
from harness.live.world import World
from harness.log.fold import fold
from harness.log.journal import Journal, new_run_id
from harness.matching.digest import case_digest, run_digest
from harness.paths import relative
from harness.prompts import Library
from harness.redaction import Secrets
from harness.run.closing import close_case
from harness.run.keeping import keep_recording
from harness.run.plan import Plan
from harness.run.result import CaseResult, RunResult, who_answered
from harness.run.shared import SharedWork
from harness.status import Status, worst
from harness.user_code import explained

_SYNC_SECONDS = 0.5
_FOLD_PATIENCE = 1.0


class Run:
    """Use in `async with`, and call `finish` inside it. A run left without that is interrupted, and can be resumed."""

    def __init__(self, plan: Plan, total: int, on_case: Callable[[CaseResult], None] | None = None) -> None:
        self.plan = plan
        self.settings = plan.suite.settings_from(plan.recipe.settings)
        self.result = RunResult(new_run_id(), plan.mode, plan.recipe, plan.store, plan.cassette_path, total)
        self.stopping = False
        """Set before cancelling the tasks that run cases, so that those cases stay unfinished."""
        self._on_case = on_case
        self._library = Library(plan.folders)
        self._services: dict[tuple[type, str], Any] = {(Tool, tool.name): tool for tool in plan.suite.tools}
        self._services |= {(Endpoint, endpoint.name): endpoint for endpoint in plan.suite.endpoints}
        self._statuses: set[Status] = set()
        self._digests: list[str] = []
        self._recorded_digests: list[str] = []
        self._writer: CassetteWriter | None = None
        self._resources = contextlib.AsyncExitStack()
        self._shared = SharedWork(self.run_case)

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as resources:
            plan = self.plan
            if not plan.policy.replay:
                self._writer = resources.enter_context(CassetteWriter(plan.cassette_path))
            journal = Journal(plan.store, self.result.run_id)
            resources.callback(self._close_log, journal)
            world = World(plan.live, _secrets(plan))
            resources.push_async_callback(world.close)
            resources.enter_context(place.naming_branches(asyncio.get_running_loop()))
            self.board = Switchboard(
                policy=plan.policy,
                seed=plan.recipe.seed,
                world=world,
                journal=journal,
                cassette=plan.cassette,
                earlier=plan.earlier,
                pinned=plan.pinned,
                keeps_other_cases=plan.keeps_other_cases,
            )
            self._watch = resources.enter_context(Watch(self.board))
            self._info = self.board.emit(RunStarted(data=self._describe())).data
            journal.flush()
            resources.callback(asyncio.create_task(_keep_synced(journal)).cancel)
            resources.push_async_callback(self._shared.cancel)
            await self._prove_tools()
            self._resources = resources.pop_all()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, HarnessError):
            self.result.status = "error"
        self.stopping = True
        await self._resources.aclose()

    def open_case(self, case_id: str, repeat: int = 0) -> tuple[Context, Caller]:
        """Also makes the case the current one in this task."""
        caller = Caller(self.board, case_id, repeat)
        place.branch.set(caller.trunk)
        place.scope.set(place.Scope())
        ctx = Context(caller, self.settings, self._library, self._services, self._shared.get, self._watch.open(caller))
        return ctx, caller

    async def close_case(self, ctx: Context, caller: Caller, raised: BaseException | None, began: float) -> CaseResult:
        await self._watch.close(caller)
        status, message = await close_case(ctx, caller, raised)
        place.branch.set(None)
        if caller.recorded:
            self._recorded_digests.append(caller.recorded.digest)
        return self._add((caller.case_id, caller.repeat), status, message, caller.events, time.perf_counter() - began)

    async def run_case(self, case_id: str, repeat: int, body: Callable[[Context], Awaitable[object]]) -> CaseResult:
        began = time.perf_counter()
        ctx, caller = self.open_case(case_id, repeat)
        raised = None
        try:
            await body(ctx)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raised = error
        try:
            # Not read from `raised`: a case may have swallowed its cancellation, or raised one of its own.
            if self.stopping:
                raise asyncio.CancelledError
            return await self.close_case(ctx, caller, raised, began)
        except asyncio.CancelledError:
            for sibling in caller.tasks:
                sibling.cancel()
            await asyncio.gather(*caller.tasks, return_exceptions=True)
            raise

    def report_unasked(self, keys: Iterable[CaseKey]) -> None:
        """Takes the recorded cases that are not the suite's own. Shared work that a case asked for is passed over."""
        is_whole = not (self.plan.recipe.only or self.plan.recipe.shard or self.result.counts["diverged"])
        for key in keys:
            if key[0].startswith(SHARED) and (key[0] in self._shared or not is_whole):
                continue
            self.result.total += not key[0].startswith(SHARED)
            self._add(key, "diverged", "The cassette holds this case, but the suite no longer asks for it.", [], 0)

    def finish(self) -> RunResult:
        result = self.result
        self.board.journal.flush()
        self.board.journal.check()
        result.status = worst(self._statuses)
        result.digest = run_digest(self._digests)
        if self.plan.policy.replay:
            result.recorded_digest = run_digest(self._recorded_digests)
        if self.board.fell_back:
            result.mode = "fallback"
        if self._writer:
            services = dict(sorted(self.board.services.items()))
            header = Header(recipe=self._info.recipe, origin=self._info.origin, services=services)
            keep_recording(self.plan, self._writer, header, result)
        return result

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
        case = CaseResult(self.board.emit(finished), events)
        self.board.journal.check()
        self._digests.append(digest)
        self._statuses.add(status)
        if self._writer:
            self._writer.add(case_lines(*case))
        if key[0].startswith(SHARED):
            self.result.calls.update(event.source for event in events if isinstance(event, CallFinished))
            if status != "passed":
                self.result.notes.append(f"{key[0]} {status}: {case.reason()}")
        else:
            self.result.count(case)
            if self._on_case:
                self._on_case(case)
        return case

    def _describe(self) -> RunInfo:
        plan = self.plan
        origin = Origin(
            run_id=self.result.run_id,
            mode=plan.mode,
            started_at=datetime.now(UTC).replace(tzinfo=None),
            git_commit=(_git_commit if plan.fold else _git_commit_once)(Path.cwd()),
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
        )

    async def _prove_tools(self) -> None:
        policy = self.plan.policy
        tools = [tool for tool in self.plan.suite.tools if not policy.replay or tool.name in policy.live]
        try:
            with explained(f"Cannot check the tools of suite {self.plan.suite.name!r}"):
                routes = await asyncio.gather(*map(self.board.route, tools))
            for route in routes:
                if route.unavailable and route.facts is None:
                    raise HarnessError(self.board.world.secrets.remove_from_message(str(route.unavailable)))
        except HarnessError:
            self.result.status = "error"
            raise

    def _close_log(self, journal: Journal) -> None:
        result = self.result
        result.answered_by = who_answered(self.board.services)
        journal.append(RunFinished(status=result.status, outcome_hash=result.digest, kind=result.mode))
        journal.close()
        result.logged = self.plan.fold
        try:
            if self.plan.fold:
                fold(self.plan.store, patience=_FOLD_PATIENCE)
        except LogError as error:
            result.logged = False
            result.notes.append(f"This run waits in the journal, and the next command will log it. {error}")


async def _keep_synced(journal: Journal) -> None:
    while True:
        await asyncio.sleep(_SYNC_SECONDS)
        journal.flush()
        await asyncio.to_thread(journal.sync)


def _secrets(plan: Plan) -> Secrets:
    secrets = Secrets()
    endpoints = [plan.live, *plan.live.endpoints.values(), *(endpoint.declared for endpoint in plan.suite.endpoints)]
    for value in [*plan.recipe.settings.values(), *(endpoint.base_url for endpoint in endpoints)]:
        if isinstance(value, str) and "://" in value:
            secrets.add_url(value)
    return secrets


def _git_commit(folder: Path) -> str | None:
    try:
        command = ["git", "-C", str(folder), "rev-parse", "--short=12", "HEAD"]
        answer = subprocess.run(command, capture_output=True, text=True, timeout=5, env=Secrets().child_environment())
    except (OSError, subprocess.TimeoutExpired):
        return None
    return answer.stdout.strip() if answer.returncode == 0 else None


_git_commit_once = functools.cache(_git_commit)

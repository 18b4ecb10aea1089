"""What a case came to: its exceptions, the tasks that it left, and the recorded calls that it did not make."""

import asyncio
from typing import TYPE_CHECKING, Any

from harness.context import Context
from harness.errors import CaseStopped, Diverged, Refused, Rejected
from harness.events import SHARED, Status, VerdictRecorded, worst
from harness.project import describe_exception
from harness.run.trace import Trace
from harness.services.silence import is_silence

if TYPE_CHECKING:
    from harness.run.case import Case

Outcome = tuple[Status, str]

PATIENCE = 5.0
"""Seconds that a case waits for what shows no sign of life: a task that it left behind, or in a replay its own
timeout."""
_NOT_PASSED = ("failed", "unreached", "blocked")


def check_tasks_were_awaited(case: Case, *, has_raised: bool) -> None:
    for task in case.started:
        # asyncio has no public way to ask whether anything has seen a task's exception.
        is_unseen = not has_raised and getattr(task, "_log_traceback", False)
        if is_unseen and isinstance(error := task.exception(), Exception):
            said = describe_exception(error)
            case.stops.append(mistake(f"The task {_name_of(task)} was never awaited, and raised {said}"))
        elif not (task.done() or task.cancelling()) and _can_reach(task, case):
            case.stops.append(mistake(f"The task {_name_of(task)} was never awaited, so what it checks is unknown."))
            task.cancel()


def crashes(case: Case, raised: BaseException | None) -> list[Outcome]:
    if raised is None:
        return []
    crashed_when_recorded = case.run.plan.policy.replay and case.recorded and case.recorded.status == "error"
    if case.stops and not crashed_when_recorded:
        return []  # After a call got no answer, a crash is most likely its consequence.
    return [outcome_of(error) for error in _leaves(raised)]


def unasked_calls(case: Case) -> list[Outcome]:
    """In a replay, a recorded call that nothing asked for is a divergence too."""
    plan, policy, result = case.run.plan, case.run.plan.policy, case.run.result
    if isinstance(plan.cassette, Trace):
        is_last = sum(result.counts.values()) + 1 == result.total and not case.id.startswith(SHARED)
        is_whole = not (plan.recipe.only or plan.recipe.shard or policy.live or case.stops or result.counts["diverged"])
        return [("diverged", unasked)] if is_last and is_whole and (unasked := plan.cassette.unasked()) else []
    if plan.forecaster or not (policy.replay and case.recorded and case.recorded.unused):
        return []
    if any(isinstance(stop, Diverged) for stop in case.stops):
        return []  # The first miss already explains them.
    if case.stops and policy.live:
        return []  # A live service stopped the case before it got that far.
    left = [call for call in case.recorded.unused.values() if call.request.service not in policy.live]
    if not left:
        return []
    first, more = left[0], f", nor for {len(left) - 1} more" if left[1:] else ""
    asked = f"the recorded {first.request.kind} call to {first.request.service}"
    return [("diverged", f"{at_step(first.step)}Nothing asked for {asked}{more}.")]


def has_failed_verdict(case: Case) -> bool:
    return any(type(event) is VerdictRecorded and event.status in _NOT_PASSED for event in case.events)


def left_running(task: asyncio.Task[Any]) -> Refused:
    return mistake(
        f"The task {_name_of(task)} made calls for this case, and was still waiting {PATIENCE:g} s after the case had "
        "ended. Await or cancel every task that a case starts, and give each case a worker of its own."
    )


def mistake(message: str) -> Refused:
    """An error of this case alone."""
    return Refused(message, stops_run=False)


def _name_of(task: asyncio.Task[Any]) -> str:
    return str(getattr(task.get_coro(), "__qualname__", task.get_name()))


def _can_reach(task: asyncio.Task[Any], case: Case) -> bool:
    """Whether it holds the case's `ctx`. A task that does not, such as a library's heartbeat, may go on."""
    frame = getattr(task.get_coro(), "cr_frame", None)
    values = list(frame.f_locals.values()) if frame else []
    held = [*values, *(inner for value in values for inner in getattr(value, "__dict__", {}).values())]
    return any(isinstance(value, Context) and value.case_id == case.id for value in held)


def gravest(outcomes: list[Outcome]) -> tuple[Status, str | None]:
    if not outcomes:
        return "passed", None
    status = worst(status for status, _ in outcomes)
    return next(outcome for outcome in outcomes if outcome[0] == status)


def outcome_of(error: BaseException) -> Outcome:
    if isinstance(error, CaseStopped):
        return error.status, str(error)
    if isinstance(error, Rejected):
        return "failed", error.reason
    if is_silence(error):
        return "blocked", f"A service did not answer. {describe_exception(error)}"
    return "error", describe_exception(error)


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]


def at_step(step: str) -> str:
    return f"Step {step}: " if step else ""

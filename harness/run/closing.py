"""Settles a case's status once its function has returned or raised."""

import asyncio

from harness.context import Context
from harness.effects.caller import Caller
from harness.errors import CaseStopped, Diverged, Rejected
from harness.events import VerdictRecorded
from harness.status import COMPLETE, Status, worst
from harness.user_code import describe_exception


async def close_case(ctx: Context, caller: Caller, raised: BaseException | None) -> tuple[Status, str | None]:
    """Returns the status and its reason, after showing the cells that were planned and never reached."""
    if caller.trunk.has_spawned():
        # A task that was never awaited has not even begun, and its verdicts would be lost.
        await asyncio.sleep(0)
    # `gather` leaves siblings running when one raises. Letting them end makes a replay ask for the same calls.
    while running := [task for task in caller.tasks if not task.done() and task is not asyncio.current_task()]:
        await asyncio.wait(running)
    outcomes = [_outcome(stop) for stop in caller.stops]
    was_error = caller.recorded is not None and caller.board.policy.replay and caller.recorded.status == "error"
    # After a call got no answer, a crash is most likely its consequence.
    if raised is not None and (not outcomes or was_error):
        outcomes += [_outcome(error) for error in _leaves(raised)]
    if not any(isinstance(stop, Diverged) for stop in caller.stops) and (unused := caller.unused_recorded_call()):
        # A live service that stopped the case is why the rest went unasked.
        outcomes += [] if caller.stops and caller.board.policy.live else [_outcome(unused)]
    status = worst(status for status, _ in outcomes)
    message = next((message for outcome, message in outcomes if outcome == status), None)
    unreached = "unreached" if status in COMPLETE else status
    for cell in ctx._planned.values():
        caller.log(cell.model_copy(update=caller.where() | {"status": unreached}))
    caller.closed = True
    if status == "passed" and any(
        type(event) is VerdictRecorded and event.status in ("failed", "unreached") for event in caller.events
    ):
        status = "failed"
    return status, message and caller.board.world.secrets.remove_from_message(message)


def _outcome(error: BaseException) -> tuple[Status, str]:
    if isinstance(error, CaseStopped):
        return error.status, str(error)
    if isinstance(error, Rejected):
        return "failed", error.reason
    return "error", describe_exception(error)


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]

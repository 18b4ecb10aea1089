"""A `ctx` for any test: its calls block in sync code, and are awaited in async code."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from harness.context import Context
from harness.errors import CaseStopped, FunctionFailed, HarnessError, Rejected
from harness.integrations.loop import block_on, can_await, where_it_can_await

__tracebackhide__ = True

_SELF_EXPLAINING = (CaseStopped, FunctionFailed, HarnessError, Rejected)
"""pytest would print the arguments of each frame that these came through, and a request's headers are among them."""


def _either_way(method: Callable[..., Coroutine[Any, Any, Any]]) -> Any:
    @functools.wraps(method)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        try:
            return await method(*args, **kwargs)
        except _SELF_EXPLAINING as error:
            raise error.with_traceback(None) from None

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if can_await():
            return awaited(*args, **kwargs)
        try:
            return block_on(method(*args, **kwargs))
        except _SELF_EXPLAINING as error:
            raise error.with_traceback(None) from None

    return call


async def _regenerate(ctx: Context, attempt: Callable[[Rejected | None], Any], *, attempts: int = 3) -> Any:
    async def one_attempt(rejected: Rejected | None) -> Any:
        result = attempt(rejected)
        if not inspect.isawaitable(result):
            return result
        return await (result if can_await() else where_it_can_await(functools.partial(_result_of, result)))

    return await Context.regenerate(ctx, one_attempt, attempts=attempts)


_regenerate.__qualname__ = Context.regenerate.__qualname__


async def _result_of(awaitable: Any) -> Any:
    return await awaitable


class TestContext(Context):
    __test__ = False

    chat = _either_way(Context.chat)
    embed = _either_way(Context.embed)
    exec = _either_way(Context.exec)
    http = _either_way(Context.http)
    call = _either_way(Context.call)
    judge = _either_way(Context.judge)
    shared = _either_way(Context.shared)
    regenerate = _either_way(_regenerate)

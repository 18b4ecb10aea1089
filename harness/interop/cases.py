"""Which case the running code belongs to, in any task or thread."""

import concurrent.futures
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from harness.effects import place
from harness.effects.caller import Caller
from harness.errors import CaseStopped, HarnessError

if TYPE_CHECKING:
    from harness.interop.watch import Watch

_STARTED_BY = "_harness_started_by"


class OpenCase:
    __slots__ = ("caller", "calls_aside", "has_clients", "watch")

    def __init__(self, caller: Caller, watch: "Watch") -> None:
        self.caller = caller
        self.watch = watch
        self.has_clients = False
        """Its threads may make calls."""
        self.calls_aside: set[concurrent.futures.Future[None]] = set()
        """One for each call in flight on the second loop."""

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Makes this the current case in a thread that did not inherit it, such as a sync test's."""
        with contextlib.ExitStack() as stack:
            if current.get() is not self:
                stack.enter_context(holding(current, self))
                stack.enter_context(holding(place.branch, self.caller.trunk))
            yield

    def stop(self, stop: CaseStopped) -> BaseException:
        """Settles the case's status, whatever catches the exception that this returns for raising."""
        # A thread or task that outlived its case may be working for any other.
        for caller in list(self.watch.cases) if self.caller.closed else [self.caller]:
            caller.stops.append(stop)
        # A thread of the code's own may be a worker that others wait for, and would not survive the stop itself.
        return stop if current.get() is self else HarnessError(str(stop))

    def wait_for_this_task(self) -> None:
        """Keeps the case open until the running task ends, as a call made on the run's loop does."""
        if self.watch.is_on_loop() and not self.caller.closed:
            self.caller.enlist()


current: contextvars.ContextVar[OpenCase | None] = contextvars.ContextVar("case", default=None)
"""Set with no `place.branch`, it means code that no replay runs, such as our own live transport."""


@contextlib.contextmanager
def holding(variable: contextvars.ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def origin() -> tuple[OpenCase | None, bool]:
    """The case that the running code came from, if only by starting its thread, and whether a replay answers for it."""
    case, is_replayed = current.get(), place.branch.get() is not None
    if case is None:
        case, is_replayed = getattr(threading.current_thread(), _STARTED_BY, (None, True))
    return (None, True) if case is None or case.watch.is_over else (case, is_replayed)


@functools.cache
def follow_cases_into_threads() -> None:
    """Once for the process. Outside a case, neither wrapper does anything.

    Work that a case gives to a pool stays that case's. A bare thread may go on to serve any case, so it is only
    marked with the one that started it.
    """
    submit: Any = concurrent.futures.ThreadPoolExecutor.submit
    start = threading.Thread.start

    @functools.wraps(submit)
    def submit_in_case(pool: object, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (case := current.get()) is None or case.watch.is_over:
            return submit(pool, function, *args, **kwargs)
        context, branch = contextvars.copy_context(), place.branch.get()
        if branch is not None and case.has_clients:
            case.wait_for_this_task()
            if not _brings_its_context(function):
                context.run(place.branch.set, branch.spawn())
        # A thread that the pool starts now will serve others too.
        with holding(current, None):
            return submit(pool, context.run, function, *args, **kwargs)

    @functools.wraps(start)
    def start_in_case(self: threading.Thread) -> None:
        if (started_by := origin())[0] is not None:
            setattr(self, _STARTED_BY, started_by)
        start(self)

    concurrent.futures.ThreadPoolExecutor.submit = submit_in_case  # type: ignore[method-assign]
    threading.Thread.start = start_in_case  # type: ignore[method-assign]


def _brings_its_context(function: object) -> bool:
    """As `asyncio.to_thread` does. Libraries use it on a first call only, so it must not count as a branch."""
    return isinstance(getattr(getattr(function, "func", None), "__self__", None), contextvars.Context)

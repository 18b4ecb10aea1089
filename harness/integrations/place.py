"""Which case the running code belongs to, and where in it, in any task or thread."""

import asyncio
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from harness.project import is_users_file
from harness.services.service import Endpoint

if TYPE_CHECKING:
    from harness.run.case import Case

_STARTED_AT = "_harness_started_at"


@dataclass(slots=True, eq=False)
class Branch:
    """One task of a case. It is named by the order of creation, which timing cannot change."""

    name: str = ""
    prefix: str = ""
    """Begins the position of each of its events."""
    parent: Branch | None = None
    task: asyncio.Task[Any] | None = None
    events: int = 0
    children: int = 0


class Place(NamedTuple):
    case: Case
    branch: Branch | None
    """None in code that a replay does not answer for: inside a live call, or inside `ctx.unrecorded`."""
    step: str = ""
    attempt: int = 1
    """Of the enclosing `ctx.regenerate`."""
    in_call: bool = False
    capturing: bool = False
    endpoint: Endpoint | None = None
    """Where captured model calls go."""
    records_errors: bool = False


current: contextvars.ContextVar[Place | None] = contextvars.ContextVar("place", default=None)

IN_FRONT: list[Place] = []
"""Where cases run one at a time, as tests do, the last of these takes whatever belongs to no open run."""


@contextlib.contextmanager
def standing_at(place: Place | None) -> Iterator[None]:
    token = current.set(place)
    try:
        yield
    finally:
        current.reset(token)


def origin() -> Place | None:
    """Where the running code came from, if only by the start of its thread. None once that run is over."""
    place: Place | None = current.get() or getattr(threading.current_thread(), _STARTED_AT, None)
    if place is None or place.case.run.is_over:
        return next(reversed(IN_FRONT), None)
    return place


def was_started_by_a_case() -> bool:
    return hasattr(threading.current_thread(), _STARTED_AT)


@contextlib.contextmanager
def naming_branches(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Gives each task that a case creates on `loop` a branch of its own."""
    previous: Any = loop.get_task_factory()

    def create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        place, child = current.get(), None
        if place and place.branch and options.get("context") is None and not _is_cleanup(coroutine):
            child = place.case.spawn(place.branch)
            options["context"] = contextvars.copy_context()
            options["context"].run(current.set, place._replace(branch=child))
        task = previous(loop, coroutine, **options) if previous else asyncio.Task(coroutine, loop=loop, **options)
        if place and child:
            child.task = task
            if is_users_coroutine(coroutine):
                place.case.started.append(task)
        return task

    loop.set_task_factory(create_task)
    try:
        yield
    finally:
        loop.set_task_factory(previous)


def is_users_coroutine(coroutine: Any) -> bool:
    code = getattr(coroutine, "cr_code", None)
    return code is not None and (
        is_users_file(code.co_filename) or code.co_filename.startswith(("<string", "<ipython"))
    )


def _is_cleanup(coroutine: Any) -> bool:
    """The garbage collector creates such tasks, at any time and in whichever case is running."""
    return type(coroutine).__name__ == "async_generator_athrow" or getattr(coroutine, "__name__", "") == "aclose"


class CaseExecutor(ThreadPoolExecutor):
    """A loop's default pool, in which work keeps its place without any patch."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return _submit(super().submit, function, args, kwargs, keeps_step=True)


def _submit(
    submit: Callable[..., Future[Any]], function: Any, args: Any, kwargs: Any, *, keeps_step: bool = False
) -> Future[Any]:
    place = current.get()
    if place is None or place.case.run.is_over:
        return submit(function, *args, **kwargs)
    if place.branch and place.case.has_clients:
        place.case.enlist(place)
        if not _brings_its_context(function):
            place = place._replace(branch=place.case.spawn(place.branch))
    elif place.branch and not keeps_step:
        # A recording patches no pool for such a case, so its replay must not know more than that recording did.
        place = place.case.root

    def in_place() -> Any:
        with standing_at(place):
            return function(*args, **kwargs)

    # A thread that the pool starts now will serve other cases too.
    with standing_at(None):
        future = submit(in_place)
    if place.branch:
        # asyncio calls this when whoever awaits the work stops waiting.
        future.cancel = functools.partial(_give_up, place.case, future)  # type: ignore[method-assign]
    return future


def _give_up(case: Case, future: Future[Any]) -> bool:
    if future.running():
        case.give_up_on_a_thread()
    return type(future).cancel(future)


def _brings_its_context(function: object) -> bool:
    """As `asyncio.to_thread` does. Libraries use it on a first call only, so it must not count as a branch."""
    return isinstance(getattr(getattr(function, "func", None), "__self__", None), contextvars.Context)


class Holder(Protocol):
    """A run, or something that outlasts many."""

    is_over: bool
    resources: contextlib.ExitStack


class Patches:
    """Changes to the whole process: made when a run first needs them, and undone when the last such run ends."""

    def __init__(self, apply: Callable[[contextlib.ExitStack], None]) -> None:
        self._apply = apply
        self._mutex = threading.Lock()
        self._holders: set[Holder] = set()
        self._applied = contextlib.ExitStack()

    def hold(self, run: Holder) -> None:
        with self._mutex:
            if run in self._holders or run.is_over:
                return
            if not self._holders:
                with contextlib.ExitStack() as applied:
                    self._apply(applied)
                    self._applied = applied.pop_all()
            self._holders.add(run)
            run.resources.callback(self._release, run)

    def _release(self, run: Holder) -> None:
        with self._mutex:
            self._holders.remove(run)
            if not self._holders:
                self._applied.close()


def _follow_cases_into_threads(applied: contextlib.ExitStack) -> None:
    """Work that a case gives to a pool stays that case's.

    A bare thread may go on to serve any case, so it is only marked with the one that started it.
    """
    submit: Any = ThreadPoolExecutor.submit
    start = threading.Thread.start

    @functools.wraps(submit)
    def submit_in_case(pool: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Another interpreter cannot be handed a place.
        if type(pool).__module__ == "concurrent.futures.interpreter":
            return submit(pool, function, *args, **kwargs)
        return _submit(functools.partial(submit, pool), function, args, kwargs)

    @functools.wraps(start)
    def start_in_case(thread: threading.Thread) -> None:
        if place := origin():
            setattr(thread, _STARTED_AT, place)
        start(thread)

    for owner, name, patched in (
        (ThreadPoolExecutor, "submit", submit_in_case),
        (threading.Thread, "start", start_in_case),
    ):
        applied.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, patched)


THREADS = Patches(_follow_cases_into_threads)
"""For a replay's guard, and for clients that a case's threads may use."""

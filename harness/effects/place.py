"""Where in a case the running code is: its step, and which of the case's tasks."""

import asyncio
import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NamedTuple

from harness.events import position


class Scope(NamedTuple):
    step: str = ""
    attempt: int = 1
    """Of the enclosing `ctx.regenerate`."""


class Branch:
    """One task of a case. It is named by the order of creation, which timing cannot change."""

    __slots__ = ("_events", "_prefix", "_spawned", "name", "parent", "task")

    def __init__(self, name: str = "", prefix: str = "", parent: "Branch | None" = None) -> None:
        self.name = name
        self.parent = parent
        self.task: asyncio.Task[Any] | None = None
        self._prefix = prefix
        self._events = self._spawned = 0

    def next_position(self) -> str:
        self._events += 1
        return position(self._events, self._prefix)

    def has_spawned(self) -> bool:
        return self._spawned > 0

    def spawn(self) -> "Branch":
        self._spawned += 1
        return Branch(f"{self.name}.{self._spawned}".lstrip("."), self.next_position() + ".", self)


_OUTSIDE_ANY_STEP = Scope()

scope: contextvars.ContextVar[Scope] = contextvars.ContextVar("scope", default=_OUTSIDE_ANY_STEP)
branch: contextvars.ContextVar[Branch | None] = contextvars.ContextVar("branch", default=None)
"""None outside a case and inside a live call, whose own tasks a replay would not create."""
in_function: contextvars.ContextVar[bool] = contextvars.ContextVar("in_function", default=False)
"""True in a function that was given to `ctx.call`."""


@contextlib.contextmanager
def naming_branches(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Gives each task that a case creates on `loop` a branch of its own."""
    previous: Any = loop.get_task_factory()
    if getattr(previous, "names_branches", False):
        yield
        return

    def create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        parent = branch.get()
        # The garbage collector creates these, at any time and in whichever case is running.
        is_cleanup = (
            type(coroutine).__name__ == "async_generator_athrow" or getattr(coroutine, "__name__", "") == "aclose"
        )
        child = parent.spawn() if parent and not is_cleanup and options.get("context") is None else None
        if child:
            options["context"] = contextvars.copy_context()
            options["context"].run(branch.set, child)
        task = previous(loop, coroutine, **options) if previous else asyncio.Task(coroutine, loop=loop, **options)
        if child:
            child.task = task
        return task

    vars(create_task)["names_branches"] = True
    loop.set_task_factory(create_task)
    try:
        yield
    finally:
        loop.set_task_factory(previous)

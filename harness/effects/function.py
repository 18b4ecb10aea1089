"""Calls of Python functions, such as a rule engine or a search index."""

import asyncio
import contextvars
import functools
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from harness.calls import Request, Response
from harness.effects import place
from harness.effects.caller import Caller
from harness.effects.fingerprint import fingerprint
from harness.effects.inputs import described_arguments
from harness.effects.service import Service
from harness.encoding import dumps, loads
from harness.errors import Blocked, FunctionFailed, HarnessError, Refused
from harness.events import Facts
from harness.limits import MAX_REPLY_BYTES, MEGABYTE
from harness.live.attempts import Attempts
from harness.live.world import World

AnyFunction = Callable[..., Any]


class _Carried(Exception):
    """Holds what asyncio cannot: SystemExit ends its loop, and StopIteration leaves a future waiting for ever."""


class Function(Service):
    """A function under an alias. With `build`, what is costly is made on the first live call, and never in a replay."""

    kind = "call"

    def __init__(
        self,
        name: str,
        function: AnyFunction | None = None,
        *,
        build: Callable[[], Any] | None = None,
        version: str | Callable[[], str | None] | None = None,
        answered_by: str | None = None,
        reuse: bool = True,
    ) -> None:
        """
        build: returns the function; it may be async, and raises HarnessError for bad input.
        version: changes whenever the answers may. By default, a fingerprint of `function`'s code.
        answered_by: words for every summary of the run, such as "scripted stand-in".
        """
        super().__init__(name, reuse=reuse)
        if (function is None) == (build is None):
            raise TypeError("give a Function either `function` or `build`")
        self.key = (self.kind, name, getattr(function, "__code__", None))
        self._function = function
        self._build = build
        self._version = version
        self._answered_by = answered_by

    @classmethod
    def of(cls, function: AnyFunction) -> "Function":
        if isinstance(function, functools.partial):
            raise TypeError("give ctx.call the function and its arguments, not a partial: arguments are recorded")
        return cls(getattr(function, "__qualname__", type(function).__qualname__), function)

    async def identify(self, world: World, attempts: Attempts, recorded: Facts | None) -> Facts:
        try:
            version = self._version() if callable(self._version) else self._version
        except HarnessError as error:
            raise Refused(str(error)) from error
        facts = {"version": version or (self._function and fingerprint(self._function))}
        return facts | {"answered_by": self._answered_by} if self._answered_by else facts

    def presume(self, world: World, recorded: Facts) -> Facts:
        """Code that will not load has most likely been edited."""
        return recorded | {"version": None}

    async def ready(self, world: World) -> AnyFunction:
        if self._build is None:
            assert self._function is not None
            return self._function
        if self.key not in world.built:
            world.built[self.key] = asyncio.ensure_future(_invoke(world, self._build))
        try:
            built: AnyFunction = await asyncio.shield(world.built[self.key])
        except Exception as error:
            raised = error.args[0] if isinstance(error, _Carried) else error
            cause = raised if isinstance(raised, HarnessError) else f"{type(raised).__name__}: {raised}"
            raise Refused(f"Cannot set up {self.name!r}. {cause}") from None
        return built


async def call(caller: Caller, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    world = caller.board.world

    async def send(_: Request, attempts: Attempts) -> Response:
        ready = await function.ready(world)
        attempts.begin()
        entered = place.in_function.set(True)
        try:
            value = await _invoke(world, functools.partial(ready, *args, **kwargs))
        except (ConnectionError, TimeoutError) as error:
            cause = world.secrets.remove_from_message(f"{type(error).__name__}: {error}")
            raise Blocked(f"The function {function.name!r} got no answer. {cause}") from error
        except Exception as error:
            raised = error.args[0] if isinstance(error, _Carried) else error
            message = world.secrets.remove_from_message(str(raised))
            return Response(500, dumps({"error": type(raised).__name__, "message": message}))
        finally:
            place.in_function.reset(entered)
        return Response(200, _result_text(function.name, value))

    described = {"args": args, "kwargs": dict(sorted(kwargs.items()))} if kwargs else {"args": args}
    request = Request("call", function.name, "POST /", described_arguments(described))
    response = await caller.perform(function, request, send)
    outcome = json.loads(response.body)
    if response.status != 200:
        raise FunctionFailed(outcome["error"], outcome["message"])
    return outcome


async def _invoke(world: World, function: Callable[[], Any]) -> Any:
    """A plain function runs in a thread, so that it holds up no other case."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function()
        run = contextvars.copy_context().run
        value = await asyncio.get_running_loop().run_in_executor(world.threads, run, _in_thread, function)
        return await value if inspect.isawaitable(value) else value
    except SystemExit as error:
        raise _Carried(error) from None


def _in_thread(function: Callable[[], Any]) -> Any:
    try:
        return function()
    except StopIteration as error:
        raise _Carried(error) from None


def _result_text(name: str, value: object) -> str:
    try:
        text = dumps(value)
        if len(text) > MAX_REPLY_BYTES:
            raise ValueError(f"it is over the limit of {MAX_REPLY_BYTES // MEGABYTE} MB")
        loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise Refused(f"The result of {name!r} cannot be recorded as JSON: {error}") from None
    return text

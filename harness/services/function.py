"""Calls of Python functions, such as a rule engine or a search index."""

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.encoding import MAX_REPLY_BYTES, MEGABYTE, dumps, jsonable, loads, storable
from harness.errors import Blocked, FunctionFailed, HarnessError, Refused
from harness.events import Facts
from harness.project import relative
from harness.services.fingerprint import fingerprint
from harness.services.retry import Attempts
from harness.services.service import Declared, Registry, Request, Response, Service
from harness.services.silence import follows_silence, is_wrong_key

AnyFunction = Callable[..., Any]


class _Carried(Exception):
    """Holds what asyncio cannot: SystemExit ends its loop, and StopIteration leaves a future waiting for ever."""


class Function(Declared):
    """A function under an alias. With `build`, what is costly is made on the first live call, and never in a replay."""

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
        version: changes whenever the answers may. With one, `record --reuse` serves its recorded answers.
        answered_by: words for every summary of the run, such as "scripted stand-in".
        """
        if (function is None) == (build is None):
            raise TypeError("give a Function either `function` or `build`")
        self.name = name
        self.reuse = reuse
        self.function = function
        self.build = build
        self.version = version
        self.answered_by = answered_by
        # Each call runs the function that it was given, so plain ones may share a name.
        self.key = ("function", name, getattr(function, "__code__", None), function is None)

    def source(self) -> str | None:
        """A hash of its code, where that is the project's."""
        return fingerprint(self.function or self.build)

    def differs_from(self, other: Function) -> str | None:
        if not _is_same_code(self.build, other.build):
            return "build"
        return None if _is_same_code(self.version, other.version) else "version"

    @classmethod
    def of(cls, function: AnyFunction) -> Function:
        if isinstance(function, functools.partial):
            raise TypeError("give ctx.call the function and its arguments, not a partial: arguments are recorded")
        return cls(getattr(function, "__qualname__", type(function).__qualname__), function)


def _is_same_code(one: Any, other: Any) -> bool:
    """A lambda that is written once and made in each case is the same, unless it closes over other values."""
    if one is other or one == other:
        return True
    if isinstance(one, functools.partial) and isinstance(other, functools.partial):
        return _is_same_code(one.func, other.func) and (one.args, one.keywords) == (other.args, other.keywords)
    if not (inspect.isfunction(one) and inspect.isfunction(other) and one.__code__ is other.__code__):
        return False
    return (one.__closure__, one.__defaults__) == (other.__closure__, other.__defaults__)


def call_request(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Request:
    paths: list[Path] = []

    def described(value: object) -> object:
        if isinstance(value, Iterator):
            raise TypeError("recording a generator, an iterator or an open file would use it up: pass a list or a Path")
        if not isinstance(value, Path):
            return jsonable(value)
        paths.append(value)
        # Not by content: a function may write the file, or it may be a database that a replay does without.
        return {"path": relative(value) if value.is_relative_to(Path.cwd()) else value.as_posix(), "sha256": None}

    arguments = {"args": args, "kwargs": dict(sorted(kwargs.items()))} if kwargs else {"args": args}
    body = storable(json.dumps(arguments, ensure_ascii=False, separators=(",", ":"), default=described))
    outgoing = (function.function, args, kwargs)
    return Request("call", function.name, "POST /", body, outgoing, reusable=not paths, origin=function.source())


def call_result(response: Response) -> Any:
    outcome = response.json()
    if response.status != 200:
        raise FunctionFailed(outcome["error"], outcome["message"])
    return outcome


class FunctionService(Service):
    kind = "call"
    runs_user_code = True
    declared: Function

    def __init__(self, declared: Function, registry: Registry) -> None:
        super().__init__(declared, registry)
        self._threads = concurrent.futures.ThreadPoolExecutor(registry.settings.concurrency, "harness")
        self._built: concurrent.futures.Future[AnyFunction] | None = None

    async def identify(self, attempts: Attempts, recorded: Facts | None) -> Facts:
        declared = self.declared
        try:
            version = declared.version() if callable(declared.version) else declared.version
        except HarnessError as error:
            raise Refused(str(error)) from error
        facts = {"version": version or declared.source()}
        return facts | {"answered_by": declared.answered_by} if declared.answered_by else facts

    def presume(self, recorded: Facts) -> Facts:
        """Code that will not load has most likely been edited."""
        return recorded | {"version": None}

    async def send(self, request: Request, attempts: Attempts) -> Response:
        given, args, kwargs = request.outgoing
        function = given or await self._ready()
        attempts.begin()
        try:
            value = await self._invoke(functools.partial(function, *args, **kwargs))
        except Exception as error:
            raised = _as_raised(error)
            message = self.registry.secrets.remove_from_message(str(raised))
            if is_wrong_key(raised):
                raise Refused(f"A service refused the key of the function {self.name!r}. {message}") from error
            if follows_silence(raised):
                raise Blocked(
                    f"The function {self.name!r} got no answer. {type(raised).__name__}: {message}"
                ) from error
            return Response(500, dumps({"error": type(raised).__name__, "message": message}))
        return Response(200, _result_text(self.name, value))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _ready(self) -> AnyFunction:
        if self._built is None:
            assert self.declared.build is not None
            # In a task of its own, so that one case's timeout does not end what the others wait for.
            self._built = asyncio.run_coroutine_threadsafe(
                self._invoke(self.declared.build), asyncio.get_running_loop()
            )
        try:
            return (
                self._built.result() if self._built.done() else await asyncio.shield(asyncio.wrap_future(self._built))
            )
        except Exception as error:
            raised = _as_raised(error)
            cause = raised if isinstance(raised, HarnessError) else f"{type(raised).__name__}: {raised}"
            stop = Blocked if follows_silence(raised) else Refused
            raise stop(f"Cannot set up {self.name!r}. {cause}") from None

    async def _invoke(self, function: Callable[[], Any]) -> Any:
        """A plain function runs in a thread, so that it holds up no other case."""
        try:
            if inspect.iscoroutinefunction(function):
                return await function()
            run = contextvars.copy_context().run
            value = await asyncio.get_running_loop().run_in_executor(self._threads, run, _in_thread, function)
            return await value if inspect.isawaitable(value) else value
        except SystemExit as error:
            raise _Carried(error) from None


class BlockingFunctionService(FunctionService):
    """For a function that the code calls as its own. It runs in that thread, to which its connections may belong."""

    blocks = True

    async def _invoke(self, function: Callable[[], Any]) -> Any:
        return _in_thread(function)


def _as_raised(error: Exception) -> Any:
    return error.args[0] if isinstance(error, _Carried) else error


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
        raise Refused(f"The result of {name!r} cannot be recorded as JSON: {error}", stops_run=False) from None
    return text

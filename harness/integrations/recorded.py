"""`@harness.recorded`: a function that is a recorded call inside a case, and itself anywhere else."""

import contextlib
import functools
import inspect
import typing
from annotationlib import Format
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, overload

from pydantic import TypeAdapter

from harness.errors import FunctionFailed
from harness.integrations.loop import block_on
from harness.integrations.place import current, origin
from harness.services.function import BlockingFunctionService, Function, FunctionService, call_request, call_result

if TYPE_CHECKING:
    from harness.run.case import Case


_HANDED_OVER_BY_A_FRAMEWORK = ("RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime")


@overload
def recorded[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def recorded[F: Callable[..., Any]](
    *, version: str | None = None, ignore: Collection[str] = ()
) -> Callable[[F], F]: ...
def recorded(function: Any = None, /, *, version: str | None = None, ignore: Collection[str] = ()) -> Any:
    """A replay does not run the function. It gives the recorded result, as the type that the function declares.

    version: changes whenever the results may. With one, `record --reuse` does not run it again either.
    ignore: parameters that are no part of the request, such as a connection.
    """
    if function is None:
        return lambda function: _Recorded(function, version, ignore).wrapper()
    return _Recorded(function, version, ignore).wrapper()


class _Recorded:
    def __init__(self, function: Callable[..., Any], version: str | None, ignore: Collection[str]) -> None:
        if (
            not inspect.isfunction(function)
            or inspect.isgeneratorfunction(function)
            or inspect.isasyncgenfunction(function)
        ):
            raise TypeError("@harness.recorded takes a function that returns its result. Put it next to the `def`.")
        self._function = function
        self._declared = Function(function.__qualname__, function, version=version)
        self._signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        if unknown := set(ignore) - self._signature.parameters.keys():
            raise TypeError(f"{function.__qualname__} has no parameter {min(unknown)!r} to ignore")
        self._ignored = {"self", "cls", *ignore}

    def wrapper(self) -> Callable[..., Any]:
        function = self._function

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            case = _recording_case()
            return await (self._call(case, FunctionService, args, kwargs) if case else function(*args, **kwargs))

        def blocking(*args: Any, **kwargs: Any) -> Any:
            case = _recording_case()
            return (
                block_on(self._call(case, BlockingFunctionService, args, kwargs)) if case else function(*args, **kwargs)
            )

        return functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else blocking)

    async def _call(self, case: Case, kind: type[FunctionService], args: Any, kwargs: Any) -> Any:
        given = self._signature.bind(*args, **kwargs).arguments
        asked = {
            name: value
            for name, value in given.items()
            if name not in self._ignored and type(value).__name__ not in _HANDED_OVER_BY_A_FRAMEWORK
        }
        request = call_request(self._declared, (), asked)
        request.outgoing = (self._function, args, kwargs)
        case.run.secrets.add_body(request.body)
        try:
            result = call_result(await case.call(await case.route(kind, self._declared), request))
        except FunctionFailed as failed:
            raise _as_raised(failed) from None
        with contextlib.suppress(ValueError):
            return self._result_type.validate_python(result)
        return result

    @functools.cached_property
    def _result_type(self) -> TypeAdapter[Any]:
        # A type that pydantic cannot build, or that only a type checker can find, leaves the result as JSON gives it.
        with contextlib.suppress(TypeError, NameError, RuntimeError):
            adapter = TypeAdapter(typing.get_type_hints(self._function, format=Format.FORWARDREF).get("return", Any))
            if adapter.pydantic_complete:
                return adapter
        return TypeAdapter(Any)


def _recording_case() -> Case | None:
    place = origin()
    if place is None or place.branch is None:
        return None
    if place is not current.get():
        from harness.integrations.clients import unattributed

        raise place.case.stop(unattributed())
    return place.case


def _as_raised(failed: FunctionFailed) -> Exception:
    """Of the same class, live and replayed, so that the code's own `except` takes it."""
    named = {kind for kind in _exception_classes(Exception) if kind.__name__ == failed.error_type}
    for kind in sorted(named, key=lambda kind: (kind.__module__ != "builtins", kind.__module__)):
        with contextlib.suppress(TypeError):
            return kind(failed.message)
    return failed


def _exception_classes(base: type[Exception]) -> Iterator[type[Exception]]:
    yield base
    for kind in base.__subclasses__():
        yield from _exception_classes(kind)

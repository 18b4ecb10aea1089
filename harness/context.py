"""`ctx`: everything that a case may ask of the outside world, and everything that it may report."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import urlencode

from pydantic import BaseModel

from harness.effects import chat, place
from harness.effects.caller import Caller
from harness.effects.endpoint import Endpoint
from harness.effects.function import Function, call
from harness.effects.reply import Reply, Schema
from harness.effects.service import Service
from harness.effects.tool import ExecResult, Files, Tool, execute
from harness.encoding import as_text, dumps, storable, text_hash
from harness.errors import Exhausted, Rejected
from harness.events import ArtifactProduced, OutputRejected, ScoreRecorded, VerdictRecorded
from harness.interop.cases import OpenCase, holding
from harness.live.settings import DEFAULT
from harness.paths import leaves_its_folder
from harness.prompts import Library
from harness.status import VerdictStatus, worst

if TYPE_CHECKING:
    import httpx
    from openai import AsyncOpenAI, OpenAI

    from harness.interop.clients import CaseTransport

T = TypeVar("T")
S = TypeVar("S", bound=Service)
Share = Callable[[Caller, str, Callable[["Context"], Awaitable[Any]]], Awaitable[Any]]

# The endpoint gives the real address and key, and retries are ours.
_SDK_OPTIONS: dict[str, Any] = {"base_url": "http://harness.invalid/v1", "api_key": "unused", "max_retries": 0}


class Context:
    def __init__(
        self,
        caller: Caller,
        settings: Any,
        library: Library,
        services: dict[tuple[type, str], Any],
        share: Share,
        case: OpenCase,
    ) -> None:
        self.case_id = caller.case_id
        self.repeat = caller.repeat
        """Which of the run's independent samples this is, from 0."""
        self.settings = settings
        """An instance of the suite's settings model."""
        self._caller = caller
        self._library = library
        self._services = services
        self._share = share
        self._case = case
        self._planned: dict[tuple[str, frozenset[tuple[str, str]]], VerdictRecorded] = {}

    @property
    def seed(self) -> int:
        """For the case's own random draws: `random.Random(ctx.seed)` repeats in a replay."""
        return int(text_hash(str(self._caller.board.seed), self.case_id, str(self.repeat))[:15], 16)

    async def chat(
        self,
        messages: chat.Messages,
        /,
        *,
        schema: Mapping[str, Any] | type[BaseModel] | None = None,
        choices: Sequence[str] | None = None,
        endpoint: str | Endpoint = DEFAULT,
        temperature: float | None = chat.TEMPERATURE,
        max_tokens: int = chat.MAX_TOKENS,
        thinking: bool = False,
        check: bool = True,
        **fields: Any,
    ) -> Reply:
        """Asks a model. Raises InvalidReply for a truncated, empty or unconstrained reply, unless `check` is off.

        Other keywords, such as `tools` or `top_p`, go into the request as they are.
        """
        return await chat.chat(
            self._caller,
            self._service(Endpoint, endpoint, Endpoint),
            messages,
            schema=None if schema is None else Schema.of(schema),
            choices=choices,
            temperature=temperature,
            max_tokens=max_tokens,
            thinking=thinking,
            check=check,
            fields=fields,
        )

    async def embed(
        self, texts: Sequence[str], /, *, endpoint: str | Endpoint = DEFAULT, **fields: Any
    ) -> list[list[float]]:
        """One vector for each text."""
        if isinstance(texts, str):
            raise TypeError("give ctx.embed a list of texts")
        return await chat.embed(self._caller, self._service(Endpoint, endpoint, Endpoint), texts, fields)

    async def exec(
        self,
        tool: str | Tool,
        args: Sequence[str | Path] = (),
        *,
        files: Files | None = None,
        stdin: str | bytes = "",
        timeout: float | None = None,
    ) -> ExecResult:
        """Runs a program, with no shell, in a folder that holds only `files`."""
        return await execute(self._caller, self._service(Tool, tool, Tool.for_program), args, files, stdin, timeout)

    async def http(
        self,
        method: str,
        url: str = "",
        *,
        endpoint: str | Endpoint | None = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        json: Any = None,
        content: str | bytes = b"",
    ) -> "httpx.Response":
        """Calls a URL, or a path under `endpoint`. An outage blocks the case; any other status is returned."""
        import httpx

        from harness.effects.web import UNNAMED, http
        from harness.effects.wire import Sent

        if params:
            url += ("&" if "?" in url else "?") + urlencode(params, doseq=True)
        if json is not None:
            content, headers = dumps(json), {"content-type": "application/json", **(headers or {})}
        lowered = {name.lower(): value for name, value in (headers or {}).items()}
        body = content.encode() if isinstance(content, str) else content
        status, kept, answer = await http(self._caller, self._named(endpoint), Sent(method.upper(), url, lowered, body))
        asked = httpx.Request(method, f"http://{UNNAMED}.invalid")
        return httpx.Response(status, headers=httpx.Headers(kept, encoding="utf-8"), content=answer, request=asked)

    def openai(self, endpoint: str | Endpoint = DEFAULT, **options: Any) -> "AsyncOpenAI":
        """The official SDK's client for an endpoint. It needs no address or key; `model=""` is the endpoint's model."""
        from openai import AsyncOpenAI

        return AsyncOpenAI(**_SDK_OPTIONS | options, http_client=cast(Any, self.http_client(endpoint)))

    def sync_openai(self, endpoint: str | Endpoint = DEFAULT, **options: Any) -> "OpenAI":
        """As `openai`, for blocking code."""
        from openai import OpenAI

        return OpenAI(**_SDK_OPTIONS | options, http_client=cast(Any, self.sync_http_client(endpoint)))

    def http_client(self, endpoint: str | Endpoint | None = DEFAULT, **options: Any) -> "httpx.AsyncClient":
        """A client on `transport`, which an SDK takes as its `http_client`."""
        import httpx

        return httpx.AsyncClient(transport=self.transport(endpoint), **options)

    def sync_http_client(self, endpoint: str | Endpoint | None = DEFAULT, **options: Any) -> "httpx.Client":
        """As `http_client`, for blocking code."""
        import httpx

        return httpx.Client(transport=self.transport(endpoint), **options)

    def transport(self, endpoint: str | Endpoint | None = DEFAULT) -> "CaseTransport":
        """Makes calls of a client's requests: httpx or httpx2, sync or async.

        What is meant for a model goes to `endpoint`. The rest, and with None all, goes where its URL says.
        """
        from harness.interop.clients import CaseTransport

        return CaseTransport(self._case, self._named(endpoint))

    def capture(self, endpoint: str | Endpoint | None = None) -> contextlib.AbstractContextManager[None]:
        """Makes calls of what code in the block sends with requests, urllib3, http.client, aiohttp or httpx.

        Each goes where its URL says, unless `endpoint` is given and it is meant for a model.
        """
        from harness.interop.capture import capture

        return capture(self._case, self._named(endpoint))

    @contextlib.contextmanager
    def unrecorded(self) -> Iterator[None]:
        """Code in the block is not captured, and may open real connections in a replay, as to a test's database."""
        with self._case.entered(), holding(place.branch, None):
            yield

    async def call(self, function: Callable[..., Any] | Function, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function, sync or async, and returns its result as JSON gives it back. Raises FunctionFailed."""
        return await call(
            self._caller, function if isinstance(function, Function) else Function.of(function), args, kwargs
        )

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Names a part of the case. Steps nest."""
        outer = place.scope.get()
        name = storable(str(name))
        entered = place.scope.set(outer._replace(step=f"{outer.step}/{name}" if outer.step else name))
        try:
            yield
        finally:
            place.scope.reset(entered)

    async def regenerate(self, attempt: Callable[[Rejected | None], Awaitable[T]], *, attempts: int = 3) -> T:
        """Runs `attempt` until it returns without raising Rejected, then gives up with Exhausted.

        Each try is a step of its own, so its calls have new seeds. It is given the rejection before it.
        """
        if attempts < 1:
            raise ValueError("regenerate needs at least one attempt")
        rejections: list[Rejected] = []
        for number in range(1, attempts + 1):
            with self.step(f"attempt-{number}"):
                place.scope.set(place.scope.get()._replace(attempt=number))
                try:
                    return await attempt(rejections[-1] if rejections else None)
                except Rejected as rejection:
                    rejections.append(rejection)
                    where = self._caller.where()
                    self._caller.log(
                        OutputRejected(**where, attempt=number, decided_by=rejection.by, message=rejection.reason)
                    )
        raise Exhausted(rejections)

    async def shared(self, name: str, build: Callable[["Context"], Awaitable[T]]) -> T:
        """The result of `build`, which runs once a run, with a `ctx` of its own, as the case `shared:NAME`.

        If that case does not pass, every case that awaits it ends the same way.
        """
        built: T = await self._share(self._caller, name, build)
        return built

    def prompt(self, name: str, /, **values: Any) -> str:
        """Renders the Jinja template prompts/NAME."""
        prompt = self._library.render(name, values)
        for template, version in self._library.versions.items():
            self._caller.board.note(template, {"version": version})
        return prompt

    def schema(self, name: str) -> dict[str, Any]:
        """Loads schemas/NAME.json."""
        return self._library.schema(name)

    def verdict(
        self,
        name: str,
        /,
        *,
        expected: object,
        actual: object,
        passed: bool | None = None,
        decided_by: str | None = None,
        message: object = None,
        **dimensions: object,
    ) -> bool:
        """Fills one cell of the matrix, and returns whether it passed: by equality, unless `passed` says."""
        by_equality = passed is None
        if not by_equality and inspect.isawaitable(passed):
            raise TypeError("`passed` was not awaited")
        passed = same(expected, actual) if by_equality else bool(passed)
        status: VerdictStatus = "passed" if passed else "failed"
        wanted, got = as_text(expected), as_text(actual)
        if by_equality and not passed and message is None and wanted.strip('"') == got.strip('"'):
            message = f"They read alike, but {expected!r:.200} does not equal {actual!r:.200}."
        if self._caller.stops:
            # It may rest on an answer that never came.
            status = worst(stop.status for stop in self._caller.stops)
        self._fill(name, dimensions, status, wanted, got, decided_by, None if message is None else str(message))
        return passed

    def plan(self, name: str, /, *, expected: object, **dimensions: object) -> None:
        """Announces a cell, so that it shows in the matrix even if the case ends before its verdict."""
        cell = VerdictRecorded(name=name, status="unreached", expected=as_text(expected), dimensions=_texts(dimensions))
        self._planned[name, frozenset((cell.dimensions or {}).items())] = cell

    def not_applicable(self, name: str, /, *, message: str | None = None, **dimensions: object) -> None:
        """Shows a cell that neither passes nor fails."""
        self._fill(name, dimensions, "not_applicable", None, None, None, message)

    def score(self, name: str, /, value: float | Decimal, **dimensions: object) -> None:
        where = self._caller.where()
        self._caller.log(ScoreRecorded(**where, name=name, value=float(value), dimensions=_texts(dimensions)))

    def artifact(self, name: str, /, content: object, **dimensions: object) -> None:
        """Keeps text, or any other value as JSON, under a relative file name."""
        if not name or leaves_its_folder(name):
            raise ValueError(f"the artifact name {name!r} is not a relative file name")
        if isinstance(content, bytes | bytearray):
            raise TypeError("an artifact is text or JSON: decode these bytes, or give them in Base64")
        text = self._caller.board.world.secrets.remove(
            storable(content) if isinstance(content, str) else dumps(content)
        )
        self._caller.log(
            ArtifactProduced(
                **self._caller.where(),
                name=name,
                content=text,
                content_hash=text_hash(text),
                dimensions=_texts(dimensions),
            )
        )

    def _fill(
        self,
        name: str,
        dimensions: dict[str, object],
        status: VerdictStatus,
        expected: str | None,
        actual: str | None,
        decided_by: str | None,
        message: str | None,
    ) -> None:
        texts = _texts(dimensions)
        if self._planned:
            self._planned.pop((name, frozenset((texts or {}).items())), None)
        self._caller.log(
            VerdictRecorded(
                **self._caller.where(),
                name=name,
                status=status,
                expected=expected,
                actual=actual,
                decided_by=decided_by,
                message=message,
                dimensions=texts,
            )
        )

    def _named(self, endpoint: str | Endpoint | None) -> Endpoint | None:
        return None if endpoint is None else self._service(Endpoint, endpoint, Endpoint)

    def _service(self, kind: type[S], given: str | S, undeclared: Callable[[str], S]) -> S:
        if isinstance(given, Service):
            return given
        if (kind, given) not in self._services:
            self._services[kind, given] = undeclared(given)
        service: S = self._services[kind, given]
        return service


def same(expected: object, actual: object) -> bool:
    """Equality in which True is not 1, and a tuple is the list that JSON makes of it."""
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        return expected.keys() == actual.keys() and all(same(expected[key], actual[key]) for key in expected)
    if isinstance(expected, list | tuple) and isinstance(actual, list | tuple):
        return len(expected) == len(actual) and all(map(same, expected, actual))
    return isinstance(expected, bool) == isinstance(actual, bool) and bool(expected == actual)


def _texts(dimensions: dict[str, object]) -> dict[str, str] | None:
    return {storable(name): as_text(dimensions[name]) for name in sorted(dimensions)} if dimensions else None

"""`ctx`: everything that a case may ask of the outside world, and everything that it may report."""

import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast
from urllib.parse import urlencode, urlsplit

from pydantic import BaseModel

from harness import judging
from harness.encoding import as_text, dumps, storable, text_hash
from harness.errors import Exhausted, InvalidReply, Refused, Rejected
from harness.events import ArtifactProduced, OutputRejected, ScoreRecorded, VerdictRecorded, VerdictStatus, worst
from harness.integrations.loop import where_it_can_await
from harness.integrations.place import standing_at
from harness.matcher import UNREADABLE, Matcher, expected_text, same
from harness.project import leaves_its_folder
from harness.services.function import Function, FunctionService, call_request, call_result
from harness.services.model import (
    MAX_TOKENS,
    TEMPERATURE,
    ModelEndpoint,
    ModelRequest,
    Reply,
    Schema,
    protocol_of,
    question_for,
    read_reply,
)
from harness.services.protocols import EMBEDDINGS
from harness.services.protocols.base import ToolCall
from harness.services.service import Endpoint, HttpRequest
from harness.services.settings import DEFAULT, JUDGE
from harness.services.tool import ExecResult, Files, Tool, ToolService, exec_request
from harness.services.web import (
    AnyHost,
    WebRequest,
    WebService,
    headers_and_content,
    learn_credentials,
    learn_model_fields,
)

if TYPE_CHECKING:
    import httpx
    from openai import AsyncOpenAI, OpenAI

    from harness.integrations.clients import CaseTransport
    from harness.run.case import Case


# The endpoint gives the real address and key, and retries are ours.
_SDK_OPTIONS: dict[str, Any] = {"base_url": "http://harness.invalid/v1", "api_key": "unused", "max_retries": 0}


class Context:
    def __init__(self, case: "Case") -> None:
        self.case_id = case.id
        self.repeat = case.repeat
        """Which of the run's independent samples this is, from 0."""
        self.settings: Any = case.run.settings
        """An instance of the suite's settings model."""
        self._case = case
        self._run = case.run

    @property
    def seed(self) -> int:
        """For the case's own random draws: `random.Random(ctx.seed)` repeats in a replay."""
        return int(text_hash(str(self._run.plan.recipe.seed), self.case_id, str(self.repeat))[:15], 16)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """What the case's models have asked to call so far, through any client, in the order of the case's code."""
        return self._case.tool_calls()

    async def chat(
        self,
        messages: str | Sequence[Mapping[str, Any]],
        /,
        *,
        schema: Mapping[str, Any] | type[BaseModel] | None = None,
        choices: Sequence[str] | None = None,
        endpoint: str | Endpoint = DEFAULT,
        temperature: float | None = TEMPERATURE,
        max_tokens: int = MAX_TOKENS,
        thinking: bool | dict[str, Any] = False,
        check: bool = True,
        **fields: Any,
    ) -> Reply:
        """Asks a model. Raises InvalidReply for a truncated, empty or unconstrained reply, unless `check` is off.

        Other keywords, such as `tools` or `top_p`, go into the request as they are.
        """
        wanted = None if schema is None else Schema.of(schema)
        listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
        case = self._case
        route = await case.route(ModelEndpoint, self._endpoint(endpoint))
        facts = case.facts(route)
        question = question_for(
            facts,
            listed,
            max_tokens=max_tokens,
            temperature=temperature,
            schema=wanted,
            choices=choices,
            thinking=thinking,
            fields=fields,
            regenerations=case.place().attempt - 1,
        )
        if fields:
            learn_model_fields(fields, self._run.secrets)
        protocol = protocol_of(facts)
        asked = ModelRequest.composed(protocol, question, stream=self._run.plan.live.stream)
        templates = [template for message in listed if (template := getattr(message.get("content"), "template", None))]
        response = await case.call(route, asked.seeded(route.service.name), ", ".join(templates) or None)
        return read_reply(protocol, question, response, wanted, check=check)

    async def embed(
        self, texts: Sequence[str], /, *, endpoint: str | Endpoint = DEFAULT, **fields: Any
    ) -> list[list[float]]:
        """One vector for each text."""
        if isinstance(texts, str):
            raise TypeError("give ctx.embed a list of texts")
        if not len(texts):
            return []
        route = await self._case.route(ModelEndpoint, self._endpoint(endpoint))
        model = self._case.facts(route).get("model")
        travels_as = {} if "encoding_format" in fields else EMBEDDINGS.streaming
        body = {"model": model, "input": list(texts), "encoding_format": "float", **fields}
        asked = ModelRequest(EMBEDDINGS, body, travels_as)
        reply = (await self._case.call(route, asked.request(route.service.name))).json()
        try:
            vectors = EMBEDDINGS.numbers(reply) if body["encoding_format"] == "float" else EMBEDDINGS.vectors(reply)
        except ValueError as error:
            raise InvalidReply(f"An embedding is not 32-bit numbers in Base64 ({error}).", by="schema") from None
        if len(vectors) != len(texts):
            raise InvalidReply(f"{len(vectors)} embeddings came back for {len(texts)} texts.", by="schema")
        return vectors

    async def exec(
        self,
        tool: str | Tool,
        args: Sequence[str | Path] = (),
        *,
        files: Files | None = None,
        stdin: str | bytes = "",
        timeout: float | None = None,
        proxy: bool = False,
    ) -> ExecResult:
        """Runs a program, with no shell, in a folder that holds only `files`.

        With `proxy`, its model calls are recorded in place of its output, and it runs in a replay too.
        """
        declared = tool if isinstance(tool, Tool) else self._run.tools.get(tool) or Tool.for_program(tool)
        self._run.secrets.add_command([] if isinstance(args, str) else [str(word) for word in args])
        request = exec_request(declared, args, files, stdin, timeout)
        if proxy:
            from harness.integrations.proxy import run_through_proxy

            return await run_through_proxy(self._case, request.outgoing)
        response = await self._case.call(await self._case.route(ToolService, declared), request)
        return ExecResult(**response.json())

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
        idempotent: bool = False,
    ) -> "httpx.Response":
        """Calls a URL, or a path under `endpoint`. An outage blocks the case; any other status is returned.

        A POST or a PATCH that may have acted is not sent again, unless it is `idempotent`.
        """
        import httpx

        if endpoint is not None and urlsplit(url).netloc:
            raise ValueError("with an endpoint, give a path and not a whole URL")
        if params:
            url += ("&" if "?" in url else "?") + urlencode(params, doseq=True)
        if json is not None:
            content, headers = dumps(json), {"content-type": "application/json", **(headers or {})}
        lowered = {name.lower(): value for name, value in (headers or {}).items()}
        body = content.encode() if isinstance(content, str) else content
        http = HttpRequest(method.upper(), url, lowered, body, follows_redirects=True)
        learn_credentials(http, self._run.secrets)
        declared = self._named(endpoint) or AnyHost()
        route = await self._case.route(WebService, declared)
        response = await self._case.call(route, WebRequest(http, idempotent=idempotent).request(declared.name))
        lines, answer = headers_and_content(response)
        asked = httpx.Request(method, f"http://{AnyHost.name}.invalid")
        return httpx.Response(
            response.status, headers=httpx.Headers(lines, encoding="utf-8"), content=answer, request=asked
        )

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

        return httpx.AsyncClient(transport=self._transport(endpoint, options), **options)

    def sync_http_client(self, endpoint: str | Endpoint | None = DEFAULT, **options: Any) -> "httpx.Client":
        """As `http_client`, for blocking code."""
        import httpx

        return httpx.Client(transport=self._transport(endpoint, options), **options)

    def transport(self, endpoint: str | Endpoint | None = DEFAULT) -> "CaseTransport":
        """Makes calls of a client's requests: httpx or httpx2, sync or async.

        What is meant for a model goes to `endpoint`. The rest, and with None all, goes where its URL says.
        """
        return self._transport(endpoint, {})

    def capture(
        self, endpoint: str | Endpoint | None = None, *, errors: Literal["block", "record"] = "block"
    ) -> contextlib.AbstractContextManager[None]:
        """Makes calls of what code in the block sends with requests, urllib3, http.client, aiohttp or httpx.

        Each goes where its URL says, unless `endpoint` is given and it is meant for a model. With `errors="record"`,
        an error status is an answer like any other: it is not retried, and the code's own fallback meets it.
        """
        from harness.integrations.capture import capture

        if errors not in ("block", "record"):
            raise ValueError(f'errors must be "block" or "record", not {errors!r}')
        return capture(self._case, self._named(endpoint), records_errors=errors == "record")

    @contextlib.contextmanager
    def unrecorded(self) -> Iterator[None]:
        """Code in the block is not captured, and may open real connections in a replay, as to a test's database."""
        with standing_at(self._case.place()._replace(branch=None)):
            yield

    async def call(self, function: Callable[..., Any] | Function, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function, sync or async, and returns its result as JSON gives it back. Raises FunctionFailed."""
        declared = function if isinstance(function, Function) else Function.of(function)
        request = call_request(declared, args, kwargs)
        self._run.secrets.add_body(request.body)
        return call_result(await self._case.call(await self._case.route(FunctionService, declared), request))

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Names a part of the case. Steps nest."""
        outer, name = self._case.place(), storable(str(name))
        with standing_at(outer._replace(step=f"{outer.step}/{name}" if outer.step else name)):
            yield

    async def regenerate[T](self, attempt: Callable[[Rejected | None], Awaitable[T]], *, attempts: int = 3) -> T:
        """Runs `attempt` until it returns without raising Rejected, then gives up with Exhausted.

        Each try is a step of its own, so its calls have new seeds. It is given the rejection before it.
        """
        if attempts < 1:
            raise ValueError("regenerate needs at least one attempt")
        rejections: list[Rejected] = []
        for number in range(1, attempts + 1):
            with self.step(f"attempt-{number}"), standing_at(self._case.place()._replace(attempt=number)):
                try:
                    return await attempt(rejections[-1] if rejections else None)
                except Rejected as rejection:
                    rejections.append(rejection)
                    where = self._case.where()
                    self._case.log(
                        OutputRejected(**where, attempt=number, decided_by=rejection.by, message=rejection.reason)
                    )
        raise Exhausted(rejections)

    async def shared[T](self, name: str, build: Callable[[Context], Awaitable[T]]) -> T:
        """The result of `build`, which runs once a run, with a `ctx` of its own, as the case `shared:NAME`.

        If that case does not pass, every case that awaits it ends the same way.
        """
        built: T = await where_it_can_await(functools.partial(self._run.shared.get, self._case, name, build))
        return built

    def prompt(self, name: str, /, **values: Any) -> str:
        """Renders the Jinja template prompts/NAME."""
        prompt = self._run.library.render(name, values)
        for template, version in self._run.library.versions.items():
            self._run.routes.note(template, {"version": version})
        return prompt

    def schema(self, name: str) -> dict[str, Any]:
        """Loads schemas/NAME.json."""
        return self._run.library.schema(name)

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
        """Fills one cell of the matrix, and returns whether it passed: by equality, a matcher or `passed`."""
        wanted = expected_text(expected)
        got = expected.show(actual) if isinstance(expected, Matcher) else as_text(actual)
        if passed is not None:
            passed = passed if type(passed) is bool else _as_truth_value(passed)
        elif isinstance(expected, Matcher):
            problem, decider = expected.decide(actual)
            passed, decided_by = problem is None, decided_by or decider
            message = " ".join(str(part) for part in (problem, message) if part is not None) or None
        elif not (passed := same(expected, actual)) and message is None and wanted.strip('"') == got.strip('"'):
            message = f"They read alike, but {expected!r:.200} does not equal {actual!r:.200}."
        status: VerdictStatus = "passed" if passed else "failed"
        if self._case.stops:
            # It may rest on an answer that never came.
            status = worst(stop.status for stop in self._case.stops)
        elif self._case.gave_up_on and not passed:
            status = "blocked"
        self._fill(name, dimensions, status, wanted, got, decided_by, None if message is None else str(message))
        return passed

    async def judge(
        self,
        name: str,
        output: object,
        /,
        *,
        rubric: str,
        reference: object = None,
        question: object = None,
        endpoint: str | Endpoint = JUDGE,
        **dimensions: object,
    ) -> bool:
        """Has a model fill one cell of the matrix by the rubric, and returns whether the output passed.

        If none of the judge's replies can be read, the case is an error: that says nothing of the output.
        """
        if not (isinstance(rubric, str) and rubric.strip()):
            raise ValueError("the judge needs a rubric, as text")
        answer = output.text if isinstance(output, Reply) else as_text(output)
        verdict: Callable[..., bool] = functools.partial(self.verdict, name, expected=rubric, actual=answer)
        if output is None or not answer.strip():
            return verdict(passed=False, decided_by=UNREADABLE, message="Unreadable: it is empty.", **dimensions)
        instructions = self.prompt(judging.TEMPLATE, rubric=rubric, has_reference=reference is not None)
        messages = [
            {"role": "system", "content": instructions},
            {"role": "user", "content": judging.material(question, reference, answer)},
        ]

        async def ask(_: Rejected | None) -> Any:
            # Named by their class here and below, since a sync test's `ctx` makes them block.
            reply = await Context.chat(self, messages, schema=judging.VERDICT, endpoint=endpoint, temperature=0)
            if reply.data is None:
                raise InvalidReply("The reply calls a tool.", by="schema")
            return reply.data

        self.plan(name, expected=rubric, **dimensions)
        with self.step(f"judge:{name}"):
            try:
                said = await Context.regenerate(self, ask)
            except Exhausted as error:
                why = f"The judge gave no readable verdict on {name!r}. {error.reason}"
                raise self._case.stop(Refused(why, stops_run=False)) from None
        passed = said["verdict"] == "pass"
        return verdict(passed=passed, decided_by=judging.DECIDED_BY, message=said["reason"], **dimensions)

    def plan(self, name: str, /, *, expected: object, **dimensions: object) -> None:
        """Announces a cell, so that it shows in the matrix even if the case ends before its verdict."""
        wanted = expected_text(expected)
        cell = VerdictRecorded(name=name, status="unreached", expected=wanted, dimensions=_texts(dimensions))
        self._case.planned[name, frozenset((cell.dimensions or {}).items())] = cell

    def not_applicable(self, name: str, /, *, message: str | None = None, **dimensions: object) -> None:
        """Shows a cell that neither passes nor fails."""
        self._fill(name, dimensions, "not_applicable", None, None, None, message)

    def score(self, name: str, /, value: float | Decimal, **dimensions: object) -> None:
        """Logs a number. It decides nothing."""
        where = self._case.where()
        self._case.log(ScoreRecorded(**where, name=name, value=float(value), dimensions=_texts(dimensions)))

    def artifact(self, name: str, /, content: object, **dimensions: object) -> None:
        """Keeps text, or any other value as JSON, under a relative file name."""
        if not name or leaves_its_folder(name):
            raise ValueError(f"the artifact name {name!r} is not a relative file name")
        if isinstance(content, bytes | bytearray):
            raise TypeError("an artifact is text or JSON: decode these bytes, or give them in Base64")
        text = storable(content) if isinstance(content, str) else dumps(content)
        self._run.secrets.add_shapes(text)
        text = self._run.secrets.remove(text)
        self._case.log(
            ArtifactProduced(
                **self._case.where(),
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
        if self._case.planned:
            self._case.planned.pop((name, frozenset((texts or {}).items())), None)
        self._case.log(
            VerdictRecorded(
                **self._case.where(),
                name=name,
                status=status,
                expected=expected,
                actual=actual,
                decided_by=decided_by,
                message=message,
                dimensions=texts,
            )
        )

    def _endpoint(self, endpoint: str | Endpoint) -> Endpoint:
        return endpoint if isinstance(endpoint, Endpoint) else self._run.registry.endpoint(endpoint)

    def _named(self, endpoint: str | Endpoint | None) -> Endpoint | None:
        return None if endpoint is None else self._endpoint(endpoint)

    def _transport(self, endpoint: str | Endpoint | None, options: dict[str, Any]) -> "CaseTransport":
        from harness.integrations.clients import CaseTransport, connection_from

        return CaseTransport(self._case, self._named(endpoint), connection_from(options))


def _as_truth_value(passed: object) -> bool:
    """Refuses what is true, whatever it says or would have found."""
    if inspect.isawaitable(passed):
        raise TypeError("`passed` was not awaited")
    parts = passed.values() if isinstance(passed, Mapping) else passed if isinstance(passed, list | tuple) else ()
    holds_false = any(part is False for part in parts)
    if isinstance(passed, str | bytes | Iterator | Reply | ExecResult | BaseModel) or callable(passed) or holds_false:
        raise TypeError(f"`passed` must be True or False, not {passed!r:.80}")
    return bool(passed)


def _texts(dimensions: dict[str, object]) -> dict[str, str] | None:
    return {storable(name): as_text(dimensions[name]) for name in sorted(dimensions)} if dimensions else None

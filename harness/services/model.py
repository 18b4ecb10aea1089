"""Asking a model: the request, the server that answers it, and the checks that its reply must pass."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn
from urllib.parse import SplitResult, urlsplit

from pydantic import BaseModel, ValidationError

from harness.encoding import MALFORMED, Json, dumps, json_in, loads, problems_in
from harness.errors import InvalidReply, Refused
from harness.events import Facts
from harness.services import ollama, web
from harness.services.concessions import Concession, conceded, concession_for
from harness.services.protocols import CHAT, PROTOCOLS, STORED_AS
from harness.services.protocols.base import CHOICE_KEY, Answer, Protocol, Question, ToolCall
from harness.services.protocols.openai_chat import DIALECTS, fitted
from harness.services.retry import AttemptError, Attempts, CutStream, Pulse, Relay, is_gone, logger
from harness.services.service import SCRIPTED, TIMING, Declared, HttpRequest, Registry, Request, Response, Send, Service
from harness.services.settings import DEFAULT, Address, is_a_providers, stated_settings, variable

TEMPERATURE = 0.7
"""What Qwen advises with thinking off."""
MAX_TOKENS = 2048

SCRIPTED_OWNER = "scripted"
"""A server that gives this as `owned_by` is labelled scripted wherever its answers show."""
_FIRST_NEW_VLLM = (0, 12)
"""From this version on, vLLM silently ignores `guided_choice`."""
_CONTEXT_LENGTH = re.compile(r'"(?:max_model_len|n_ctx)":\s*(\d+)')
_PASSED_ON = ("anthropic-beta", "anthropic-version", "openai-beta")
"""A client's headers that are safe at another host than the one that it named."""
_IGNORED = "The server probably ignored the constraint; `harness doctor` checks that."
_MAY_IGNORE_TOOL_CHOICE = ("ollama", "llamacpp")
_PROBLEMS_SHOWN = 5
_ENDLESS_SPACE = 24
"""More than any indentation."""
_NO_ANY_WHITESPACE = """--structured-outputs-config '{"backend": "xgrammar", "disable_any_whitespace": true}'"""


class ModelRequest(NamedTuple):
    protocol: Protocol
    fields: Json
    streaming: Json
    """The fields that ask for a stream. That is how a reply travels, and no part of the call's identity."""
    written: HttpRequest | None = None
    """As a client of the code's own wrote it."""
    question: Question | None = None
    """What the fields were composed from, where no client wrote them."""
    seed: int | None = None
    """The one that follows from the call's place."""

    @classmethod
    def composed(cls, protocol: Protocol, question: Question, *, stream: bool) -> ModelRequest:
        return cls(protocol, protocol.compose(question), protocol.streaming if stream else {}, None, question)

    @classmethod
    def of(cls, http: HttpRequest) -> ModelRequest | None:
        """None for a request that is not meant for a model."""
        parts = urlsplit(http.url)
        for protocol in STORED_AS.values():
            if http.method == "POST" and (path := protocol.path.search(parts.path.rstrip("/"))):
                with contextlib.suppress(ValueError):
                    body = http.json()
                    found = isinstance(body, dict) and protocol.recognise(path, parts.query, body)
                    return cls(protocol, *found, http) if found else None
        return None

    @property
    def model(self) -> str:
        return str(self.fields.get("model") or "")

    def request(self, service: str, stored_fields: Json | None = None) -> Request:
        return Request(self.protocol.kind, service, self.protocol.target, dumps(stored_fields or self.fields), self)

    def seeded(self, service: str) -> Request | Callable[[int], Request]:
        """The request for any seed, where its protocol takes one."""
        if not self.protocol.takes_seed:
            return self.request(service)
        return lambda seed: self.with_seed(seed).request(service)

    def with_seed(self, seed: int) -> ModelRequest:
        protocol, fields, streaming, written, question, _ = self
        if not protocol.takes_seed:
            return self
        return ModelRequest(protocol, protocol.with_seed(fields, seed), streaming, written, question, seed)

    def on_the_wire(self) -> tuple[str, Json]:
        """The route and the body. A client's request goes as it was written, and ours as its server needs it."""
        protocol, fields = self.protocol, self.fields
        if self.question:
            if (suited := fitted(protocol, self.question)) != self.question:
                fields = protocol.compose(suited)
                fields = fields if self.seed is None else protocol.with_seed(fields, self.seed)
            fields = {name: value for name, value in fields.items() if value is not None}
        return protocol.on_the_wire(fields, self.streaming)

    def callers_fields(self) -> set[str]:
        """Any other was added by the harness."""
        if self.written:
            return set(json_in(self.written.content))
        given = set(self.question.fields if self.question else self.fields.keys() - self.streaming.keys())
        return given | {"reasoning"} if "reasoning_effort" in given else given


class ModelServer(Service):
    """The rules for retries, outages and refusals, which hold in every protocol and for every way of calling."""

    kind = "chat"

    def __init__(self, declared: Declared, registry: Registry) -> None:
        super().__init__(declared, registry)
        self._answering: set[str] = set()
        self._dialect = "generic"
        self._pulse: Pulse | None = None

    @functools.cached_property
    def _context_check(self) -> ollama.ContextCheck:
        return ollama.ContextCheck(self.registry.network.send)

    @property
    def _is_a_providers(self) -> bool:
        return self.parts.scheme == "https" and is_a_providers(self.parts.hostname or "")

    @property
    def parts(self) -> SplitResult:
        raise NotImplementedError

    async def send(self, request: Request, attempts: Attempts) -> Response:
        asked: ModelRequest = request.outgoing
        if asked.question and self._dialect == "ollama":
            ollama.refuse_what_it_ignores(asked.protocol, asked.question)
        line = self.registry.network.line(self.name, self.parts.netloc)
        attempt = functools.partial(self._attempt, asked, records_errors=request.records_errors)
        probe = functools.partial(self._probe, asked)
        return await line.call(attempt, attempts, probe=probe, relay=self._relay(asked))

    def stored(self, response: Response) -> Response:
        if response.status == 200:
            return super().stored(response)
        return web.stored_response(response, self.registry.secrets)

    def is_reusable(self) -> bool:
        """A model's request says all that its answer depends on."""
        return bool(self.declared.reuse)

    def _relay(self, asked: ModelRequest) -> Relay | None:
        return None

    async def _exchange(self, asked: ModelRequest, send: Send) -> tuple[HttpRequest, Response]:
        """What was sent, and what came back."""
        raise NotImplementedError

    def _not_answered(self, response: Response, url: str, model: str) -> Response:
        """Raises AttemptError, unless the code is to be told the response."""
        raise NotImplementedError

    async def _attempt(self, asked: ModelRequest, *, records_errors: bool = False) -> Response:
        network = self.registry.network
        send = functools.partial(web.whatever_comes, network) if records_errors else network.send
        http, response = await self._exchange(asked, send)
        if response.status != 200:
            if records_errors:
                return web.told_response(response)
            return self._not_answered(response, http.url, asked.model)
        reply = self._whole_reply(asked, response.body)
        if timing := http.relay and http.relay.timing():
            reply.headers = {"content-type": "application/json", TIMING: timing}
        if self._dialect == "ollama":
            read = reply.answer(asked.protocol).usage.prompt_tokens or 0
            await self._context_check.check(http, asked.protocol, asked.fields, read)
        self._answering.add(http.url)
        return reply

    def _whole_reply(self, asked: ModelRequest, body: str) -> Response:
        from harness.services.http import read_model_reply

        try:
            return read_model_reply(asked.protocol, body)
        except CutStream:
            aborted = self._dialect == "ollama" and ollama.aborted_reply(asked.protocol, body, asked.model)
            if not aborted:
                raise
            return Response(200, dumps(aborted))

    async def _probe(self, like: ModelRequest) -> None:
        protocol, model = like.protocol, like.model
        if protocol.kind == "chat":
            greeting = [{"role": "user", "content": "Hi"}]
            question = Question(model, self._dialect, greeting, 1, None, None, None, False, {})
            smallest = ModelRequest.composed(protocol, question, stream=False)
        else:
            smallest = ModelRequest(protocol, {"model": model, "input": ["Hi"]}, {})
        body = dumps(smallest.on_the_wire()[1]).encode()
        await self._attempt(
            smallest._replace(written=like.written and like.written._replace(content=body, parsed=None, relay=None))
        )

    def _watched(self, http: HttpRequest) -> HttpRequest:
        if self._pulse is None and not self._is_a_providers:
            self._pulse = Pulse()
            send = self.registry.network.send
            self.registry.start(self._pulse.watch(lambda: is_gone(send, http, self._dialect)))
        return http._replace(repeatable=True, pulse=self._pulse)


class ModelEndpoint(ModelServer):
    """An endpoint, which has an address and a key of its own."""

    def __init__(self, declared: Declared, registry: Registry) -> None:
        super().__init__(declared, registry)
        self._listing = ""
        """What the server said when it was asked for its models."""
        self._concessions: dict[str, dict[str, Concession]] = {}
        """By model, and then by field."""

    @functools.cached_property
    def address(self) -> Address:
        return self.registry.address(self.declared)

    @property
    def parts(self) -> SplitResult:
        return self.address.parts

    async def identify(self, attempts: Attempts, recorded: Facts | None) -> Facts:
        """Asks the server what it is. A recorded model settles the choice among several."""
        line = self.registry.network.line(self.name, self.address.parts.netloc)
        owners = await line.call(self._owners, attempts, probe=self._owners)
        model = self.address.model or self._choose_model(owners, (recorded or {}).get("model"))
        dialect = self.address.dialect or dialect_of(owners, model)
        # Old and new vLLM list their models alike; only /version, where it is exposed, tells them apart.
        may_be_old = dialect == "vllm" and not self.address.dialect and self.address.runpod != "serverless"
        self._dialect = "vllm-old" if may_be_old and await line.call(self._is_old_vllm, attempts) else dialect
        facts: Facts = {"model": model, "dialect": self._dialect, "answered_by": _who(model, self._dialect, owners)}
        if self.address.protocol is not CHAT:
            facts["protocol"] = self.address.protocol.name
        facts["follows_project"] = self._project_model() in (None, model)
        return facts | await super().identify(attempts, recorded)

    async def context_length(self, model: str) -> int | None:
        """In tokens, where the server states it."""
        if self._dialect == "ollama":
            return await self._context_check.length(self._to("/models", "GET", {}), model)
        return max(map(int, _CONTEXT_LENGTH.findall(self._listing)), default=None)

    def change_since(self, recorded: Facts) -> str | None:
        """A model that a flag or a variable chose over the project's is no concern of the project."""
        named = self._project_model() if recorded.get("follows_project") else None
        if named not in (None, recorded.get("model")):
            return (
                f"The endpoint {self.name!r} was recorded with the model {recorded['model']!r}, "
                f"but the project now names {named!r}."
            )
        return super().change_since(recorded)

    def location(self, request: Request) -> str:
        return self.address.api_root

    def _project_model(self) -> str | None:
        """The one that pyproject.toml or the suite names."""
        project, declared = self.registry.project, self.declared.declared
        endpoints = project.get("endpoints")
        own = project if self.name == DEFAULT else endpoints.get(self.name) if isinstance(endpoints, dict) else None
        own = own if isinstance(own, dict) else {}
        has_address = declared.base_url or own.get("base_url") or own.get("base-url")
        model = own.get("model") or declared.model or (None if has_address else project.get("model"))
        return model.strip() if isinstance(model, str) else None

    def presume(self, recorded: Facts) -> Facts:
        """A model that the user names wins, so that another model's answers are never served in its place."""
        model = stated_settings(self.name, self.declared.declared, self.registry.settings).model
        if model in (None, recorded.get("model")):
            return recorded
        return recorded | {"model": model, "answered_by": model}

    async def _exchange(self, asked: ModelRequest, send: Send) -> tuple[HttpRequest, Response]:
        """A refusal of a field that the harness added is no attempt. What works instead is learnt."""
        from harness.services.http import ABOUT_THE_REQUEST, complaint_in

        route, wanted = asked.on_the_wire()
        model = asked.model
        trying = self._concessions.get(model, {})
        while True:
            body = conceded(wanted, trying, asked.callers_fields()) if trying else wanted
            response = await send(http := self._addressed(asked, route, body))
            is_refusal = response.status in ABOUT_THE_REQUEST
            concession = is_refusal and concession_for(complaint_in(response), body, asked.callers_fields())
            if not concession:
                break
            trying = trying | {concession.field: concession}
        if trying and response.status == 200:
            self._learn(model, trying)
        return http, response

    def _learn(self, model: str, concessions: Mapping[str, Concession]) -> None:
        known = self._concessions.setdefault(model, {})
        for field in (concessions.keys() - known.keys()) & {"temperature", "seed"}:
            logger.warning("The endpoint %r refuses `%s` for %r, so that is left out.", self.name, field, model)
        known |= concessions

    def _addressed(self, asked: ModelRequest, route: str, body: Json) -> HttpRequest:
        theirs = asked.written.headers if asked.written else {}
        headers = {"content-type": "application/json"} | {name: theirs[name] for name in _PASSED_ON if name in theirs}
        http = self._to(route, "POST", headers, dumps(body).encode())
        return http._replace(connection=asked.written.connection) if asked.written else http

    def _to(self, route: str, method: str, headers: Mapping[str, str], content: bytes = b"") -> HttpRequest:
        address = self.address
        url = address.api_root + route
        if address.parts.query:
            url += ("&" if "?" in route else "?") + address.parts.query
        sent = {**address.protocol.headers, **headers, **address.headers}
        return self._watched(HttpRequest(method, url, sent, content, follows_redirects=True))

    def _not_answered(self, response: Response, url: str, model: str) -> NoReturn:
        failure = self._failure(response, url)
        with contextlib.suppress(*MALFORMED):
            listed = self.address.protocol.models(loads(self._listing))
            is_about_it = model in response.body and not failure.retry
            if is_about_it and listed and not listed.keys() & {model, f"{model}:latest"}:
                failure.args = (f"{failure} It does not list the model {model!r}, but {_some_of(listed)}.",)
        raise failure

    def _failure(self, response: Response, url: str) -> AttemptError:
        from harness.services.http import model_server_failure

        address = self.address
        key = address.key_variable if address.headers else f"{address.key_variable}, which is not set"
        return model_server_failure(response, key, route_exists=url in self._answering or address.runpod == "pod")

    async def _owners(self) -> dict[str, str]:
        from harness.services.http import not_a_reply

        http = self._to("/models", "GET", {})
        response = await self.registry.network.send(http)
        # On RunPod, a 404 is a wrong id or a stopped pod, and not a server that lists no models.
        has_no_list = response.status in (404, 405, 501) and not self.address.runpod
        if has_no_list and self.address.model:
            return {}
        if response.status != 200:
            failure = self._failure(response, http.url)
            if has_no_list:
                failure.args = (f"{failure} If the server has no /v1/models, set {variable(self.name, 'model')}.",)
            raise failure
        self._listing = response.body
        try:
            return self.address.protocol.models(loads(response.body))
        except MALFORMED as error:
            raise not_a_reply(response.body) from error

    def _choose_model(self, owners: dict[str, str], recorded: str | None) -> str:
        if len(owners) == 1:
            return next(iter(owners))
        if recorded and (recorded in owners or not owners):
            return recorded
        offer = f"offers {len(owners)} models ({_some_of(owners)})" if owners else "lists no model"
        raise Refused(f"The endpoint {self.name!r} {offer}. Set {variable(self.name, 'model')}.")

    async def _is_old_vllm(self) -> bool:
        from harness.services.http import UNAVAILABLE, unavailable

        url = self.address.api_root.removesuffix("/v1") + "/version"
        response = await self.registry.network.send(self._to("", "GET", {})._replace(url=url))
        if response.status in UNAVAILABLE:
            raise unavailable(response)
        # A build from source calls itself 0.1.dev.
        version = re.search(r'"version"\s*:\s*"(\d+)\.(\d+)\.\d', response.body[:200])
        return version is not None and tuple(map(int, version.groups())) < _FIRST_NEW_VLLM


def dialect_of(owners: dict[str, str], model: str = "") -> str:
    # Ollama names a model `host/namespace/name:tag`, and gives the namespace as its owner.
    if owners and all(":" in name and owner == ["library", *name.split("/")][-2] for name, owner in owners.items()):
        return "ollama"
    in_order = [owners.get(model, ""), *owners.values()]
    known = (name for owner in in_order for name, dialect in DIALECTS.items() if owner.lower() in dialect.owners)
    return next(known, "generic")


def _some_of(models: Collection[str]) -> str:
    return ", ".join(list(models)[:8]) + (" and others" if len(models) > 8 else "")


def _who(model: str, dialect: str, owners: dict[str, str]) -> str:
    if owners.get(model, next(iter(owners.values()), "")) == SCRIPTED_OWNER:
        return f"{model} ({SCRIPTED})"
    if list(owners.values()) == ["llamacpp"] and model not in owners:
        # It answers to any name, with the one model that it has.
        return f"{next(iter(owners))} (asked for as {model}) on {dialect}"
    return f"{model} on {dialect}"


def protocol_of(facts: Facts) -> Protocol:
    return PROTOCOLS.get(facts.get("protocol", ""), CHAT)


def question_for(
    facts: Facts,
    messages: Sequence[Mapping[str, Any]],
    *,
    max_tokens: int,
    temperature: float | None = TEMPERATURE,
    schema: Schema | None = None,
    choices: Sequence[str] | None = None,
    thinking: bool | Json = False,
    fields: Mapping[str, Any] = {},
    regenerations: int = 0,
) -> Question:
    """Raises ValueError for a call that cannot go well, before it is paid for."""
    if choices is not None and (schema is not None or not _are_words(choices)):
        raise ValueError("give `choices` as a list of words with no space around them, and without `schema`")
    if type(max_tokens) is not int or max_tokens < 1:
        raise ValueError("max_tokens must be a whole number above 0: a reply with no cap can run for ever")
    if "stream" in fields or "stream_options" in fields:
        raise ValueError("streaming is a setting of the run, not of a call")
    model = fields.get("model", facts.get("model"))
    dialect = facts["dialect"] if facts.get("dialect") in DIALECTS else "generic"
    if DIALECTS[dialect].refuses_temperature(model or ""):
        temperature = None
    elif temperature == 0 and regenerations:
        # At temperature 0 a new seed changes nothing, so a regeneration would repeat what was rejected.
        temperature = TEMPERATURE
    if type(fields.get("seed")) is int:
        fields = {**fields, "seed": fields["seed"] + regenerations}
    return Question(
        model, dialect, messages, max_tokens, temperature, schema and schema.json, choices, thinking, fields
    )


def _are_words(choices: Sequence[object]) -> bool:
    is_listed = bool(choices) and not isinstance(choices, str)
    return is_listed and all(isinstance(word, str) and word and word == word.strip() for word in choices)


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    """With `choices`, exactly one of them."""
    data: Any
    """With `schema`, the valid JSON, or an instance if the schema is a pydantic model. None with tool calls."""
    tool_calls: list[ToolCall]
    finish_reason: str | None
    message: dict[str, Any]
    """The assistant's message, ready to be added to a conversation."""
    raw: dict[str, Any]
    """The whole reply, as the server gave it."""
    reasoning: str = ""


class Schema(NamedTuple):
    json: dict[str, Any]
    model: type[BaseModel] | None = None
    validator: Any = None
    """Checks a reply where no model does."""

    @classmethod
    def of(cls, schema: Mapping[str, Any] | type[BaseModel]) -> Schema:
        """Raises ValueError for a broken schema, before a call is paid for."""
        if isinstance(schema, type):
            return cls(_model_schema(schema), schema)
        return cls(dict(schema), validator=_validator(dumps(schema)))


def schema_problems(schema: Mapping[str, Any], value: object) -> list[str]:
    """Each way in which `value` breaks a JSON Schema, as "field: cause", in a stable order."""
    return _problems(_validator(dumps(schema)), value)


def _problems(validator: Any, value: object) -> list[str]:
    errors = validator.iter_errors(value)
    return sorted(f"{error.json_path.removeprefix('$.')}: {error.message[:300]}" for error in errors)


def read_reply(
    protocol: Protocol, question: Question, response: Response, schema: Schema | None, *, check: bool
) -> Reply:
    """Raises InvalidReply unless `check` is off. A server can ignore a constraint and still answer 200."""
    answer, raw = response.answer(protocol), response.json()
    text, data, tool_calls = answer.text, None, []
    if question.thinking and "</think>" in text:
        text = text.partition("</think>")[2].lstrip()
    if check:
        _check_ending(protocol, question, answer, text)
        _check_demanded_tool(question, answer, text)
        tool_calls = [
            call._replace(arguments=parsed(call.arguments, f"The call of {call.name}")) for call in answer.tool_calls
        ]
    only_calls_tools = tool_calls and not text.strip() and question.choices is None
    if check and not only_calls_tools:
        _check_text(answer, text)
        if question.choices is not None:
            text = _chosen(text, question.choices, wrapped=protocol.wraps_choice(question.dialect))
        elif schema is not None:
            data = conforming(text, schema)
    return Reply(text, data, tool_calls, answer.finish_reason, protocol.message(raw), raw, answer.reasoning)


def _check_ending(protocol: Protocol, question: Question, answer: Answer, text: str) -> None:
    ending, tokens = answer.finish_reason, answer.usage.completion_tokens
    may_hide_it = question.dialect in protocol.hides_truncation
    is_capped = ending == "length" or (may_hide_it and tokens == question.max_tokens)
    if is_capped and not _is_complete(question, answer, text):
        _invalid("truncated", _why_truncated(question, text), text.rstrip())
    # Ollama gives no reason, and no token counts.
    if ending == "repetition" or (question.dialect == "ollama" and (ending is None or answer.usage[:2] == (0, 0))):
        _invalid("repetition", "The server aborted the reply, since the model kept repeating itself.", text.rstrip())
    if answer.refusal or ending == "content_filter":
        _invalid("refusal", f"The model or its filter refused: {answer.refusal or ending}", text)


def _is_complete(question: Question, answer: Answer, text: str) -> bool:
    """Whether the constraint allows nothing more, so that the token cap cut off only the end-of-text token."""
    if answer.tool_calls or (question.choices is None and question.schema is None):
        return False
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            loads(text)
            return True
    return [word for word in question.choices or () if word.startswith(text.strip())] == [text.strip()]


def _why_truncated(question: Question, text: str) -> str:
    is_constrained = question.schema is not None or question.choices is not None or question.demanded_tools()
    if not (is_constrained and len(text) - len(text.rstrip()) >= _ENDLESS_SPACE):
        return "The reply was truncated at the token cap; max_tokens raises it."
    advice = f" Start vLLM with {_NO_ANY_WHITESPACE}." if question.dialect == "vllm" else ""
    return f"The reply ran on in white space up to the token cap, so a higher cap would not help.{advice}"


def _check_demanded_tool(question: Question, answer: Answer, text: str) -> None:
    demanded = question.dialect in _MAY_IGNORE_TOOL_CHOICE and question.demanded_tools()
    if demanded and not any(call.name in demanded for call in answer.tool_calls):
        called = ", ".join(call.name for call in answer.tool_calls) or "nothing"
        _invalid("tool", f"It should call {' or '.join(demanded)}, but called {called}.", text)


def _check_text(answer: Answer, text: str) -> None:
    if not text.strip():
        if answer.reasoning:
            advice = "Check the server's reasoning parser."
            _invalid("empty", f"The content is empty and the reasoning field is not. {advice}")
        _invalid("empty", "The reply has no content.")
    if "think>" in text and shows_thinking(text):
        _invalid("thinking", "Thinking leaked into the reply. Check that the server can switch it off.", text)


def shows_thinking(text: str) -> bool:
    """Some models leave the opening tag to their template. Tags that a reply only quotes are not thinking."""
    before, closed, _ = text.partition("</think>")
    is_quoted = "<think>" in before or before.endswith(("`", "'")) or text.lstrip().startswith(('{"', "{\n", '["'))
    return text.lstrip().startswith("<think>") or bool(closed and not is_quoted)


def _invalid(by: str, reason: str, output: str = "") -> NoReturn:
    raise InvalidReply(reason, output=output, by=by)


def parsed(text: str, what: str, advice: str = "") -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON number")

    try:
        return loads(text, parse_constant=refuse)
    except ValueError as error:
        _invalid("json", f"{what} is not valid JSON ({error}). {advice}".strip(), text)


def _chosen(text: str, choices: Sequence[str], *, wrapped: bool) -> str:
    word = text.strip()
    if wrapped and word.startswith("{"):
        answer = parsed(word, "The reply", _IGNORED)
        word = answer[CHOICE_KEY] if answer.keys() == {CHOICE_KEY} else word
    if word not in choices:
        _invalid("choice", f"The reply {text[:80]!r} is not one of {', '.join(choices)}. {_IGNORED}", text)
    return word


def conforming(text: str, schema: Schema) -> Any:
    data = parsed(text, "The reply", _IGNORED)
    if schema.model is None:
        problems = _problems(schema.validator, data)
    else:
        try:
            return schema.model.model_validate_json(text, strict=True)
        except ValidationError as error:
            problems = [f"{problem.field or '$'}: {problem.cause}" for problem in problems_in(error)]
    if problems:
        _invalid("schema", f"The reply breaks the schema. {'; '.join(problems[:_PROBLEMS_SHOWN])}", text)
    return data


@functools.cache
def _model_schema(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()


@functools.lru_cache(maxsize=256)
def _validator(schema_text: str) -> Any:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = json.loads(schema_text)
    kind = validator_for(schema, default=Draft202012Validator)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"the schema is not valid at {error.json_path}: {error.message}") from None
    # An empty registry, so that a $ref never reaches the network.
    return kind(schema, registry=Registry())

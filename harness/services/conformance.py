"""The checks that a model server is put through, by `harness doctor` and by the tests on real servers alike."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from harness.encoding import counted
from harness.errors import Blocked, CaseStopped, HarnessError, InvalidReply, Refused
from harness.events import Facts
from harness.services.model import (
    ModelEndpoint,
    ModelRequest,
    Reply,
    Schema,
    protocol_of,
    question_for,
    read_reply,
    schema_problems,
    shows_thinking,
)
from harness.services.protocols import CHAT, EMBEDDINGS, PROTOCOLS
from harness.services.protocols.base import Protocol
from harness.services.protocols.openai_chat import DIALECTS
from harness.services.retry import AttemptError, Attempts
from harness.services.service import Endpoint, Registry, Response
from harness.services.settings import DEFAULT, variable

CheckStatus = Literal["passed", "lacking", "error", "blocked", "skipped"]
"""What is lacking matters only to a suite that uses it."""

Step = Callable[[], Awaitable[str]]
"""Says what it found, or raises."""

# The prompt mentions no constraint, so only a server that enforces them can pass.
_PROMPT = "Say hello in one word."
_WORDS = ["zk", "qv"]
_SCHEMA = Schema.of(
    {
        "type": "object",
        "properties": {"w": {"type": "string", "enum": _WORDS}},
        "required": ["w"],
        "additionalProperties": False,
    }
)
_TOOL = {"type": "function", "function": {"name": "note", "description": "Notes a word.", "parameters": _SCHEMA.json}}
_TOKENS = 64
_FEWEST_TOKENS = 16
"""OpenAI's Responses API takes no lower cap."""
_OTHER_PROTOCOLS = ("openai-chat", "openai-responses", "anthropic")
"""Those that one server may speak at the same address."""
_UPGRADE = "Upgrade the server, or start it without a reasoning parser: some drop constraints when thinking is off."
_STILL_STARTING = "If it is still starting, add --wait 10m."


class Check(NamedTuple):
    check: str
    status: CheckStatus
    detail: str
    """What was found and, unless it passed, what to do."""

    @classmethod
    def stopped(cls, check: str, stop: CaseStopped | HarnessError) -> Check:
        if isinstance(stop, Blocked):
            return cls(check, "blocked", f"{stop} {_STILL_STARTING}")
        return cls(check, "error", str(stop))


class _CannotBeTried(Exception):
    pass


class Examination:
    """Its calls take the path of a run's from the endpoint on, and are not logged."""

    def __init__(self, registry: Registry, endpoint: Endpoint, *, full: bool) -> None:
        self._registry = registry
        self._endpoint = endpoint
        self._is_full = full
        self._server = ModelEndpoint(endpoint, registry)
        self._facts: Facts = {}
        self._first: Reply | Blocked | Refused | None = None
        """How the first call ended."""
        self._only_embeds = False
        self._skipping: str | None = None
        """Why the checks that are left cannot be made."""
        self._failed_attempts: list[str] = []

    async def checks(self) -> AsyncIterator[Check]:
        async for check in self._checks():
            name = self._endpoint.name
            yield check if name == DEFAULT else check._replace(check=f"{name}: {check.check}")

    async def _checks(self) -> AsyncIterator[Check]:
        for name, step in {"endpoint": self._identity, "key": self._key, "model": self._model}.items():
            yield (check := await self._check(name, step))
            if check.status == "error":
                self._skipping = f"Fix the {name} first."
        if self._only_embeds:
            return
        own = protocol_of(self._facts)
        yield await self._check("thinking off", self._thinking)
        async for check in self._in_protocol(own):
            yield check
        if not self._is_full:
            return
        yield await self._check("embeddings", self._embeddings, needed=False)
        for other in (PROTOCOLS[name] for name in _OTHER_PROTOCOLS if name != own.name):
            yield (spoken := await self._check(other.name, functools.partial(self._plain, other), needed=False))
            if spoken.status == "passed":
                async for check in self._in_protocol(other):
                    yield check._replace(check=f"{other.name}: {check.check}")
        yield await self._check("attempts", self._attempts)

    async def _in_protocol(self, protocol: Protocol) -> AsyncIterator[Check]:
        needed = {"schema": self._schema, "choices": self._choices}
        optional = {}
        if self._is_full:
            needed |= {"token cap": self._token_cap, "long prompt": self._long_prompt}
            optional = {"tools": self._tools, "wrong model": self._wrong_model, "wrong key": self._wrong_key}
        if self._is_full and protocol is CHAT:
            optional |= {"n": self._samples, "logprobs": self._logprobs}
        for name, step in (needed | optional).items():
            is_needed = name in needed and protocol is protocol_of(self._facts)
            yield await self._check(name, functools.partial(step, protocol), needed=is_needed)

    async def _check(self, name: str, step: Step, *, needed: bool = True) -> Check:
        if self._skipping:
            return Check(name, "skipped", self._skipping)
        try:
            return Check(name, "passed", await step())
        except _CannotBeTried as reason:
            return Check(name, "skipped", str(reason))
        except (Refused, InvalidReply) as fault:
            return Check(name, "error" if needed else "lacking", str(fault))
        except Blocked as stop:
            self._skipping = "Fix the endpoint first."
            return Check.stopped(name, stop)

    # The endpoint

    async def _identity(self) -> str:
        self._facts = await self._server.identify(Attempts(self._note_failure), None)
        address = self._server.address
        host = address.parts.netloc.rpartition("@")[2]
        return f"{self._facts['answered_by']}, at {address.parts.scheme}://{host}{urlsplit(address.api_root).path}"

    async def _key(self) -> str:
        """With a real call, since some servers list their models for anyone."""
        source = self._server.address.key_variable
        try:
            self._first = await self._ask(protocol_of(self._facts), check=False)
        except (Blocked, Refused) as stop:
            self._first = stop
            with contextlib.suppress(Blocked, Refused):
                self._only_embeds = bool(await self._embeddings())
            if not self._only_embeds and (isinstance(stop, Blocked) or source in str(stop)):
                raise
        return f"A call with {source if os.environ.get(source) else 'no key'} was let in."

    async def _model(self) -> str:
        if self._only_embeds:
            return f"It does not chat, but embeds. {await self._embeddings()}"
        if isinstance(self._first, CaseStopped):
            raise self._first
        return f"{self._facts['model']} answers a chat call."

    async def _thinking(self) -> str:
        assert isinstance(self._first, Reply)
        if _has_thought(self._first):
            raise Refused(
                "The model still thinks, or the server files its answer as reasoning. Serve a model that can "
                f"answer without thinking, and check the server's reasoning parser and {self._setting('dialect')}."
            )
        if not self._first.text.strip():
            raise Refused(f"The model said nothing in {_TOKENS} tokens. It may be thinking where that is not shown.")
        return "The reply holds no thinking."

    async def _embeddings(self) -> str:
        fields = {"model": self._facts["model"], "input": ["one", "two"], "encoding_format": "float"}
        response = await self._send(ModelRequest(EMBEDDINGS, fields, EMBEDDINGS.streaming), self._server)
        vectors = EMBEDDINGS.numbers(response.json())
        if len(vectors) != 2 or vectors[0] == vectors[1] or len(vectors[0]) != len(vectors[1]):
            raise Refused("Two texts did not give two different vectors of one length.")
        return f"Each text gives a vector of {len(vectors[0])} numbers."

    async def _attempts(self) -> str:
        if failed := self._failed_attempts:
            raise Refused(f"{counted(len(failed), 'attempt')} failed and had to be repeated. The first: {failed[0]}")
        return "No call had to be repeated."

    # Each protocol

    async def _plain(self, protocol: Protocol) -> str:
        if not (await self._ask(protocol, max_tokens=_FEWEST_TOKENS, check=False)).text:
            raise Refused("The reply has no text.")
        return "The server speaks it too."

    async def _schema(self, protocol: Protocol) -> str:
        try:
            await self._ask(protocol, schema=_SCHEMA)
        except InvalidReply as invalid:
            raise Refused(f"{_not_enforced(invalid)} {await self._better_protocol(protocol) or _UPGRADE}") from None
        return "Enforced, with thinking off."

    async def _choices(self, protocol: Protocol) -> str:
        try:
            await self._ask(protocol, choices=_WORDS)
        except (InvalidReply, Refused) as failure:
            found = _not_enforced(failure) if isinstance(failure, InvalidReply) else str(failure)
            raise Refused(f"{found} {await self._better_protocol(protocol) or await self._better_dialect()}") from None
        return "Enforced, with thinking off."

    async def _token_cap(self, protocol: Protocol) -> str:
        for stream in {self._registry.settings.stream, False}:
            try:
                await self._ask(protocol, "Write a long story.", max_tokens=_FEWEST_TOKENS, stream=stream)
            except InvalidReply as invalid:
                if invalid.by != "truncated":
                    raise
            else:
                raise Refused(f"A story that was capped at {_FEWEST_TOKENS} tokens passed for complete.")
        return "A reply that it cuts is known as truncated."

    async def _long_prompt(self, protocol: Protocol) -> str:
        length = await self._server.context_length(self._facts["model"])
        if length is None:
            raise _CannotBeTried("The server does not state its context length.")
        try:
            await self._ask(protocol, "word " * (length + 100), max_tokens=_FEWEST_TOKENS, check=False)
        except Refused as refusal:
            if refusal.stops_run:
                raise
            return f"One over {length:,} tokens is an error of its case alone."
        raise Refused(f"One over {length:,} tokens was answered, so part of it was not read.")

    async def _tools(self, protocol: Protocol) -> str:
        reply = await self._ask(protocol, "Call the tool to note a word.", tools=[_TOOL], tool_choice="required")
        if not reply.tool_calls:
            raise Refused("It should call a tool, but called nothing.")
        if problems := schema_problems(_SCHEMA.json, reply.tool_calls[0].arguments):
            raise Refused(f"A tool's arguments are not enforced: {problems[0]}")
        return "A required call is made, with valid arguments."

    async def _wrong_model(self, protocol: Protocol) -> str:
        try:
            await self._ask(protocol, model="no-such-model", max_tokens=_FEWEST_TOKENS, check=False)
        except Refused:
            return "It is refused."
        raise Refused("It answers to any name, so a mistyped model goes unnoticed.")

    async def _wrong_key(self, protocol: Protocol) -> str:
        stranger, address = ModelEndpoint(self._endpoint, self._registry), self._server.address
        headers = dict.fromkeys(address.headers or ["authorization"], "Bearer no-such-key")
        stranger.address = address._replace(headers=headers)
        try:
            await self._ask(protocol, server=stranger, max_tokens=_FEWEST_TOKENS, check=False)
        except Refused:
            return "It is refused."
        raise Refused("It is let in, so anyone who reaches this address can use the server.")

    async def _samples(self, protocol: Protocol) -> str:
        reply = await self._ask(protocol, n=2, max_tokens=2, check=False)
        if not protocol.answer(reply.raw).alternatives:
            raise Refused("It is ignored: n=2 gave one sample.")
        return "n=2 gives two samples."

    async def _logprobs(self, protocol: Protocol) -> str:
        reply = await self._ask(protocol, logprobs=True, top_logprobs=2, max_tokens=2, check=False)
        tokens = (reply.raw["choices"][0].get("logprobs") or {}).get("content")
        if not tokens or any(len(token.get("top_logprobs") or ()) != 2 for token in tokens):
            raise Refused("They are missing from the reply.")
        return "Each token comes with them."

    # Advice

    async def _better_protocol(self, protocol: Protocol) -> str | None:
        """A server that has several may enforce constraints only in Chat Completions, as llama-server does."""
        if protocol is not CHAT:
            with contextlib.suppress(InvalidReply, Refused, Blocked):
                await self._ask(CHAT, schema=_SCHEMA)
                return f"The protocol {CHAT.name} works here: set {self._setting('protocol')}={CHAT.name}."
        return None

    async def _better_dialect(self) -> str:
        # Those that ask for a choice as `generic` does would only repeat its answer.
        others = [name for name in DIALECTS if name == "generic" or not CHAT.wraps_choice(name)]
        for dialect in (name for name in others if name != self._facts["dialect"]):
            with contextlib.suppress(InvalidReply, Refused, Blocked):
                if not _has_thought(await self._ask(protocol_of(self._facts), dialect=dialect, choices=_WORDS)):
                    return f"The dialect {dialect} works here: set {self._setting('dialect')}={dialect}."
        return f"No other dialect works either. {_UPGRADE}"

    def _setting(self, field: str) -> str:
        return variable(self._endpoint.name, field)

    # Calling

    async def _ask(
        self,
        protocol: Protocol,
        prompt: str = _PROMPT,
        *,
        schema: Schema | None = None,
        choices: list[str] | None = None,
        max_tokens: int = _TOKENS,
        check: bool = True,
        stream: bool = True,
        dialect: str | None = None,
        server: ModelEndpoint | None = None,
        **fields: Any,
    ) -> Reply:
        facts = self._facts | {"dialect": dialect or self._facts["dialect"]}
        messages = [{"role": "user", "content": prompt}]
        question = question_for(facts, messages, max_tokens=max_tokens, schema=schema, choices=choices, fields=fields)
        asked = ModelRequest.composed(protocol, question, stream=stream and self._registry.settings.stream)
        response = await self._send(asked.with_seed(0), server or self._server)
        return read_reply(protocol, question, response, schema, check=check)

    async def _send(self, asked: ModelRequest, server: ModelEndpoint) -> Response:
        response = await server.send(asked.request(server.name), Attempts(self._note_failure))
        return Response(200, self._registry.secrets.remove(response.body))

    def _note_failure(self, attempts: Attempts, error: AttemptError) -> None:
        if error.retry:
            self._failed_attempts.append(str(error))


def _has_thought(reply: Reply) -> bool:
    return bool(reply.reasoning) or shows_thinking(reply.text)


def _not_enforced(invalid: InvalidReply) -> str:
    return f"Not enforced: the reply was {invalid.output[:60]!r}." if invalid.output else invalid.reason

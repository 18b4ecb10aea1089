"""Tries a model server with the requests that a run would send, each of a few tokens."""

import contextlib
import os
from collections.abc import AsyncIterator, Sequence

from harness.calls import Request
from harness.doctor.check import Check
from harness.effects.chat import CHAT, chat_body
from harness.effects.endpoint import Endpoint
from harness.effects.reply import Reply, Schema, read_reply, shows_thinking
from harness.encoding import dumps
from harness.errors import Blocked, InvalidReply, Refused
from harness.events import Facts
from harness.live.address import locate
from harness.live.attempts import Attempts
from harness.live.dialects import DIALECTS
from harness.live.settings import DEFAULT, variable
from harness.live.world import World

# The prompt mentions neither constraint, so only a server that enforces them can pass.
_PROMPT = [{"role": "user", "content": "Say hello in one word."}]
_WORDS = ["zk", "qv"]
_SCHEMA = Schema(
    {
        "type": "object",
        "properties": {"w": {"type": "string", "enum": _WORDS}},
        "required": ["w"],
        "additionalProperties": False,
    }
)
_TOKENS = 64
_CHECKS = ("endpoint", "key", "thinking off", "schema", "choices")
_UPGRADE = "Upgrade the server, or start it without a reasoning parser: some drop constraints when thinking is off."
_STILL_STARTING = "If it is still starting, add --wait 10m."


class EndpointExamination:
    def __init__(self, world: World, endpoint: Endpoint) -> None:
        self._world = world
        self._endpoint = endpoint
        self._facts: Facts = {}
        self._plain: Reply | None = None

    async def checks(self) -> AsyncIterator[Check]:
        name = self._endpoint.name
        steps = (self._identity, self._key, self._thinking, self._schema, self._choices)
        needs = None
        for check, step in zip(_CHECKS, steps, strict=True):
            title = check if name == DEFAULT else f"{name}: {check}"
            if needs:
                yield Check(title, "skipped", f"Fix the {needs} first.")
                continue
            try:
                yield Check(title, "passed", await step())
            except (Blocked, Refused) as stop:
                yield Check.stopped(title, stop, _STILL_STARTING * isinstance(stop, Blocked))
                if isinstance(stop, Blocked):
                    needs = "endpoint"
                elif check in ("endpoint", "key"):
                    needs = check

    async def _identity(self) -> str:
        self._facts = await self._endpoint.identify(self._world, _unlogged(), None)
        address = locate(self._endpoint.name, self._endpoint.declared, self._world.settings)
        host = address.parts.netloc.rpartition("@")[2]
        return f"{self._facts['answered_by']}, at {address.parts.scheme}://{host}{address.api_path()}"

    async def _key(self) -> str:
        """With a real call, since some servers list their models for anyone."""
        self._plain = await self._ask(self._facts, check=False)
        source = locate(self._endpoint.name, self._endpoint.declared, self._world.settings).key_variable
        return f"A call with {source} was answered." if os.environ.get(source) else "A call with no key was answered."

    async def _thinking(self) -> str:
        assert self._plain is not None
        if _has_thought(self._plain):
            raise Refused(
                "The model still thinks, or the server files its answer as reasoning. Serve a model that can "
                f"answer without thinking, and check the server's reasoning parser and {self._setting('dialect')}."
            )
        if not self._plain.text.strip():
            raise Refused(f"The model said nothing in {_TOKENS} tokens. It may be thinking where that is not shown.")
        return "The reply holds no thinking."

    async def _schema(self) -> str:
        try:
            await self._ask(self._facts, schema=_SCHEMA)
        except InvalidReply as invalid:
            raise Refused(f"{_not_enforced(invalid)} {_UPGRADE}") from None
        return "Enforced, with thinking off."

    async def _choices(self) -> str:
        try:
            await self._ask(self._facts, choices=_WORDS)
        except (InvalidReply, Refused) as failure:
            found = _not_enforced(failure) if isinstance(failure, InvalidReply) else str(failure)
            raise Refused(f"{found} {await self._better_dialect()}") from None
        return "Enforced, with thinking off."

    async def _better_dialect(self) -> str:
        # Those that ask for a choice as `generic` does would only repeat its answer.
        others = [name for name, dialect in DIALECTS.items() if name == "generic" or not dialect.wraps_choice]
        for dialect in (name for name in others if name != self._facts["dialect"]):
            with contextlib.suppress(InvalidReply, Refused, Blocked):
                if not _has_thought(await self._ask(self._facts | {"dialect": dialect}, choices=_WORDS)):
                    return f"The dialect {dialect} works here: set {self._setting('dialect')}={dialect}."
        return f"No other dialect works either. {_UPGRADE}"

    async def _ask(
        self, facts: Facts, *, schema: Schema | None = None, choices: Sequence[str] | None = None, check: bool = True
    ) -> Reply:
        name, body = self._endpoint.name, chat_body(facts, _PROMPT, _TOKENS, schema, choices) | {"seed": 0}
        server = self._world.server(name, self._endpoint.declared)
        response = await server.send(Request("chat", name, CHAT, dumps(body)), _unlogged())
        text, wrapped = self._world.secrets.remove(response.body), DIALECTS[facts["dialect"]].wraps_choice
        return read_reply(text, schema, choices, wrapped=wrapped, thinking=False, check=check)

    def _setting(self, field: str) -> str:
        return variable(self._endpoint.name, field)


def _has_thought(reply: Reply) -> bool:
    return bool(reply.message.keys() & {"reasoning", "reasoning_content"}) or shows_thinking(reply.text)


def _not_enforced(invalid: InvalidReply) -> str:
    return f"Not enforced: the reply was {invalid.output[:60]!r}." if invalid.output else invalid.reason


def _unlogged() -> Attempts:
    return Attempts(lambda *_: None)

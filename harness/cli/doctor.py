"""`harness doctor`: checks a set-up before a run is paid for, and says how to fix what is wrong."""

import asyncio
import contextlib
import os
import shutil
import tempfile
import textwrap
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

import click

from harness.cli import checked_project_manifest, load_command, options
from harness.cli.printing import print_rows
from harness.encoding import MEGABYTE, counted, for_terminal
from harness.errors import Blocked, CaseStopped, HarnessError, InputError, InvalidReply, LogError, Refused
from harness.events import EXIT_CODES, Facts, worst
from harness.manifest import Manifest, bundled_manifest
from harness.results.rows import COLOURS
from harness.services.model import ModelEndpoint, ModelRequest, protocol_of, question_for
from harness.services.protocols import CHAT
from harness.services.protocols.openai_chat import DIALECTS
from harness.services.replies import Reply, Schema, read_reply, shows_thinking
from harness.services.retry import Attempts
from harness.services.secrets import Secrets
from harness.services.service import Endpoint, Registry, Response
from harness.services.settings import DEFAULT, LiveSettings, load_settings, variable
from harness.services.tool import Tool
from harness.storage import database
from harness.storage.journal import journal_folder
from harness.storage.log import Log, Rows
from harness.storage.project_views import ProjectViews
from harness.suite import Suite, load_suite

CheckStatus = Literal["passed", "error", "blocked", "skipped"]


class Check(NamedTuple):
    check: str
    status: CheckStatus
    detail: str
    """What was found and, unless it passed, what to do."""

    @classmethod
    def stopped(cls, check: str, stop: CaseStopped | HarnessError, advice: str = "") -> "Check":
        is_outage = isinstance(stop, CaseStopped) and stop.status == "blocked"
        return cls(check, "blocked" if is_outage else "error", f"{stop} {advice}".strip())


@click.command()
@click.argument("suite", required=False)
@click.option("--endpoint", "names", multiple=True, metavar="NAME", help="Try this named endpoint, not the default.")
@options.store
@options.output_format
@options.endpoint
def doctor(suite: str | None, names: tuple[str, ...], store: Path, format: str, **given: Any) -> None:
    """Check the endpoint, the key, the engines and the log, and say how to fix each.

    It makes three short model calls, which are not logged. With SUITE, that suite's tools must work too.
    """
    pending = examine(load_settings(given), store, load_suite(suite) if suite else None, names)
    checks = asyncio.run(_collect(pending, shown=format == "table"))
    if format != "table":
        print_rows(Rows(list(Check._fields), list(checks)), format)
    raise click.exceptions.Exit(EXIT_CODES[worst(check.status for check in checks if check.status != "skipped")])


async def _collect(pending: AsyncIterator[Check], *, shown: bool) -> list[Check]:
    """Shows each check as it ends, since a slow server can take minutes over them."""
    checks = []
    async for check in pending:
        checks.append(check)
        if shown:
            status = click.style(f"{check.status:8}", fg=COLOURS.get(check.status))
            detail = textwrap.indent(for_terminal(check.detail), " " * 23).lstrip()
            click.echo(f"{status} {for_terminal(check.check):13} {detail}")
    return checks


async def examine(
    settings: LiveSettings, store: Path, suite: Suite | None, names: Sequence[str]
) -> AsyncIterator[Check]:
    """`names` are the endpoints to try. Others are only listed, since they need not be chat models."""
    registry = Registry(settings, Secrets())
    try:
        async for check in _checks(registry, store, suite, names or [DEFAULT]):
            yield check._replace(detail=registry.secrets.remove_from_message(check.detail))
    finally:
        await registry.close()


async def _checks(registry: Registry, store: Path, suite: Suite | None, names: Sequence[str]) -> AsyncIterator[Check]:
    declared = {endpoint.name: endpoint for endpoint in suite.endpoints} if suite else {}
    for name in dict.fromkeys(names):
        async for check in EndpointExamination(registry, declared.get(name) or Endpoint(name)).checks():
            yield check
    for name in sorted({*declared, *registry.settings.endpoint_names()} - {*names, DEFAULT}):
        yield Check(f"{name}: endpoint", "skipped", f"If it is a chat model, --endpoint {name} tries it.")
    required = _optional_tools(bundled_manifest())
    try:
        manifest = checked_project_manifest()
        required |= _optional_tools(manifest)
        if manifest.suites or manifest.views or manifest.labels or manifest.commands:
            yield check_manifest(manifest)
    except InputError as error:
        yield Check.stopped("manifest", error)
    for tool, is_required in (required | dict.fromkeys(suite.tools if suite else (), True)).items():
        yield await check_tool(tool, required=is_required)
    yield check_store(store)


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
    def __init__(self, registry: Registry, endpoint: Endpoint) -> None:
        self._registry = registry
        self._endpoint = endpoint
        self._server = ModelEndpoint(endpoint, registry)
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
                yield Check.stopped(title, stop, _STILL_STARTING if isinstance(stop, Blocked) else "")
                if isinstance(stop, Blocked):
                    needs = "endpoint"
                elif check in ("endpoint", "key"):
                    needs = check

    async def _identity(self) -> str:
        self._facts = await self._server.identify(Attempts(), None)
        address = self._server.address
        host = address.parts.netloc.rpartition("@")[2]
        return f"{self._facts['answered_by']}, at {address.parts.scheme}://{host}{urlsplit(address.api_root).path}"

    async def _key(self) -> str:
        """With a real call, since some servers list their models for anyone."""
        self._plain = await self._ask(self._facts, check=False)
        source = self._server.address.key_variable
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
            raise Refused(f"{_not_enforced(invalid)} {await self._better_protocol() or _UPGRADE}") from None
        return "Enforced, with thinking off."

    async def _choices(self) -> str:
        try:
            await self._ask(self._facts, choices=_WORDS)
        except (InvalidReply, Refused) as failure:
            found = _not_enforced(failure) if isinstance(failure, InvalidReply) else str(failure)
            raise Refused(f"{found} {await self._better_protocol() or await self._better_dialect()}") from None
        return "Enforced, with thinking off."

    async def _better_protocol(self) -> str | None:
        """A server that has several may enforce constraints only in Chat Completions, as llama-server does."""
        if protocol_of(self._facts) is not CHAT:
            with contextlib.suppress(InvalidReply, Refused, Blocked):
                await self._ask(self._facts | {"protocol": CHAT.name}, schema=_SCHEMA)
                return f"The protocol {CHAT.name} works here: set {self._setting('protocol')}={CHAT.name}."
        return None

    async def _better_dialect(self) -> str:
        # Those that ask for a choice as `generic` does would only repeat its answer.
        others = [name for name in DIALECTS if name == "generic" or not CHAT.wraps_choice(name)]
        for dialect in (name for name in others if name != self._facts["dialect"]):
            with contextlib.suppress(InvalidReply, Refused, Blocked):
                if not _has_thought(await self._ask(self._facts | {"dialect": dialect}, choices=_WORDS)):
                    return f"The dialect {dialect} works here: set {self._setting('dialect')}={dialect}."
        return f"No other dialect works either. {_UPGRADE}"

    async def _ask(
        self, facts: Facts, *, schema: Schema | None = None, choices: Sequence[str] | None = None, check: bool = True
    ) -> Reply:
        protocol = protocol_of(facts)
        seed = {"seed": 0} if protocol.takes_seed else {}
        question = question_for(facts, _PROMPT, max_tokens=_TOKENS, schema=schema, choices=choices, fields=seed)
        asked = ModelRequest(
            protocol, protocol.compose(question), protocol.streaming if self._registry.settings.stream else {}
        )
        response = await self._server.send(asked.request(self._endpoint.name), Attempts())
        shown = Response(200, self._registry.secrets.remove(response.body))
        return read_reply(protocol, question, shown, schema, check=check)

    def _setting(self, field: str) -> str:
        return variable(self._endpoint.name, field)


def _has_thought(reply: Reply) -> bool:
    return bool(reply.reasoning) or shows_thinking(reply.text)


def _not_enforced(invalid: InvalidReply) -> str:
    return f"Not enforced: the reply was {invalid.output[:60]!r}." if invalid.output else invalid.reason


_LEAST_FREE_BYTES = 100 * MEGABYTE


def _optional_tools(manifest: Manifest) -> dict[Tool, bool]:
    """Each with whether it must work, which it must once its variable is set."""
    return {
        manifest.load(f"optional_tools.{name}", reference, Tool): bool(os.environ.get(name))
        for name, reference in manifest.optional_tools.items()
    }


def check_manifest(manifest: Manifest) -> Check:
    """Loads what is otherwise loaded only when it is used. Raises InputError."""
    for name in manifest.suites:
        load_suite(name)
    for name in manifest.commands:
        load_command(manifest, name)
    with database.in_memory() as connection:
        if problems := ProjectViews(connection).problems:
            raise InputError("\n".join(problems))
    return Check("manifest", "passed", f"The suites, views, labels and commands of {manifest.file} load.")


async def check_tool(tool: Tool, *, required: bool) -> Check:
    """Proves it as a live run would."""
    try:
        version = await tool.current_version()
    except (Blocked, Refused) as stop:
        return Check(tool.name, "error" if required else "skipped", str(stop))
    return Check(tool.name, "passed", f"{version}, at {tool.command()[0]}")


def check_store(store: Path) -> Check:
    """Creates nothing, so that a mistyped --store leaves no trace."""
    journals = journal_folder(store).absolute()
    folder = next(path for path in (journals, *journals.parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"trial")
        if store.exists():
            store.open("r+b").close()
    except OSError as error:
        advice = "Make it writable, or choose another log with --store."
        return Check("store", "error", f"Cannot write {store}: {error.strerror}. {advice}")
    free = shutil.disk_usage(folder).free
    if free < _LEAST_FREE_BYTES:
        return Check("store", "error", f"Only {free // MEGABYTE} MB are free for {store}. Free some, or use --store.")
    if not Log.exists(store):
        return Check("store", "passed", f"The first run will create {store}.")
    try:
        with Log.open(store, patience=2) as log:
            [(runs,)] = log.select("SELECT count(*) FROM events WHERE seq = 0").rows
    except LogError as error:
        return Check.stopped("store", error)
    return Check("store", "passed", f"{store} holds {counted(runs, 'run')}.")

"""The one boundary to the outside world: a service takes a request and gives a response."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from harness.encoding import MALFORMED, dumps, json_in, reread, storable, text_hash
from harness.errors import Refused
from harness.events import CallFinished, Facts, Kind, Source
from harness.services.protocols import STORED_AS
from harness.services.protocols.base import Answer, Protocol
from harness.services.secrets import Secrets
from harness.services.settings import DEFAULT, Address, EndpointSettings, LiveSettings, locate

if TYPE_CHECKING:
    import ssl

    from harness.services.http import Network
    from harness.services.retry import Attempts, Pulse, Relay


SCRIPTED = "scripted answers, not a model"
TIMING = "server-timing"
"""The stored header that says how long a reply through the proxy took, for a paced replay."""


@dataclass(slots=True)
class Request:
    kind: Kind
    service: str
    """An alias, never a host or a path, so that a new pod or machine still matches."""
    target: str
    body: str
    outgoing: Any = field(default=None, compare=False)
    """What its service needs to send it as it was written. It is never stored."""
    reusable: bool = field(default=True, compare=False)
    """False where the answer depends on more than the request shows, as with a folder."""
    origin: str | None = field(default=None, compare=False)
    """A hash of the host that is asked, or of the function's source. It tells otherwise equal requests apart."""
    records_errors: bool = field(default=False, compare=False)
    """Whatever the service says is an answer, and so is its saying nothing."""

    def identity(self) -> tuple[str, str, str, str]:
        """What makes two requests the same call."""
        return self.kind, self.service, self.target, self.body

    def hash(self) -> str:
        return text_hash(self.kind, self.service, self.target, self.body)


@dataclass(slots=True)
class Response:
    status: int
    body: str
    headers: Mapping[str, str] | None = None
    """None stands for JSON and nothing else."""
    _parsed: Any = field(default=None, compare=False, init=False)
    _answer: Answer | None = field(default=None, compare=False, init=False)

    def json(self) -> Any:
        if self._parsed is None:
            self._parsed = reread(self.body)
        return self._parsed

    def answer(self, protocol: Protocol) -> Answer:
        if self._answer is None:
            self._answer = protocol.answer(self.json())
        return self._answer

    def reported_cost(self) -> float | None:
        """Of a model's reply, in US dollars. Gateways such as OpenRouter put it beside the counts, in any protocol."""
        usage = self.json().get("usage")
        cost = usage.get("cost") if isinstance(usage, dict) else None
        return float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e9 else None


class Connection(NamedTuple):
    """How a client of the code's own would have connected."""

    tls: ssl.SSLContext | None = None
    proxy: str | None = None
    proxy_headers: tuple[tuple[str, str], ...] = ()
    socket: str | None = None
    """The path of a Unix socket."""


class HttpRequest(NamedTuple):
    """A request as the code wrote it, whichever library it was written for."""

    method: str
    url: str
    headers: Mapping[str, str]
    """By lower-case name."""
    content: bytes = b""
    follows_redirects: bool = False
    """A client decides that for itself, and keeps the cookies that come on the way."""
    connection: Callable[[], Connection] | None = None
    """Asked only for a live call, since a replay may lack the certificates. By default the environment decides."""
    stored_as: str | None = None
    """The path and query by which the call is known, where those of `url` depend on the machine."""
    relay: Relay | None = None
    repeatable: bool = False
    """It may be sent again, even if the service has acted on it."""
    pulse: Pulse | None = None
    parsed: Any = None
    """The content as JSON, where it has been read already."""

    def json(self) -> Any:
        """Raises ValueError."""
        return json_in(self.content) if self.parsed is None else self.parsed


Send = Callable[[HttpRequest], Awaitable[Response]]


class Call(NamedTuple):
    """An answered request as it is stored, at its place in a case."""

    step: str
    occurrence: int
    request: Request
    response: Response
    branch: str | None = None
    prompt: str | None = None
    identity_hash: str | None = None
    fresh: list[str] | None = None
    cost: float | None = None
    latency_ms: int | None = None

    @classmethod
    def of(cls, event: CallFinished) -> Call:
        request = Request(event.kind, event.name, event.target, event.request, origin=event.origin)
        response = Response(event.status_code, event.response, event.headers)
        extras = event.branch, event.prompt, event.identity_hash, event.fresh, event.cost, event.latency_ms
        return cls(event.step, event.occurrence, request, response, *extras)

    def event(self, case_id: str, repeat: int, position: str, source: Source, **timing: Any) -> CallFinished:
        request, response = self.request, self.response
        response_hash = text_hash(str(response.status), response.body)
        return CallFinished(
            case_id=case_id,
            repeat=repeat,
            step=self.step,
            position=position,
            kind=request.kind,
            name=request.service,
            target=request.target,
            occurrence=self.occurrence,
            branch=self.branch,
            prompt=self.prompt,
            source=source,
            request_hash=request.hash(),
            request=request.body,
            identity_hash=self.identity_hash,
            origin=request.origin,
            fresh=self.fresh,
            status_code=response.status,
            headers=None if response.headers is None else dict(response.headers),
            response_hash=response_hash,
            response=response.body,
            latency_ms=self.latency_ms,
            **(model_fields(request, response, self.cost) or {"outcome_hash": response_hash}),
            **timing,
        )


def model_fields(request: Request, response: Response, cost: float | None = None) -> dict[str, Any] | None:
    """What the log holds of a model's reply beside its body. None for any other."""
    if (protocol := STORED_AS.get((request.kind, request.target))) is None:
        return None
    try:
        answer = response.answer(protocol)
        prompt_tokens, completion_tokens, *details = [
            count if type(count) is int and 0 <= count < 1 << 31 else None for count in answer.usage
        ]
        model = answer.model or reread(request.body).get("model")
        return {
            "outcome_hash": text_hash(dumps(protocol.outcome(response.json(), answer))),
            "model": model and storable(model),
            "answer": _answer_row(answer, *details) if protocol.kind == "chat" else None,
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "cost": response.reported_cost() if cost is None else cost,
        }
    except MALFORMED:
        # A refused or an imported call can hold any body, such as an error page.
        return None


def _answer_row(answer: Answer, cached_tokens: int | None, reasoning_tokens: int | None) -> dict[str, Any]:
    row: dict[str, Any] = {"text": storable(answer.text)}
    if answer.reasoning:
        row["reasoning"] = storable(answer.reasoning)
    if answer.refusal:
        row["refusal"] = storable(answer.refusal)
    if answer.finish_reason:
        row["finish_reason"] = storable(answer.finish_reason)
    if answer.tool_calls:
        row["tool_calls"] = [
            {
                "id": call.id and storable(str(call.id)),
                "name": storable(call.name),
                "arguments": storable(call.arguments),
            }
            for call in answer.tool_calls
        ]
    if answer.alternatives:
        row["alternatives"] = [storable(text) for text in answer.alternatives]
    if cached_tokens is not None:
        row["cached_tokens"] = cached_tokens
    if reasoning_tokens is not None:
        row["reasoning_tokens"] = reasoning_tokens
    return row


class Declared:
    """How a suite names and describes a service. It holds no state, so it can serve many runs."""

    name: str
    reuse: bool = True
    """False keeps `record --reuse` from serving its recorded answers."""
    version: object = None
    """Changes whenever its answers may. Without one, only a model's answers are reused."""
    key: Hashable
    """Declarations with one key are one service."""

    def differs_from(self, other: Any) -> str | None:
        """The argument in which one with the same key says something else."""
        return None


class Endpoint(Declared):
    """A named HTTP service. HARNESS_<NAME>_BASE_URL, _MODEL, _DIALECT and _PROTOCOL override what is given here."""

    def __init__(
        self,
        name: str = DEFAULT,
        *,
        base_url: str | None = None,
        model: str | None = None,
        dialect: str | None = None,
        protocol: str | None = None,
        version: str | None = None,
        reuse: bool = True,
    ) -> None:
        self.name = name
        self.version = version
        self.reuse = reuse
        self.key = ("endpoint", name)
        self.declared = EndpointSettings(base_url=base_url, model=model, dialect=dialect, protocol=protocol)

    def differs_from(self, other: Endpoint) -> str | None:
        ours, theirs = (dict(each.declared, reuse=each.reuse, version=each.version) for each in (self, other))
        return next((name for name in ours if ours[name] != theirs[name]), None)


class Service:
    """Answers one run's calls for one declaration."""

    kind: ClassVar[Kind]
    runs_user_code: ClassVar[bool] = False
    """Then it works on the event loop of whoever asks, to which that code's connections and locks belong."""
    blocks: ClassVar[bool] = False
    """Then it awaits nothing, and works in the thread of whoever asks."""

    def __init__(self, declared: Any, registry: Registry) -> None:
        self.name: str = declared.name
        self.declared = declared
        self.registry = registry

    async def identify(self, attempts: Attempts, recorded: Facts | None) -> Facts:
        """What it is today, or Blocked or Refused. An answer is reused only under the same `version`."""
        return {"version": self.declared.version} if self.declared.version else {}

    def is_reusable(self) -> bool:
        """What a service's answers depend on cannot be seen from here, so it must vouch for them with a version."""
        return bool(self.declared.reuse) and self.declared.version is not None

    def change_since(self, recorded: Facts) -> str | None:
        """What the project now says of it that makes a recording stale. It reaches nothing, so a replay can ask."""
        version, before = self.declared.version, recorded.get("version")
        if isinstance(version, str) and before not in (None, version):
            return f"{self.name!r} was recorded at version {before!r}, and is now at {version!r}."
        return None

    def presume(self, recorded: Facts) -> Facts:
        """What to take it for when it cannot be asked."""
        return recorded

    async def send(self, request: Request, attempts: Attempts) -> Response:
        """Makes the call for real, or raises Blocked or Refused."""
        raise NotImplementedError

    def location(self, request: Request) -> str:
        """The URL of the model that a request is for, on which its price depends. Empty for any other request."""
        return ""

    def stored(self, response: Response) -> Response:
        """The copy of a live response that is logged, and that a replay serves."""
        secrets = self.registry.secrets
        if self.kind != "chat":
            secrets.add_body(response.body, issued=True)
        secrets.add_shapes(response.body)
        body = secrets.mask(response.body)
        return response if body == response.body else Response(response.status, body, response.headers)

    def close(self) -> None:
        pass


class Registry:
    """The services of one run, and what their live calls share."""

    def __init__(self, settings: LiveSettings, secrets: Secrets, project: Mapping[str, Any] = {}) -> None:
        self.project = project
        """The settings in pyproject.toml, whatever flags and variables say."""
        self.settings = settings
        self.secrets = secrets
        self._declared: dict[Hashable, Declared] = {}
        self._services: dict[tuple[type, Hashable], Any] = {}
        self._undeclared: dict[str, Endpoint] = {}
        self._addresses: dict[tuple[str, EndpointSettings], Address] = {}
        self._working: set[asyncio.Task[Any]] = set()

    @cached_property
    def network(self) -> Network:
        # A replay needs no HTTP library, and importing them would take a third of its time.
        from harness.services.http import Network

        return Network(self.settings, self.secrets)

    def endpoint(self, name: str) -> Endpoint:
        """The endpoint that was declared under this name, or else one that only settings describe."""
        known = self._declared.get(("endpoint", name))
        if isinstance(known, Endpoint):
            return known
        if name not in self._undeclared:
            self._undeclared[name] = Endpoint(name)
        return self._undeclared[name]

    def address(self, endpoint: Endpoint) -> Address:
        """Raises Refused if it has none."""
        key = (endpoint.name, endpoint.declared)
        if key not in self._addresses:
            self._addresses[key] = locate(endpoint.name, endpoint.declared, self.settings)
            self.secrets.add_url(self._addresses[key].url())
        return self._addresses[key]

    def service[S: Service](self, kind: type[S], declared: Declared) -> S:
        """Raises Refused for a name that is declared in two ways, since one service would answer for both."""
        first = self._declared.setdefault(declared.key, declared)
        if first is not declared and (argument := declared.differs_from(first)):
            raise Refused(
                f"The {type(declared).__name__} {declared.name!r} is declared twice, with another `{argument}`. "
                "Declare it once, outside the case function, or give each a name of its own."
            )
        key = (kind, declared.key)
        service: S = self._services.get(key) or self._services.setdefault(key, kind(first, self))
        return service

    def start[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that ends with the run, at the latest."""
        return asyncio.create_task(self.until_closed(lambda: work))

    async def until_closed[T](self, work: Callable[[], Awaitable[T]]) -> T:
        """The I/O loop outlives a run, so the run keeps track of its own work there."""
        task = asyncio.current_task()
        assert task is not None
        self._working.add(task)
        try:
            return await work()
        finally:
            self._working.discard(task)

    async def close(self) -> None:
        working = list(self._working)
        for task in working:
            # A second cancellation would break into the clean-up of the first.
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*working, return_exceptions=True)
        for service in self._services.values():
            service.close()
        if "network" in vars(self):
            await self.network.close()


SERVER_MADE = ("id", "Id", "ignature", "encrypted_content")
"""How the names of fields end that hold an id or a signature."""
_MADE_BY_SERVER = re.compile(rf'(?:{"|".join(SERVER_MADE)})":"([^"\\]+)"')
_AFTER_SUCH_A_NAME = re.compile(rf'":"(?:{"|".join(f"(?<={name}...)" for name in SERVER_MADE)})([^"\\]+)"')
"""Finds the same values in a tenth of the time, since it begins with fixed text."""


class ServerIds:
    """The ids and signatures that servers made in a case's answers. They differ in every recording."""

    def __init__(self) -> None:
        self.unread: list[CallFinished] = []
        """A model's answers. They are read only if a live request follows."""
        self._names: dict[str, str] = {}

    def identity_hash(self, request: Request) -> str | None:
        """The request's hash with each id named for the answer that it came in. None if it holds none."""
        while self.unread:
            call = self.unread.pop(0)
            for number, made in enumerate(_AFTER_SUCH_A_NAME.findall(call.response)):
                self._names.setdefault(made, f"{call.outcome_hash}.{number}")
        if not self._names:
            return None
        body = request.body
        if _AFTER_SUCH_A_NAME.search(body):
            body = _MADE_BY_SERVER.sub(lambda found: self._names.get(found[1], found[0]), body)
        target = "/".join(self._names.get(part, part) for part in request.target.split("/"))
        if (target, body) == (request.target, request.body):
            return None
        return text_hash(request.kind, request.service, target, body)

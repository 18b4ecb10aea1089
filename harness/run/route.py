"""Decides, once a run, what each service is and where its answers come from."""

import asyncio
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from harness.errors import Blocked, CaseStopped, Diverged, Refused
from harness.events import AttemptFailed, CallFinished, Facts, ServiceIdentified
from harness.integrations.loop import hand_over
from harness.run.plan import Plan
from harness.services.model import ModelRequest
from harness.services.retry import AttemptError, Attempts
from harness.services.service import SCRIPTED, Call, Request, Response, Service
from harness.storage.cassette import Cassette
from harness.storage.journal import Journal

if TYPE_CHECKING:
    from harness.run.costs import Prices


class Route(NamedTuple):
    service: Service
    facts: Facts | None
    """None if the service could not be asked, and no recording says what it is."""
    recordings: tuple[Cassette, ...]
    """Consulted in order."""
    on_miss: Literal["send", "diverge", "estimate"]
    fallback: Cassette | None = None
    """Answers when the service does not."""
    for_shared_work: tuple[Cassette, ...] = ()
    """Consulted as well in `ctx.shared`, since the cases that `--only` keeps in the cassette rest on that work."""
    unavailable: CaseStopped | None = None
    """Why no call can go out live."""

    @property
    def is_scripted(self) -> bool:
        return SCRIPTED in (self.facts or {}).get("answered_by", "")


class Routes:
    def __init__(self, plan: Plan, journal: Journal) -> None:
        self.facts: dict[str, Facts] = {}
        """What has been logged of each service, model and prompt file."""
        self.known: dict[Service, Route] = {}
        self._plan = plan
        self._journal = journal
        self._identifying: dict[Service, asyncio.Task[Route]] = {}
        self.recorded = plan.cassette.header.services if plan.cassette else {}

    def replays(self, service: str) -> bool:
        """Whether the cassette alone answers for this service."""
        policy = self._plan.policy
        return policy.replay and service not in policy.live

    async def find(self, service: Service) -> Route:
        plan = self._plan
        if plan.forecaster:
            return await self._identify(service)
        if self.replays(service.name):
            assert plan.cassette is not None
            recorded = self.recorded.get(service.name)
            if change := service.change_since(recorded or {}):
                return self._add(Route(service, None, (), "diverge", unavailable=Diverged(change)))
            return self._add(Route(service, recorded, (plan.cassette,), "diverge"))
        if service.runs_user_code:
            return await self._identify(service)
        return await hand_over(functools.partial(self._identify_once, service))

    def note(self, name: str, facts: Facts) -> None:
        """Logs, once, what a service or a prompt file is."""
        if facts and name not in self.facts:
            self.facts[name] = facts
            self.facts[name] = self._journal.append(ServiceIdentified(name=name, data=facts)).data

    def credit(self, route: Route, request: Request, answer: CallFinished) -> None:
        """Names the model that gave an answer. An endpoint's own is named only once it has given one."""
        facts, service = route.facts or {}, route.service.name
        usual, name = facts.get("model"), f"{service}/{answer.model}"
        if usual and (usual == answer.model or usual == getattr(request.outgoing, "fields", {}).get("model")):
            self.note(service, facts)
        elif name not in self.facts and (usual or not route.is_scripted):
            who = f"{answer.model} ({SCRIPTED})" if route.is_scripted else answer.model
            recorded = self.recorded.get(name) if answer.source == "recording" else None
            self.note(name, recorded or {"model": answer.model, "answered_by": who})

    async def send(self, service: Service, request: Request, attempts: Attempts) -> tuple[Response, float | None]:
        """Makes a live call within the budget. With the response comes its cost, where there is a price."""
        plan, asked, url = self._plan, request.outgoing, service.location(request)
        send = functools.partial(service.send, request, attempts)
        if not (url and (plan.live.prices or plan.budget or url.startswith("https:"))):
            return await send(), None
        meter = self.prices.meter(service.name, str(asked.fields.get("model")), url)
        return await (plan.budget.spend(meter, asked, send) if plan.budget else meter.measure(asked.protocol, send))

    def repriced(self, call: Call, asked: Request) -> Call:
        """A recorded answer at the project's price of today, so that a replay shows what an older run cost."""
        if not isinstance(model := asked.outgoing, ModelRequest) or call.response.status != 200:
            return call
        cost = self.prices.own_cost(asked.service, model, call.response)
        return call if cost is None else call._replace(cost=cost)

    @functools.cached_property
    def prices(self) -> Prices:
        from harness.run.costs import Prices

        return Prices(self._plan.live.prices)

    def note_the_rest(self) -> None:
        """Endpoints whose own model gave no answer. A replay still needs to know what they were."""
        for route in list(self.known.values()):
            facts = route.facts or {}
            self.note(route.service.name, {name: facts[name] for name in facts if name != "answered_by"})

    def attempts(self, service: Service, request: Request | None = None, **where: Any) -> Attempts:
        def log_failure(attempts: Attempts, error: AttemptError) -> None:
            failed = AttemptFailed(
                **where,
                kind=service.kind,
                name=service.name,
                request_hash=request.hash() if request else None,
                attempt=attempts.number,
                status_code=error.status,
                message=str(error),
                duration_ms=attempts.elapsed_ms(),
            )
            self._journal.append(failed)
            self._journal.flush()

        return Attempts(log_failure)

    async def _identify_once(self, service: Service) -> Route:
        """On the I/O loop, so that it ends even if the first to ask gives up, or has its own loop blocked."""
        if service not in self._identifying:
            self._identifying[service] = service.registry.start(self._identify(service))
        return await asyncio.shield(self._identifying[service])

    async def _identify(self, service: Service) -> Route:
        plan, policy = self._plan, self._plan.policy
        known = plan.pinned.get(service.name) or self.recorded.get(service.name)
        facts: Facts | None
        try:
            facts, unavailable = await self._facts_of(service, known), None
            self._check_pin(service.name, facts)
        except (Blocked, Refused) as stop:
            can_do_without = (
                policy.reuse or plan.earlier is not None or plan.fork or (policy.fallback and isinstance(stop, Blocked))
            )
            facts, unavailable = service.presume(known) if known and can_do_without else None, stop
        version = (facts or {}).get("version", "")
        earlier = _if(plan.earlier, lambda recorded: _may_be_same(version, recorded.get(service.name, {})))
        reusable = plan.cassette if service.is_reusable() else None
        unchanged = _if(reusable, lambda recorded: _is_same(version, recorded.get(service.name, {})))
        reused = unchanged if policy.reuse else ()
        return self._add(
            Route(
                service,
                facts,
                recordings=earlier + reused,
                on_miss="estimate" if plan.forecaster else "send",
                fallback=plan.cassette if policy.fallback else None,
                for_shared_work=unchanged if plan.keeps_other_cases else (),
                unavailable=unavailable,
            )
        )

    async def _facts_of(self, service: Service, known: Facts | None) -> Facts:
        if not self._plan.forecaster or service.runs_user_code:
            return await service.identify(self.attempts(service), known)
        # A forecast asks no server and runs no tool, so it takes each to be as it was, but for what the project says.
        version = service.declared.version
        return service.presume(known or {}) | ({"version": version} if isinstance(version, str) else {})

    def _add(self, route: Route) -> Route:
        name, facts = route.service.name, route.facts or {}
        if "model" not in facts:
            self.note(name, facts)
        first = self.facts.get(name, {})
        if first.get("version") and facts.get("version", "") not in (first["version"], ""):
            # Two functions or programs go by this name, and the cassette cannot say which gave an answer.
            self.facts[name] = first | {"version": None}
        return self.known.setdefault(route.service, route)

    def _check_pin(self, name: str, facts: Facts) -> None:
        """One cassette never mixes two models' answers."""
        pinned = self._plan.pinned.get(name, {})
        for fact in ("model", "dialect"):
            before = pinned.get(fact)
            if before is not None and facts.get(fact, before) != before:
                raise Refused(
                    f"The rest of this run was recorded with the {fact} {before!r}, but the endpoint {name!r} now has "
                    f"{facts[fact]!r}. Use the same {fact}, or record the whole suite afresh."
                )


def _if(recording: Cassette | None, serves: Callable[[dict[str, Facts]], bool]) -> tuple[Cassette, ...]:
    return (recording,) if recording is not None and serves(recording.header.services) else ()


def _is_same(version: object, recorded: Facts) -> bool:
    """An answer is reused only where the version proves that nothing has changed."""
    return version is not None and version == recorded.get("version", "")


def _may_be_same(version: object, recorded: Facts) -> bool:
    """A resumed run keeps an answer unless a change shows."""
    before = recorded.get("version")
    # Several functions may share a name, so each call says which source answered it.
    by_source = all(str(each).startswith("source:") for each in (version, before))
    return not version or not before or by_source or version == before

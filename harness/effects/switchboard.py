"""Decides, for a whole run, what each service is and whether its answers come live or from a recording."""

import asyncio
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar, cast

from harness.cassette.format import CaseKey
from harness.cassette.reader import DAMAGE, Cassette
from harness.effects import place
from harness.effects.fingerprint import PARTIAL
from harness.effects.service import Service
from harness.errors import Blocked, CaseStopped, Refused
from harness.events import AttemptFailed, Event, Facts, Policy, ServiceIdentified
from harness.live.attempts import Attempts
from harness.live.world import World
from harness.log.journal import Journal, event_json
from harness.matching.recorded import RecordedCase

E = TypeVar("E", bound=Event)


class Route(NamedTuple):
    """How one service is answered in this run."""

    facts: Facts | None
    replay: bool = False
    """The cassette alone answers."""
    unchanged: bool = False
    """It is the version that the cassette recorded."""
    reuse: bool = False
    resume: bool = False
    """The earlier part of a resumed run answers first."""
    unavailable: CaseStopped | None = None
    """Why no call can go out live."""


class Switchboard:
    def __init__(
        self,
        *,
        policy: Policy,
        seed: int,
        world: World,
        journal: Journal,
        cassette: Cassette | None,
        earlier: Cassette | None,
        pinned: dict[str, Facts],
        keeps_other_cases: bool,
    ) -> None:
        self.policy = policy
        self.seed = seed
        self.world = world
        self.journal = journal
        self.cassette = cassette
        self.earlier = earlier
        self.keeps_other_cases = keeps_other_cases
        """Shared work is then reused, since the cases that the cassette keeps rest on it."""
        self.services: dict[str, Facts] = {}
        self.routes: dict[Hashable, Route] = {}
        self.refused = False
        """Set by a bad key or request; nothing more is sent."""
        self.fell_back = False
        self._pinned = pinned
        self._asking: dict[Hashable, asyncio.Lock] = {}

    def emit(self, event: E) -> E:
        """Every event passes here, and is returned as it was logged: without secrets."""
        line = event_json(event)
        if self.world.secrets.appear_in(line.decode()):
            event = cast(E, event.model_validate(self.world.secrets.remove_within(event.model_dump())))
            line = event_json(event)
        self.journal.append_json(line)
        return event

    def note(self, name: str, facts: Facts) -> None:
        """Logs, once, what a service or a prompt file is."""
        if facts and name not in self.services:
            self.services[name] = self.emit(ServiceIdentified(name=name, data=facts)).data

    def recorded_case(self, cassette: Cassette | None, key: CaseKey) -> RecordedCase | None:
        if cassette is None or (found := cassette.case(key)) is None:
            return None
        try:
            return RecordedCase(*found)
        except DAMAGE as error:
            raise cassette.damaged(key, error) from error

    def attempts(self, service: Service, request_hash: Callable[[], str | None], **where: object) -> Attempts:
        def log_failure(attempts: Attempts, status: int | None, message: str) -> None:
            timing = {"attempt": attempts.number, "duration_ms": attempts.elapsed_ms()}
            what = {"kind": service.kind, "name": service.name, "request_hash": request_hash()}
            self.emit(
                AttemptFailed.model_validate({**where, **what, **timing, "status_code": status, "message": message})
            )
            self.journal.flush()

        return Attempts(log_failure)

    async def route(self, service: Service) -> Route:
        async with self._asking.setdefault(service.key, asyncio.Lock()):
            if service.key not in self.routes:
                outside = place.branch.set(None)
                try:
                    route = self.routes[service.key] = await self._choose(service)
                finally:
                    place.branch.reset(outside)
                self.note(service.name, route.facts or {})
                first = self.services.get(service.name, {})
                if first.get("version") and (route.facts or first).get("version", "") not in (first["version"], ""):
                    # Two functions or programs go by this name, and the cassette cannot say which gave an answer.
                    self.services[service.name] = first | {"version": None}
        return self.routes[service.key]

    async def _choose(self, service: Service) -> Route:
        name, policy = service.name, self.policy
        recorded = self.cassette.header.services.get(name) if self.cassette else None
        earlier = self.earlier.header.services.get(name) if self.earlier else None
        if policy.replay and name not in policy.live:
            return Route(recorded, replay=True)
        known = self._pinned.get(name) or recorded
        unavailable = None
        try:
            facts: Facts | None = await service.identify(self.world, self.attempts(service, lambda: None), known)
            self._check_pin(name, facts or {})
        except (Blocked, Refused) as stop:
            unavailable = stop
            can_do_without = policy.reuse or self.earlier is not None or (policy.fallback and isinstance(stop, Blocked))
            facts = service.presume(self.world, known) if known and can_do_without else None
        version = (facts or {}).get("version", "")
        is_proof = version is not None and not str(version).startswith(PARTIAL)
        unchanged = is_proof and version == (recorded or {}).get("version", "")
        before = (earlier or {}).get("version")
        return Route(
            facts,
            unchanged=unchanged,
            reuse=policy.reuse and service.reuse and unchanged,
            resume=self.earlier is not None and (not version or not before or version == before),
            unavailable=unavailable,
        )

    def _check_pin(self, name: str, facts: Facts) -> None:
        """One cassette never mixes two models' answers."""
        for fact in ("model", "dialect"):
            before = self._pinned.get(name, {}).get(fact)
            if before is not None and facts.get(fact, before) != before:
                raise Refused(
                    f"The rest of this run was recorded with the {fact} {before!r}, but the endpoint {name!r} now has "
                    f"{facts[fact]!r}. Use the same {fact}, or record the whole suite afresh."
                )

"""Finds a request among a case's recorded calls."""

import functools
import re
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from harness.run.renaming import SEED, Pair, Renaming, Splitter, Value, outline, text_of, uuids_in, values_in
from harness.services.secrets import CREDENTIAL_FIELD, MASK, Secrets
from harness.services.service import Call, Request
from harness.services.web import cookies_set
from harness.storage.cassette import StoredCase

_Identity = tuple[str, str, str, str]
_Key = tuple[str, _Identity, int]
"""A step, a request's identity and its occurrence."""
_Outlines = dict[tuple[str | None, ...], deque[tuple[_Key, list[Value]]]]
_QUOTED_MASK = re.compile(r"%5Bredacted(%3A(%23)?\w+)*%5D")
_CREDENTIAL_VALUE = re.compile(rf'("(?:{CREDENTIAL_FIELD.pattern})": ?)"[^"\\]*"', re.IGNORECASE)
_BALANCERS_COOKIES = ("__cf", "_cf", "AWSALB", "ARRAffinity")


class Asked(NamedTuple):
    """A request at its place in a case."""

    step: str
    branch: str
    occurrence: int
    request: Request
    at: Callable[[int], Request]
    """The request as it would be at another occurrence, which has another seed."""
    fresh: list[str] | None = None
    """None if it holds nothing that could be renamed."""


class RecordedCase:
    """What a recording holds for one case, indexed by identity."""

    def __init__(self, case: StoredCase, secrets: Secrets) -> None:
        self.status, self.digest, self.calls, self._read_findings = case
        self.unused: dict[_Key, Call] = {}
        self._secrets = secrets
        self._outlines: _Outlines | None = None
        self._occurrences_by_branch: dict[tuple[str, str], deque[Call]] = {}
        self._stands_for: dict[str | None, str | None] = {}
        self._is_plain, self._has_twins = True, False
        contested = set()
        for call in self.calls:
            self.unused[call.step, call.request.identity(), call.occurrence] = call
            if call.fresh:
                self._is_plain = False
            if call.occurrence:
                self._has_twins = True
            if call.branch:
                contested.add(call.step)
        for call in self.calls if contested else ():
            if call.step in contested:
                self._occurrences_by_branch.setdefault((call.step, call.branch or ""), deque()).append(call)

    def take(self, step: str, request: Request, occurrence: int) -> Call | None:
        key = self._find((step, request.identity(), occurrence))
        return self.unused.pop(key) if key else None

    def holds_plainly(self, step: str, request: Request) -> bool:
        """To the letter, and in a case in which nothing can be renamed."""
        return self._is_plain and (step, request.identity(), 0) in self.unused

    def take_renamed(self, asked: Asked, renaming: Renaming) -> Call | None:
        """As `take`, for a request with values that may be renamed. It prefers the call that the same task made."""
        request = asked.request
        exact = self._find((asked.step, request.identity(), asked.occurrence))
        if exact and renaming.adopt(self._unchanged(exact, renaming), (), set()):
            return self.unused.pop(exact)
        pieces = renaming.splitter.split(self._comparable(request, restore=False))
        alike = (asked.step, request.kind, request.service, outline(pieces))
        outlines = self._by_outline(renaming)
        for candidates in (outlines.get((*alike, asked.branch)), outlines.get((*alike, None))):
            while candidates and candidates[0][0] not in self.unused:
                candidates.popleft()
            for key, values in candidates or ():
                call = self.unused.get(key)
                if call is None or not self._is_from_the_same_place(call, asked):
                    continue
                if renaming.adopt(list(zip(values, values_in(pieces), strict=True)), call.fresh or (), self._uuids):
                    return self.unused.pop(key)
        return None

    def number_of(self, call: Call) -> int:
        """As `harness show` numbers it."""
        return next(number for number, each in enumerate(self.calls, 1) if each is call)

    @functools.cached_property
    def texts_found(self) -> dict[tuple[str | None, str], list[str]]:
        """What its verdicts and artifacts held, by their name and the field."""
        texts: dict[tuple[str | None, str], list[str]] = {}
        for finding in self._read_findings():
            for field, text in finding.items():
                texts.setdefault((finding.get("name"), field), []).append(text)
        return texts

    def _unchanged(self, key: _Key, renaming: Renaming) -> list[Pair]:
        """An id that stands for itself can stand for no other."""
        call = self.unused[key]
        if not (renaming.patterns or call.fresh):
            return []
        pieces = renaming.splitter.split(text_of(call.request.target, call.request.body))
        return [(value, value) for value in values_in(pieces) if value.kind != "time"]

    def _by_outline(self, renaming: Renaming) -> _Outlines:
        """Each call with its values: under its branch, and under None."""
        if self._outlines is None:
            self._outlines, splitter = {}, Splitter(renaming.patterns)
            for call in self.calls:
                request = call.request
                pieces = splitter.split(self._comparable(request, restore=True))
                alike = (call.step, request.kind, request.service, outline(pieces))
                entry = (call.step, request.identity(), call.occurrence), values_in(pieces)
                for branch in (call.branch or "", None):
                    self._outlines.setdefault((*alike, branch), deque()).append(entry)
        return self._outlines

    def _comparable(self, request: Request, *, restore: bool) -> str:
        _, (_, _, target, body), _ = self._with_unnamed_masks(("", request.identity(), 0), restore=restore)
        return text_of(target, body)

    def _is_from_the_same_place(self, call: Call, asked: Asked) -> bool:
        """Two requests that are alike in one run may differ by a second in the next, and so have other occurrences."""
        origin = asked.request.origin
        if call.request.origin not in (None, origin) and origin in self._origins:
            return False
        return SEED.findall(call.request.body) == SEED.findall(asked.at(call.occurrence).body)

    @functools.cached_property
    def _origins(self) -> set[str | None]:
        return {call.request.origin for call in self.calls}

    @functools.cached_property
    def _uuids(self) -> set[str]:
        return set().union(*(uuids_in(text) for call in self.calls for text in (call.request.body, call.response.body)))

    def occurrence_of(self, step: str, branch: str, request_at: Callable[[int], Request]) -> int | None:
        """Which of several identical requests this one was when recorded, so that they never swap answers."""
        if self._has_twins and (by_origin := self._twins.get((step, request_at(0).identity()))):
            return self._occurrence_at_origin(by_origin, request_at(0).origin, branch)
        pending = self._occurrences_by_branch.get((step, branch))
        # A task's calls are recorded in the order in which it makes them.
        while pending and (self._is_told_by_origin(pending[0]) or not self._is_unused(pending[0])):
            pending.popleft()
        if pending and self._find((step, request_at(pending[0].occurrence).identity(), pending[0].occurrence)):
            return pending.popleft().occurrence
        return None

    def gives_a_credential(self, call: Call) -> bool:
        """Whether it is a login. Its token or cookie is stored masked, and so would not let a live call in."""
        return call.request.kind != "chat" and (MASK in call.response.body or id(call) in self._first_with_a_cookie)

    @functools.cached_property
    def _first_with_a_cookie(self) -> set[int]:
        first: dict[str, int] = {}
        for call in self.calls:
            for cookie in cookies_set(call.response.headers or {}):
                if not cookie.startswith(_BALANCERS_COOKIES):
                    first.setdefault(cookie.partition("=")[0], id(call))
        return set(first.values())

    @functools.cached_property
    def _twins(self) -> dict[tuple[str, _Identity], dict[str | None, list[Call]]]:
        """Identical requests that went to several hosts, or to several functions of one name."""
        twins: dict[tuple[str, _Identity], dict[str | None, list[Call]]] = {}
        for call in self.calls:
            twins.setdefault((call.step, call.request.identity()), {}).setdefault(call.request.origin, []).append(call)
        return {asked: by_origin for asked, by_origin in twins.items() if len(by_origin) > 1}

    def _is_unused(self, call: Call) -> bool:
        return (call.step, call.request.identity(), call.occurrence) in self.unused

    def _is_told_by_origin(self, call: Call) -> bool:
        return self._has_twins and (call.step, call.request.identity()) in self._twins

    def _occurrence_at_origin(self, by_origin: dict[str | None, list[Call]], origin: str | None, branch: str) -> int:
        """A host that has moved stands for the first recorded one that no other has claimed."""
        if origin not in self._stands_for:
            unclaimed = [recorded for recorded in by_origin if recorded not in self._stands_for.values()]
            self._stands_for[origin] = origin if origin in by_origin or not unclaimed else unclaimed[0]
        claimants = [each for each, recorded in self._stands_for.items() if recorded == self._stands_for[origin]]
        pending = by_origin.get(self._stands_for[origin]) if claimants[0] == origin else None
        if not pending:
            return len(self.calls)  # No recorded call has it.
        call = next((call for call in pending if (call.branch or "") == branch), pending[0])
        pending[:] = [other for other in pending if other is not call]
        return call.occurrence

    @functools.cached_property
    def targets(self) -> set[tuple[str, str]]:
        """The kind and target of each of its calls."""
        return {(call.request.kind, call.request.target) for call in self.calls}

    def _find(self, key: _Key) -> _Key | None:
        """A secret's mask depends on which variables are set, and that is no change to the request."""
        if key in self.unused:
            return key
        found = self._by_unnamed_masks.get(self._with_unnamed_masks(key, restore=False))
        return found if found in self.unused else None

    @functools.cached_property
    def _by_unnamed_masks(self) -> dict[_Key, _Key]:
        return {self._with_unnamed_masks(key, restore=True): key for key in list(self.unused)}

    def _with_unnamed_masks(self, key: _Key, *, restore: bool) -> _Key:
        step, (kind, service, *texts), occurrence = key
        if restore:
            texts = [self._secrets.restore(text) for text in texts]
        target, body = (_QUOTED_MASK.sub(MASK, self._secrets.remove(text)) for text in texts)
        return step, (kind, service, target, _CREDENTIAL_VALUE.sub(rf'\1"{MASK}"', body)), occurrence

    @functools.cached_property
    def _failures(self) -> list[dict[str, Any]]:
        return [finding for finding in self._read_findings() if finding["type"] == "CallFailed"]

    def stop(self, step: str) -> dict[str, Any] | None:
        """The outage or refusal that ended the case when it was recorded, preferring one at this step."""
        stops = [failure for failure in self._failures if failure["status"] in ("blocked", "error")]
        return min(stops, key=lambda stop: stop.get("step", "") != step, default=None)

    def cancellation(self, step: str, hashes: dict[str, str]) -> float | None:
        """How many milliseconds the case waited, if it gave up on this call, as a timeout or a task group does."""
        for failure in self._failures:
            is_same = any(failure.get(name) == hashes[name] for name in hashes)
            if (failure["status"], failure.get("step", "")) == ("cancelled", step) and is_same:
                return float(failure["duration_ms"])
        return None

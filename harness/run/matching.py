"""Finds a request among a case's recorded calls, and says how one that is not there differs from the nearest."""

import functools
import json
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from harness.encoding import as_text
from harness.services.secrets import CREDENTIAL_FIELD, MASK, Secrets
from harness.services.service import Call, Request
from harness.services.web import cookies_set
from harness.storage.cassette import DAMAGE, Cassette
from harness.storage.format import CaseKey

_Identity = tuple[str, str, str, str]
_Key = tuple[str, _Identity, int]
"""A step, a request's identity and its occurrence."""
_QUOTED_MASK = re.compile(r"%5Bredacted(%3A(%23)?\w+)*%5D")
_CREDENTIAL_VALUE = re.compile(rf'("(?:{CREDENTIAL_FIELD.pattern})": ?)"[^"\\]*"', re.IGNORECASE)
_BALANCERS_COOKIES = ("__cf", "_cf", "AWSALB", "ARRAffinity")


class RecordedCase:
    """What a recording holds for one case, indexed by identity."""

    def __init__(self, case: dict[str, Any], calls: list[Call], secrets: Secrets) -> None:
        self.status: str = case["status"]
        self.digest: str = case["digest"]
        self.unused = {(call.step, call.request.identity(), call.occurrence): call for call in calls}
        self._calls = calls
        self._secrets = secrets
        self._failures = [finding for finding in case["findings"] if finding["type"] == "CallFailed"]
        self._occurrences_by_branch: dict[tuple[str, str], deque[Call]] = {}
        self._has_twins = len(calls) > 1 and any(call.occurrence for call in calls)
        self._stands_for: dict[str | None, str | None] = {}
        contested = {call.step for call in calls if call.branch}
        for call in calls if contested else ():
            if call.step in contested:
                self._occurrences_by_branch.setdefault((call.step, call.branch or ""), deque()).append(call)

    @classmethod
    def read(cls, recording: Cassette, key: CaseKey, secrets: Secrets) -> "RecordedCase | None":
        if (found := recording.case(key)) is None:
            return None
        try:
            return cls(*found, secrets)
        except DAMAGE as error:
            raise recording.damaged(key, error) from error

    def take(self, step: str, request: Request, occurrence: int) -> Call | None:
        key = self._find((step, request.identity(), occurrence))
        return self.unused.pop(key) if key else None

    def occurrence_of(self, step: str, branch: str, request_at: Callable[[int], Request]) -> int | None:
        """Which of several identical requests this one was when recorded, so that they never swap answers."""
        if self._has_twins and (by_origin := self._twins.get((step, request_at(0).identity()))):
            return self._occurrence_at_origin(by_origin, request_at(0).origin, branch)
        pending = self._occurrences_by_branch.get((step, branch))
        # A task's calls are recorded in the order in which it makes them.
        while pending and self._is_told_by_origin(pending[0]):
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
        for call in self._calls:
            for cookie in cookies_set(call.response.headers or {}):
                if not cookie.startswith(_BALANCERS_COOKIES):
                    first.setdefault(cookie.partition("=")[0], id(call))
        return set(first.values())

    @functools.cached_property
    def _twins(self) -> dict[tuple[str, _Identity], dict[str | None, list[Call]]]:
        """Identical requests that went to several hosts, or to several functions of one name."""
        twins: dict[tuple[str, _Identity], dict[str | None, list[Call]]] = {}
        for call in self._calls:
            twins.setdefault((call.step, call.request.identity()), {}).setdefault(call.request.origin, []).append(call)
        return {asked: by_origin for asked, by_origin in twins.items() if len(by_origin) > 1}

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
            return len(self._calls)  # No recorded call has it.
        call = next((call for call in pending if (call.branch or "") == branch), pending[0])
        pending[:] = [other for other in pending if other is not call]
        return call.occurrence

    @functools.cached_property
    def targets(self) -> set[tuple[str, str]]:
        """The kind and target of each of its calls."""
        return {(call.request.kind, call.request.target) for call in self._calls}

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

    def stop(self, step: str) -> dict[str, Any] | None:
        """The outage or refusal that ended the case when it was recorded, preferring one at this step."""
        stops = [failure for failure in self._failures if failure["status"] in ("blocked", "error")]
        return min(stops, key=lambda stop: stop.get("step", "") != step, default=None)

    def cancellation(self, step: str, request: Request) -> float | None:
        """How many milliseconds the case waited, if it gave up on this call, as a timeout or a task group does."""
        wanted = ("cancelled", step, request.hash())
        found = (f for f in self._failures if (f["status"], f.get("step", ""), f.get("request_hash")) == wanted)
        return next((float(failure["duration_ms"]) for failure in found), None)


_CONTEXT = 40
_EXCERPT = 160
_CANDIDATES = 200
_ABSENT = "(absent)"


class Difference(NamedTuple):
    field: str
    before: str
    after: str

    def size(self) -> int:
        start, end = self._shared()
        return len(self.before) + len(self.after) - 2 * (start + end)

    def excerpts(self) -> tuple[str, str]:
        """Each side around the change, on one line."""
        start, end = self._shared()
        return _excerpt(self.before, start, end), _excerpt(self.after, start, end)

    def _shared(self) -> tuple[int, int]:
        start = _common_start(self.before, self.after)
        return start, _common_start(self.before[start:][::-1], self.after[start:][::-1])


def differences(before: str, after: str) -> list[Difference]:
    """The fields in which two bodies differ, in their order."""
    try:
        found = list(_walk("", json.loads(before), json.loads(after)))
    except (ValueError, RecursionError):
        found = []
    return found or ([Difference("body", before, after)] if before != after else [])


def explain_miss(step: str, request: Request, unused: Iterable[Call]) -> str:
    calls = list(unused)
    if moved := next((call for call in calls if call.request.identity() == request.identity()), None):
        if moved.step == step and moved.request.origin not in (None, request.origin):
            return f"The same request was recorded for another {'function' if request.kind == 'call' else 'host'}."
        return f"The same request was recorded at step {moved.step or '(none)'}, occurrence {moved.occurrence + 1}."
    alike = [call for call in calls if (call.request.kind, call.request.service) == (request.kind, request.service)]
    alike = [call for call in alike if call.step == step] or alike
    if not alike:
        return f"The recording has no further {request.kind} call to {request.service} in this case."
    compared = [(_request_differences(call.request, request), call) for call in islice(alike, _CANDIDATES)]
    found, nearest = min(compared, key=lambda pair: sum(difference.size() for difference in pair[0]))
    where = "" if nearest.step == step else f", at step {nearest.step or '(none)'},"
    lines = [f"The nearest{where} differs at {', '.join(difference.field for difference in found[:5])}:"]
    for difference in found[:2]:
        before, after = difference.excerpts()
        lines += [f"  - {before}", f"  + {after}"]
    return "\n".join(lines)


def _common_start(one: str, other: str) -> int:
    # By halving, since a loop over the characters of a long prompt is what a large miss would spend its time on.
    return bisect_left(range(1, min(len(one), len(other)) + 1), True, key=lambda size: one[:size] != other[:size])


def _request_differences(before: Request, after: Request) -> list[Difference]:
    target = [Difference("path", before.target, after.target)] if before.target != after.target else []
    return target + differences(before.body, after.body)


def _walk(field: str, before: Any, after: Any) -> Iterator[Difference]:
    if isinstance(before, dict) and isinstance(after, dict):
        if before.keys() == after.keys() and list(before) != list(after):
            yield Difference(f"{field or 'body'} (order of keys)", ", ".join(before), ", ".join(after))
        for key in before | after:
            yield from _walk(f"{field}.{key}" if field else key, before.get(key, _ABSENT), after.get(key, _ABSENT))
    elif isinstance(before, list) and isinstance(after, list):
        for index in range(max(len(before), len(after))):
            left, right = (side[index] if index < len(side) else _ABSENT for side in (before, after))
            yield from _walk(f"{field}[{index}]", left, right)
    elif type(before) is not type(after) and _ABSENT not in (before, after):
        yield Difference(field or "body", json.dumps(before), json.dumps(after))
    elif as_text(before) != as_text(after):
        yield Difference(field or "body", as_text(before), as_text(after))


def _excerpt(text: str, shared_start: int, shared_end: int) -> str:
    start = max(0, shared_start - _CONTEXT)
    end = min(len(text) - shared_end + _CONTEXT, start + _EXCERPT)
    shown = text[start:end].replace("\n", "\\n").replace("\t", "\\t").replace("\r", "\\r")
    return f"{'...' if start else ''}{shown}{'...' if end < len(text) else ''}"

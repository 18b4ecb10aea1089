"""What a recording holds for one case, indexed by identity."""

from collections.abc import Callable
from typing import Any

from harness.calls import Call, Request


class RecordedCase:
    def __init__(self, case: dict[str, Any], calls: list[Call]) -> None:
        self.status: str = case["status"]
        self.digest: str = case["digest"]
        self.unused = {(call.step, call.request, call.occurrence): call for call in calls}
        self._failures = [finding for finding in case["findings"] if finding["type"] == "CallFailed"]
        self._occurrences_by_branch: dict[tuple[str, str], list[int]] = {}
        contested = {call.step for call in calls if call.branch}
        for call in calls:
            if call.step in contested:
                self._occurrences_by_branch.setdefault((call.step, call.branch or ""), []).append(call.occurrence)

    def take(self, step: str, request: Request, occurrence: int) -> Call | None:
        return self.unused.pop((step, request, occurrence), None)

    def occurrence_of(self, step: str, branch: str, request_at: Callable[[int], Request]) -> int | None:
        """Which of several identical requests this task made when recorded, so that they never swap answers."""
        pending = self._occurrences_by_branch.get((step, branch))
        # A task's calls are recorded in the order in which it makes them.
        if pending and (step, request_at(pending[0]), pending[0]) in self.unused:
            return pending.pop(0)
        return None

    def stop(self, step: str) -> dict[str, Any] | None:
        """The outage or refusal that ended the case when it was recorded, preferring one at this step."""
        stops = [failure for failure in self._failures if failure["status"] in ("blocked", "error")]
        return min(stops, key=lambda stop: stop.get("step", "") != step, default=None)

    def cancellation(self, step: str, request: Request) -> dict[str, Any] | None:
        """Set if the case itself gave up on this call, as a timeout or a task group does."""
        wanted = ("cancelled", step, request.hash())
        found = (f for f in self._failures if (f["status"], f.get("step", ""), f.get("request_hash")) == wanted)
        return next(found, None)

"""The five outcomes of a case or a run, and their exit codes."""

from collections.abc import Iterable
from typing import Literal

Status = Literal["passed", "failed", "error", "blocked", "diverged"]
RunStatus = Status | Literal["interrupted"]
VerdictStatus = Status | Literal["unreached", "not_applicable"]

STATUSES: tuple[Status, ...] = ("passed", "failed", "error", "blocked", "diverged")
COMPLETE = ("passed", "failed")
"""The statuses of a case or a run that came to its verdicts."""
EXIT_CODES: dict[RunStatus, int] = {
    "passed": 0,
    "failed": 1,
    "error": 2,
    "blocked": 3,
    "diverged": 4,
    "interrupted": 130,
}

_SEVERITY: tuple[Status, ...] = ("passed", "failed", "blocked", "diverged", "error")


def worst(statuses: Iterable[Status]) -> Status:
    """The status that wins where several apply."""
    return max(statuses, key=_SEVERITY.index, default="passed")

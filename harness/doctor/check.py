"""What one check came to."""

from typing import Literal, NamedTuple

from harness.errors import CaseStopped, HarnessError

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

"""Everything that can go wrong, named for what happened.

Exception
    HarnessError        wrong usage, settings or input; the command prints it and exits 2
        InputError      a file that a user brought
        CassetteError   a missing, damaged or newer cassette
        LogError        a log that cannot be read or written
    Rejected            an output was not good enough; uncaught, the case fails
        InvalidReply    a reply broke its constraint
        Exhausted       every regeneration was rejected
    FunctionFailed      a function run by `ctx.call` raised
BaseException
    CaseStopped         a call got no answer; `except Exception` cannot hide it
        Blocked         the service did not answer
            OverBudget  the call could have passed the cap on spending
        Diverged        the recording does not hold the call
            NotRecorded it holds nothing of the case
        Refused         the key, request or set-up is wrong
"""

from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from harness.events import Status


class HarnessError(Exception):
    """Its message says what happened, where, and what to do next."""


class InputError(HarnessError):
    pass


class CassetteError(HarnessError):
    pass


class LogError(HarnessError):
    pass


class Rejected(Exception):
    """Raised inside `ctx.regenerate` to ask for another attempt, which receives this exception."""

    def __init__(self, reason: str, *, output: str = "", by: str = "check") -> None:
        super().__init__(reason)
        self.reason = reason
        self.output = output
        """What was rejected, for the next prompt."""
        self.by = by
        """Which check rejected it."""


class InvalidReply(Rejected):
    """`by` is one of truncated, repetition, empty, refusal, thinking, tool, choice, json and schema."""


class Exhausted(Rejected):
    def __init__(self, rejections: list[Rejected]) -> None:
        last, count = rejections[-1], len(rejections)
        times = "1 time" if count == 1 else f"{count} times"
        reason = f"Rejected {times}, last by {last.by}: {last.reason}"
        if count > 1 and last.output and all(other.output == last.output for other in rejections):
            reason += " (The outputs were identical: the server may be ignoring the seed.)"
        super().__init__(reason, output=last.output, by=last.by)
        self.rejections = rejections


class FunctionFailed(Exception):
    """The same live and in a replay, so it carries the original exception as text."""

    def __init__(self, error_type: str, message: str) -> None:
        super().__init__(f"{error_type}: {message}")
        self.error_type = error_type
        self.message = message


class CaseStopped(BaseException):
    status: ClassVar[Status]


class Blocked(CaseStopped):
    status = "blocked"


class OverBudget(Blocked):
    pass


class Diverged(CaseStopped):
    status = "diverged"


class NotRecorded(Diverged):
    pass


class Refused(CaseStopped):
    status = "error"

    def __init__(self, message: str, *, stops_run: bool = True) -> None:
        super().__init__(message)
        self.stops_run = stops_run
        """Whether other calls would meet the same fault, as with a wrong key, so that nothing more should be sent."""


STOPS: dict[Status, type[CaseStopped]] = {stop.status: stop for stop in (Blocked, Diverged, Refused)}

"""What a case and a run came to."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.events import (
    EXIT_CODES,
    STATUSES,
    CallFinished,
    CaseEvent,
    CaseFinished,
    Facts,
    Mode,
    Recipe,
    RunStatus,
    Status,
    VerdictRecorded,
)
from harness.judging import DECIDED_BY, self_graders
from harness.run.mismatch import invisible_difference, near_their_difference

_EXAMPLES = 5
_BRIEF, _FULL = 120, 2000
"""How many characters of a value are shown."""


class CaseResult(NamedTuple):
    finished: CaseFinished
    events: list[CaseEvent]

    def failed_verdicts(self) -> list[VerdictRecorded]:
        return [e for e in self.events if isinstance(e, VerdictRecorded) and e.status in ("failed", "unreached")]

    def reason(self) -> str:
        """Why the case did not pass, in a line or a few."""
        failed = self.failed_verdicts()
        if self.finished.message or not failed:
            return self.finished.message or ""
        first = failed[0]
        why = f". {' '.join(first.message.split()):.{2 * _BRIEF}}" if first.message else ""
        others = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
        return _mismatch(first, _BRIEF) + why + others

    def details(self) -> str:
        """As `reason`, with every verdict that failed."""
        lines = [self.finished.message] if self.finished.message else []
        for verdict in self.failed_verdicts():
            lines += [_mismatch(verdict, _FULL), *([f"  {verdict.message[:_FULL]}"] if verdict.message else [])]
        return "\n".join(lines)


def _mismatch(verdict: VerdictRecorded, longest: int) -> str:
    cell = " ".join([verdict.name, *(verdict.dimensions or {}).values()])
    expected, actual = near_their_difference(verdict.expected or "", verdict.actual or "", longest)
    got = "was never reached" if verdict.actual is None else f"got {actual[:longest]!r}"
    shown = f"{cell}: expected {expected[:longest]!r}, {got}"
    return f"{shown}. {unseen}" if (unseen := invisible_difference(verdict.expected, verdict.actual)) else shown


def who_answered(services: Mapping[str, Facts]) -> list[str]:
    return sorted({who for facts in services.values() if (who := facts.get("answered_by"))})


@dataclass
class Problem:
    """Cases that did not pass, for one reason."""

    status: Status
    reason: str
    first_case: str
    cases: int = 1


@dataclass
class Spending:
    """On the answers of models, in US dollars."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    known: float = 0
    unpriced: set[str] = field(default_factory=set)
    """The models that have no price."""

    @property
    def cost(self) -> float | None:
        return None if self.unpriced else self.known

    def count(self, call: CallFinished) -> None:
        self.calls += 1
        self.prompt_tokens += call.prompt_tokens or 0
        self.completion_tokens += call.completion_tokens or 0
        if call.cost is None:
            self.unpriced.add(call.model or call.name)
        else:
            self.known += call.cost

    def add(self, other: Spending) -> None:
        self.calls += other.calls
        self.prompt_tokens += other.prompt_tokens
        self.completion_tokens += other.completion_tokens
        self.known += other.known
        self.unpriced |= other.unpriced


@dataclass
class RunResult:
    run_id: str
    mode: Mode
    recipe: Recipe
    store: Path
    cassette: Path
    total: int
    """How many cases the run set out to run, counting repeats."""
    suite_size: int | None = None
    """How many cases the suite has, taken or not."""
    status: RunStatus = "interrupted"
    digest: str | None = None
    recorded_digest: str | None = None
    """In a replay, the digest of the same cases in the cassette."""
    counts: dict[Status, int] = field(default_factory=lambda: dict.fromkeys(STATUSES, 0))
    verdicts: Counter[str] = field(default_factory=Counter)
    calls: Counter[str] = field(default_factory=Counter)
    """By source: live, recording or override."""
    paid: Spending = field(default_factory=Spending)
    """The live calls."""
    saved: Spending = field(default_factory=Spending)
    """The calls that a recording answered."""
    renamed: Counter[str] = field(default_factory=Counter)
    """How many recorded values had another in their place, by kind: time, uuid or volatile."""
    self_graded: Counter[str] = field(default_factory=Counter)
    """In how many cases each model judged its own answers."""
    answered_by: list[str] = field(default_factory=list)
    cassette_written: bool = False
    logged: bool = True
    """False while the run's events wait in its journal, because the log could not be written."""
    problems: dict[Status, dict[str, Problem]] = field(default_factory=dict)
    """The first few reasons for each status."""
    notes: list[str] = field(default_factory=list)
    unwatched: set[str] = field(default_factory=set)
    """The lines at which a replay started a process, whose connections no guard can see."""

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]

    @property
    def reproduced(self) -> bool:
        return self.digest is not None and self.digest == self.recorded_digest

    def count_calls(self, events: list[CaseEvent]) -> None:
        for event in events:
            if type(event) is CallFinished:
                self.calls[event.source] += 1
                if event.model and event.source != "override":
                    (self.paid if event.source == "live" else self.saved).count(event)

    def count(self, case: CaseResult) -> None:
        status = case.finished.status
        self.counts[status] += 1
        self.count_calls(case.events)
        is_judged = False
        for event in case.events:
            if type(event) is VerdictRecorded:
                self.verdicts[event.status] += 1
                is_judged |= event.decided_by == DECIDED_BY
        if is_judged:
            self.self_graded.update(self_graders(case.events))
        if status == "passed":
            return
        known, reason = self.problems.setdefault(status, {}), case.reason()
        if reason in known:
            known[reason].cases += 1
        elif len(known) < _EXAMPLES:
            known[reason] = Problem(status, reason, case.finished.case_id)

"""One run that is made of many recordings, each with a cassette of its own, and perhaps by several processes."""

import contextlib
import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from harness.errors import CassetteError, LogError
from harness.events import (
    SHARED,
    STATUSES,
    AttemptFailed,
    CallFailed,
    CallFinished,
    CaseEvent,
    CaseFinished,
    Event,
    InCase,
    RunFinished,
    RunInfo,
    RunStatus,
    ServiceIdentified,
    Status,
    case_digest,
    run_digest,
    worst,
)
from harness.integrations.loop import block_on, hand_over
from harness.run.case import Case
from harness.run.keeping import remove_cassette, scrub_answers
from harness.run.plan import Plan
from harness.run.result import CaseResult, RunResult
from harness.run.run import SYNC_SECONDS, Run, close_or_note, scrub_or_note
from harness.services.secrets import Secrets
from harness.storage.cassette import Cassette, StoredCase
from harness.storage.format import CaseKey, Header, case_lines
from harness.storage.importing import import_cassette
from harness.storage.journal import Journal, without_secrets
from harness.storage.log import Log
from harness.storage.scrubbing import scrubbed
from harness.storage.writer import CassetteWriter


@dataclass
class Share:
    """What some of a session's parts came to."""

    result: RunResult
    planned: int
    """How many cases the whole session set out to run."""
    digests: set[str] = field(default_factory=set)
    statuses: set[Status] = field(default_factory=set)
    ended: set[str] = field(default_factory=set)
    """The ids of its finished cases."""

    def add(self, other: Share) -> None:
        ours, theirs = self.result, other.result
        for status, count in theirs.counts.items():
            ours.counts[status] += count
        ours.verdicts.update(theirs.verdicts)
        ours.calls.update(theirs.calls)
        ours.paid.add(theirs.paid)
        ours.saved.add(theirs.saved)
        ours.self_graded.update(theirs.self_graded)
        ours.renamed.update(theirs.renamed)
        ours.unwatched |= theirs.unwatched
        ours.answered_by = sorted({*ours.answered_by, *theirs.answered_by})
        self.digests |= other.digests
        self.statuses |= other.statuses
        self.ended |= other.ended


def log_end(journal: Journal, whole: Share, *, is_cut_short: bool) -> None:
    result = whole.result
    result.total = max(result.total, sum(result.counts.values()))
    is_unfinished = is_cut_short or len(whole.ended) < whole.planned
    status: RunStatus = "interrupted" if is_unfinished else worst(whole.statuses)
    result.status, result.digest = status, None if is_unfinished else run_digest(whole.digests)
    journal.append(RunFinished(status=status, outcome_hash=result.digest, kind=result.mode))
    close_or_note(result, journal)


class Session:
    """One process's side of the run."""

    def __init__(self, info: RunInfo, store: Path, journal: Journal, count: Callable[[str], int]) -> None:
        """count: how often any of the session's processes has asked it about this name before."""
        self.info = info
        self.store = store
        self.journal = journal
        self.count = count
        total = info.cases or 0
        self.share = Share(RunResult(info.origin.run_id, info.mode, info.recipe, store, Path(), total), total)
        self._services: list[ServiceIdentified] = []
        self.secrets = Secrets()
        """Each part keeps its own too, so that no cassette depends on which parts came before."""
        self.cassettes: set[Path] = set()
        """Those that it has recorded or reused."""
        self._known_at_start = len(self.secrets)
        self._closed = threading.Event()
        if info.mode != "replay":
            threading.Thread(target=self._keep_synced, name="harness-sync", daemon=True).start()

    def note(self, service: ServiceIdentified) -> None:
        if service not in self._services:
            self._services.append(self.journal.append(service))

    def set_aside(self, old: Cassette) -> None:
        """As a run does, but the log is asked once, and many cassettes may come from one run."""
        origin = old.header.origin
        if old.calls and self._logged.isdisjoint([(origin.run_id, None), (origin.run_id, origin.label)]):
            import_cassette(old, self.store, backdate=True, ask_the_log=False)

    def scrub(self, secrets: Secrets, digests: dict[str, str], first_segment: int = 0) -> None:
        self.journal.flush(ends_segment=True)
        segments = self.journal.segments[first_segment:-1]
        scrub_or_note(self.share.result, segments, secrets, digests, self.info.origin.resumes)

    def close(self) -> None:
        """One part may be issued a token that only another shows to be one."""
        self._closed.set()
        if len(self.secrets) > self._known_at_start:
            for path in sorted(filter(Path.exists, self.cassettes)):
                try:
                    scrub_answers(path, self.secrets)
                except CassetteError as error:
                    self.share.result.notes.append(f"{path} may hold a credential that it was issued. {error}")
            self.scrub(self.secrets, {})
        self.journal.flush()

    def _keep_synced(self) -> None:
        while not self._closed.wait(SYNC_SECONDS):
            self.journal.sync()

    @functools.cached_property
    def _logged(self) -> set[tuple[str, str | None]]:
        """Runs by id, and imported cassettes by their run's id and their label."""
        sql = """
            SELECT data ->> '$.origin.run_id', if((data ->> 'mode') = 'import', data ->> '$.origin.label', NULL)
            FROM events WHERE seq = 0
        """
        logged: set[tuple[str, str | None]] = {(self.info.origin.run_id, None)}
        # A log that is held cannot be asked, and a second copy does no harm.
        with contextlib.suppress(LogError), Log.open(self.store, patience=1) as log:
            logged.update(log.select(sql).rows)
        return logged


class Part(Run):
    """A run of one case as far as its cassette goes, whose events are the session's."""

    journal: _PartJournal

    def __init__(self, session: Session, plan: Plan, case_id: str, logged_as: str) -> None:
        """case_id: its name in its cassette, from which its seeds follow. logged_as: its name in the session."""
        super().__init__(plan, 1, None)
        self.result.run_id = session.info.origin.run_id
        self._session = session
        self._names = (case_id, logged_as)
        self._cases: list[CaseResult] = []

    def close_case(self, case: Case, raised: BaseException | None) -> CaseResult:
        self._cases.append(closed := super().close_case(case, raised))
        return closed

    @property
    def has_made_calls(self) -> bool:
        return any(isinstance(event, CallFinished | CallFailed) for case in self._cases for event in case.events)

    def finish(self) -> RunResult:
        """A part that made no call has no cassette."""
        plan = self.plan
        if plan.policy.replay:
            return super().finish()
        if self.has_made_calls:
            self._session.cassettes.add(plan.cassette_path)
            self._writer = self.resources.enter_context(CassetteWriter(plan.cassette_path))
            for case in self._cases:
                self._writer.add(case_lines(*case))
            return super().finish()
        if super().finish().status == "passed" and plan.cassette and plan.cassette.calls:
            self._set_aside(plan.cassette)
            plan.cassette.close()
            remove_cassette(plan.cassette_path)
        return self.result

    def _open_files(self) -> None:
        self.journal = _PartJournal(self._session, *self._names, self.secrets)

    def _log_start(self) -> None:
        """The session has logged its own. Only a cassette that is written describes a part."""
        self.journal.check()
        if not self.plan.policy.replay:
            self._info = self._describe(self._session.info.origin.model_dump(include={"git_commit", "git_dirty"}))

    def _prepare_for_live_calls(self) -> None:
        """The session keeps the journal synced."""
        self.resources.callback(lambda: block_on(hand_over(self.registry.close)))

    def _set_aside(self, old: Cassette) -> None:
        self._session.set_aside(old)

    def _close_log(self) -> None:
        super()._close_log()
        if not self.journal.is_heard:
            self._session.share.result.unwatched |= self.result.unwatched
            return
        finished = [case.finished for case in self.journal.cases]
        if self._names[1].startswith(SHARED):
            self.result.counts = dict.fromkeys(STATUSES, 0)
        self._session.share.add(
            Share(
                self.result,
                0,
                digests={self._scrubbed.get(case.outcome_hash, case.outcome_hash) for case in finished},
                statuses={case.status for case in finished} | ({"error"} if self.result.status == "error" else set()),
                ended={case.case_id for case in finished if not case.case_id.startswith(SHARED)},
            )
        )

    def _scrub(self) -> None:
        self._session.secrets.add_all(self.secrets)
        # Most parts learn a key from a header, which nothing stores.
        if self.secrets.appear_in(b"\n".join(self.journal.lines)):
            cases = (case_lines(*case) for case in self.journal.cases)
            self._scrubbed = {case.digest: scrubbed(case, self.secrets).digest for case in cases}
            self._session.scrub(self.secrets, self._scrubbed, self.journal.first_segment)


class NoCassette(Cassette):
    """Stands for a file that is not there, so that a replay refuses every call and needs nothing more."""

    def __init__(self, path: Path, info: RunInfo) -> None:
        self.path, self.calls, self._cases = path, 0, {}
        self.header = Header(recipe=info.recipe, origin=info.origin)


class _PaidCalls(Cassette):
    """An earlier session's calls, under the names that a part's cases have in its own cassette."""

    def __init__(self, whole: Cassette, case_id: str, logged_as: str) -> None:
        vars(self).update(vars(whole))
        self._names = (case_id, logged_as)

    def case(self, key: CaseKey) -> StoredCase | None:
        return super().case((_logged_name(key[0], *self._names), key[1]))


def draw_on(paid: Cassette, plan: Plan, case_id: str, logged_as: str) -> None:
    """Makes a part's plan that of a resumed run."""
    plan.earlier = _PaidCalls(paid, case_id, logged_as)
    if plan.earlier.calls_of((case_id, 0)):
        plan.pinned = dict(paid.header.services)


class _PartJournal(Journal):
    """Writes to the session's journal, under the names that a part's cases have there.

    Shared work runs once in each process that needs it. It is logged only if there is something to tell, so that two
    sessions compare alike however their cases were spread.
    """

    def __init__(self, session: Session, case_id: str, logged_as: str, secrets: Secrets) -> None:
        self._session, self._whole = session, session.journal
        self._names = (case_id, logged_as)
        self._secrets = secrets
        self._events: dict[str, list[CaseEvent]] = {}
        self._written = 0
        self._writing = threading.Lock()
        self.first_segment = len(self._whole.segments) - 1
        self.lines: list[bytes] = []
        self.cases: list[CaseResult] = []
        """As they were logged."""
        self.is_heard = not logged_as.startswith(SHARED)

    def append[E: Event](self, event: E) -> E:
        if isinstance(event, RunFinished):
            return event
        if isinstance(event, ServiceIdentified):
            self._session.note(service := without_secrets(event, self._secrets)[0])
            return cast(E, service)
        assert isinstance(event, InCase)
        return cast(E, self._append_in_case(event))

    def _append_in_case(self, event: Any) -> Any:
        if type(event) is CaseFinished and event.status == "passed" and not (self.is_heard or self._events):
            return event
        self.is_heard = self.is_heard or self._repeat == 0 or _is_news(event)
        name = _logged_name(event.case_id, *self._names)
        there: dict[str, object] = {"case_id": name, "repeat": self._repeat}
        events = self._events.setdefault(name, [])
        if type(event) is CaseFinished:
            there["outcome_hash"] = case_digest(name, self._repeat, event.status, events)
        logged = super().append(renamed := event.model_copy(update=there))
        if type(logged) is CaseFinished:
            self.cases.append(CaseResult(logged, events))
        elif isinstance(logged, CaseEvent):
            events.append(logged)
        if logged is renamed:
            return event
        return logged.model_copy(update={key: getattr(event, key) for key in there})

    def write(self, line: bytes) -> None:
        with self._writing:
            self.lines.append(line)
            while self.is_heard and self._written < len(self.lines):
                self._whole.write(self.lines[self._written])
                self._written += 1

    def flush(self, *, ends_segment: bool = False) -> None:
        self._whole.flush(ends_segment=ends_segment)

    def check(self) -> None:
        self._whole.check()

    def close(self) -> None:
        pass

    def discard(self) -> None:
        pass

    @functools.cached_property
    def _repeat(self) -> int:
        """A test can be run again too, by a plugin that retries it."""
        return self._session.count(self._names[1])


def _logged_name(case_id: str, own_id: str, logged_as: str) -> str:
    """Of a part's own case, or of work that it does through `ctx.shared`."""
    if case_id == own_id:
        return logged_as
    return f"{SHARED}{logged_as.removeprefix(SHARED)}::{case_id.removeprefix(SHARED)}"


def _is_news(event: InCase) -> bool:
    """Whether it says more than that a recording was served again."""
    if isinstance(event, CallFinished):
        return event.source != "recording"
    if isinstance(event, CaseFinished):
        return event.status != "passed"
    return isinstance(event, CallFailed | AttemptFailed)

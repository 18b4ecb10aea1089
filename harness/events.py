"""The events that make up a run, their statuses and their digests.

Each field of an event is a column of `events`, or a body kept in `bodies`.
"""

import operator
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NaiveDatetime

from harness.encoding import storable, text_hash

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


LOG_FORMAT = 2
"""The version of the log and the journal."""
CASSETTE_FORMAT = 2

SHARED = "shared:"
"""Begins the id of a case that holds work which a run's cases share. It is logged like one, but is not counted."""

Kind = Literal["chat", "exec", "http", "call"]
Source = Literal["live", "recording", "override"]
Mode = Literal["record", "reuse", "resume", "fallback", "replay", "rerun", "fork", "import"]
Facts = dict[str, Any]
"""What a service is: `model`, `dialect`, `version`, and `answered_by`, the words that summaries show."""

Text = Annotated[str, BeforeValidator(lambda value: storable(value) if isinstance(value, str) else value)]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings", defer_build=True)


class Recipe(Frozen):
    """What a replay takes from the cassette, so that the environment cannot change it."""

    suite: str = Field(pattern=r"^[^/\\:]*$")
    suite_path: str
    """A bundled suite's name, or the suite's file."""
    seed: int = 0
    repeat: int = 1
    settings: dict[str, Any] = {}
    only: list[str] = []
    shard: tuple[int, int] | None = None
    summary: dict[str, str] = {}
    """The suite's own tables, as title and SQL, so that reading a run needs none of its code."""
    exports: dict[str, str] = {}
    volatile: list[str] = Field(default=[], exclude_if=operator.not_)
    """The patterns of `--volatile`."""
    trial: str | None = Field(default=None, exclude_if=operator.not_)
    """Such as "--limit 5", where that chose the cases in `only`. A replay does not take them for the suite."""
    judge: str | None = Field(default=None, exclude_if=operator.not_)
    """The model that judges where the judge's own settings name none."""

    def difference_from(self, other: Recipe) -> str | None:
        """The first field that keeps the cases of two runs from being those of one."""
        fields = ("suite", "seed", "repeat", "settings")
        return next((field for field in fields if getattr(self, field) != getattr(other, field)), None)


def compares_runs(summary_sql: str) -> bool:
    """Such a table belongs to a diff, not to one run."""
    return "getvariable('baseline')" in summary_sql


class Origin(Frozen):
    """The execution that produced the answers. It outlives export and import."""

    run_id: str = Field(pattern=r"^[0-9a-f]{12}$")
    mode: Mode
    started_at: NaiveDatetime
    """In UTC."""
    git_commit: str | None = None
    git_dirty: bool = Field(default=False, exclude_if=operator.not_)
    """Whether tracked files outside cassettes/ differed from that commit."""
    label: str | None = None
    resumes: str | None = None
    """The first run of a chain of resumed runs."""


class Policy(Frozen):
    """Which calls go out live. With everything off, all of them."""

    replay: bool = False
    live: list[str] = []
    reuse: bool = False
    fallback: bool = False


class Axes(Frozen):
    """What a group varies."""

    models: list[str] = []
    vary: dict[str, list[str]] = {}


class Group(Frozen):
    """A run's place among those that one command made, one for each combination."""

    id: str
    name: str | None = None
    cassette: str
    """The suite's own, after which those of the runs are named."""
    axes: Axes
    member: int


class RunInfo(Frozen):
    mode: Mode
    label: str | None = None
    cassette: str | None = None
    cases: int | None = None
    recipe: Recipe
    origin: Origin
    policy: Policy = Policy()
    group: Group | None = None


class RunStarted(Frozen):
    type: Literal["RunStarted"] = "RunStarted"
    data: RunInfo


class ServiceIdentified(Frozen):
    type: Literal["ServiceIdentified"] = "ServiceIdentified"
    name: str
    data: Facts


class RunFinished(Frozen):
    type: Literal["RunFinished"] = "RunFinished"
    status: RunStatus
    outcome_hash: str | None = None
    """The run's digest."""
    kind: Mode | None = None
    """The mode that the run turned out to have."""


class InCase(Frozen):
    case_id: str = ""
    repeat: int = 0
    step: str = ""
    position: str = ""
    """Sorts a case's events as its code reads, however its tasks interleaved."""


def position(number: int, prefix: str = "") -> str:
    return f"{prefix}{number:06}"


class AttemptFailed(InCase):
    type: Literal["AttemptFailed"] = "AttemptFailed"
    kind: Kind
    name: str
    request_hash: str | None
    attempt: int
    status_code: int | None
    message: Text
    duration_ms: float


class CallFinished(InCase):
    type: Literal["CallFinished"] = "CallFinished"
    kind: Kind
    name: str
    """The alias of the endpoint, tool or function."""
    target: str
    """The method and path."""
    occurrence: int
    branch: str | None = None
    """Which of the case's tasks asked. It tells identical concurrent requests apart."""
    prompt: str | None = None
    """The templates that the request was made from."""
    source: Source
    request_hash: str
    request: str
    identity_hash: str | None = None
    """Hashes the request without the ids that a server made. Set only if it holds any."""
    origin: str | None = None
    """A hash of the host that was asked, or of the source of the function."""
    fresh: list[str] | None = None
    """The values in the request that a replay may rename: times that read "now", and new random UUIDs."""
    status_code: int
    headers: dict[str, str] | None = None
    response_hash: str
    response: str
    outcome_hash: str
    """Hashes the answer alone, without the ids and counts that a server adds."""
    model: str | None = None
    answer: dict[str, Any] | None = None
    """A row of `answers`: what a model said, in the same terms for every protocol."""
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    attempt: int | None = None
    duration_ms: float | None = None
    cost: float | None = None
    """What a model's answer cost when it was live, in US dollars."""
    latency_ms: int | None = None
    """How long a model's answer took when it was live."""


class CallFailed(InCase):
    type: Literal["CallFailed"] = "CallFailed"
    kind: Kind
    name: str
    status: Status | Literal["cancelled"]
    message: Text
    prompt: str | None = None
    target: str | None = None
    request_hash: str | None = None
    request: str | None = None
    identity_hash: str | None = None
    duration_ms: float | None = None


class ValueRenamed(InCase):
    """A recorded call was matched with another value in place of this one. It is in no cassette or digest."""

    type: Literal["ValueRenamed"] = "ValueRenamed"
    name: Literal["time", "uuid", "volatile"]
    expected: str
    """The recorded value."""
    actual: str


class OutputRejected(InCase):
    type: Literal["OutputRejected"] = "OutputRejected"
    attempt: int
    decided_by: Text
    message: Text


class VerdictRecorded(InCase):
    type: Literal["VerdictRecorded"] = "VerdictRecorded"
    name: Text
    status: VerdictStatus
    expected: str | None = None
    actual: str | None = None
    decided_by: Text | None = None
    message: Text | None = None
    dimensions: dict[str, str] | None = None


class ScoreRecorded(InCase):
    type: Literal["ScoreRecorded"] = "ScoreRecorded"
    name: Text
    value: float
    dimensions: dict[str, str] | None = None


class ArtifactProduced(InCase):
    type: Literal["ArtifactProduced"] = "ArtifactProduced"
    name: Text
    content_hash: str
    content: str
    dimensions: dict[str, str] | None = None


class CaseFinished(InCase):
    type: Literal["CaseFinished"] = "CaseFinished"
    status: Status
    message: Text | None = None
    outcome_hash: str
    """The case's digest."""
    duration_ms: float | None = None


Finding = CallFailed | OutputRejected | VerdictRecorded | ScoreRecorded | ArtifactProduced
"""What a cassette keeps of a case besides its answered calls."""
CaseEvent = CallFinished | Finding
Event = RunStarted | ServiceIdentified | RunFinished | AttemptFailed | ValueRenamed | CaseEvent | CaseFinished
TaggedFinding = Annotated[Finding, Field(discriminator="type")]


def case_digest(case_id: str, repeat: int, status: Status, events: Iterable[CaseEvent]) -> str:
    """Equal digests mean the same case. Order, times, ids, hosts and attempts are left out."""
    facts = []
    for event in events:
        if type(event) is CallFinished:
            asked = event.identity_hash or event.request_hash
            facts.append(f"call {asked} {event.outcome_hash} {event.occurrence} {event.step}")
            continue
        if type(event) is VerdictRecorded:
            what = text_hash(event.status, *map(_or_absent, (event.expected, event.actual, event.decided_by)))
        elif type(event) is ScoreRecorded:
            what = repr(event.value)
        elif type(event) is ArtifactProduced:
            what = event.content_hash
        else:
            continue
        dimensions = [f"{name}={value}" for name, value in sorted(event.dimensions.items())] if event.dimensions else ()
        facts.append("\x1e".join((event.type, what, event.name, *dimensions)))
    return text_hash(case_id, str(repeat), status, *sorted(facts))


def run_digest(case_digests: Iterable[str]) -> str:
    return text_hash(*sorted(case_digests))


def _or_absent(text: str | None) -> str:
    return "" if text is None else f"={text}"

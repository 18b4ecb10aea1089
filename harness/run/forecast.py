"""What `record --reuse` would pay for, found by running today's code against the cassette.

A call that the cassette lacks is noted, and is given the nearest recorded answer so that its case can go on.
"""

import contextlib
import functools
import heapq
import json
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Unpack

from harness.encoding import MALFORMED, dumps, text_hash
from harness.errors import Refused
from harness.events import Policy
from harness.run.case import Case
from harness.run.costs import ByTheHour, Meter
from harness.run.execute import execute
from harness.run.matching import Asked
from harness.run.misses import Difference, request_differences
from harness.run.plan import Plan, RunOptions, plan_record
from harness.run.result import CaseResult
from harness.run.route import Route
from harness.services.model import ModelRequest
from harness.services.protocols import STORED_AS
from harness.services.protocols.base import Answer, Usage, unfamiliar
from harness.services.service import Call, Request
from harness.storage.cassette import Cassette
from harness.storage.format import CaseKey
from harness.suite import Suite, load_suite

FOLLOWS = "follows a changed call"
_SAMPLED_CASES = 200
_CANDIDATES = 5
_TOKENS_A_BYTE = 0.25
"""Of English text, where the recording does not show the model's own rate."""
_SHORTEST_QUOTE = 12


@dataclass
class ExpectedCall:
    case_id: str
    repeat: int
    step: str
    kind: str
    service: str
    why: str
    is_certain: bool
    """False after a changed call in its case, since the new answer may lead elsewhere."""
    is_for_a_model: bool
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    latency_ms: int | None = None
    cost: float | None = None
    before: str | None = None
    """With `after`, the text around the first change in its request."""
    after: str | None = None


@dataclass
class Forecast:
    """The figures are estimates, and None where the cassette gives nothing to go by."""

    cases: int = 0
    calls: list[ExpectedCall] = field(default_factory=list)
    reused: int = 0
    at_risk: int = 0
    """Of the reused calls, those that come after a changed one. Its new answer could change them too."""
    cut_short: int = 0
    """Cases that came to a call like none in the cassette. What follows it is not counted."""
    seconds: float | None = None
    """Waiting for models, at the run's concurrency."""
    errors: list[str] = field(default_factory=list)
    """Of cases that crashed before any changed call."""

    def total(self, figure: str) -> Any:
        """Of prompt_tokens, completion_tokens or cost."""
        figures = [getattr(call, figure) for call in self.calls if call.is_for_a_model]
        return None if None in figures else sum(figures)


def plan(suite: Suite | str | Path, *, seed: int = 0, repeat: int = 1, **options: Unpack[RunOptions]) -> Forecast:
    """What `record(suite, reuse=True)` would pay for. It makes no live call, and writes nothing."""
    return forecast(plan_record(load_suite(suite), reuse=True, seed=seed, repeat=repeat, **options))


def forecast(recording: Plan, like: Path | None = None) -> Forecast:
    """Closes the plan. like: another cassette of the suite, to estimate from where the run has none yet."""
    with recording, tempfile.TemporaryDirectory() as folder:
        policy, store = Policy(replay=True, reuse=recording.cassette is not None), Path(folder, "log.duckdb")
        dry_run = replace(recording, mode="replay", policy=policy, store=store, fold=False)
        if dry_run.cassette is None and like:
            dry_run.cassette = dry_run.resources.enter_context(Cassette(like))
        dry_run.forecaster = forecaster = Forecaster(dry_run)
        result = execute(dry_run, forecaster)
    if result.status == "interrupted":
        raise KeyboardInterrupt
    return forecaster.finish()


class Forecaster:
    """Watches the run."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.found = Forecast()
        self.pods: list[tuple[ExpectedCall, ByTheHour]] = []
        """Calls whose cost follows from how long the whole run takes."""
        self._open: dict[CaseKey, CaseForecast] = {}

    def begin(self, case: Case) -> CaseForecast:
        return self._open.setdefault((case.id, case.repeat), CaseForecast(self, case))

    def started(self, total: int) -> None:
        self.found.cases = total

    def case_finished(self, case: CaseResult) -> None:
        ended = case.finished
        if forecast := self._open.pop((ended.case_id, ended.repeat), None):
            forecast.end(case)

    def finish(self) -> Forecast:
        found, live = self.found, self.plan.live
        timed = [call for call in found.calls if call.is_for_a_model]
        if any(call.latency_ms is None for call in timed):
            return found
        by_case: dict[CaseKey, float] = defaultdict(float)
        for call in timed:
            by_case[call.case_id, call.repeat] += (call.latency_ms or 0) / 1000
        busy_until = [0.0] * (1 if self.plan.suite.is_serial else live.concurrency)
        for seconds in by_case.values():
            heapq.heapreplace(busy_until, busy_until[0] + seconds)
        found.seconds = max(*busy_until, len(timed) / live.rate if live.rate else 0)
        for pod in {pod for _, pod in self.pods}:
            calls = [call for call, its in self.pods if its is pod]
            whole = sum(call.latency_ms or 0 for call in calls) or 1
            for call in calls:
                call.cost = found.seconds * pod.per_second * (call.latency_ms or 0) / whole
        return found

    @functools.cached_property
    def sample(self) -> list[list[Call]]:
        """The calls of some recorded cases."""
        cassette = self.plan.cassette
        if cassette is None:
            return []
        keys = cassette.own_cases()
        return [cassette.calls_of(key) for key in keys[:: len(keys) // _SAMPLED_CASES + 1]]

    @functools.cached_property
    def cases_by_call(self) -> dict[tuple[str, ...], list[list[Call]]]:
        """The sampled cases that made a call at each place."""
        cases = defaultdict(list)
        for calls in self.sample:
            for place in {_place(call.step, call.request) for call in calls}:
                cases[place].append(calls)
        return cases

    @functools.cached_property
    def tokens_a_byte(self) -> dict[str, float]:
        """For each service: how its prompts' tokens grew with their size."""
        points = defaultdict(list)
        for call in (call for calls in self.sample for call in calls):
            if (answer := _answer(call)) and answer.usage.prompt_tokens:
                points[call.request.service].append((_size(call.request), answer.usage.prompt_tokens))
        rates = {}
        for service, pairs in points.items():
            sizes, tokens = zip(*pairs, strict=True)
            if len(sizes) >= 5 and statistics.pstdev(sizes) > 40:
                rates[service] = min(max(statistics.linear_regression(sizes, tokens).slope, 0.1), 1)
        return rates


class CaseForecast:
    def __init__(self, forecaster: Forecaster, case: Case) -> None:
        self._forecaster, self._found = forecaster, forecaster.found
        self._case = case
        self._spare = list(case.recorded.calls) if case.recorded else []
        """Recorded calls that have answered nothing yet: the case's own, or for a new case another's."""
        self._routes: dict[str, Route] = {}
        self._has_changed = False
        self._is_cut_short = False
        self._quotes: set[str] = set()
        """Pieces of the answers that are going to change, as they would stand in a later request."""

    def answer(self, route: Route, asked: Asked, reusable: Call | None) -> Call | None:
        """The answer with which the case goes on, if there is one."""
        request = asked.request
        self._routes[request.service] = route
        if reusable and not any(quote in request.body for quote in self._quotes):
            self._use(reusable)
            self._found.reused += 1
            self._found.at_risk += self._has_changed
            return reusable
        like, changes = (reusable, []) if reusable else self._nearest(asked)
        expected = self._expect(asked.step, request, like, self._why(route, request, like, changes))
        if changes and self._case.recorded and expected.is_certain:
            expected.before, expected.after = changes[0].excerpts()
        if like is None:
            self._is_cut_short = True
            return None
        self._use(like)
        # A tool that is asked the same again is taken to answer the same.
        if changes or expected.is_for_a_model:
            self._has_changed = True
            self._quotes |= {quote for quote in _quotes(like) if reusable or quote not in request.body}
        return Call(asked.step, asked.occurrence, request, like.response)

    def end(self, case: CaseResult) -> None:
        found, ended = self._found, case.finished
        found.cut_short += self._is_cut_short
        if ended.status == "error" and not self._has_changed:
            found.errors.append(f"{ended.case_id}: {ended.message}")
        # An old answer may not suit the new code. A real one would have, and the case would have gone on.
        was_stopped = self._is_cut_short or (ended.status in ("error", "failed") and ended.message)
        if was_stopped and self._has_changed:
            for call in self._spare:
                self._expect(call.step, call.request, call, FOLLOWS)
        elif self._is_cut_short:
            found.reused += len(self._spare)
            found.at_risk += len(self._spare)

    def _use(self, call: Call) -> None:
        for index, each in enumerate(self._spare):
            if each is call:
                del self._spare[index]
                return

    def _nearest(self, asked: Asked) -> tuple[Call | None, list[Difference]]:
        place = _place(asked.step, asked.request)
        if self._case.recorded is None and not self._has_changed and (cases := self._forecaster.cases_by_call[place]):
            # Spread over the recorded cases, so that the total has their mix of long and short ones.
            self._spare = list(cases[int(text_hash(self._case.id, str(self._case.repeat))[:8], 16) % len(cases)])
        alike = islice((call for call in self._spare if _place(call.step, call.request) == place), _CANDIDATES)
        compared = [(call, request_differences(call.request, asked.request)) for call in alike]
        if not compared:
            return None, []
        if self._has_changed:
            return compared[0]
        return min(compared, key=lambda pair: sum(change.size() for change in pair[1]))

    def _why(self, route: Route, request: Request, like: Call | None, changes: Sequence[Difference]) -> str:
        if self._has_changed:
            return FOLLOWS
        if not self._forecaster.plan.policy.reuse:
            return "no cassette yet"
        if self._case.recorded is None:
            return "new case"
        if like is None:
            return "new call"
        if not (route.service.is_reusable() and request.reusable):
            return "never reused"
        if route.unavailable:
            return "version unknown"
        if not route.recordings or like.request.origin not in (None, request.origin):
            return "new version"
        # The seed follows from a call's place, so it changes along with much else.
        fields = [change.field for change in changes if change.field != "seed" or len(changes) == 1]
        return f"{', '.join(fields[:3])} changed" if fields else "recorded answer is an error or a login"

    def _expect(self, step: str, request: Request, like: Call | None, why: str) -> ExpectedCall:
        is_for_a_model = _is_for_a_model(request)
        case, is_certain = self._case, not self._has_changed
        expected = ExpectedCall(
            case.id, case.repeat, step, request.kind, request.service, why, is_certain, is_for_a_model
        )
        if is_for_a_model:
            self._estimate(expected, request, like or self._any_call_to(request))
        self._found.calls.append(expected)
        return expected

    def _any_call_to(self, request: Request) -> Call | None:
        calls = (call for calls in self._forecaster.sample for call in calls)
        return next((call for call in calls if _place("", call.request) == _place("", request)), None)

    def _estimate(self, expected: ExpectedCall, request: Request, like: Call | None) -> None:
        rate = self._forecaster.tokens_a_byte.get(request.service, _TOKENS_A_BYTE)
        answer = like and _answer(like)
        if not (like and answer and answer.usage.prompt_tokens):
            expected.prompt_tokens = round(_size(request) * rate)
            return
        prompt, reply = answer.usage.prompt_tokens, answer.usage.completion_tokens or 0
        expected.prompt_tokens = max(1, prompt + round((_size(request) - _size(like.request)) * rate))
        expected.completion_tokens, expected.latency_ms = reply, like.latency_ms
        meter = self._meter(request)
        if isinstance(meter, ByTheHour):
            self._forecaster.pods.append((expected, meter))
            return
        expected.cost = meter.of_usage(Usage(expected.prompt_tokens, reply))
        paid = like.response.reported_cost() if like.cost is None else like.cost
        if expected.cost is None and paid is not None and _model(request) == _model(like.request):
            expected.cost = paid * (expected.prompt_tokens + reply) / (prompt + reply)

    def _meter(self, request: Request) -> Meter:
        url = ""
        if request.outgoing and (route := self._routes.get(request.service)):
            with contextlib.suppress(Refused):  # A plan needs no address.
                url = route.service.location(request)
        return self._case.run.routes.prices.meter(request.service, _model(request), url)


def _is_for_a_model(request: Request) -> bool:
    return (request.kind, request.target) in STORED_AS


def _place(step: str, request: Request) -> tuple[str, ...]:
    """Calls at one place can stand in for each other."""
    target = request.target if _is_for_a_model(request) else ""
    return step, request.kind, request.service, target


def _size(request: Request) -> int:
    """In bytes, without images."""
    return len((unfamiliar(json.loads(request.body)) if "base64" in request.body else request.body).encode())


def _model(request: Request) -> str:
    asked = request.outgoing
    return str((asked.fields if isinstance(asked, ModelRequest) else json.loads(request.body)).get("model"))


def _answer(call: Call) -> Answer | None:
    if protocol := STORED_AS.get((call.request.kind, call.request.target)):
        with contextlib.suppress(*MALFORMED):
            return call.response.answer(protocol)
    return None


def _quotes(call: Call) -> Iterator[str]:
    answer = _answer(call)
    said = [answer.text, *(tool.arguments for tool in answer.tool_calls)] if answer else [call.response.body]
    ids = [tool.id for tool in answer.tool_calls if tool.id] if answer else []
    for text in [*ids, *_pieces(said)]:
        if len(text.strip()) >= _SHORTEST_QUOTE:
            yield dumps(text.strip())[1:-1]


def _pieces(values: Iterable[Any]) -> Iterator[str]:
    """The lines of texts, and of those inside JSON."""
    for value in values:
        if isinstance(value, dict | list):
            yield from _pieces(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str):
            yield from value.splitlines()[:20]
            if value.lstrip().startswith(("{", "[")):
                with contextlib.suppress(*MALFORMED):
                    yield from _pieces([json.loads(value)])

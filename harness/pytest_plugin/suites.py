"""A suite as one test for each case.

The first of its tests runs every selected case as `harness replay` or `harness record` would: side by side, as one
run, with one writer of the cassette. Each test then reports its own case.
"""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness.cli.summary import next_steps, totals
from harness.encoding import for_terminal
from harness.errors import CassetteError, HarnessError
from harness.events import Recipe, Status, worst
from harness.project import relative
from harness.pytest_plugin import SuiteTests, outcomes, workers
from harness.pytest_plugin.layout import root_of, store_of
from harness.pytest_plugin.session import budget_in
from harness.pytest_plugin.tally import tally_of
from harness.run.execute import execute
from harness.run.plan import Plan, RunOptions, default_cassette, plan_record, plan_replay
from harness.run.result import CaseResult, RunResult
from harness.run.selection import Selection
from harness.storage.cassette import Cassette
from harness.suite import BUNDLED_SUITES, load_suite

Outcome = tuple[Status, str]
"""A case's status, and the reason for it."""


class SuiteCollector(pytest.Collector):
    def __init__(self, *, declared: SuiteTests, **node: Any) -> None:
        super().__init__(**node)
        self._declared = declared
        self._root = root_of(self.path.parent, self.config)
        self._mode = self.config.getoption("harness")

    def collect(self) -> Iterator[CaseTest]:
        try:
            with contextlib.chdir(self._root):
                self._load()
        except HarnessError as error:
            raise self.CollectError(for_terminal(str(error))) from None
        for case_id in [*self._ids, *self._stale]:
            check = functools.partial(self._check, case_id)
            test = CaseTest.from_parent(self, name=for_terminal(case_id).replace("\n", "\\n"), callobj=check)
            test.case_id, test.harness_cassette = case_id, self._cassette
            if case_id in self._declared.known_failures:
                test.add_marker(pytest.mark.xfail(reason="a known failure", strict=True))
            yield test

    def _load(self) -> None:
        declared = self._declared
        self._suite = suite = load_suite(declared.suite)
        if suite.reference not in BUNDLED_SUITES and suite is declared.suite:
            # It was imported, so it was named from wherever pytest started.
            suite.reference = relative(suite.folder / Path(suite.reference).name)
        self._cassette = self._root / (declared.cassette or default_cassette(suite.name))
        self._recorded = Recipe(suite=suite.name, suite_path=suite.reference)
        recorded_ids: list[str] = []
        # Trouble with the cassette is an error of each test, and no reason to stop the other tests' collection.
        with contextlib.suppress(CassetteError), Cassette(self._cassette) as cassette:
            if cassette.header.recipe.suite == suite.name:
                self._recorded = cassette.header.recipe
                recorded_ids = [case_id for case_id, _ in cassette.own_cases()]
        kept = {} if self._mode == "record" else self._recorded.settings
        self._settings = suite.read_settings(declared.settings, recorded=kept)
        whole = Recipe(suite=suite.name, suite_path=suite.reference)
        self._ids = dict.fromkeys(
            case_id for case_id, _ in Selection(suite, whole, suite.settings_from(self._settings))
        )
        self._stale = dict.fromkeys(i for i in recorded_ids if i not in self._ids and self._mode == "replay")
        if unknown := set(declared.known_failures) - self._ids.keys():
            raise HarnessError(f"known_failures names {min(unknown)!r}, but the suite {suite.name!r} has no such case.")

    def _check(self, case_id: str) -> None:
        stale: Outcome = ("diverged", f"The cassette holds the case {case_id!r}, but the suite no longer has it.")
        status, reason = stale if case_id in self._stale else self._outcomes[case_id]
        if status == "failed":
            outcomes.fail(reason)
        if status != "passed":
            outcomes.stop(status, reason, outcomes.advice(status, self))

    @functools.cached_property
    def _outcomes(self) -> dict[str, Outcome]:
        return workers.once(self.config, f"{self.path}::{self.name}", self._run)

    def _run(self) -> dict[str, Outcome]:
        tests = [item for item in self.session.items if isinstance(item, CaseTest) and item.parent is self]
        chosen = {test.case_id for test in tests if not test.get_closest_marker("skip")}
        only = [] if len(chosen) == len(self._ids) + len(self._stale) else sorted(chosen & self._ids.keys())
        if self._mode == "replay" and not self._cassette.exists():
            missing = f"{outcomes.missing(self._cassette, self)}\n{outcomes.how_to_record(self)}"
            return dict.fromkeys(chosen, ("error", missing))
        found = _Outcomes()
        with contextlib.chdir(self._root):
            try:
                plan = self._plan(only)
                result = execute(plan, found)
            except HarnessError as error:
                return dict.fromkeys(chosen, ("error", str(error)))
            self._summarize(plan, result)
        if result.status == "interrupted":
            raise KeyboardInterrupt
        if result.status != worst(status for status, _ in found.by_case.values()):
            # Shared work went wrong with no case to show for it.
            return dict.fromkeys(chosen, (result.status, "\n".join(result.notes)))
        return found.by_case

    def _summarize(self, plan: Plan, result: RunResult) -> None:
        # In a replay, each test that needs recording says how.
        steps = [] if self._mode == "replay" else list(next_steps(plan, result))
        if steps and self._root != self.config.invocation_params.dir:
            steps.insert(0, f"In {self._root}:")
        tally_of(self.config).lines += [*totals(result), *result.notes, *steps]

    def _plan(self, only: list[str]) -> Plan:
        store = Path(relative(store_of(self._root, self.config)))
        options = RunOptions(cassette=relative(self._cassette), store=store, settings=self._settings)
        if self._mode != "replay":
            options["budget"] = budget_in(self.config)
            seed, repeat = self._recorded.seed, self._recorded.repeat
            return plan_record(
                self._suite, reuse=self._mode != "record", only=only, seed=seed, repeat=repeat, **options
            )
        plan = plan_replay(self._suite, **options)
        # A cassette of part of the suite must not excuse the other cases.
        plan.recipe = plan.recipe.model_copy(update={"only": only, "shard": None})
        return plan


class CaseTest(pytest.Function):
    """A function, so that a project's autouse fixtures and marks apply."""

    case_id: str
    harness_cassette: Path

    def reportinfo(self) -> tuple[Path, int, str]:
        assert self.parent is not None
        return self.path, 0, f"{self.parent.name}::{self.name}"


class _Outcomes:
    """Watches a run. A case with repeats comes to the worst of them."""

    def __init__(self) -> None:
        self.by_case: dict[str, Outcome] = {}

    def started(self, total: int) -> None:
        pass

    def case_finished(self, case: CaseResult) -> None:
        case_id, status = case.finished.case_id, case.finished.status
        before, _ = self.by_case.get(case_id, (None, ""))
        if before is None or worst([before, status]) != before:
            self.by_case[case_id] = (status, case.details())

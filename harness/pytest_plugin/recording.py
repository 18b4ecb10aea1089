"""A test, a fixture's set-up or a teardown as a case of the session, with a cassette of its own."""

import contextlib
import functools
from collections.abc import Iterable
from pathlib import Path

import pytest

from harness.errors import STOPS, CaseStopped, HarnessError, NotRecorded, Refused
from harness.events import SHARED, Policy, Recipe
from harness.integrations.loop import block_on
from harness.project import BUNDLED
from harness.pytest_plugin import outcomes, workers
from harness.pytest_plugin.layout import FIXTURE, TEARDOWN, Home, working_in
from harness.pytest_plugin.session import Project, budget_in, project_at
from harness.pytest_plugin.tally import tally_of
from harness.run.plan import Plan, RunOptions, plan_record, plan_replay
from harness.run.result import CaseResult
from harness.run.session import NoCassette, Part, draw_on
from harness.services.secrets import Secrets
from harness.services.settings import LiveSettings
from harness.storage.exporting import SESSION
from harness.suite import Suite

_OPEN = pytest.StashKey[list["Recording"]]()


def open_recordings(config: pytest.Config) -> list[Recording]:
    """A fixture's is opened inside that of the test which first needs it."""
    return config.stash.setdefault(_OPEN, [])


def abandon_all(config: pytest.Config) -> None:
    """After Ctrl-C. Their calls are in the log, and their cassettes stay as they were."""
    for recording in reversed(list(open_recordings(config))):
        recording.resources.close()


class Recording:
    def __init__(self, item: pytest.Item, home: Home, *, is_a_test: bool = False, data: object = None) -> None:
        """item: the test on whose behalf it runs. data: its parameters."""
        self.item = item
        self.home = home
        self.trouble: Refused | None = None
        """Why it could not begin. Then it answers no call and sends none."""
        self.stop: CaseStopped | None = None
        """Why it came to no verdict."""
        self.is_cut_short = False
        self.resources = contextlib.ExitStack()
        self._logged_as = home.id if is_a_test else SHARED + home.id
        self._is_a_fixtures = home.name.startswith(f"{FIXTURE}::")
        self._keeps_answers = False
        tally_of(item.config).used.add(home.cassette)
        try:
            self._project: Project = project_at(home.root, item.session)
            self._open(data)
        except HarnessError as error:
            self.resources.close()
            # With no journal, no later test could be logged either.
            pytest.exit(str(error).replace("--store", "--harness-store"))
        open_recordings(item.config).append(self)
        self.resources.callback(open_recordings(item.config).remove, self)

    def learn(self, secrets: Iterable[Secrets]) -> None:
        """A token that a fixture was issued is masked in its recording, and must be in those that use it too."""
        for known in secrets:
            self.run.secrets.add_all(known)

    def end(self, crash: BaseException | None, *, is_cut_short: bool, spares_cassette: bool) -> CaseResult:
        """Call `raise_stop` after it.

        is_cut_short: an exception or a skip explains the recorded calls that went unasked.
        spares_cassette: replacing the cassette would only lose calls.
        """
        run, case = self.run, self.case
        self.is_cut_short = is_cut_short or bool(case.stops)
        if self.trouble and not is_cut_short:
            case.stops.append(self.trouble)
        with self.resources:
            block_on(case.settle())
            if is_cut_short and case.recorded:
                case.recorded.unused.clear()
            try:
                closed = run.close_case(case, crash)
                run.result.status = closed.finished.status
                if not (spares_cassette and run.plan.cassette and run.plan.mode != "replay"):
                    self._finish()
            except HarnessError as error:
                run.result.status, self.stop = "error", Refused(str(error))
                outcomes.stop("error", str(error))
        status = closed.finished.status
        if case.stops or status in ("blocked", "diverged"):
            self.stop = STOPS[status](self._explain(closed))
        return closed

    def raise_stop(self) -> None:
        if stop := self.stop:
            outcomes.stop(stop.status, str(stop), outcomes.advice(stop.status, self.item))

    def _finish(self) -> None:
        plan = self.run.plan
        result = self.run.finish()
        if self._keeps_answers and self._is_a_fixtures and not self.home.name.endswith(f"::{TEARDOWN}"):
            assert plan.cassette is not None
            if result.cassette_written and result.digest != plan.cassette.header.digest:
                self._project.session.share.result.notes.append(
                    f"{self.home.id} got other answers than its cassette held, so tests that were recorded on those "
                    "may diverge. If so, record all that use it in one go, without -n."
                )

    def _explain(self, closed: CaseResult) -> str:
        reason = closed.reason()
        unheld = (str(stop) for stop in self.case.stops if isinstance(stop, NotRecorded))
        if isinstance(self.run.plan.cassette, NoCassette) and reason in unheld:
            reason = outcomes.missing(self.home.cassette, self.item)
        return f"In {self.home.name}: {reason}" if self._logged_as.startswith(SHARED) else reason

    def _open(self, data: object) -> None:
        config, session = self.item.config, self._project.session
        if self._is_a_fixtures and session.info.mode != "replay":
            # The first worker records it, and the others' tests must rest on the same answers.
            self.resources.enter_context(workers.in_turn(config, str(self.home.cassette)))
        with working_in(self.home.root):
            try:
                plan = self.resources.enter_context(self._plan())
                self._begin(plan, data)
            except HarnessError as error:
                self.trouble = Refused(str(error), stops_run=False)
                self._begin(self._plan_without_cassette(), data)

    def _begin(self, plan: Plan, data: object) -> None:
        plan.label, plan.fold = self.home.id, False
        with contextlib.ExitStack() as on_error:
            self.run = on_error.enter_context(Part(self._project.session, plan, self.home.name, self._logged_as))
            self.case = self.run.open_case(self.home.name, data=data)
            self.resources.push(on_error.pop_all())

    def _plan(self) -> Plan:
        home, (session, _, resumed) = self.home, self._project
        suite = _suite(home.root, home.file)
        options = RunOptions(cassette=home.cassette, store=session.store, volatile=session.info.recipe.volatile)
        if session.info.mode == "replay":
            return plan_replay(suite, **options) if home.cassette.exists() else self._plan_without_cassette()
        options["budget"] = budget_in(self.item.config)
        plan = plan_record(suite, reuse=session.info.policy.reuse, **options)
        self._keeps_answers = bool(plan.cassette and self._must_keep_answers(plan.cassette.header.origin.run_id))
        if self._keeps_answers:
            plan.mode, plan.policy = "reuse", Policy(reuse=True)
        elif resumed:
            draw_on(resumed.paid, plan, home.name, self._logged_as)
        return plan

    def _must_keep_answers(self, recorded_by: str) -> bool:
        session, selection, resumed = self._project
        if not self._is_a_fixtures:
            # The session that is resumed never set out to record this test.
            return bool(resumed and resumed.only and self.home.id.removesuffix(f"::{TEARDOWN}") not in resumed.only)
        is_fresh = recorded_by in (session.info.origin.run_id, *(resumed.runs if resumed else ()))
        is_for_one_file = self.home.root / self.home.file == self.item.path
        others_rest_on_it = self.home.cassette.parent in selection.left_out if is_for_one_file else selection.left_out
        return is_fresh or bool(others_rest_on_it) or bool(resumed and resumed.only)

    def _plan_without_cassette(self) -> Plan:
        home, session = self.home, self._project.session
        suite, recipe = _suite(home.root, home.file), Recipe(suite=SESSION, suite_path=home.file)
        plan = Plan(suite, recipe, "replay", Policy(replay=True), session.store, home.cassette, None, LiveSettings())
        plan.cassette, plan.folders = NoCassette(home.cassette, session.info), [suite.folder, home.root, BUNDLED]
        return plan


@functools.cache
def _suite(root: Path, file: str) -> Suite:
    suite = Suite(SESSION, cases=())
    suite.folder, suite.reference = (root / file).parent, file
    return suite

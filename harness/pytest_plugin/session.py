"""A pytest session as one run: the first test that needs it starts it, and the controller ends it."""

import atexit
import contextlib
import functools
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from harness.cli.printing import case_counts
from harness.cli.summary import answerers, print_comparison, renamings, spending
from harness.encoding import text_hash
from harness.errors import HarnessError, LogError
from harness.events import COMPLETE, Origin, Policy, Recipe, RunInfo
from harness.pytest_plugin import workers
from harness.pytest_plugin.layout import root_of, store_of
from harness.pytest_plugin.selection import Selection, captures, selection_of
from harness.pytest_plugin.tally import tally_of
from harness.results.gates import check_gates, settle_baseline
from harness.run.plan import budget_of, plan_record
from harness.run.result import RunResult
from harness.run.run import fold_or_note, log_start
from harness.run.session import Session, Share, log_end
from harness.storage import git
from harness.storage.cassette import Cassette
from harness.storage.exporting import SESSION, export_paid_calls, resume_tests
from harness.storage.journal import Journal, now
from harness.storage.log import Log
from harness.suite import Suite, compiled_patterns

if TYPE_CHECKING:
    from harness.run.costs import Budget

_PROJECTS = pytest.StashKey[dict[Path, "Project"]]()
_BUDGET = pytest.StashKey["Budget | None"]()
_JOURNALS = pytest.StashKey[dict[str, Journal]]()
_PAID = "the calls that are paid for"
_RECORDINGS = """
    SELECT list(run_id ORDER BY started_at), last(status ORDER BY started_at)
    FROM runs WHERE suite = $suite AND cassette IS NULL AND mode IN ('record', 'reuse', 'resume')
    GROUP BY coalesce(resumes, run_id) ORDER BY max(started_at) DESC LIMIT 1
"""


class Resumed(NamedTuple):
    runs: list[str]
    info: RunInfo
    paid: Cassette
    only: frozenset[str]


class Project(NamedTuple):
    """The tests under one root. A session that spans several projects is a run in each."""

    session: Session
    selection: Selection
    resumed: Resumed | None


def check_options(config: pytest.Config) -> None:
    """On the controller, before any test has run and before the session becomes `latest`."""
    root, shared = root_of(config.rootpath, config), workers.shared(config)
    store = store_of(root, config)
    try:
        compiled_patterns(config.getini("harness_volatile"))
        budget_in(config)
        with contextlib.chdir(root), plan_record(Suite(SESSION, cases=()), **_whole(config, store)) as plan:
            pass
        if (baseline := config.getoption("harness_baseline")) is not None:
            shared["baseline"] = settle_baseline(plan, baseline, may_be_part=True)
        if config.getoption("harness") == "resume":
            shared["resumed"] = _find_what_to_resume(config, store)
    except HarnessError as error:
        raise pytest.UsageError(re.sub("--(?=baseline|budget)", "--harness-", str(error))) from None


def budget_in(config: pytest.Config) -> Budget | None:
    """Each worker has an equal share of the session's."""
    if _BUDGET not in config.stash:
        config.stash[_BUDGET] = budget = budget_of(config.getoption("harness_budget"))
        if budget and workers.is_worker(config):
            budget.amount /= vars(config)["workerinput"]["workercount"]
    return config.stash[_BUDGET]


def _whole(config: pytest.Config, store: Path) -> dict[str, Any]:
    return {"store": store, "name": config.getoption("harness_name"), "cassette": workers.file_for(config, "none")}


def _find_what_to_resume(config: pytest.Config, store: Path) -> tuple[list[str], str]:
    with Log.open(store) as log:
        runs, status = next(iter(log.select(_RECORDINGS, {"suite": SESSION}).rows), ([], None))
        if not runs:
            raise HarnessError(f"{store} has no session that recorded, so there is nothing to resume.")
        if status in (*COMPLETE, "running"):
            raise HarnessError(f"The latest session that recorded, {runs[-1]}, is {status}, so it cannot be resumed.")
        info = log.info(runs[0])
        if info.recipe.settings.get("capture") and not captures(config):
            raise HarnessError(f"The session {runs[-1]} captured its tests. Add --harness-capture.")
        export_paid_calls(log, runs, workers.file_for(config, _PAID))
    return runs, info.model_dump_json()


def project_at(root: Path, session: pytest.Session) -> Project:
    """Raises HarnessError if its journal cannot be written."""
    config = session.config
    projects = config.stash.setdefault(_PROJECTS, {})
    if root in projects:
        return projects[root]
    store, shared = store_of(root, config), workers.shared(config)
    selection, resumed = selection_of(session, root), _resumed(config, root)
    info = _describe(config, root, selection, resumed)
    run_id = info.origin.run_id
    journal = Journal(store, run_id, writer=shared["writer"])
    try:
        if workers.is_worker(config):
            workers.once(config, run_id, functools.partial(_start_for_all, store, info))
            # Until the controller has taken over, a fold would take a run with no open journal for a dead one.
            atexit.register(journal.close)
        else:
            log_start(journal, info)
            config.stash.setdefault(_JOURNALS, {})[run_id] = journal
    except BaseException:
        journal.discard()
        raise
    if info.mode != "replay":
        journal.way_out = "run `pytest --harness=resume`, which keeps what was written"
    projects[root] = Project(
        Session(info, store, journal, functools.partial(workers.count, config)), selection, resumed
    )
    return projects[root]


def _resumed(config: pytest.Config, root: Path) -> Resumed | None:
    if "resumed" not in (shared := workers.shared(config)) or root != root_of(config.rootpath, config):
        return None
    runs, info = shared["resumed"][0], RunInfo.model_validate_json(shared["resumed"][1])
    paid = Cassette(workers.file_for(config, _PAID))
    config.add_cleanup(paid.close)
    return Resumed(runs, info, paid, frozenset(info.recipe.only))


def _describe(config: pytest.Config, root: Path, selection: Selection, resumed: Resumed | None) -> RunInfo:
    mode, label = config.getoption("harness"), config.getoption("harness_name") or SESSION
    origin = Origin(
        run_id=text_hash(workers.shared(config)["folder"], str(root))[:12],
        mode=mode,
        started_at=now(),
        **git.state(root),
        label=label,
        resumes=resumed.runs[0] if resumed else None,
    )
    recipe = Recipe(
        suite=SESSION,
        suite_path=SESSION,
        only=selection.ids if selection.is_narrowed else [],
        settings={"capture": True} if captures(config) else {},
        volatile=sorted(config.getini("harness_volatile")),
    )
    policy = resumed.info.policy if resumed else Policy(replay=mode == "replay", reuse=mode in ("reuse", "resume"))
    return RunInfo(mode=mode, label=label, cases=len(selection.ids), recipe=recipe, origin=origin, policy=policy)


def _start_for_all(store: Path, info: RunInfo) -> None:
    with contextlib.closing(Journal(store, info.origin.run_id)) as journal:
        log_start(journal, info)


def hand_in(config: pytest.Config) -> None:
    """In each process that ran tests, once they are over."""
    for project in config.stash.get(_PROJECTS, {}).values():
        project.session.close()
        tally_of(config).shares.append(project.session.share)


def take_over(config: pytest.Config) -> None:
    """On the controller, while the worker that has handed in its share still lives."""
    for share in tally_of(config).shares:
        # `end` tries again, and tells what went wrong.
        with contextlib.suppress(LogError):
            _journal_for(config, share.result)


def _journal_for(config: pytest.Config, result: RunResult) -> Journal:
    journals = config.stash.setdefault(_JOURNALS, {})
    if result.run_id not in journals:
        journals[result.run_id] = Journal(result.store, result.run_id, writer=workers.CONTROLLER)
    return journals[result.run_id]


def end(session: pytest.Session) -> None:
    config, tally = session.config, tally_of(session.config)
    wholes: dict[str, Share] = {}
    for share in tally.shares:
        if (whole := wholes.setdefault(share.result.run_id, share)) is not share:
            whole.add(share)
            whole.result.notes += share.result.notes
    for whole in wholes.values():
        result = whole.result
        try:
            log_end(_journal_for(config, result), whole, is_cut_short=session.exitstatus == pytest.ExitCode.INTERRUPTED)
        except LogError as error:
            result.notes.append(f"The log will show this run as interrupted. {error}")
        # Once for the whole session, since opening the log costs many times what a replayed test does.
        fold_or_note(result)
        tally.lines += _totals(result, config)
    if "baseline" in workers.shared(config) and not config.getoption("collectonly"):
        store = store_of(root_of(config.rootpath, config), config)
        tally.lines += _gate(session, [whole.result for whole in wholes.values() if whole.result.store == store])


def _totals(result: RunResult, config: pytest.Config) -> Iterator[str]:
    calls = "captured calls" if captures(config) else "calls through ctx"
    yield f"Run {result.run_id}: {SESSION}, {result.mode}, {result.status}"
    yield f"  {case_counts(result.counts, result.total)}"
    yield f"  {calls}: {result.calls['live']} live, {result.calls['recording']} from a recording"
    yield from spending(result)
    if result.renamed:
        yield f"  renamed: {renamings(result.renamed)}"
    yield from answerers(result)
    if result.digest:
        yield f"  digest: {result.digest}"
    yield from dict.fromkeys(result.notes)
    if result.mode != "replay" and result.status in ("blocked", "interrupted"):
        yield f"To finish it without paying twice:  {resume_tests(result.recipe)}"
    whose = "but for its calls to the proxy" if captures(config) else "without ctx.exec"
    tally_of(config).unwatched.update(f"a process started at {line}, {whose}" for line in result.unwatched)


def _gate(session: pytest.Session, results: list[RunResult]) -> list[str]:
    """Sets the exit code. A baseline excuses failed verdicts of the run's own cases, and nothing else."""
    config, shown, checks = session.config, io.StringIO(), []
    problem = "It needs one run of tests that use ctx or are captured. A suite takes `harness replay --baseline`."
    if len(results) == 1:
        problem = f"No gate can pass a run whose status is {results[0].status}."
        try:
            with contextlib.redirect_stdout(shown):
                compare = functools.partial(print_comparison, "table")
                checks = check_gates(results[0], None, workers.shared(config)["baseline"], compare)
        except HarnessError as error:
            problem = str(error)
    if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        is_excused = session.testsfailed == tally_of(config).failed_verdicts
        if not (checks and checks[0].status == "passed"):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif is_excused and session.testsfailed:
            session.exitstatus = pytest.ExitCode.OK
    if not checks:
        return [f"--harness-baseline failed. {problem}"]
    return [*shown.getvalue().splitlines(), "", f"--harness-baseline {checks[0].status}. {checks[0].finding}"]

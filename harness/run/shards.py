"""One run spread over several machines: joining its shards, and handing them to a Dask cluster."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness.errors import HarnessError
from harness.events import COMPLETE, SHARED, CaseEvent, CaseFinished, Facts, Policy, Recipe, run_digest
from harness.project import is_yaml
from harness.run.execute import Watcher, execute
from harness.run.keeping import set_aside
from harness.run.plan import AlreadyFinished, Plan, RunOptions, default_cassette, plan_record, plan_replay, plan_resume
from harness.run.result import CaseResult, RunResult, who_answered
from harness.run.selection import Selection
from harness.run.trace import Trace
from harness.storage.cassette import Cassette
from harness.storage.exporting import export_run
from harness.storage.format import CaseKey, Header
from harness.storage.importing import cassette_events, import_cassette
from harness.storage.journal import new_run_id
from harness.storage.log import Log
from harness.storage.writer import CassetteWriter
from harness.suite import load_suite


def merge_shards(files: Sequence[Path], target: Path | None, store: Path | None) -> Path:
    """Returns the merged cassette. What `target` held goes into `store` first, and only a finished run replaces it."""
    with contextlib.ExitStack() as opened:
        shards = [opened.enter_context(Cassette(file)) for file in files]
        header = _common_header(shards)
        target = target or default_cassette(header.recipe.suite)
        writer = opened.enter_context(CassetteWriter(target))
        _add_cases(shards, writer)
        opened.enter_context(writer.alone())
        if store and target.exists():
            _check_all_finished(shards, target)
            with Cassette(target) as old:
                _check_loses_no_case(old, header.recipe, writer)
                set_aside(old, store)
                writer.keep_origins(old, must_show=header.origin.mode != "reuse")
        writer.save(header)
    return target


def _add_cases(shards: Sequence[Cassette], writer: CassetteWriter) -> None:
    """Shared work is in every shard that needed it, and must be the same in each."""
    shared: dict[CaseKey, tuple[str, Path]] = {}
    for shard in shards:
        for case in map(shard.lines, shard):
            if case.key[0].startswith(SHARED):
                digest, first = shared.setdefault(case.key, (case.digest, shard.path))
                if digest != case.digest:
                    raise HarnessError(
                        f"{first} and {shard.path} got different answers in {case.key[0]}. Record one case "
                        "with --only first, then the shards with --reuse, so that all of them share its work."
                    )
            if case.key not in writer:
                writer.add(case._replace(stamp=None))


def _check_all_finished(shards: Sequence[Cassette], target: Path) -> None:
    for shard in shards:
        if shard.header.status not in COMPLETE:
            raise HarnessError(
                f"{shard.path} is {shard.header.status}, so it cannot replace {target}. "
                "Resume that shard, or merge into another --cassette."
            )


def _check_loses_no_case(old: Cassette, recipe: Recipe, merged: CassetteWriter) -> None:
    if old.header.recipe.suite != recipe.suite:
        raise HarnessError(f"{old.path} holds the suite {old.header.recipe.suite!r}. Use another --cassette.")
    taken = set(recipe.only)
    if taken and any(key not in merged and key[0] not in taken for key in old):
        raise HarnessError(
            f"These shards were recorded with --only, so they would drop the other cases of {old.path}. "
            "Merge into another --cassette."
        )


def _common_header(shards: Sequence[Cassette]) -> Header:
    first = shards[0]
    recipe = first.header.recipe.model_copy(update={"shard": None})
    total = (first.header.recipe.shard or (0, 0))[1]
    seen: dict[int, Path] = {}
    services: dict[str, tuple[Facts, Path]] = {}
    for shard in shards:
        shard.check_is_one_run()
        theirs = shard.header.recipe
        if theirs.shard is None:
            raise HarnessError(f"{shard.path} is not a shard: it was recorded without --shard.")
        number, of = theirs.shard
        if of != total:
            raise HarnessError(f"{shard.path} is shard {number}/{of}, but {first.path} is one of {total}.")
        if number in seen:
            raise HarnessError(f"Shard {number}/{of} is given twice: as {seen[number]} and as {shard.path}.")
        seen[number] = shard.path
        if field := theirs.difference_from(recipe) or (theirs.only != recipe.only and "only"):
            raise HarnessError(f"{first.path} and {shard.path} are of different runs: they differ in {field}.")
        for name, facts in shard.header.services.items():
            known, where = services.setdefault(name, (facts, shard.path))
            if known != facts:
                raise HarnessError(f"{where} and {shard.path} differ in {name}: {known} against {facts}.")
    if missing := [f"{number}/{total}" for number in range(1, total + 1) if number not in seen]:
        noun = "Shard" if len(missing) == 1 else "Shards"
        raise HarnessError(f"{noun} {', '.join(missing[:20])} must be given too.")
    origin = max((shard.header.origin for shard in shards), key=lambda origin: origin.started_at)
    origin = origin.model_copy(update={"run_id": new_run_id(), "resumes": None})
    return Header(recipe=recipe, origin=origin, services={name: services[name][0] for name in sorted(services)})


_SHARD_FILE = "shard.json"


class Job(NamedTuple):
    """What a worker is sent. It holds no key: those come from the worker's own environment."""

    project: Path
    scratch: Path
    recipe: Recipe
    policy: Policy
    cassette: Path
    options: RunOptions


class Done(NamedTuple):
    files: dict[str, bytes]
    """The shard's cassette, and its parts."""
    live_calls: int
    fell_back: bool


def execute_on_cluster(plan: Plan, address: str, *watchers: Watcher) -> RunResult:
    """One shard goes to each worker thread. Every worker needs the package and the project."""
    with plan:
        if plan.recipe.shard or plan.keeps_other_cases:
            raise HarnessError("--cluster shards a whole run, so it does not go with --shard, or --only on a cassette.")
        if plan.fork or isinstance(plan.cassette, Trace) or is_yaml(plan.cassette_path):
            raise HarnessError("--cluster does not go with a fork, a YAML cassette or another project's cassette.")
        total = Selection(plan.suite, plan.recipe, plan.suite.settings_from(plan.recipe.settings)).count
    scratch = plan.store.with_name(f"{plan.store.name}.shards") / new_run_id()
    for watcher in watchers:
        watcher.started(total * plan.recipe.repeat)
    done = _run_shards(plan, address, scratch)
    result = RunResult("", plan.mode, plan.recipe, plan.store, plan.cassette_path, total * plan.recipe.repeat)
    result.mode = "fallback" if any(shard.fell_back for shard in done) else plan.mode
    files = [scratch / f"returned-{number}" / _SHARD_FILE for number in range(1, len(done) + 1)]
    for file, shard in zip(files, done, strict=True):
        for name, content in shard.files.items():
            (file.parent / name).parent.mkdir(parents=True, exist_ok=True)
            (file.parent / name).write_bytes(content)
    _gather(plan, files, result, watchers)
    result.calls["live"] = sum(shard.live_calls for shard in done)
    result.calls["recording"] = max(0, result.calls["recording"] - result.calls["live"])
    shutil.rmtree(scratch, ignore_errors=True)
    return result


def run_shard(job: Job) -> Done:
    """Runs on a worker. A retry that sees the first try's log resumes it, and so pays for nothing twice."""
    if job.project.is_dir():
        os.chdir(job.project)
    recipe, policy, options = job.recipe, job.policy, job.options.copy()
    assert recipe.shard is not None
    folder = job.scratch / f"shard-{recipe.shard[0]}"
    store = folder / "events.duckdb"
    options["store"], options["settings"] = store, recipe.settings
    options["volatile"] = recipe.volatile
    options["cassette"] = job.cassette if policy.replay else folder / "own.json"
    plan = None
    if Log.exists(store) and (policy.live or not policy.replay):
        with contextlib.suppress(AlreadyFinished):
            plan = plan_resume(None, load_suite, **options)
    elif policy.replay:
        plan = plan_replay(
            load_suite(recipe.suite_path), only=recipe.only, shard=recipe.shard, live=policy.live, **options
        )
    else:
        plan = plan_record(
            load_suite(recipe.suite_path),
            only=recipe.only,
            shard=recipe.shard,
            seed=recipe.seed,
            repeat=recipe.repeat,
            **options,
        )
    if plan:
        plan.recipe = plan.recipe.model_copy(update={"trial": recipe.trial})
        if not policy.replay and (policy.reuse or policy.fallback) and job.cassette.exists():
            plan.policy, plan.cassette = policy, plan.resources.enter_context(Cassette(job.cassette))
        execute(plan)
    with Log.open(store) as log, tempfile.TemporaryDirectory() as out:
        export_run(log, log.resolve("latest"), Path(out, _SHARD_FILE))
        [(live_calls, fell_back)] = log.select("SELECT sum(live_calls), bool_or(mode = 'fallback') FROM runs").rows
        return Done(
            {file.relative_to(out).as_posix(): file.read_bytes() for file in Path(out).rglob("*.json")},
            live_calls,
            fell_back,
        )


def _run_shards(plan: Plan, address: str, scratch: Path) -> list[Done]:
    try:
        import distributed
    except ImportError:
        raise HarnessError('--cluster needs the `cluster` extra: pip install ".[cluster]" in the checkout.') from None
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HarnessError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not (count := sum(client.nthreads().values())):
            raise HarnessError(f"The Dask scheduler at {address} has no workers.")
        options: Any = plan.live.model_dump(exclude={"endpoints", "prices"}, exclude_unset=True)
        if plan.live.rate:
            options["rate"] = plan.live.rate / count
        if plan.budget:
            options["budget"] = plan.budget.amount / count
        recipes = (plan.recipe.model_copy(update={"shard": (number, count)}) for number in range(1, count + 1))
        jobs = [Job(Path.cwd(), scratch, recipe, plan.policy, plan.cassette_path, options) for recipe in recipes]
        # In a closure, since Dask takes a tuple among a task's arguments apart.
        futures = [client.submit(lambda job=job: run_shard(job), pure=False) for job in jobs]
        try:
            return list(client.gather(futures))
        except distributed.KilledWorker as error:
            raise HarnessError(f"A shard killed every worker that ran it. Its log is in {scratch}. {error}") from None


def _digest_of(cases: set[CaseKey], path: Path) -> str:
    with Cassette(path) as cassette:
        return run_digest(filter(None, map(cassette.digest, cases)))


def _gather(plan: Plan, files: list[Path], result: RunResult, watchers: Sequence[Watcher]) -> None:
    """Logs the merged run, and makes it the cassette if it is a finished recording."""
    merged = files[0].parents[1] / "merged.json"
    try:
        merge_shards(files, merged, None)
    except HarnessError as error:
        raise HarnessError(f"{error} The shards are kept in {merged.parent}.") from None
    with Cassette(merged) as cassette:
        result.status, result.digest = cassette.header.status, cassette.header.digest
        result.answered_by = who_answered(cassette.header.services)
        result.recorded_digest = _digest_of(set(cassette), plan.cassette_path) if plan.policy.replay else None
    if not plan.policy.replay and result.mode != "fallback":
        if result.status in COMPLETE or not plan.cassette_path.exists():
            merged, result.cassette_written = merge_shards(files, plan.cassette_path, plan.store), True
        else:
            kept = plan.cassette_path.with_name(f"{plan.suite.name}.unfinished-{new_run_id()}.json")
            merged = merge_shards(files, kept, None)
        if result.status not in COMPLETE:
            result.notes.append(f"Its answers are in {merged}. `record --reuse` on that cassette finishes the run.")
    with Cassette(merged) as cassette:
        result.run_id, _ = import_cassette(cassette, plan.store, label=plan.label)
        events: list[CaseEvent] = []
        for event in cassette_events(cassette):
            if isinstance(event, CaseFinished):
                case, events = CaseResult(event, events), []
                if not event.case_id.startswith(SHARED):
                    result.count(case)
                    for watcher in watchers:
                        watcher.case_finished(case)
            elif isinstance(event, CaseEvent):
                events.append(event)

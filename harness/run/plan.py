"""Everything that is settled, and checked, before a run's first call."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack

from harness.encoding import as_text
from harness.errors import HarnessError
from harness.events import COMPLETE, Facts, Group, Mode, Policy, Recipe, RunInfo
from harness.project import BUNDLED, DEFAULT_STORE, as_path, is_yaml
from harness.run.fork import Fork, plan_fork
from harness.run.selection import as_trial
from harness.run.trace import open_for_replay
from harness.services.secrets import MASK
from harness.services.settings import LiveSettings, load_settings, project_settings, replay_settings
from harness.storage.cassette import Cassette
from harness.storage.exporting import SESSION, UNRESUMABLE_MODES, export_paid_calls, way_to_finish
from harness.storage.log import Log
from harness.storage.sources import is_reserved
from harness.suite import Suite, compiled_patterns, is_a_program

if TYPE_CHECKING:
    from harness.run.costs import Budget
    from harness.run.forecast import Forecaster


class RunOptions(TypedDict, total=False):
    """What every kind of run takes. None means the same as leaving an option out."""

    cassette: str | Path | None
    store: str | Path | None
    name: str | None
    settings: Mapping[str, Any] | None
    concurrency: int | None
    base_url: str | None
    model: str | None
    judge: str | None
    default_judge: str | None
    """Judges in place of `model`, unless the judge has a model or an address of its own."""
    dialect: str | None
    protocol: str | None
    timeout: float | str | None
    wait: float | str | None
    backoff: float | str | None
    rate: float | None
    stream: bool | None
    volatile: Sequence[str] | None
    paced: bool | None
    budget: float | str | Budget | None


class AlreadyFinished(HarnessError):
    def __init__(self, run_id: str, status: Literal["passed", "failed"]) -> None:
        super().__init__(f"Run {run_id} has finished ({status}), so there is nothing to resume.")
        self.status = status


@dataclass
class Plan:
    """Holds cassettes open, so use it in a `with`."""

    suite: Suite
    recipe: Recipe
    mode: Mode
    policy: Policy
    store: Path
    cassette_path: Path
    label: str | None
    live: LiveSettings
    cassette: Cassette | None = None
    """What the cassette held when the run began."""
    earlier: Cassette | None = None
    """The calls that a resumed run has already paid for."""
    resumes: str | None = None
    pinned: dict[str, Facts] = field(default_factory=dict)
    """Endpoints that must still be what they were."""
    keeps_other_cases: bool = False
    """The run takes some of the cassette's cases, and leaves the rest as they are."""
    fold: bool = True
    """Off where many runs follow each other, and one fold at the end serves them all."""
    folders: list[Path] = field(default_factory=list)
    """Where prompts/ and schemas/ are looked for."""
    fork: Fork | None = None
    group: Group | None = None
    forecaster: Forecaster | None = None
    """Set where the run only finds out what a recording would pay for."""
    budget: Budget | None = None
    paced: bool = False
    """The proxy takes as long over a recorded answer as its server did."""
    proxied: dict[str, int] = field(default_factory=dict)
    """How many calls each tool has made through the proxy."""
    joined: set[tuple[str, int]] = field(default_factory=set)
    """The id and repeat of each case that a request to the proxy has named. The suite does not list them."""
    project: Mapping[str, Any] = field(default_factory=dict)
    """The settings in pyproject.toml, whatever flags and variables say."""
    resources: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()


def plan_record(
    suite: Suite,
    *,
    reuse: bool = False,
    on_outage: Literal["block", "replay"] = "block",
    only: Sequence[str] = (),
    limit: int | None = None,
    sample: int | None = None,
    shard: tuple[int, int] | None = None,
    seed: int = 0,
    repeat: int = 1,
    **options: Unpack[RunOptions],
) -> Plan:
    if repeat < 1 or not 0 <= seed < 1 << 63:
        raise HarnessError("--repeat must be at least 1, and --seed a whole number from 0 to 2**63 - 1.")
    settings = suite.read_settings(options.get("settings") or {})
    recipe = _recipe(suite, Recipe(suite="", suite_path="", seed=seed, repeat=repeat, shard=shard), settings, only)
    recipe = as_trial(suite, recipe, limit, sample)
    policy = Policy(reuse=reuse, fallback=on_outage == "replay")
    return _recording(_plan(suite, recipe, "reuse" if reuse else "record", policy, options))


def plan_replay(
    suite: Suite,
    *,
    only: Sequence[str] = (),
    limit: int | None = None,
    sample: int | None = None,
    shard: tuple[int, int] | None = None,
    live: Sequence[str] = (),
    live_from: int | None = None,
    overrides: Mapping[int, int | str | Path] | None = None,
    **options: Unpack[RunOptions],
) -> Plan:
    path = as_path(options.get("cassette") or default_cassette(suite.name))
    with contextlib.ExitStack() as on_error:
        cassette = on_error.enter_context(_cassette_of(suite, path, open_for_replay(path, suite.name)))
        cassette.check_is_one_run()
        recorded = cassette.header.recipe
        settings = suite.read_settings(options.get("settings") or {}, recorded.settings)
        # Cases that someone named are what the cassette is of. A trial is only a start on the whole suite.
        named = [] if recorded.trial or limit or sample else recorded.only
        base = recorded.model_copy(update={"shard": shard or recorded.shard, "only": named, "trial": None})
        recipe = as_trial(suite, _recipe(suite, base, settings, only), limit, sample)
        if live_from is None and not overrides:
            plan = _plan(suite, recipe, "rerun" if live else "replay", Policy(replay=True, live=list(live)), options)
        else:
            plan = _plan(suite, recipe, "fork", Policy(live=list(live)), options)
            plan.fork = plan_fork(cassette, recipe.only, live_from, overrides or {})
            plan.pinned = cassette.header.services
            if is_a_program(suite.reference):
                # It runs as a whole, and --only just names the case to fork.
                plan.recipe = plan.recipe.model_copy(update={"only": []})
        plan.cassette, plan.cassette_path = cassette, path
        _check_live_names(cassette, live)
        plan.resources = on_error.pop_all()
    return plan


def plan_resume(run: str | None, load: Callable[[str], Suite], **options: Unpack[RunOptions]) -> Plan:
    store = as_path(options.get("store") or DEFAULT_STORE)
    with contextlib.ExitStack() as on_error:
        with Log.open(store) as log:
            chain = _chain_to_resume(log, run)
            info = log.info(chain[-1])
            if info.recipe.suite_path == SESSION:
                raise HarnessError(f"Run {chain[-1]} cannot be resumed from here. {way_to_finish(chain[-1], info)}")
            paid = Path(on_error.enter_context(tempfile.TemporaryDirectory()), "paid.json")
            export_paid_calls(log, chain, paid)
        suite = load(info.recipe.suite_path)
        if is_a_program(suite.reference) and is_a_program(info.recipe.suite_path):
            suite.name = info.recipe.suite
        options["cassette"] = options.get("cassette") or info.cassette
        options["name"] = options.get("name") or info.label
        policy = info.policy.model_copy(update={"fallback": False})
        plan = _plan(
            suite, _recipe_again(suite, info, options), "rerun" if policy.replay else "resume", policy, options
        )
        plan.resources = on_error.enter_context(contextlib.ExitStack())
        plan.earlier = plan.resources.enter_context(Cassette(paid))
        plan.resumes, plan.pinned = chain[0], dict(plan.earlier.header.services)
        if policy.replay:
            plan.cassette = plan.resources.enter_context(_cassette_of(suite, plan.cassette_path))
        else:
            _recording(plan)
        plan.resources = on_error.pop_all()
    return plan


def plan_like(info: RunInfo, suite: Suite, **options: Unpack[RunOptions]) -> Plan:
    """A new run, made as a logged one was but for `options`."""
    policy = info.policy.model_copy(update={"fallback": False})
    if policy.replay:
        return plan_replay(suite, only=info.recipe.only, shard=info.recipe.shard, live=policy.live, **options)
    mode: Mode = "reuse" if policy.reuse else "record"
    return _recording(_plan(suite, _recipe_again(suite, info, options), mode, policy, options))


def _recipe_again(suite: Suite, info: RunInfo, options: RunOptions) -> Recipe:
    settings = suite.read_settings(info.recipe.settings | dict(options.get("settings") or {}))
    if masked := next((name for name, value in settings.items() if MASK in as_text(value)), None):
        raise HarnessError(f"The setting {masked} holds a secret, so the log lacks it. Give it again with --set.")
    return _recipe(suite, info.recipe, settings, ())


def default_cassette(suite: str, shard: tuple[int, int] | None = None) -> Path:
    return Path("cassettes", f"{suite}.shard-{shard[0]}-of-{shard[1]}.json" if shard else f"{suite}.json")


def _recipe(suite: Suite, base: Recipe, settings: dict[str, Any], only: Sequence[str]) -> Recipe:
    if base.shard and not 1 <= base.shard[0] <= base.shard[1]:
        raise HarnessError("--shard is I/N with I from 1 to N, such as 2/4.")
    own = {"suite": suite.name, "suite_path": suite.reference, "summary": suite.summary, "exports": suite.exports}
    chosen = sorted({only} if isinstance(only, str) else set(map(str, only)))
    return base.model_copy(update=own | {"settings": settings, "only": chosen or base.only})


def _plan(suite: Suite, recipe: Recipe, mode: Mode, policy: Policy, options: RunOptions) -> Plan:
    if unknown := options.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"unexpected option {min(unknown)!r}")
    if judge := options.get("judge") or options.get("default_judge") or recipe.judge:
        recipe, options["default_judge"] = recipe.model_copy(update={"judge": judge}), judge
    label = options.get("name")
    if label is not None and (is_reserved(label) or not label.strip()):
        raise HarnessError(f"The name {label!r} could not be told from `latest` or a cassette. Choose another.")
    project = project_settings()
    is_offline = policy.replay and not policy.live
    live = replay_settings(options.get("concurrency"), project) if is_offline else load_settings(options, project)
    if volatile := compiled_patterns(options.get("volatile") or ()):
        recipe = recipe.model_copy(
            update={"volatile": sorted({*recipe.volatile, *(each.pattern for each in volatile)})}
        )
    store = as_path(options.get("store") or DEFAULT_STORE)
    cassette = as_path(options.get("cassette") or default_cassette(suite.name, recipe.shard))
    if store.suffix.lower() in (".json", ".jsonl", ".csv", ".tsv", ".parquet"):
        raise HarnessError(f"--store {store}: the log is a DuckDB file, so end its name in .duckdb.")
    if not policy.replay and is_yaml(cassette):
        raise HarnessError(
            f"--cassette {cassette}: a recording is JSON. `harness export RUN -o FILE.yaml` writes YAML."
        )
    plan = Plan(suite, recipe, mode, policy, store, cassette, label, live, project=project.values)
    plan.folders = [suite.folder, Path.cwd(), BUNDLED]
    plan.paced, plan.budget = bool(options.get("paced")), budget_of(options.get("budget"))
    return plan


def budget_of(given: float | str | Budget | None) -> Budget | None:
    """Runs that are given one Budget share it."""
    if given is None:
        return None
    from harness.run.costs import Budget

    return given if isinstance(given, Budget) else Budget(given)


def _recording(plan: Plan) -> Plan:
    """Reads the cassette that the run will replace, so that trouble with it is found before anything is paid for."""
    path, shard = plan.cassette_path, plan.recipe.shard
    whole = default_cassette(plan.suite.name)
    if shard and (plan.policy.reuse or plan.policy.fallback) and whole.exists() and _is_outdone(plan, whole):
        plan.cassette = plan.resources.enter_context(_cassette_of(plan.suite, whole))
        return _with_recorded_patterns(plan)
    if not (path.exists() or plan.policy.fallback):
        return plan
    with contextlib.ExitStack() as on_error:
        plan.cassette = cassette = on_error.enter_context(_cassette_of(plan.suite, path))
        if shard and shard != cassette.header.recipe.shard:
            raise HarnessError(
                f"Shard {shard[0]}/{shard[1]} would replace the other cases of {path}. Use another --cassette."
            )
        others = {case_id for case_id, _ in cassette.own_cases()} if plan.recipe.only else set()
        if others - set(plan.recipe.only):
            plan.keeps_other_cases = True
            _check_same_recipe(plan.recipe, cassette)
            plan.pinned = cassette.header.services | plan.pinned
        plan.resources.push(on_error.pop_all())
    return _with_recorded_patterns(plan)


def _with_recorded_patterns(plan: Plan) -> Plan:
    """Calls that come from the cassette, or stay in it, match only under the --volatile that they were made with."""
    if plan.cassette and (plan.policy.reuse or plan.policy.fallback or plan.keeps_other_cases):
        volatile = sorted({*plan.recipe.volatile, *plan.cassette.header.recipe.volatile})
        plan.recipe = plan.recipe.model_copy(update={"volatile": volatile})
    return plan


def _is_outdone(plan: Plan, whole: Path) -> bool:
    """Whether a shard has no cassette, or one left over from before the whole suite was last recorded."""
    if not plan.cassette_path.exists():
        return True
    with _cassette_of(plan.suite, plan.cassette_path) as own, Cassette(whole) as other:
        is_leftover = own.header.recipe.shard == plan.recipe.shard and not plan.recipe.only
        return is_leftover and own.header.origin.started_at < other.header.origin.started_at


def _cassette_of(suite: Suite, path: Path, opened: Cassette | None = None) -> Cassette:
    cassette = Cassette(path) if opened is None else opened
    if (recorded := cassette.header.recipe.suite) != suite.name:
        cassette.close()
        raise HarnessError(
            f"The cassette {path} holds the suite {recorded!r}, not {suite.name!r}. Name another with --cassette."
        )
    return cassette


def _check_same_recipe(recipe: Recipe, cassette: Cassette) -> None:
    recorded = cassette.header.recipe
    before = {"--seed ": recorded.seed, "--repeat ": recorded.repeat}
    before |= {f"--set {name}=": value for name, value in recorded.settings.items()}
    now = {"--seed ": recipe.seed, "--repeat ": recipe.repeat}
    now |= {f"--set {name}=": value for name, value in recipe.settings.items()}
    if changed := [option for option in before if _differs(now.get(option, before[option]), before[option])]:
        was = " ".join(option + json.dumps(before[option], ensure_ascii=False) for option in changed)
        raise HarnessError(
            f"{recipe.trial or '--only'} keeps the other cases of {cassette.path}, which were recorded with {was}. "
            "Use the same, or name another cassette with --cassette."
        )


def _differs(setting: object, recorded: object) -> bool:
    return setting != recorded and MASK not in as_text(recorded)


def _check_live_names(cassette: Cassette, live: Sequence[str]) -> None:
    missing, known = set(live), set()
    for key in cassette:
        if not missing:
            return
        known |= {call.request.service for call in cassette.calls_of(key)}
        missing -= known
    if missing:
        raise HarnessError(
            f"--live {min(missing)}: the cassette's calls go to {', '.join(sorted(known)) or 'nothing'}."
        )


def _chain_to_resume(log: Log, run: str | None) -> list[str]:
    """The runs to draw on, oldest first. With no run named, those of the latest recording."""
    chains = log.select(
        f"""
        SELECT list(run_id ORDER BY started_at) AS ids, last(status ORDER BY started_at), last(mode ORDER BY started_at)
        FROM runs WHERE mode NOT IN {UNRESUMABLE_MODES}
        GROUP BY coalesce(resumes, run_id) ORDER BY max(started_at) DESC
        """
    ).rows
    if run is not None:
        run_id = log.resolve(run)
        chains = [chain for chain in chains if run_id in chain[0]]
    if not chains:
        which = f"Run {run} is a replay, a fork or an import" if run else f"{log.name} has no recording"
        raise HarnessError(f"{which}, so there is nothing to resume. `harness record --reuse` adds to a cassette.")
    ids, status, mode = chains[0]
    if status == "running":
        raise HarnessError(f"Run {ids[-1]} is still running.")
    if status in COMPLETE and mode != "fallback":
        raise AlreadyFinished(ids[-1], status)
    return list(ids)

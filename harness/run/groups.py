"""A group is one ordinary run, with a cassette of its own, for each combination of models and settings.

The file NAME.group, beside the cassettes, says what was varied. So a replay knows every cassette that it must find.
"""

import codecs
import contextlib
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from harness.encoding import problems_in, text_hash
from harness.errors import HarnessError, InputError, Refused
from harness.events import Axes, Group
from harness.project import DEFAULT_STORE, relative
from harness.run.plan import AlreadyFinished, Plan, budget_of, default_cassette, plan_like, plan_record, plan_resume
from harness.services.secrets import Secrets
from harness.services.settings import DEFAULT, EndpointSettings, locate
from harness.storage.exporting import UNRESUMABLE_MODES, write_output
from harness.storage.journal import new_run_id
from harness.storage.log import Log
from harness.storage.sources import is_reserved
from harness.suite import Suite, is_a_program

MAX_RUNS = 100
_LONGEST_STEM = 100
_RESUMABLE = f"FROM runs WHERE mode NOT IN {UNRESUMABLE_MODES}"
_NAMED_OR_LATEST = f"SELECT run_id {_RESUMABLE} AND run_id = coalesce(?, run_id) ORDER BY started_at DESC LIMIT 1"
_LATEST_OF_EACH_MEMBER = (
    f"SELECT group_member, last(run_id ORDER BY started_at) {_RESUMABLE} AND group_id = ? GROUP BY ALL"
)


class Member(NamedTuple):
    model: str | None
    settings: dict[str, str]

    @property
    def name(self) -> str:
        words = [f"{key}={value}" for key, value in sorted(self.settings.items())]
        return ",".join([self.model, *words] if self.model else words)

    def cassette(self, base: Path) -> Path:
        """A name that had to be changed to suit a file, if only in its letter case, gets a hash to keep it apart."""
        stem = re.sub(r"[^a-z0-9.,=_-]+", "-", self.name.lower())[:_LONGEST_STEM]
        return base.with_suffix(f".{stem}.json" if stem == self.name else f".{stem}-{text_hash(self.name)[:6]}.json")


def members(axes: Axes) -> list[Member]:
    models: Sequence[str | None] = axes.models or (None,)
    values = list(itertools.product(*axes.vary.values()))
    return [Member(model, dict(zip(axes.vary, each, strict=True))) for model in models for each in values]


def default_judge(axes: Axes) -> str | None:
    """The first of several models judges for all. Left alone, each would grade itself."""
    return axes.models[0] if len(axes.models) > 1 else None


def group_file(cassette: Path) -> Path:
    return cassette.with_suffix(".group")


def plan_runs(
    make_plan: Callable[..., Plan],
    suite: Suite,
    models: Sequence[str],
    vary: Mapping[str, Sequence[str]],
    *,
    recalls: bool,
    **options: Any,
) -> list[Plan]:
    """One plan, or one for each run of a group. Close them all.

    recalls: with no cassette of the suite's own, the group that was recorded in its place is meant.
    """
    base = Path(options.get("cassette") or default_cassette(suite.name))
    axes = Axes(models=list(models), vary={key.replace("-", "_"): list(vary[key]) for key in vary})
    if not vary and len(models) <= 1:
        recorded = _recorded_axes(base) if recalls and not base.exists() else None
        if recorded is None or not set(models) <= set(recorded.models):
            return [make_plan(suite, model=models[0] if models else None, **options)]
        axes = recorded
    options["default_judge"] = default_judge(axes)
    options["budget"] = budget_of(options.get("budget"))
    axes = Axes(models=list(models) or axes.models, vary=axes.vary)
    _check(suite, axes, options, is_a_recording=make_plan is plan_record)
    group = Group(id=new_run_id(), name=options.get("name"), cassette=relative(base), axes=axes, member=0)
    with contextlib.ExitStack() as on_error:
        plans = [
            on_error.enter_context(_joining(group, number, make_plan(suite, **_options(group, member, options))))
            for number, member in enumerate(members(axes))
        ]
        if axes.models and options["budget"]:
            _check_prices(plans)
        on_error.pop_all()
    return plans


def plan_resumed_runs(run: str | None, load: Callable[[str], Suite], **options: Any) -> list[Plan]:
    """As `plan_resume`. A run of a group stands for all that are unfinished, or that never began."""
    with Log.open(Path(options.get("store") or DEFAULT_STORE)) as log:
        named = log.select(_NAMED_OR_LATEST, [run and log.resolve(run)]).rows
        info = log.info(named[0][0]) if named else None
        group = info.group if info else None
        begun = dict(log.select(_LATEST_OF_EACH_MEMBER, [group.id]).rows) if group else {}
    if info is None or group is None:
        return [plan_resume(run, load, **options)]
    if given := next((name for name in ("model", "cassette", "name") if options.get(name)), None):
        raise HarnessError(f"That run is one of a group, whose runs each keep their own --{given}.")
    options["budget"] = budget_of(options.get("budget"))
    plans, finished = [], []
    with contextlib.ExitStack() as on_error:
        for number, member in enumerate(members(group.axes)):
            own = _options(group, member, options)
            try:
                if number in begun:
                    plan = plan_resume(begun[number], load, **own)
                elif number > max(begun):
                    plan = plan_like(info, load(info.recipe.suite_path), **own)
                else:
                    continue
                plans.append(on_error.enter_context(_joining(group, number, plan)))
            except AlreadyFinished as error:
                finished.append(error)
        on_error.pop_all()
    if not plans:
        raise next((error for error in finished if error.status == "failed"), finished[0])
    return plans


def note_group(group: Group) -> None:
    """Call it before the first run, so that a replay reports any cassette that never gets written."""
    write_output(group_file(Path(group.cassette)), [group.axes.model_dump_json(indent=2).encode(), b"\n"])


def _recorded_axes(cassette: Path) -> Axes | None:
    path = group_file(cassette)
    if not path.is_file():
        return None
    try:
        return Axes.model_validate_json(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        first = problems_in(error)[0]
        where = f"{path}, {first.field}" if first.keys else path
        raise InputError(f"{where}: {first.cause}. Give --model and --vary, as when it was recorded.") from None


def _check(suite: Suite, axes: Axes, options: Mapping[str, Any], *, is_a_recording: bool) -> None:
    if is_a_program(suite.reference):
        raise HarnessError("A command names its own model and has no settings. Record it once for each, with --name.")
    if options.get("live_from") or options.get("overrides") or (is_a_recording and options.get("shard")):
        raise HarnessError("A fork or a recorded shard is of one run. Name one cassette of the group with --cassette.")
    for option, values in [("--model", axes.models), *((f"--vary {key}", axes.vary[key]) for key in axes.vary)]:
        if len(set(values)) < len(values):
            raise HarnessError(f"{option} names a value twice. --repeat runs the same thing several times.")
    if twice := axes.vary.keys() & {key.replace("-", "_") for key in options.get("settings") or ()}:
        raise HarnessError(f"The setting {min(twice)} is both set and varied.")
    if (size := math.prod(map(len, [axes.models or [""], *axes.vary.values()]))) > MAX_RUNS:
        raise HarnessError(f"That makes {size:,} runs, and a group has at most {MAX_RUNS}.")
    if not (size and (axes.models or axes.vary)):
        raise HarnessError("The group has no runs. Give --model and --vary, each with a value.")
    secrets = Secrets()
    for member in members(axes):
        secrets.add_fields(member.settings)
        secrets.add_shapes(member.name)
        if secrets.remove(member.name) != member.name:
            raise HarnessError("A varied value names a cassette, so it cannot hold a secret.")


def _check_prices(plans: Sequence[Plan]) -> None:
    """Otherwise a missing price would show at a run's first call, when the runs before it have been paid for."""
    from harness.run.costs import Meter, Prices, lacks_a_price

    for plan in plans:
        # A suite that gives its endpoint an address of its own is checked at that call.
        with contextlib.suppress(Refused):
            address = locate(DEFAULT, EndpointSettings(), plan.live)
            if type(Prices(plan.live.prices).meter(DEFAULT, str(address.model), address.api_root)) is Meter:
                raise HarnessError(lacks_a_price(address.model))


def _options(group: Group, member: Member, options: Mapping[str, Any]) -> dict[str, Any]:
    name = f"{group.name}/{member.name}" if group.name else member.name
    return {
        **options,
        "model": member.model,
        "settings": {**(options.get("settings") or {}), **member.settings},
        "cassette": member.cassette(Path(group.cassette)),
        "name": f"({name})" if is_reserved(name) else name,
    }


def _joining(group: Group, number: int, plan: Plan) -> Plan:
    plan.group = group.model_copy(update={"member": number})
    return plan

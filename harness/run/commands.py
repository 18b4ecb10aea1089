"""The exact commands that carry a run on, ready to paste."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pydantic_core import to_jsonable_python

from harness.encoding import as_text
from harness.events import Axes
from harness.project import DEFAULT_STORE
from harness.run.groups import default_judge
from harness.run.plan import Plan, default_cassette
from harness.services.secrets import MASK, Secrets
from harness.suite import COMMAND, SERVE, is_a_program

_LIVE_FLAGS = ("base_url", "model", "judge", "dialect", "protocol", "timeout", "wait", "rate", "concurrency", "budget")


def resume_command(plan: Plan, run_id: str, given: Mapping[str, object]) -> str:
    # The log lacks a command's secrets, so it must be given again.
    again = shlex.split(plan.recipe.suite_path) if MASK in plan.recipe.suite_path else []
    return _command("resume", run_id, *_store(plan), *_live_flags(plan, given), *again)


def diff_command(plan: Plan, run_id: str) -> str:
    return _command("diff", str(plan.cassette_path), run_id, *_store(plan))


def replay_command(plan: Plan) -> str:
    return _running("replay", plan, *(plan.recipe.trial or "").split())


def record_command(plan: Plan, given: Mapping[str, object] = {}) -> str:
    recipe, fields = plan.recipe, plan.suite.settings.model_fields
    words = ["--seed", str(recipe.seed)] if recipe.seed else []
    if recipe.repeat > 1:
        words += ["--repeat", str(recipe.repeat)]
    varied = plan.group.axes.vary if plan.group else {}
    for name, value in recipe.settings.items():
        default = to_jsonable_python(fields[name].get_default(call_default_factory=True), fallback=str)
        if name not in varied and (fields[name].is_required() or value != default):
            words += ["--set", f"{name}={as_text(value)}"]
    words += recipe.trial.split() if recipe.trial else _each("--only", recipe.only)
    words += [*_shard(plan), *_each("--volatile", recipe.volatile)]
    if recipe.judge and not (plan.group and recipe.judge == default_judge(plan.group.axes)):
        words += ["--judge", recipe.judge]
    return _running("record", plan, "--reuse", *words, *_live_flags(plan, {**given, "judge": None}))


def _each(option: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (option, value)]


def _shard(plan: Plan) -> list[str]:
    """A replay may take one shard of a whole cassette, which is then recorded whole."""
    recorded = plan.cassette.header.recipe if plan.mode in ("replay", "rerun") and plan.cassette else plan.recipe
    return ["--shard", f"{recorded.shard[0]}/{recorded.shard[1]}"] if recorded.shard else []


def _live_flags(plan: Plan, given: Mapping[str, object]) -> list[str]:
    """Those that say how to reach the service, which the log does not keep."""
    if not plan.group and isinstance(models := given.get("models"), tuple) and models:
        given = {**given, "model": models[0]}
    flags = ["--no-stream"] if given.get("stream") is False else []
    for name in _LIVE_FLAGS:
        if given.get(name) is not None:
            flags += [f"--{name.replace('_', '-')}", str(given[name])]
    return flags


def _store(plan: Plan) -> list[str]:
    return [] if plan.store == DEFAULT_STORE else ["--store", str(plan.store)]


def _group(plan: Plan) -> Iterator[str]:
    axes = plan.group.axes if plan.group else Axes()
    yield from _each("--model", axes.models)
    for key, values in axes.vary.items():
        is_plain = all(re.fullmatch(r"[\w./:-]+", value) for value in values)
        yield from ("--vary", f"{key}={','.join(values) if is_plain else as_text(values)}")


def _running(verb: str, plan: Plan, *options: str) -> str:
    reference = plan.recipe.suite_path
    cassette = Path(plan.group.cassette) if plan.group else plan.cassette_path
    is_usual = cassette == default_cassette(plan.suite.name) and not is_a_program(reference)
    rest = [*([] if is_usual else ["--cassette", str(cassette)]), *_store(plan), *_group(plan), *options]
    if reference.startswith(SERVE):
        return _command(*reference.split(), *(["--record"] if verb == "record" else []), *rest)
    if reference.startswith(COMMAND):
        return _command(verb, *rest, *shlex.split(reference))
    return _command(verb, reference, *rest)


def _command(*words: str) -> str:
    secrets = Secrets()
    for word in words:
        name, _, value = word.partition("=")
        secrets.add_fields({name: value})
        secrets.add_url(value if "://" in value else word)
    return shlex.join(["harness", *map(secrets.remove, words)])

"""Decides whether a recording replaces its cassette, and sees that nothing is lost if it does."""

from collections.abc import Container
from pathlib import Path

from harness.events import COMPLETE
from harness.run.plan import Plan
from harness.run.result import RunResult
from harness.run.selection import shard_of
from harness.storage.cassette import Cassette
from harness.storage.format import Header
from harness.storage.importing import import_cassette
from harness.storage.writer import CassetteWriter


def keep_recording(plan: Plan, writer: CassetteWriter, header: Header, result: RunResult) -> None:
    path = plan.cassette_path
    if result.mode == "fallback" or (result.status == "error" and not result.calls):
        return
    if plan.cassette:
        plan.cassette.close()
    if path.exists():
        # Read again, since another run may have written it meanwhile.
        with Cassette(path) as old:
            if result.status not in COMPLETE and not _is_superseded(old, plan):
                result.notes.append(f"{path} is unchanged, since this run did not finish. Its calls are in the log.")
                return
            if plan.recipe.only:
                header = _with_other_cases(old, writer, header)
            if plan.policy.reuse and not result.calls["live"] and _says_the_same(old.header, writer.completed(header)):
                return
            set_aside(old, plan.store, plan.logged_runs)
    writer.save(header)
    result.cassette_written = True


def set_aside(old: Cassette, store: Path, logged_runs: Container[str] | None = None) -> None:
    """A run that is replaced stays in the log, even if it was recorded on another machine."""
    if old.calls and old.header.origin.run_id not in (logged_runs or ()):
        import_cassette(old, store, backdate=True, ask_the_log=logged_runs is None)


def _says_the_same(old: Header, new: Header) -> bool:
    """Then the file is left alone, and git shows no change."""
    return (old.digest, old.recipe, old.services) == (new.digest, new.recipe, new.services)


def _is_superseded(old: Cassette, plan: Plan) -> bool:
    """Whether the old cassette has no answer that this unfinished run lacks."""
    origin = old.header.origin
    is_our_start = plan.resumes is not None and plan.resumes in (origin.run_id, origin.resumes)
    return old.calls == 0 or (is_our_start and old.header.status not in COMPLETE)


def _with_other_cases(old: Cassette, writer: CassetteWriter, header: Header) -> Header:
    taken = set(header.recipe.only)
    others = [key for key in old if key[0] not in taken and key not in writer]
    for key in others:
        writer.add(old.lines(key))
    services = dict(header.services)
    for name, facts in old.header.services.items() if others else ():
        services[name] = facts | services.get(name, {})
        # Answers from two versions of a tool belong to neither, so none of them may be reused.
        if services[name].get("version") != facts.get("version"):
            services[name] = services[name] | {"version": None}
    only = sorted({*old.header.recipe.only, *header.recipe.only}) if old.header.recipe.only else []
    shard = old.header.recipe.shard
    # A shard stays one, so that it can still be merged.
    is_in_shard = shard and all(shard_of(case_id, shard[1]) == shard[0] for case_id in taken)
    recipe = header.recipe.model_copy(update={"only": only, "shard": shard if is_in_shard else header.recipe.shard})
    return header.model_copy(update={"recipe": recipe, "services": dict(sorted(services.items()))})

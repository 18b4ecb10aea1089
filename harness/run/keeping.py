"""Decides whether a recording replaces its cassette, and sees that nothing is lost if it does."""

import shutil
from collections.abc import Callable
from pathlib import Path

from harness.errors import CassetteError, HarnessError, LogError
from harness.events import COMPLETE
from harness.run.plan import Plan
from harness.run.result import RunResult
from harness.run.selection import shard_of
from harness.services.secrets import Secrets
from harness.storage.cassette import Cassette
from harness.storage.format import CaseKey, Header, parts_folder, setup_of
from harness.storage.importing import import_cassette
from harness.storage.scrubbing import scrubbed
from harness.storage.writer import CassetteWriter


def keep_recording(
    plan: Plan, writer: CassetteWriter, header: Header, result: RunResult, before_replacing: Callable[[Cassette], None]
) -> None:
    path = plan.cassette_path
    if result.mode == "fallback" or (result.status == "error" and not result.calls):
        return
    with writer.alone():
        if path.exists():
            # Read again, since another run may have written it meanwhile.
            with Cassette(path) as old:
                if result.status not in COMPLETE and not _is_superseded(old, plan):
                    note = f"{path} is unchanged, since this run did not finish. Its calls are in the log."
                    result.notes.append(note)
                    return
                header = _with_what_stays(old, plan, writer, header)
                is_all_reused = plan.policy.reuse and not result.calls["live"]
                if is_all_reused and not old.strays and _says_the_same(old.header, writer.completed(header)):
                    return
                writer.keep_origins(old, must_show=not plan.policy.reuse)
                try:
                    before_replacing(old)
                except LogError as error:
                    raise LogError(
                        f"{path} is unchanged, since the run that it holds could not be put in the log: "
                        f"{error.__cause__ or error}. Free some space, then run `harness resume {result.run_id}`."
                    ) from error
        if plan.cassette:
            plan.cassette.close()
        writer.save(header)
    result.cassette_written = True


def set_aside(old: Cassette, store: Path) -> None:
    """A run that is replaced stays in the log, even if it was recorded elsewhere. Runs that git mixed stay in git."""
    if old.calls and not old.strays:
        import_cassette(old, store, backdate=True)


def remove_cassette(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise CassetteError(f"Cannot delete the cassette {path}, which is out of date: {error.strerror}.") from error
    shutil.rmtree(parts_folder(path), ignore_errors=True)


def scrub_answers(path: Path, secrets: Secrets) -> None:
    """Masks what a written cassette was issued. What its code said first stays, since a replay will say it again."""
    with Cassette(path) as cassette:
        cases = list(map(cassette.lines, cassette))
        if not any(secrets.appear_in(case.interactions) for case in cases):
            return
        calls = [call for key in cassette for call in cassette.calls_of(key)]
    issued = Secrets()
    for secret in secrets:
        first = next((call for call in calls if secret in f"{call.request.identity()} {call.response}"), None)
        if first and secret not in str(first.request.identity()):
            issued.add(secret)
    if (clean := [scrubbed(case, issued) for case in cases]) != cases:
        with CassetteWriter(path) as writer:
            for case in clean:
                writer.add(case)
            writer.save(cassette.header)


def _with_what_stays(old: Cassette, plan: Plan, writer: CassetteWriter, header: Header) -> Header:
    """Gives the writer the old cassette's cases that this run has no newer word on."""
    # A shard may have drawn on the whole cassette instead of its own.
    first = plan.cassette if plan.cassette and plan.cassette.path == old.path else None
    if first is None or first.header != old.header:
        difference = _difference(old.header, header)
        if difference and plan.recipe.only:
            raise HarnessError(
                f"{old.path} was written meanwhile by a run that differs in {difference}, and is left as it is. "
                f"`harness resume {header.origin.run_id} --cassette FILE` writes this run elsewhere, at no cost."
            )
        if first and plan.policy.reuse and not difference and old.header.status in COMPLETE:
            # What this run only copied must not undo what the other has recorded afresh.
            copied = {key for key in first if writer.digest(key) == first.digest(key)}
            for key in filter(copied.__contains__, old):
                _carry_over(old, key, writer, header)
    return _with_other_cases(old, writer, header) if plan.recipe.only else header


def _carry_over(old: Cassette, key: CaseKey, writer: CassetteWriter, header: Header) -> None:
    """The run's settings agree with the old ones, but may spell out a default that the suite has gained since."""
    case = old.lines(key)
    if case.stamp and key not in old.strays and case.stamp.setup != (setup := setup_of(header.recipe)):
        case = case._replace(stamp=case.stamp.model_copy(update={"setup": setup}))
    writer.add(case)


def _difference(theirs: Header, ours: Header) -> str | None:
    """What keeps the cases of two runs from sharing a cassette."""
    if field := theirs.recipe.difference_from(ours.recipe):
        return field
    for name in theirs.services.keys() & ours.services.keys():
        if theirs.services[name].get("model") != ours.services[name].get("model"):
            return f"the model of {name}"
    return None


def _says_the_same(old: Header, new: Header) -> bool:
    """Then the file is left alone, and git shows no change. A fact that only a later release notes is no news."""
    is_same_run = (old.digest, old.recipe, old.services.keys()) == (new.digest, new.recipe, new.services.keys())
    return is_same_run and all(facts.items() <= new.services[name].items() for name, facts in old.services.items())


def _is_superseded(old: Cassette, plan: Plan) -> bool:
    """Whether the old cassette has no answer that this unfinished run lacks."""
    origin = old.header.origin
    is_our_start = plan.resumes is not None and plan.resumes in (origin.run_id, origin.resumes)
    return old.calls == 0 or (is_our_start and old.header.status not in COMPLETE)


def _with_other_cases(old: Cassette, writer: CassetteWriter, header: Header) -> Header:
    taken = set(header.recipe.only)
    others = [key for key in old if key[0] not in taken and key not in writer]
    for key in others:
        _carry_over(old, key, writer, header)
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
    recipe = recipe.model_copy(update={"trial": (recipe.trial or old.header.recipe.trial) if only else None})
    return header.model_copy(update={"recipe": recipe, "services": dict(sorted(services.items()))})

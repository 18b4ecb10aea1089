"""Joins the shards of a run into the cassette that an unsharded run would have written."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from harness.cassette.format import CaseKey, Header
from harness.cassette.reader import Cassette
from harness.cassette.writer import CassetteWriter
from harness.errors import HarnessError
from harness.events import SHARED, Facts
from harness.log.journal import new_run_id
from harness.run.keeping import set_aside
from harness.run.plan import default_cassette
from harness.status import COMPLETE


def merge_shards(files: Sequence[Path], target: Path | None, store: Path | None) -> Path:
    """Returns the merged cassette. What `target` held goes into `store` first, and only a finished run replaces it."""
    with contextlib.ExitStack() as opened:
        shards = [opened.enter_context(Cassette(file)) for file in files]
        header = _common_header(shards)
        target = target or default_cassette(header.recipe.suite)
        writer = opened.enter_context(CassetteWriter(target))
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
                    writer.add(case)
        if store and target.exists():
            if unfinished := next((shard for shard in shards if shard.header.status not in COMPLETE), None):
                raise HarnessError(
                    f"{unfinished.path} is {unfinished.header.status}, so it cannot replace {target}. "
                    "Resume that shard, or merge into another --cassette."
                )
            with Cassette(target) as old:
                if old.header.recipe.suite != header.recipe.suite:
                    raise HarnessError(f"{target} holds the suite {old.header.recipe.suite!r}. Use another --cassette.")
                taken = set(header.recipe.only)
                if taken and any(key not in writer and key[0] not in taken for key in old):
                    raise HarnessError(
                        f"These shards were recorded with --only, so they would drop the other cases of {target}. "
                        "Merge into another --cassette."
                    )
                set_aside(old, store)
        writer.save(header)
    return target


def _common_header(shards: Sequence[Cassette]) -> Header:
    first = shards[0]
    recipe = first.header.recipe.model_copy(update={"shard": None})
    total = (first.header.recipe.shard or (0, 0))[1]
    seen: dict[int, Path] = {}
    services: dict[str, tuple[Facts, Path]] = {}
    for shard in shards:
        theirs = shard.header.recipe
        if theirs.shard is None:
            raise HarnessError(f"{shard.path} is not a shard: it was recorded without --shard.")
        number, of = theirs.shard
        if of != total:
            raise HarnessError(f"{shard.path} is shard {number}/{of}, but {first.path} is one of {total}.")
        if number in seen:
            raise HarnessError(f"Shard {number}/{of} is given twice: as {seen[number]} and as {shard.path}.")
        seen[number] = shard.path
        for field in ("suite", "seed", "repeat", "settings", "only"):
            if getattr(theirs, field) != getattr(recipe, field):
                raise HarnessError(f"{first.path} and {shard.path} are of different runs: they differ in {field}.")
        for name, facts in shard.header.services.items():
            known, where = services.setdefault(name, (facts, shard.path))
            if known != facts:
                raise HarnessError(f"{where} and {shard.path} differ in {name}: {known} against {facts}.")
    if missing := [f"{number}/{total}" for number in range(1, total + 1) if number not in seen]:
        raise HarnessError(f"Shard{'s' * (len(missing) > 1)} {', '.join(missing[:20])} must be given too.")
    origin = first.header.origin.model_copy(update={"run_id": new_run_id(), "resumes": None})
    return Header(recipe=recipe, origin=origin, services={name: services[name][0] for name in sorted(services)})

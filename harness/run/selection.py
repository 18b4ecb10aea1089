"""Which cases a run takes."""

import difflib
import heapq
from collections.abc import Iterator

from pydantic import BaseModel

from harness.encoding import text_hash
from harness.errors import HarnessError, InputError
from harness.events import SHARED, Recipe
from harness.project import explained
from harness.suite import CaseData, Suite

_KEPT_IN_MEMORY = 10_000
"""More cases than this are read a second time instead."""


class Selection:
    """Reads every case once on creation, so that a bad one is named before any call is made."""

    def __init__(self, suite: Suite, recipe: Recipe, settings: BaseModel) -> None:
        self._suite = suite
        self._recipe = recipe
        self._settings = settings
        self._only = set(recipe.only)
        self._kept: list[tuple[str, CaseData]] = []
        self.ids: set[str] = set()
        """Of every case in the suite, taken or not."""
        self.count = 0
        for case_id, case in _read(suite, settings):
            if case_id in self.ids:
                raise InputError(f"The suite {suite.name!r} has two cases with the id {case_id!r}.")
            if case_id.startswith(SHARED):
                raise InputError(f"The case id {case_id!r} begins with {SHARED!r}, which is kept for ctx.shared.")
            self.ids.add(case_id)
            if self.takes(case_id):
                self.count += 1
                if self.count <= _KEPT_IN_MEMORY:
                    self._kept.append((case_id, case))
        if not self.ids:
            raise InputError(f"The suite {suite.name!r} has no cases.")
        if unknown := self._only - self.ids:
            close = difflib.get_close_matches(min(unknown), sorted(self.ids)[:5000])
            hint = f" Did you mean {', '.join(close)}?" if close else ""
            raise InputError(f"The suite {suite.name!r} has no case {min(unknown)!r}.{hint}")
        if self.count > _KEPT_IN_MEMORY:
            self._kept = []

    def __iter__(self) -> Iterator[tuple[str, CaseData]]:
        if self.count <= _KEPT_IN_MEMORY:
            return iter(self._kept)
        return (item for item in _read(self._suite, self._settings) if self.takes(item[0]))

    def release(self) -> None:
        self._kept.clear()
        self.ids.clear()

    def takes(self, case_id: str) -> bool:
        shard = self._recipe.shard
        return (not self._only or case_id in self._only) and (not shard or shard_of(case_id, shard[1]) == shard[0])


def as_trial(suite: Suite, recipe: Recipe, limit: int | None, sample: int | None) -> Recipe:
    """Narrows a recipe to the first cases, or to a sample. A larger sample with the same seed holds a smaller one."""
    option, count = ("--limit", limit) if sample is None else ("--sample", sample)
    if count is None:
        return recipe
    if recipe.only or None not in (limit, sample):
        raise HarnessError("Give one of --only, --limit and --sample.")
    if count < 1:
        raise HarnessError(f"{option} must be at least 1.")
    ids = [case_id for case_id, _ in _read(suite, suite.settings_from(recipe.settings))]
    if count >= len(ids):
        return recipe
    if sample:
        ids = heapq.nsmallest(count, ids, key=lambda case_id: text_hash("sample", str(recipe.seed), case_id))
    return recipe.model_copy(update={"only": sorted(ids[:count]), "trial": f"{option} {count}"})


def _read(suite: Suite, settings: BaseModel) -> Iterator[tuple[str, CaseData]]:
    with explained(f"Cannot read the cases of suite {suite.name!r}"):
        yield from suite.read_cases(settings)


def shard_of(case_id: str, shards: int) -> int:
    return int(text_hash(case_id)[:12], 16) % shards + 1

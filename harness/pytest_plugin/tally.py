"""What a session's runs came to. Under xdist each worker hands its tally to the controller."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from harness.run.result import RunResult

_SETS = ("answered_by", "stores", "used", "unused")


class Tally:
    def __init__(self) -> None:
        self.lines: list[str] = []
        """About suites."""
        self.counts: Counter[str] = Counter()
        """Of the tests that use `ctx`, in all and by status, and of their calls by source."""
        self.answered_by: set[str] = set()
        self.stores: set[str] = set()
        """Logs with journals to fold."""
        self.used: set[str] = set()
        self.unused: set[str] = set()

    def count(self, result: "RunResult") -> None:
        self.counts.update({str(status): count for status, count in result.counts.items()})
        self.counts.update(result.calls)
        self.answered_by.update(result.answered_by)

    def as_plain(self) -> dict[str, Any]:
        return {"lines": self.lines, "counts": dict(self.counts)} | {name: list(vars(self)[name]) for name in _SETS}

    def add(self, plain: dict[str, Any]) -> None:
        self.lines += plain["lines"]
        self.counts.update(plain["counts"])
        for name in _SETS:
            vars(self)[name].update(plain[name])

    def fold(self) -> None:
        """Once for the whole session, since opening the log costs many times what a replayed test does."""
        for store in sorted(self.stores):
            from harness.errors import LogError
            from harness.storage.fold import fold, segments

            try:
                if segments(Path(store)):
                    fold(Path(store), patience=1)
            except LogError as error:
                self.lines.append(f"These runs wait in the journal, and the next command will log them. {error}")

    def summary(self, start: Path) -> Iterator[str]:
        yield from self.lines
        if self.counts:
            from harness.cli.printing import case_counts

            yield "Tests that use ctx"
            yield f"  {case_counts(self.counts, self.counts['tests'])}"
            yield f"  calls through ctx: {self.counts['live']} live, {self.counts['recording']} from a recording"
            yield from (f"  answered by {who}" for who in sorted(self.answered_by))
        if unused := sorted(self.unused - self.used):
            from harness.encoding import counted

            yield f"{counted(len(unused), 'unused cassette')}, which no test replays:"
            yield from (f"  {os.path.relpath(path, start)}" for path in unused)


_TALLY = pytest.StashKey[Tally]()


def tally_of(config: pytest.Config) -> Tally:
    if _TALLY not in config.stash:
        config.stash[_TALLY] = Tally()
    return config.stash[_TALLY]

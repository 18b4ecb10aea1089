"""What a session has to tell at its end. Under xdist each worker hands its tally to the controller."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from harness.run.session import Share

_LISTED = 10


@dataclass
class Tally:
    lines: list[str] = field(default_factory=list)
    """About runs that have ended."""
    shares: list[Share] = field(default_factory=list)
    unwatched: set[str] = field(default_factory=set)
    """What could have made calls that no run counts."""
    failed_verdicts: int = 0
    """How many of pytest's failures are those of cases that came to their verdict. A baseline may excuse them."""
    used: set[Path] = field(default_factory=set)
    unused: set[Path] = field(default_factory=set)

    def add(self, other: Tally) -> None:
        self.lines += other.lines
        self.shares += other.shares
        self.unwatched |= other.unwatched
        self.failed_verdicts += other.failed_verdicts
        self.used |= other.used
        self.unused |= other.unused

    def summary(self, start: Path) -> Iterator[str]:
        yield from self.lines
        if self.lines:
            yield from (f"Not watched: {what}" for what in sorted(self.unwatched)[:_LISTED])
            if len(self.unwatched) > _LISTED:
                yield f"Not watched: {len(self.unwatched) - _LISTED} more"
        if unused := sorted(self.unused - self.used):
            from harness.encoding import counted

            yield f"{counted(len(unused), 'unused cassette')}, which no test replays:"
            yield from (f"  {os.path.relpath(path, start)}" for path in unused)


_TALLY = pytest.StashKey[Tally]()


def tally_of(config: pytest.Config) -> Tally:
    if _TALLY not in config.stash:
        config.stash[_TALLY] = Tally()
    return config.stash[_TALLY]

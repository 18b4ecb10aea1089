"""Whatever answers calls: an endpoint, a tool or a function."""

from collections.abc import Hashable

from harness.events import Facts, Kind
from harness.live.attempts import Attempts
from harness.live.world import World


class Service:
    kind: Kind

    def __init__(self, name: str, *, reuse: bool = True) -> None:
        self.name = name
        self.reuse = reuse
        """Whether `record --reuse` may serve its recorded answers."""
        self.key: Hashable = (self.kind, name)
        """Services with one key are identified once a run."""

    async def identify(self, world: World, attempts: Attempts, recorded: Facts | None) -> Facts:
        """What it is today, or Blocked or Refused. An answer is reused only under the same `version`."""
        return {}

    def presume(self, world: World, recorded: Facts) -> Facts:
        """What to take it for when it cannot be asked."""
        return recorded

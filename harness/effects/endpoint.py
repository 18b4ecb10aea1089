"""A named HTTP service: a model server, or any other."""

from harness.effects.service import Service
from harness.events import Facts
from harness.live.attempts import Attempts
from harness.live.settings import DEFAULT, EndpointSettings
from harness.live.world import World


class Endpoint(Service):
    """Calls carry only the name. HARNESS_<NAME>_BASE_URL, _MODEL and _DIALECT override what is given here."""

    kind = "chat"

    def __init__(
        self,
        name: str = DEFAULT,
        *,
        base_url: str | None = None,
        model: str | None = None,
        dialect: str | None = None,
        reuse: bool = True,
    ) -> None:
        super().__init__(name, reuse=reuse)
        self.declared = EndpointSettings(base_url=base_url, model=model, dialect=dialect)

    async def identify(self, world: World, attempts: Attempts, recorded: Facts | None) -> Facts:
        return await world.server(self.name, self.declared).identify(attempts, recorded)

    def presume(self, world: World, recorded: Facts) -> Facts:
        """A model that the user names wins, so that another model's answers are never served in its place."""
        from harness.live.address import stated_settings

        stated = stated_settings(self.name, self.declared, world.settings)
        if stated.model not in (None, recorded.get("model")):
            return recorded | {"model": stated.model, "answered_by": stated.model}
        return recorded

"""What a run's live calls share. Each part is made, and its library imported, when a call first needs it."""

import asyncio
import os
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any

from harness.live.settings import EndpointSettings, LiveSettings
from harness.redaction import Secrets

if TYPE_CHECKING:
    from harness.live.line import Line
    from harness.live.server import ModelServer
    from harness.live.transport import Transport


class World:
    def __init__(self, settings: LiveSettings, secrets: Secrets) -> None:
        self.settings = settings
        self.secrets = secrets
        self.processors = asyncio.Semaphore(_processors())
        """Taken by each subprocess, so that a busy machine does not look like a hung tool."""
        self.built: dict[Hashable, asyncio.Future[Any]] = {}
        """What each Function's `build` made."""
        self._lines: dict[tuple[str, str], Line] = {}
        self._servers: dict[str, ModelServer] = {}

    @cached_property
    def transport(self) -> "Transport":
        from harness.live.transport import Transport

        return Transport(self.settings.timeout)

    @cached_property
    def threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.settings.concurrency, "harness")

    def line(self, name: str, host: str = "") -> "Line":
        if (name, host) not in self._lines:
            from harness.live.line import Line

            self._lines[name, host] = Line(name, self.settings)
        return self._lines[name, host]

    def server(self, name: str, declared: EndpointSettings) -> "ModelServer":
        if name not in self._servers:
            from harness.live.address import locate
            from harness.live.server import ModelServer

            address = locate(name, declared, self.settings)
            self.secrets.add_url(address.url())
            self._servers[name] = ModelServer(
                name, address, self.transport, self.line(name), self.secrets, stream=self.settings.stream
            )
        return self._servers[name]

    async def close(self) -> None:
        if "transport" in vars(self):
            await self.transport.close()
        if "threads" in vars(self):
            self.threads.shutdown(wait=False, cancel_futures=True)


def _processors() -> int:
    """Those that this process may use, which in a container can be far fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

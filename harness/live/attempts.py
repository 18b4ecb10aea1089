"""Counts and times the attempts of one live call."""

import time
from collections.abc import Callable


class Attempts:
    def __init__(self, on_failure: Callable[["Attempts", int | None, str], None]) -> None:
        self.number = 0
        self._began = time.perf_counter()
        self._on_failure = on_failure

    def begin(self) -> None:
        self.number += 1
        self._began = time.perf_counter()

    def failed(self, status: int | None, message: str) -> None:
        self._on_failure(self, status, message)

    def elapsed_ms(self) -> float:
        """Since the latest attempt began, so that waiting in line is not counted as latency."""
        return round((time.perf_counter() - self._began) * 1000, 2)

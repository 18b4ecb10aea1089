"""The line to one service: retries, pace, and noticing that it is down, shared by every case."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception

from harness.errors import Blocked, Refused
from harness.live.attempts import Attempts
from harness.live.failures import AttemptError
from harness.live.settings import LiveSettings
from harness.redaction import Secrets

T = TypeVar("T")

RETRIES = 3
_LONGEST_BACKOFF = 10
_LONGEST_RETRY_AFTER = 120
_LOST_CALLS_WHEN_DOWN = 2
"""One call can fail for its own reasons, such as its length. Two, with no answer between, are an outage."""
_MESSAGE_LENGTH = 600

logger = logging.getLogger("harness")


class Line:
    def __init__(self, name: str, settings: LiveSettings) -> None:
        self._name = name
        self._settings = settings
        self._down = asyncio.Event()
        self._cause = ""
        self._lost_calls = 0
        self._failing_since: float | None = None
        self._least_gap = self._gap = 1 / settings.rate if settings.rate else 0.0
        self._last_sent = self._paused_until = 0.0
        self._turn = asyncio.Lock()

    async def call(self, attempt: Callable[[], Awaitable[T]], attempts: Attempts, secrets: Secrets) -> T:
        """Raises Blocked when retries are spent or the service is down, and Refused when no retry can help."""
        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, AttemptError) and error.retry),
            stop=self._is_spent,
            wait=self._backoff,
            sleep=self._sleep,
            reraise=True,
        )
        try:
            answer: T = await retrying(self._try, attempt, attempts, secrets)
        except AttemptError as error:
            if not error.retry:
                raise Refused(f"The endpoint {self._name!r} refused the call. {error}") from None
            self._cause = str(error)
            self._lost_calls += 1
            if self._lost_calls >= _LOST_CALLS_WHEN_DOWN:
                self._down.set()
            raise self._blocked() from None
        self._lost_calls, self._failing_since = 0, None
        self._gap = max(self._least_gap, self._gap * 0.9 if self._gap > 0.001 else 0)
        return answer

    async def _try(self, attempt: Callable[[], Awaitable[T]], attempts: Attempts, secrets: Secrets) -> T:
        if self._gap or self._paused_until > time.monotonic():
            await self._wait_for_turn()
        if self._down.is_set():
            raise self._blocked()
        attempts.begin()
        try:
            return await attempt()
        except AttemptError as error:
            # Cut only after redacting, or half a key could remain.
            error.args = (secrets.remove_from_message(str(error))[:_MESSAGE_LENGTH],)
            attempts.failed(error.status, str(error))
            if error.retry:
                self._note_failure(error)
            raise

    def _note_failure(self, error: AttemptError) -> None:
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
            if self._settings.wait:
                logger.warning("Waiting up to %g s for the endpoint %r. %s", self._settings.wait, self._name, error)
        # Requests that were already in flight report the same limit, so they slow the run only once.
        if error.status == 429 and now >= self._paused_until:
            self._gap = max(self._least_gap, min(max(self._gap * 2, self._settings.backoff / 10), _LONGEST_BACKOFF))
            self._paused_until = now + min(error.retry_after or self._settings.backoff, _LONGEST_RETRY_AFTER)
        if error.retry_after > max(_LONGEST_RETRY_AFTER, self._settings.wait):
            self._cause = f"{error} It asks for {error.retry_after:.0f} s; --wait allows that."
            self._down.set()

    async def _wait_for_turn(self) -> None:
        async with self._turn:
            while not self._down.is_set():
                remaining = max(self._last_sent + self._gap, self._paused_until) - time.monotonic()
                if remaining <= 0:
                    break
                await self._sleep(remaining)
            self._last_sent = time.monotonic()

    def _is_spent(self, state: RetryCallState) -> bool:
        wait, since = self._settings.wait, self._failing_since
        waiting = since is not None and time.monotonic() < since + wait
        return state.attempt_number > RETRIES and not waiting

    def _backoff(self, state: RetryCallState) -> float:
        error = state.outcome and state.outcome.exception()
        asked = error.retry_after if isinstance(error, AttemptError) else 0
        ceiling: float = min(self._settings.backoff * 2 ** min(state.attempt_number - 1, 20), _LONGEST_BACKOFF)
        # Its own generator, so that a suite's seeded `random` draws the same numbers live and replayed.
        return asked + random.SystemRandom().uniform(0 if asked else ceiling / 2, ceiling)

    async def _sleep(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._down.wait()

    def _blocked(self) -> Blocked:
        return Blocked(f"The endpoint {self._name!r} did not answer. {self._cause}")

"""Retries, pace, and noticing that a service is down. Every case and every way of calling shares them."""

import asyncio
import contextlib
import logging
import random
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

from harness.clock import monotonic
from harness.encoding import for_terminal
from harness.errors import Blocked, Refused
from harness.services.secrets import Secrets
from harness.services.service import HttpRequest, Send
from harness.services.settings import LiveSettings, kind_of_runpod

if TYPE_CHECKING:
    from tenacity import RetryCallState

Probe = Callable[[], Awaitable[object]]
"""The smallest request that a working service answers. It raises AttemptError as any attempt does."""

RETRIES = 3
_LONGEST_BACKOFF = 10
_LONGEST_RETRY_AFTER = 120
_LOST_CALLS_WHEN_DOWN = 2
"""One call can fail for its own reasons, such as its length. Two, with no answer meanwhile, may be an outage."""
_PERHAPS_THE_CALLS_FAULT = (None, 200, 500, 504, 524)
_PROBE_SECONDS = 10
_MESSAGE_LENGTH = 600
_NOT_REPEATED = (
    "It may have acted on the request, so that was not sent again. "
    "If repeating it is safe, give it an Idempotency-Key header, or ctx.http `idempotent=True`."
)
_SEEN = "The program had already been given part of the stream, so the call was not tried again."

QUIET_SECONDS = 5.0
"""After this long with no byte for any waiting call, the server is asked for a sign of life."""
PING_SECONDS = 15.0
_BAD_SIGNS = 2
"""In a row, since a gateway can hiccup once."""
_LISTS_WHILE_BUSY = ("vllm", "vllm-old", "sglang", "ollama")
"""These generate in another process than the one that lists their models. Any other may just be busy."""

logger = logging.getLogger("harness")


class AttemptError(Exception):
    """One attempt brought no answer."""

    def __init__(
        self,
        message: str,
        status: int | None = None,
        *,
        retry: bool = True,
        retry_after: float = 0,
        stops_run: bool = True,
        may_have_acted: bool = True,
        seems_hung: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry = retry
        self.retry_after = retry_after
        self.stops_run = stops_run
        """Of one that no retry can help: whether every other request would meet it too."""
        self.may_have_acted = may_have_acted
        """False if the service is known to have done nothing with the request."""
        self.seems_hung = seems_hung
        """The call timed out, and meanwhile the server sent nothing to any other."""


class NotListening(AttemptError):
    pass


class CutStream(AttemptError):
    """The response ended as it should, but the reply in it had not."""


class Relay(Protocol):
    """Shows a client a stream while it arrives."""

    has_begun: bool
    """The client has seen part of an answer, so no other attempt can take this one's place."""

    def begin_attempt(self) -> None: ...

    async def pass_on(self, chunk: bytes) -> None: ...

    def timing(self) -> str | None:
        """How long the attempt has taken, as a Server-Timing header."""


class Attempts:
    """Counts and times the attempts of one live call."""

    def __init__(self, on_failure: Callable[[Attempts, AttemptError], None] | None = None) -> None:
        self.number = 0
        self._began = monotonic()
        self._on_failure = on_failure

    def begin(self) -> None:
        self.number += 1
        self._began = monotonic()

    def failed(self, error: AttemptError) -> None:
        if self._on_failure:
            self._on_failure(self, error)

    def elapsed_ms(self) -> float:
        """Since the latest attempt began, so that waiting in line is not counted as latency."""
        return round((monotonic() - self._began) * 1000, 2)


class Line:
    """The way to one service at one host. It is used on the I/O loop alone."""

    def __init__(self, name: str, settings: LiveSettings, secrets: Secrets) -> None:
        self._secrets = secrets
        self._name = name
        self._settings = settings
        self._down = asyncio.Event()
        self._cause = ""
        self._answers = self._lost_calls = 0
        self._failing_since: float | None = None
        self._said_waiting = False
        self._least_gap = self._gap = 1 / settings.rate if settings.rate else 0.0
        self._last_sent = self._paused_until = self._slowed_at = 0.0
        self._turn = asyncio.Lock()
        self._probing = asyncio.Lock()

    async def call[T](
        self,
        attempt: Callable[[], Awaitable[T]],
        attempts: Attempts,
        *,
        probe: Probe | None = None,
        repeatable: bool = True,
        relay: Relay | None = None,
    ) -> T:
        """Raises Blocked when retries are spent or the service is down, and Refused when no retry can help.

        repeatable: whether the request may be sent again after the service may have acted on it.
        """
        try:
            return await self._try(attempt, attempts, probe)
        except AttemptError as error:
            first = [error]
        answers_before = self._answers

        async def again() -> T:
            # Most calls need no retry, so tenacity is only set up now, and is handed the first failure.
            if first:
                raise first.pop()
            return await self._try(attempt, attempts, probe)

        def is_retried(error: BaseException) -> bool:
            return isinstance(error, AttemptError) and error.retry and not why_not_again(error)

        def why_not_again(error: AttemptError) -> str | None:
            if relay and relay.has_begun:
                return _SEEN
            return _NOT_REPEATED if error.may_have_acted and not repeatable else None

        from tenacity import AsyncRetrying, retry_if_exception

        retrying = AsyncRetrying(
            retry=retry_if_exception(is_retried),
            stop=self._stop_rule(),
            wait=self._backoff,
            sleep=self._sleep,
            reraise=True,
        )
        try:
            answer: T = await retrying(again)
        except AttemptError as error:
            if not error.retry:
                refusal = f"The endpoint {self._name!r} refused the call. {error}"
                raise Refused(refusal, stops_run=error.stops_run) from None
            if reason := why_not_again(error):
                raise self._blocked(f"{error} {reason}") from None
            await self._note_lost_call(error, answers_before, probe)
            raise self._blocked(str(error)) from None
        return answer

    async def _try[T](self, attempt: Callable[[], Awaitable[T]], attempts: Attempts, probe: Probe | None) -> T:
        if self._gap or self._paused_until > monotonic():
            await self._wait_for_turn()
        if self._down.is_set():
            raise self._blocked(self._cause)
        attempts.begin()
        sent_at, answers_before = monotonic(), self._answers
        try:
            answer = await attempt()
        except AttemptError as error:
            # Cut only after redacting, or half a key could remain.
            error.args = (self._secrets.remove_from_message(str(error))[:_MESSAGE_LENGTH],)
            attempts.failed(error)
            if error.retry:
                self._note_failure(error, sent_at)
            if error.seems_hung and probe and not self._settings.wait:
                await self._note_hang(error, answers_before, probe)
            raise
        self._note_answer()
        return answer

    def _note_answer(self) -> None:
        self._answers += 1
        self._lost_calls, self._failing_since, self._said_waiting = 0, None, False
        self._gap = max(self._least_gap, self._gap * 0.95 if self._gap > 0.001 else 0)

    def _note_failure(self, error: AttemptError, sent_at: float) -> None:
        now, settings = monotonic(), self._settings
        self._failing_since = self._failing_since or now
        if error.retry_after > max(_LONGEST_RETRY_AFTER, settings.wait):
            self._go_down(f"{error} It asks for {error.retry_after:.0f} s; --wait allows that.")
        elif error.retry_after > _LONGEST_BACKOFF:
            self._say_waiting(error.retry_after, error)
        # Requests that were already in flight report the same limit, so they slow the run only once.
        if error.status == 429 and sent_at >= self._slowed_at:
            self._slowed_at = now
            self._gap = max(self._least_gap, min(max(self._gap * 2, settings.backoff / 10), _LONGEST_BACKOFF))
            self._paused_until = now + (error.retry_after or settings.backoff)

    async def _note_hang(self, error: AttemptError, answers_before: int, probe: Probe) -> None:
        """Each retry would wait as long again, so the smallest request decides at once."""
        async with self._probing:
            if self._answers == answers_before and not self._down.is_set():
                await self._decide_if_down(error, probe)

    async def _note_lost_call(self, error: AttemptError, answers_before: int, probe: Probe | None) -> None:
        """Calls that fail for their own reasons come first in a resumed run, and must not stop it each time."""
        async with self._probing:
            if self._answers != answers_before or self._down.is_set():
                return
            self._lost_calls += 1
            if self._lost_calls >= _LOST_CALLS_WHEN_DOWN:
                await self._decide_if_down(error, probe if error.status in _PERHAPS_THE_CALLS_FAULT else None)

    async def _decide_if_down(self, error: AttemptError, probe: Probe | None) -> None:
        answers_before = self._answers
        if probe and await self._is_up(probe):
            self._note_answer()
        if self._answers == answers_before:
            self._go_down(str(error))

    async def _is_up(self, probe: Probe) -> bool:
        await self._wait_for_turn()
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await probe()
        except TimeoutError:
            return False
        except AttemptError as error:
            # A service that refuses the probe is up, or it could not have answered at all.
            return not error.retry
        return True

    def _go_down(self, cause: str) -> None:
        self._cause = cause
        self._down.set()

    async def _wait_for_turn(self) -> None:
        async with self._turn:
            while not self._down.is_set():
                remaining = max(self._last_sent + self._gap, self._paused_until) - monotonic()
                if remaining <= 0:
                    break
                await self._sleep(remaining)
            self._last_sent = monotonic()

    def _stop_rule(self) -> Callable[[RetryCallState], bool]:
        """Under --wait, only failures while other calls are answered use up a call's retries."""
        answers_seen, own_failures, crowded_out = self._answers, 0, 0

        def is_spent(state: RetryCallState) -> bool:
            nonlocal answers_seen, own_failures, crowded_out
            others_were_answered = self._answers != answers_seen
            if others_were_answered:
                # Under a rate limit, one call of many would otherwise be unlucky every time.
                if _error_of(state).status == 429 and crowded_out < RETRIES:
                    crowded_out += 1
                else:
                    own_failures += 1
            answers_seen = self._answers
            if state.attempt_number - crowded_out <= RETRIES:
                return False
            now = monotonic()
            if own_failures >= RETRIES or now >= (self._failing_since or now) + self._settings.wait:
                return True
            if not others_were_answered:
                self._say_waiting(self._settings.wait, _error_of(state))
            return False

        return is_spent

    def _say_waiting(self, seconds: float, error: AttemptError) -> None:
        if not self._said_waiting:
            self._said_waiting = True
            logger.warning(
                "Waiting up to %.0f s for the endpoint %r. %s", seconds, self._name, for_terminal(str(error))
            )

    def _backoff(self, state: RetryCallState) -> float:
        asked = _error_of(state).retry_after
        ceiling: float = min(self._settings.backoff * 2 ** min(state.attempt_number - 1, 20), _LONGEST_BACKOFF)
        # Its own generator, so that a suite's seeded `random` draws the same numbers live and replayed.
        return asked + random.SystemRandom().uniform(0 if asked else ceiling / 2, ceiling)

    async def _sleep(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._down.wait()

    def _blocked(self, cause: str) -> Blocked:
        return Blocked(f"The endpoint {self._name!r} did not answer. {cause}")


def _error_of(state: RetryCallState) -> AttemptError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, AttemptError)
    return error


async def is_gone(send: Send, like: HttpRequest, dialect: str) -> bool:
    """Asks the server of a request for its models. True only on proof, since an awaited answer has been paid for."""
    parts = urlsplit(like.url)
    is_a_pod = kind_of_runpod(parts.hostname or "") == "pod"
    if parts.scheme == "https" and not (is_a_pod or dialect in _LISTS_WHILE_BUSY):
        return False  # A gateway answers there, whatever has become of the server behind it.
    url = parts._replace(path=re.sub(r"(/v1\w*)/.*", r"\1/models", parts.path)).geturl()
    try:
        async with asyncio.timeout(PING_SECONDS):
            response = await send(HttpRequest("GET", url, like.headers, connection=like.connection, repeatable=True))
    except TimeoutError:
        return dialect in _LISTS_WHILE_BUSY
    except AttemptError as error:
        return isinstance(error, NotListening)
    return is_a_pod and response.status == 502


class Pulse:
    """Tells a server that is slow from one that is gone, before a timeout would. It is used on the I/O loop alone."""

    def __init__(self) -> None:
        self.heard_at = monotonic()
        """When a byte last came, or the wait began."""
        self.has_stopped = False
        self._deadlines: set[asyncio.Timeout] = set()

    def begin_wait(self, deadline: asyncio.Timeout) -> None:
        if not self._deadlines:
            self.heard_at, self.has_stopped = monotonic(), False
        self._deadlines.add(deadline)

    def end_wait(self, deadline: asyncio.Timeout) -> None:
        self._deadlines.discard(deadline)

    def quiet_for(self) -> float:
        return monotonic() - self.heard_at

    async def watch(self, has_gone: Callable[[], Awaitable[bool]]) -> None:
        """Times out every waiting call once the server is gone. It runs until it is cancelled."""
        bad_signs = 0
        while True:
            await asyncio.sleep(QUIET_SECONDS)
            is_bad = self._is_quiet() and await has_gone() and self._is_quiet()
            bad_signs = bad_signs + 1 if is_bad else 0
            if bad_signs >= _BAD_SIGNS:
                self.has_stopped = True
                for deadline in self._deadlines:
                    if not deadline.expired():
                        deadline.reschedule(0)

    def _is_quiet(self) -> bool:
        return bool(self._deadlines) and self.quiet_for() >= QUIET_SECONDS

"""What model calls cost, and the cap on what a command may spend. Amounts are in US dollars."""

import asyncio
import contextlib
import math
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from harness.clock import monotonic
from harness.encoding import MALFORMED, dollars, dumps
from harness.errors import HarnessError, OverBudget, Refused
from harness.services.model import ModelRequest
from harness.services.protocols.base import Protocol, Usage, unfamiliar
from harness.services.service import Response
from harness.services.settings import Price

_MILLION = 1_000_000
_UNCAPPED_REPLY = 4096
"""The tokens allowed for a reply whose request sets no cap, until a longer one has come."""
_ATTACHMENT = 4000
"""The tokens allowed for an image or a file."""
_TEMPLATE = 100
"""The tokens allowed for what a server adds to a prompt."""
_CAP = re.compile(r'"(?:max_(?:completion_|output_)?tokens|maxOutputTokens)":(\d+)')
_SAMPLES = re.compile(r'"(?:n|candidateCount|candidate_count)":(\d+)')
_USAGE_FORMS = {
    "openai-chat": ("openai", "chat"),
    "openai-responses": ("openai", "responses"),
    "embeddings": ("openai", "embeddings"),
    "anthropic": ("anthropic", "default"),
    "gemini": ("google", "default"),
}
"""What genai-prices calls each protocol."""

Priced = tuple[Response, float | None]


class Meter:
    """Prices the calls to one model. This one knows no price."""

    def of_usage(self, usage: Usage) -> float | None:
        return None

    def of_reply(self, protocol: Protocol, response: Response) -> float | None:
        return response.reported_cost()

    def most(self, asked: ModelRequest) -> float | None:
        """What the call can cost at most: None without a price, and infinity while there is nothing to go by."""
        return None

    async def measure(self, protocol: Protocol, send: Callable[[], Awaitable[Response]]) -> Priced:
        response = await send()
        return response, self.of_reply(protocol, response) if response.status == 200 else None


class ByTheToken(Meter):
    _longest_reply = 0

    def of_reply(self, protocol: Protocol, response: Response) -> float | None:
        try:
            self._longest_reply = max(self._longest_reply, response.answer(protocol).usage.completion_tokens or 0)
            return self._of_counts(protocol, response)
        except MALFORMED:
            return None

    def _of_counts(self, protocol: Protocol, response: Response) -> float | None:
        return self.of_usage(response.answer(protocol).usage)

    def most(self, asked: ModelRequest) -> float | None:
        body = dumps(asked.fields)
        text = unfamiliar(asked.fields) if len(body) > _ATTACHMENT else body
        attachments = text.count(' KB]"') + text.count('"http')
        # No token is shorter than a byte.
        prompt = len(text.encode()) + attachments * _ATTACHMENT + _TEMPLATE
        if asked.protocol.kind != "chat":
            return self.of_usage(Usage(prompt, 0))
        cap = max(map(int, _CAP.findall(body)), default=max(_UNCAPPED_REPLY, 2 * self._longest_reply))
        return self.of_usage(Usage(prompt, cap * max(map(int, _SAMPLES.findall(body)), default=1)))


class OwnPrice(ByTheToken):
    def __init__(self, price: Price) -> None:
        self._input, self._output = price.input or 0, price.output or 0
        self._cached = self._input if price.cached is None else price.cached

    def of_usage(self, usage: Usage) -> float | None:
        if usage.prompt_tokens is None:
            return None
        cached = usage.cached_tokens or 0
        prompt = (usage.prompt_tokens - cached) * self._input + cached * self._cached
        return (prompt + (usage.completion_tokens or 0) * self._output) / _MILLION


class ListPrice(ByTheToken):
    """A provider's published price, from genai-prices. A cost that the server reports comes first."""

    def __init__(self, provider: Any, model: Any) -> None:
        self._provider, self._model = provider, model

    def of_usage(self, usage: Usage) -> float | None:
        from genai_prices import Usage as Counts

        if usage.prompt_tokens is None:
            return None
        counts = Counts(input_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens or 0)
        return float(self._model.calc_price(counts, self._provider).total_price)

    def _of_counts(self, protocol: Protocol, response: Response) -> float | None:
        from genai_prices.data_snapshot import get_snapshot

        if (reported := response.reported_cost()) is not None:
            return reported
        # Its own counts tell apart what the neutral ones do not, such as writing a cache from reading it.
        origin, form = _USAGE_FORMS[protocol.name]
        _, counts = get_snapshot().find_provider(None, origin, None).extract_usage(response.json(), api_flavor=form)
        return float(self._model.calc_price(counts, self._provider).total_price)


class ByTheHour(Meter):
    """Calls in flight share each second, and the next answer bears a pause. So their costs add up to the bill."""

    def __init__(self, per_hour: float) -> None:
        self.per_second = per_hour / 3600
        self._in_flight = 0
        self._looked_at: float | None = None
        self._share = 0.0
        """The seconds that a call would have borne, had it been in flight from the start."""
        self._unborne = 0.0
        self._longest_call: float | None = None

    def most(self, asked: ModelRequest) -> float | None:
        self._advance()
        return math.inf if self._longest_call is None else (self._unborne + 2 * self._longest_call) * self.per_second

    async def measure(self, protocol: Protocol, send: Callable[[], Awaitable[Response]]) -> Priced:
        self._advance()
        began, share_before = monotonic(), self._share
        self._in_flight += 1
        try:
            response = await send()
        finally:
            self._advance()
            self._in_flight -= 1
            self._unborne += self._share - share_before
        if response.status != 200:
            return response, None
        self._longest_call = max(self._longest_call or 0, monotonic() - began)
        seconds, self._unborne = self._unborne, 0
        return response, seconds * self.per_second

    def _advance(self) -> None:
        now = monotonic()
        passed, self._looked_at = now - (self._looked_at or now), now
        if self._in_flight:
            self._share += passed / self._in_flight
        else:
            self._unborne += passed


class Prices:
    """The project's own, by model or by endpoint, and then the providers'."""

    def __init__(self, own: Mapping[str, Price]) -> None:
        self._own = {name.lower(): price for name, price in own.items()}
        self._pods: dict[str, ByTheHour] = {}
        self._meters: dict[tuple[str, str, str], Meter] = {}

    def meter(self, endpoint: str, model: str, url: str = "") -> Meter:
        key = (endpoint, model, url)
        if key not in self._meters:
            self._meters[key] = self._find(*key)
        return self._meters[key]

    def own_cost(self, endpoint: str, asked: ModelRequest, response: Response) -> float | None:
        """Of a recorded answer. A pod's hours cannot be shared out afterwards."""
        meter = self.meter(endpoint, str(asked.fields.get("model")))
        return meter.of_reply(asked.protocol, response) if isinstance(meter, ByTheToken) else None

    def _find(self, endpoint: str, model: str, url: str) -> Meter:
        name = model.lower() if model.lower() in self._own else endpoint.lower()
        price = self._own.get(name)
        if price is None:
            # Only the provider's address makes its price apply: the same model on a pod costs something else.
            is_hosted = url.startswith("https:") and ".runpod." not in urlsplit(url).netloc
            return _listed(model, None, url) if is_hosted else Meter()
        if price.provider:
            return _listed(model, price.provider, None)
        if price.per_hour is not None:
            return self._pods.setdefault(name, ByTheHour(price.per_hour))
        return OwnPrice(price)


def _listed(model: str, provider: str | None, url: str | None) -> Meter:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return ListPrice(*get_snapshot().find_provider_model(model, None, provider, url))
    except LookupError:
        return Meter()


def lacks_a_price(model: object) -> str:
    return f"--budget needs a price for the model {model!r}. Give one under [tool.harness.prices] in pyproject.toml."


class Budget:
    """A call goes out only if the most that it and those in flight can cost still fits. Used on the I/O loop alone."""

    def __init__(self, amount: float | str) -> None:
        self.amount = math.nan
        with contextlib.suppress(ValueError):
            self.amount = float(str(amount).strip().removeprefix("$"))
        if not 0 <= self.amount < math.inf:
            raise HarnessError(f"--budget is an amount in US dollars, such as 5 or 0.25, and not {amount!r}.")
        self.spent = 0.0
        self.is_used_up = False
        self._held: dict[object, float] = {}
        self._margin = 1.0
        """The most by which a call has cost more than it seemed able to, as with a history that the server keeps."""
        self._turn = asyncio.Lock()
        self._settled = asyncio.Event()

    async def spend(self, meter: Meter, asked: ModelRequest, send: Callable[[], Awaitable[Response]]) -> Priced:
        held = self._held[send] = await self._hold(meter, asked)
        try:
            response, cost = await meter.measure(asked.protocol, send)
        except asyncio.CancelledError:
            self.spent += held  # The server may bill it all the same.
            raise
        finally:
            del self._held[send]
            self._settled.set()
        if response.status == 200:
            self.spent += held if cost is None else cost
        if cost is not None and 0 < held < cost:
            self._margin *= cost / held
        return response, cost

    async def _hold(self, meter: Meter, asked: ModelRequest) -> float:
        async with self._turn:
            while not self.is_used_up:
                if (most := meter.most(asked)) is None:
                    raise Refused(lacks_a_price(asked.fields.get("model")))
                left = self.amount - self.spent
                if most * self._margin <= left - sum(self._held.values()):
                    return most * self._margin
                if self._held:
                    # Most calls cost far less than they could, so there may be room once these have ended.
                    self._settled.clear()
                    await self._settled.wait()
                elif most == math.inf and left > 0:
                    return left  # It goes alone, and shows what the next will cost.
                else:
                    self.is_used_up = True
        raise OverBudget(f"Not sent, because it could have passed the budget of {dollars(self.amount)}.")

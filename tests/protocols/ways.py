"""Every way of asking a model, in every protocol, with the providers' own SDKs. Suites under test import this."""

import anthropic
import httpx2
import openai
from google import genai

from harness import Endpoint
from harness.integrations.proxy import Proxy

PROTOCOLS = ["openai-chat", "openai-responses", "anthropic", "gemini"]
NOWHERE = "http://127.0.0.1:9"
"""The address of a client whose requests an endpoint is to take."""


def sdk(protocol, url, http_client=None, *, blocking):
    """The SDK's function that streams an answer, given a prompt. The SDK's own retries are left on."""
    if protocol == "gemini":
        own = {"httpx_client" if blocking else "httpx_async_client": http_client}
        client = genai.Client(api_key="their-key", http_options={"base_url": url, **own})
        # The client closes its connections when it is collected, so callers keep this function while they read.
        return lambda text: (client if blocking else client.aio).models.generate_content_stream(
            model="m", contents=text
        )
    if protocol == "anthropic":
        kind = anthropic.Anthropic if blocking else anthropic.AsyncAnthropic
        create = kind(base_url=url, api_key="their-key", http_client=http_client).messages.create
        return lambda text: create(model="m", max_tokens=9, messages=[{"role": "user", "content": text}], stream=True)
    kind = openai.OpenAI if blocking else openai.AsyncOpenAI
    client = kind(base_url=f"{url}/v1", api_key="their-key", http_client=http_client)
    if protocol == "openai-responses":
        return lambda text: client.responses.create(model="m", input=text, stream=True)
    return lambda text: client.chat.completions.create(
        model="m", messages=[{"role": "user", "content": text}], stream=True
    )


def _endpoint(protocol, url):
    return Endpoint(f"{protocol}-{url.rpartition(':')[2]}", base_url=url, protocol=protocol)


def chat(ctx, protocol, url, text):
    return ctx.chat(text, endpoint=_endpoint(protocol, url))


async def client_with_endpoint(ctx, protocol, url, text):
    own = httpx2.AsyncClient(transport=ctx.transport(_endpoint(protocol, url)))
    ask = sdk(protocol, NOWHERE, own, blocking=False)
    return [event async for event in await ask(text)]


def client_with_none(ctx, protocol, url, text):
    ask = sdk(protocol, url, httpx2.Client(transport=ctx.transport(None)), blocking=True)
    return list(ask(text))


def blocking_capture(ctx, protocol, url, text):
    with ctx.capture():
        ask = sdk(protocol, url, blocking=True)
        return list(ask(text))


async def async_capture(ctx, protocol, url, text):
    with ctx.capture():
        ask = sdk(protocol, url, blocking=False)
        return [event async for event in await ask(text)]


async def proxy(ctx, protocol, url, text):
    """The SDK runs in this process, since starting one for each cell of a table would take minutes."""
    upstreams = {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "GOOGLE_GEMINI_BASE_URL": url}
    async with Proxy(ctx._case, upstreams) as served:
        with ctx.unrecorded():
            ask = sdk(protocol, served.url, blocking=False)
            return [event async for event in await ask(text)]


WAYS = {
    way.__name__: way for way in (chat, client_with_endpoint, client_with_none, blocking_capture, async_capture, proxy)
}
"""Each takes `ctx`, a protocol, a server's address and a prompt. Its result is awaited if it can be."""

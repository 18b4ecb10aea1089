"""Where an endpoint is, from a URL as people paste it, and which key may go there."""

import os
import re
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from harness.errors import Refused
from harness.live.settings import DEFAULT, EndpointSettings, LiveSettings, variable

_SHORT_FORMS = {
    r"pod:(\w+)": r"https://\1-8000.proxy.runpod.net",
    r"pod:(\w+):(\d+)": r"https://\1-\2.proxy.runpod.net",
    r"serverless:([\w-]+)": r"https://api.runpod.ai/v2/\1",
    r"balancer:([\w-]+)": r"https://\1.api.runpod.ai",
    r"((?:localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\])(?:[:/].*)?)": r"http://\1",
    r"([\w-]+(?:\.[\w-]+)+(?:[:/].*)?)": r"https://\1",
}

# Pods are left out: anyone can run one, so a mistyped id would hand a stranger the account's key.
_PROVIDER_KEYS = {r"(.+\.)?api\.runpod\.ai": "RUNPOD_API_KEY", r"(.+\.)?api\.openai\.com": "OPENAI_API_KEY"}


class Address(NamedTuple):
    parts: SplitResult
    key_variable: str
    """Where the key comes from, or should."""
    model: str | None
    dialect: str | None

    def url(self, path: str = "") -> str:
        """`path` is taken from the URL as given, and may have a query."""
        path, _, query = path.partition("?")
        joined = f"{self.parts.path.rstrip('/')}/{path.lstrip('/')}" if path else self.parts.path
        return self.parts._replace(path=joined, query="&".join(filter(None, (self.parts.query, query)))).geturl()

    def api_url(self, route: str) -> str:
        """The URL of an OpenAI route such as /chat/completions."""
        return self.parts._replace(path=self.api_path() + route).geturl()

    def api_path(self) -> str:
        path = re.sub(r"/(chat/completions|completions|embeddings|models)$", "", self.parts.path.rstrip("/"))
        if self.is_serverless() and (endpoint := re.match(r"/v2/[^/]+", path)):
            return f"{endpoint[0]}/openai/v1"
        return path if re.search(r"/v\d+\w*(/|$)", path) else f"{path}/v1"

    def is_pod(self) -> bool:
        return (self.parts.hostname or "").endswith(".proxy.runpod.net")

    def is_serverless(self) -> bool:
        return self.parts.hostname == "api.runpod.ai"

    def is_on_runpod(self) -> bool:
        return self.is_pod() or (self.parts.hostname or "").endswith(".runpod.ai")

    def headers(self) -> dict[str, str]:
        key = os.environ.get(self.key_variable, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise Refused(f"{self.key_variable} holds a character that no key has. Copy the key again.")
        return {"authorization": f"Bearer {key}"} if key else {}


def parse_url(url: str, source: str) -> SplitResult:
    url = url.strip().strip("\"'")
    matches = ((re.fullmatch(short, url, re.IGNORECASE), full) for short, full in _SHORT_FORMS.items())
    url = next((match.expand(full) for match, full in matches if match), url)
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in parts.netloc:
            return parts
    except ValueError:
        pass
    raise Refused(f"{source} is not an address. Give an http(s) URL, pod:ID[:PORT], serverless:ID or balancer:ID.")


def stated_settings(name: str, declared: EndpointSettings, settings: LiveSettings) -> EndpointSettings:
    """An endpoint's settings over the suite's own. One with no address shares the default endpoint's."""
    own = settings.endpoint(name)
    url, model, dialect = (
        own.base_url or declared.base_url,
        own.model or declared.model,
        own.dialect or declared.dialect,
    )
    if url is None:
        url, model, dialect = settings.base_url, model or settings.model, dialect or settings.dialect
    return EndpointSettings(base_url=url, model=model, dialect=dialect)


def locate(name: str, declared: EndpointSettings, settings: LiveSettings) -> Address:
    stated, source = stated_settings(name, declared, settings), variable(name, "base_url")
    if stated.base_url is None:
        raise Refused(f"The endpoint {name!r} has no address. Set {source}, or pass --base-url.")
    usual = settings.base_url and parse_url(settings.base_url, f"--base-url or {variable(DEFAULT, 'base_url')}")
    parts = parse_url(stated.base_url, f"The base URL of the endpoint {name!r}")
    candidates = [variable(name, "api_key")]
    if usual and (usual.scheme, usual.netloc.lower()) == (parts.scheme, parts.netloc.lower()):
        candidates.append(variable(DEFAULT, "api_key"))
    if parts.scheme == "https":
        candidates += [key for host, key in _PROVIDER_KEYS.items() if re.fullmatch(host, parts.hostname or "")]
    key_variable = next(
        (candidate for candidate in candidates if os.environ.get(candidate, "").strip()), candidates[-1]
    )
    return Address(parts, key_variable, stated.model, stated.dialect)

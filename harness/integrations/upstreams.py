"""Where the proxy sends each provider's requests, with which key, and how a program is pointed at the proxy."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from harness.services.protocols import CHAT, PROTOCOLS, STORED_AS
from harness.services.protocols.base import Protocol
from harness.services.secrets import is_placeholder
from harness.services.service import Registry
from harness.services.settings import DEFAULT, LOOPBACK, Address, key_headers, parse_url

PLACEHOLDER = "no-key"
"""Stands in for a key, since SDKs do not start without one."""

_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_KEY_IN_QUERY = re.compile(r"(?:^|&)key=([^&]*)")
_VERSION = re.compile(r"/v\d+\w*$")
_ISSUED_BY_A_PROVIDER = re.compile(r"sk-(proj|svcacct|admin|ant)-|sk-\w+T3BlbkFJ|AIza")


class Provider(NamedTuple):
    name: str
    address: str
    address_variables: tuple[str, ...]
    key_variables: tuple[str, ...]
    protocol: Protocol
    base_path: str = ""
    """What its SDKs expect at the end of the address, and so leave out of their routes."""


OPENAI = Provider(
    "openai", "https://api.openai.com/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("OPENAI_API_KEY",), CHAT, "/v1"
)
ANTHROPIC = Provider(
    "anthropic",
    "https://api.anthropic.com",
    ("ANTHROPIC_BASE_URL",),
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    PROTOCOLS["anthropic"],
)
GEMINI = Provider(
    "gemini",
    "https://generativelanguage.googleapis.com",
    ("GOOGLE_GEMINI_BASE_URL",),
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    PROTOCOLS["gemini"],
)
PROVIDERS = {provider.name: provider for provider in (OPENAI, ANTHROPIC, GEMINI)}


def provider_of(path: str, headers: Mapping[str, str]) -> Provider:
    """For a request whose path names none."""
    if "anthropic-version" in headers or path.startswith("/v1/messages"):
        return ANTHROPIC
    if "x-goog-api-key" in headers or path.startswith(("/v1beta/", "/v1alpha/")) or GEMINI.protocol.path.search(path):
        return GEMINI
    return OPENAI


def providers_called(targets: Iterable[tuple[str, str]]) -> set[str]:
    """From the kind and target of stored calls."""
    by_protocol = {provider.protocol: name for name, provider in PROVIDERS.items()}
    return {by_protocol.get(STORED_AS[target], OPENAI.name) for target in targets if target in STORED_AS}


def without_key(query: str) -> str:
    return query and _KEY_IN_QUERY.sub("", query).lstrip("&")


class Upstream(NamedTuple):
    provider: Provider
    parts: SplitResult
    key: Mapping[str, str] = {}
    """The headers that carry the run's key for this address."""
    is_the_runs: bool = False
    """It is the run's own endpoint, which the program never named."""
    refusal: str | None = None
    """Why nothing may be sent there."""

    def url(self, path: str, query: str) -> str:
        base, parts = self.provider.base_path, self.parts
        route = path.removeprefix(base) if path.startswith(f"{base}/") else path
        both = "&".join(filter(None, (query, parts.query)))
        return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}{route}{'?' if both else ''}{both}"

    def with_key(self, headers: dict[str, str], query: str, *, from_our_child: bool) -> tuple[dict[str, str], str]:
        """The program's own key is passed on. The run's is added only for its own child, where that has none."""
        sent = next((headers[name].rpartition(" ")[2] for name in _KEY_HEADERS if name in headers), "")
        if not sent and (in_query := _KEY_IN_QUERY.search(query)):
            sent = in_query[1]
        ours = self.key if from_our_child else {}
        has_none = sent in ("", "Bearer") or is_placeholder(sent)
        if not (ours and has_none) and not self._is_for_elsewhere(sent, has_ours=bool(ours)):
            return headers, query
        kept = {name: value for name, value in headers.items() if name not in _KEY_HEADERS}
        return kept | dict(ours), without_key(query)

    def _is_for_elsewhere(self, key: str, *, has_ours: bool) -> bool:
        """A program that believes it talks to its provider must not hand that account's key to a pod."""
        if not self.is_the_runs:
            return False
        if has_ours and key in (os.environ.get(name) for name in self.provider.key_variables):
            return True
        is_trusted = self.parts.hostname in (*LOOPBACK, _host(self.provider))
        return not is_trusted and bool(_ISSUED_BY_A_PROVIDER.match(key))


def nowhere(provider: Provider) -> Upstream:
    """A replay sends nothing."""
    return Upstream(provider, urlsplit(f"http://{provider.name}.invalid{provider.base_path}"))


def find_upstream(provider: Provider, environment: Mapping[str, str], registry: Registry, own_port: int) -> Upstream:
    """The provider's own variables, then the run's endpoint, then the provider's address."""
    run = registry.address(registry.endpoint(DEFAULT)) if _has_endpoint(registry) else None
    if run and _is_the_proxy(run.parts, own_port):
        run = None
    for variable in provider.address_variables:
        stated = environment.get(variable) or os.environ.get(variable, "")
        # The shell that starts `harness serve` may already point its programs at the proxy.
        if not stated.strip() or _is_the_proxy(parts := parse_url(stated, variable), own_port):
            continue
        if run and run.headers and (run.parts.scheme, run.parts.netloc) == (parts.scheme, parts.netloc):
            return Upstream(provider, parts, key_headers(run.key_variable, provider.protocol, parts))
        # Our environment's key belongs with our environment's address, and not with one that a tool was given.
        return Upstream(provider, parts, _own_key(provider, parts) if stated == os.environ.get(variable) else {})
    if run and not any(run.parts.hostname == _host(other) for other in PROVIDERS.values() if other is not provider):
        key = key_headers(run.key_variable, provider.protocol, run.parts)
        return Upstream(provider, _root_for(provider, run), key, is_the_runs=True)
    parts = urlsplit(provider.address)
    return Upstream(provider, parts, _own_key(provider, parts), refusal=_overruled_dotenv(provider))


def has_key(provider: Provider, environment: Mapping[str, str]) -> bool:
    return any(environment.get(name) for name in provider.key_variables)


def variables_for(url: str, environment: Mapping[str, str], needing_keys: Collection[str]) -> dict[str, str]:
    """What to add to a program's environment, so that its SDKs use the proxy at `url`."""
    variables: dict[str, str] = {}
    for provider in PROVIDERS.values():
        variables |= dict.fromkeys(provider.address_variables, f"{url}/{provider.name}{provider.base_path}")
        if provider.name in needing_keys and not has_key(provider, environment):
            variables[provider.key_variables[0]] = PLACEHOLDER
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        either = environment.get("no_proxy") or environment.get("NO_PROXY", "")
        for name in ("no_proxy", "NO_PROXY"):
            hosts = environment.get(name) or either
            variables[name] = hosts if hosts == "*" else f"127.0.0.1,{hosts}".rstrip(",")
    return variables


def _has_endpoint(registry: Registry) -> bool:
    return bool(registry.settings.base_url or registry.endpoint(DEFAULT).declared.base_url)


def _is_the_proxy(parts: SplitResult, own_port: int) -> bool:
    return parts.hostname in LOOPBACK and parts.port == own_port


def _host(provider: Provider) -> str | None:
    return urlsplit(provider.address).hostname


def _root_for(provider: Provider, run: Address) -> SplitResult:
    root = run.api_root if provider.base_path else _VERSION.sub("", run.api_root)
    return urlsplit(root)._replace(query=run.parts.query)


def _own_key(provider: Provider, parts: SplitResult) -> dict[str, str]:
    """The provider's variable, which `ctx.exec` withholds from its program."""
    variable = next((name for name in provider.key_variables if os.environ.get(name)), "")
    return key_headers(variable, CHAT if variable.endswith("_AUTH_TOKEN") else provider.protocol, parts)


def _overruled_dotenv(provider: Provider) -> str | None:
    """The proxy's variable outranks the file's, so prompts and key would go to a provider that was never meant."""
    file = Path(".env")
    text = file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
    names = "|".join(provider.address_variables)
    stated = re.search(rf"^[ \t]*(?:export )?({names})[ \t]*=[ \t\"']*([^\s\"'#]+)", text, re.MULTILINE)
    if stated is None or stated[2].rstrip("/") == provider.address:
        return None
    return f".env sets {stated[1]}, but the proxy takes its upstream from the environment. Export that variable."

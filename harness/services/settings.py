"""How to reach an endpoint: its settings, its address as people paste it, and which key may go there.

Settings come from flags, then the environment, then `[tool.harness]` in pyproject.toml.
"""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import SplitResult, urlsplit

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from harness.encoding import problems_in
from harness.errors import HarnessError, Refused
from harness.manifest import MANIFEST_KEYS, find_pyproject, harness_table
from harness.services.protocols import CHAT, PROTOCOLS
from harness.services.protocols.base import Protocol
from harness.services.protocols.openai_chat import DIALECTS
from harness.services.secrets import SECRET_NAME

DEFAULT = "default"
"""The endpoint that a call goes to unless it names another."""
JUDGE = "judge"
"""The endpoint that `ctx.judge` asks."""
LOOPBACK = ("127.0.0.1", "localhost", "::1")


_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "": 1}
_AMOUNT = r"(\d+(?:\.\d+)?) ?"


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if not re.fullmatch(rf"{_AMOUNT}|({_AMOUNT}(ms|s|sec|m|min|h) ?)+", text):
        raise ValueError("give a duration such as 90s, 10m or 1h30m")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(rf"{_AMOUNT}([a-z]*)", text))


Seconds = Annotated[float, BeforeValidator(_seconds)]


class EndpointSettings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, str_strip_whitespace=True
    )

    base_url: str | None = None
    model: str | None = None
    dialect: str | None = None
    protocol: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_underscores(cls, values: object) -> object:
        return {name.replace("-", "_"): values[name] for name in values} if isinstance(values, dict) else values

    @field_validator("dialect", "protocol")
    @classmethod
    def _is_known(cls, name: str | None, field: ValidationInfo) -> str | None:
        known = DIALECTS if field.field_name == "dialect" else PROTOCOLS
        if name is not None and name.lower() not in known:
            raise ValueError(f"choose one of {', '.join(known)}")
        return name and name.lower()


_OF_AN_ENDPOINT = set(EndpointSettings.model_fields)
_ONLY_FLAGS = ("judge", "default_judge")


class Price(BaseModel):
    """In US dollars: for a million tokens, for an hour of a pod, or as a provider lists it."""

    model_config = EndpointSettings.model_config

    input: NonNegativeFloat | None = None
    output: NonNegativeFloat | None = None
    cached: NonNegativeFloat | None = None
    per_hour: NonNegativeFloat | None = None
    provider: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_of_one_kind(cls, values: object) -> object:
        given = {name.replace("-", "_").lower(): values[name] for name in values} if isinstance(values, dict) else {}
        if set(given) not in ({"input", "output"}, {"input", "output", "cached"}, {"per_hour"}, {"provider"}):
            raise ValueError(
                'give { input = 2.5, output = 10 } for a million tokens, { per-hour = 0.69 } or { provider = "openai" }'
                ". Put a name that holds a dot in quotes"
            )
        return given


class LiveSettings(EndpointSettings):
    timeout: Seconds = Field(default=120, gt=0)
    """How long a server may stay silent."""
    wait: Seconds = Field(default=0, ge=0)
    """How long to ride out an outage."""
    backoff: Seconds = Field(default=0.5, ge=0)
    """The pause before the first retry. It doubles each time."""
    rate: float | None = Field(default=None, gt=0)
    """Requests a second, for each endpoint."""
    stream: bool = True
    concurrency: int = Field(default=8, ge=1, le=10_000)
    endpoints: dict[str, EndpointSettings] = {}
    prices: dict[str, Price] = {}
    """By model, or by endpoint."""
    judge: str | None = None
    """From `--judge`, which comes before the judge endpoint's own model."""
    default_judge: str | None = None
    """The judge's model in place of `model`, where it shares the default endpoint."""

    @field_validator("endpoints")
    @classmethod
    def _are_named(cls, endpoints: dict[str, EndpointSettings]) -> dict[str, EndpointSettings]:
        if DEFAULT in endpoints:
            raise ValueError("the default endpoint's settings go directly under [tool.harness]")
        return endpoints

    def endpoint_names(self) -> set[str]:
        """Those that pyproject.toml or the environment gives an address or a model."""
        found = (re.fullmatch(r"HARNESS_(\w+)_(BASE_URL|MODEL)", name) for name in os.environ)
        listed = {variable(name, "model"): name for name in self.endpoints}
        return {*self.endpoints, *(listed.get(variable(m[1], "model"), m[1].lower()) for m in found if m)}

    def endpoint(self, name: str) -> EndpointSettings:
        """What is set for this endpoint itself."""
        if name == DEFAULT:
            return self
        stated = self.endpoints.get(name, EndpointSettings()).model_dump()
        found = {field: variable(name, field) for field in stated if os.environ.get(variable(name, field), "").strip()}
        stated |= {field: os.environ[found[field]] for field in found}
        if name == JUDGE and self.judge:
            stated["model"] = self.judge
        return _validated(EndpointSettings, stated, found)


def variable(endpoint: str, field: str) -> str:
    """The environment variable of a setting, such as HARNESS_MODEL or HARNESS_JUDGE_MODEL."""
    middle = "" if endpoint == DEFAULT else re.sub(r"\W", "_", endpoint) + "_"
    return f"HARNESS_{middle}{field}".upper()


class ProjectSettings(NamedTuple):
    file: str | None
    values: Mapping[str, Any]


def load_settings(flags: Mapping[str, object], project: ProjectSettings | None = None) -> LiveSettings:
    project = project or project_settings()
    values = dict(project.values)
    places = {field: f"{project.file}: [tool.harness] {field}" for field in values}
    if misplaced := next((places[field] for field in _ONLY_FLAGS if field in values), None):
        raise HarnessError(f"{misplaced}: give the judge's `model` under [tool.harness.endpoints.judge].")
    for field in LiveSettings.model_fields:
        if flags.get(field) is not None:
            values[field], places[field] = flags[field], f"--{field.replace('_', '-')}"
        elif field not in _ONLY_FLAGS and (text := os.environ.get(variable(DEFAULT, field), "").strip()):
            values[field], places[field] = text, variable(DEFAULT, field)
    return _validated(LiveSettings, values, places)


def replay_settings(concurrency: int | None, project: ProjectSettings) -> LiveSettings:
    """Nothing in the environment can change a replay, or stop it. The project's prices still apply."""
    given = {"prices": project.values.get("prices", {})} | ({"concurrency": max(1, concurrency)} if concurrency else {})
    return _validated(LiveSettings, given, {"prices": f"{project.file}: [tool.harness] prices"})


def project_settings() -> ProjectSettings:
    file = find_pyproject()
    table = harness_table(file) if file else {}
    return ProjectSettings(file, {name: value for name, value in table.items() if name not in MANIFEST_KEYS})


def _validated[S: BaseModel](model: type[S], values: dict[str, Any], places: dict[str, str]) -> S:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = problems_in(error)[0]
        field, *inner = map(str, first.keys)
        cause = first.cause
        if first.type == "extra_forbidden":
            known = [*EndpointSettings.model_fields] if inner else [*model.model_fields, *MANIFEST_KEYS]
            known = [name for name in known if name not in _ONLY_FLAGS]
            cause = f"there is no such setting; the settings are {', '.join(known)}"
            if (name := [field, *inner][-1]) == "key" or SECRET_NAME.search(name):
                cause = "keys come only from the environment. Remove it, and set HARNESS_API_KEY"
        raise HarnessError(f"{'.'.join([places.get(field, field), *inner])}: {cause}.") from None


_SHORT_FORMS = {
    r"pod:(\w+)": r"https://\1-8000.proxy.runpod.net",
    r"pod:(\w+):(\d+)": r"https://\1-\2.proxy.runpod.net",
    r"serverless:([\w-]+)": r"https://api.runpod.ai/v2/\1",
    r"balancer:([\w-]+)": r"https://\1.api.runpod.ai",
    r"((?:localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\])(?:[:/].*)?)": r"http://\1",
    r"([\w-]+(?:\.[\w-]+)+(?:[:/].*)?)": r"https://\1",
}

# Pods are left out: anyone can run one, so a mistyped id would hand a stranger the account's key.
_PROVIDER_KEYS = {
    r"(.+\.)?api\.runpod\.ai": "RUNPOD_API_KEY",
    r"(.+\.)?api\.openai\.com": "OPENAI_API_KEY",
    r"api\.anthropic\.com": "ANTHROPIC_API_KEY",
    r"generativelanguage\.googleapis\.com": "GEMINI_API_KEY",
}
_PROVIDER_PROTOCOLS = {"api.anthropic.com": "anthropic", "generativelanguage.googleapis.com": "gemini"}
_ROUTE = re.compile(r"/(chat/completions|completions|embeddings|models|responses|messages|models/[^/]+:\w+)$")


class Address(NamedTuple):
    parts: SplitResult
    api_root: str
    """The URL that a protocol's routes go under, without its query."""
    protocol: Protocol
    model: str | None
    dialect: str | None
    key_variable: str
    """Where the key comes from, or should."""
    headers: dict[str, str]
    """Those that carry the key, if there is one."""
    runpod: Literal["pod", "serverless", "balancer"] | None

    def url(self, path: str = "") -> str:
        """`path` is taken from the URL as given, and may have a query."""
        path, _, query = path.partition("?")
        joined = f"{self.parts.path.rstrip('/')}/{path.lstrip('/')}" if path else self.parts.path
        return self.parts._replace(path=joined, query="&".join(filter(None, (self.parts.query, query)))).geturl()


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
    stated = declared.model_dump() | settings.endpoint(name).model_dump(include=_OF_AN_ENDPOINT, exclude_none=True)
    if stated["base_url"] is None:
        if name == JUDGE:
            stated["model"] = stated["model"] or settings.default_judge
        stated = {field: value or getattr(settings, field) for field, value in stated.items()}
    return EndpointSettings(**stated)


def locate(name: str, declared: EndpointSettings, settings: LiveSettings) -> Address:
    stated, source = stated_settings(name, declared, settings), variable(name, "base_url")
    if stated.base_url is None:
        raise Refused(f"The endpoint {name!r} has no address. Set {source}, or pass --base-url.")
    usual = settings.base_url and parse_url(settings.base_url, f"--base-url or {variable(DEFAULT, 'base_url')}")
    parts = parse_url(stated.base_url, f"The base URL of the endpoint {name!r}")
    protocol = PROTOCOLS[stated.protocol] if stated.protocol else _protocol_at(parts)
    key_variable = _key_variable(name, parts, usual or None)
    runpod = kind_of_runpod(parts.hostname or "")
    root = parts._replace(path=_api_path(parts, protocol, serverless=runpod == "serverless"), query="").geturl()
    headers = key_headers(key_variable, protocol, parts)
    return Address(parts, root, protocol, stated.model, stated.dialect, key_variable, headers, runpod)


def _protocol_at(parts: SplitResult) -> Protocol:
    """A pasted route names its protocol. So does a provider's host, but for its OpenAI-compatible path."""
    path = parts.path.rstrip("/")
    if named := next((protocol for protocol in PROTOCOLS.values() if protocol.path.search(path)), None):
        return named
    return CHAT if "/openai" in path else PROTOCOLS[_PROVIDER_PROTOCOLS.get(parts.hostname or "", CHAT.name)]


def is_a_providers(host: str) -> bool:
    """Many machines answer there, so one silent call says nothing of the next."""
    return any(re.fullmatch(provider, host) for provider in _PROVIDER_KEYS)


def kind_of_runpod(host: str) -> Literal["pod", "serverless", "balancer"] | None:
    if host.endswith(".proxy.runpod.net"):
        return "pod"
    if host == "api.runpod.ai":
        return "serverless"
    return "balancer" if host.endswith(".runpod.ai") else None


def _api_path(parts: SplitResult, protocol: Protocol, *, serverless: bool) -> str:
    path = _ROUTE.sub("", parts.path.rstrip("/"))
    if serverless and (endpoint := re.match(r"/v2/[^/]+", path)):
        return f"{endpoint[0]}/openai/v1"
    return path if re.search(r"/v\d+\w*(/|$)", path) else f"{path}/{protocol.api_version}"


def _key_variable(name: str, parts: SplitResult, usual: SplitResult | None) -> str:
    candidates = [variable(name, "api_key")]
    if usual and (usual.scheme, usual.netloc.lower()) == (parts.scheme, parts.netloc.lower()):
        candidates.append(variable(DEFAULT, "api_key"))
    if parts.scheme == "https":
        candidates += [key for host, key in _PROVIDER_KEYS.items() if re.fullmatch(host, parts.hostname or "")]
    return next((candidate for candidate in candidates if os.environ.get(candidate, "").strip()), candidates[-1])


def key_headers(key_variable: str, protocol: Protocol, parts: SplitResult) -> dict[str, str]:
    key = os.environ.get(key_variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise Refused(f"{key_variable} holds a character that no key has. Copy the key again.")
    if not key:
        return {}
    own = {protocol.key_header: key} if protocol.key_header else {}
    # A provider takes its own header alone. Other servers of its protocol may take only a bearer token.
    return own if own and parts.hostname in _PROVIDER_PROTOCOLS else own | {"authorization": f"Bearer {key}"}

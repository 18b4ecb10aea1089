"""Addresses and the choice of key, as values: nothing here is sent anywhere."""

import httpx
import pytest

from harness import HarnessError, Refused
from harness.services.http import proxy_for
from harness.services.settings import EndpointSettings, LiveSettings, load_settings, locate

POD = "https://abc123-8000.proxy.runpod.net"
SERVERLESS = "https://api.runpod.ai/v2/ep-1"


def address(url, name="default", own=None):
    return locate(name, EndpointSettings(base_url=own), LiveSettings(base_url=url))


@pytest.mark.parametrize(
    ("api", "spellings"),
    [
        (f"{POD}/v1", [POD, f"{POD}/", f"{POD}/v1/", f" {POD}/v1\n", f'"{POD}/v1"', POD[8:], "pod:abc123"]),
        (f"{POD}/v1", [f"{POD}/v1/chat/completions", f"{POD}/v1/models", "Pod:abc123:8000"]),
        (f"{SERVERLESS}/openai/v1", ["serverless:ep-1", SERVERLESS, f"{SERVERLESS}/runsync", f"{SERVERLESS}/openai"]),
        (f"{SERVERLESS}/openai/v1", [f"{SERVERLESS}/openai/v1/", f"{SERVERLESS}/openai/v1/chat/completions"]),
        ("https://ep-1.api.runpod.ai/v1", ["balancer:ep-1", "https://ep-1.api.runpod.ai/", "ep-1.api.runpod.ai/v1"]),
        ("https://api.openai.com/v1", ["https://api.openai.com", "api.openai.com/v1/"]),
        ("http://localhost:11434/v1", ["localhost:11434", "http://localhost:11434/v1"]),
        ("http://0.0.0.0:8000/v1", ["0.0.0.0:8000"]),
        ("https://gateway.example/v1beta/openai", ["https://gateway.example/v1beta/openai/"]),
    ],
)
def test_a_url_works_as_people_paste_it(api, spellings):
    assert {address(url).api_root for url in spellings} == {api}


def test_a_query_stays_after_the_route(server, outcome):
    outcome(lambda ctx: ctx.chat("?"), base_url=f"{server.url}/?version=2")
    assert server.asked[0].path == "/v1/chat/completions?version=2"


@pytest.mark.parametrize("url", ["abc123", "pod:", "ftp://a.example", "http://", "http://a:99999", "http://a b/v1"])
def test_what_is_no_address_is_refused_with_the_forms_that_are(url):
    with pytest.raises(Refused, match=r"HARNESS_BASE_URL is not an address.*pod:ID"):
        address(url)


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("serverless:ep-1", "runpod"),
        ("balancer:ep-1", "runpod"),
        ("https://API.openai.com/v1", "openai"),
        ("https://eu.api.openai.com/v1", "openai"),
        ("pod:abc123", None),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com.elsewhere.example/v1", None),
        ("https://notapi.runpod.ai/v1", None),
        ("https://api.runpod.ai@elsewhere.example/v1", None),
        ("https://elsewhere.example/api.openai.com/v1", None),
        ("localhost:8000", None),
    ],
)
def test_a_providers_key_goes_only_to_that_provider(monkeypatch, url, key):
    monkeypatch.setenv("RUNPOD_API_KEY", "runpod")
    monkeypatch.setenv("OPENAI_API_KEY", "openai")
    assert address(url).headers == ({"authorization": f"Bearer {key}"} if key else {})


def test_the_default_key_serves_a_named_endpoint_only_on_the_same_server(monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", "usual\n")
    assert address(POD, "judge").headers == address(POD, "judge", f"{POD}/v1").headers
    assert address(POD, "judge").headers == {"authorization": "Bearer usual"}
    assert address(POD, "judge", "https://api.openai.com").headers == {}
    monkeypatch.setenv("HARNESS_JUDGE_API_KEY", "own")
    assert address(POD, "judge", "https://api.openai.com").headers == {"authorization": "Bearer own"}


def test_a_badly_copied_key_is_refused_and_not_shown(monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", "abc\u200bdef")
    with pytest.raises(Refused, match=r"^HARNESS_API_KEY holds a character that no key has. Copy the key again.$"):
        address(POD)


def test_proxies_come_from_the_environment(monkeypatch):
    for name, value in {"https_proxy": "proxy.example:3128", "no_proxy": "inside.example"}.items():
        monkeypatch.setenv(name, value)
    urls = [POD, "https://llm.inside.example/v1", "https://localhost:8000"]
    assert [proxy_for(httpx.URL(url)) for url in urls] == ["http://proxy.example:3128", None, None]


def test_flags_come_before_the_environment_and_that_before_pyproject(project, monkeypatch):
    project.write(
        "pyproject.toml",
        """
        [tool.harness]
        base-url = "pod:file"
        model = "file"
        dialect = "SGLang"
        wait = "1h30m"

        [tool.harness.endpoints.judge]
        base-url = "pod:judge"
        model = "file"
        """,
    )
    monkeypatch.chdir(project.write("inner/empty", "").parent)
    for name, value in {"BASE_URL": "pod:env", "MODEL": "env", "JUDGE_MODEL": " env ", "DIALECT": ""}.items():
        monkeypatch.setenv(f"HARNESS_{name}", value)
    settings = load_settings({"model": "flag", "timeout": "500ms", "rate": None})
    assert (settings.model, settings.base_url, settings.dialect) == ("flag", "pod:env", "sglang")
    assert (settings.wait, settings.timeout) == (5400, 0.5)
    assert settings.endpoint("judge") == EndpointSettings(base_url="pod:judge", model="env")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('api_key = "sk-canary"', "api_key: keys come only from the environment"),
        ('endpoints.judge.key = "sk-canary"', "endpoints.judge.key: keys come only from the environment"),
        ('modle = "x"', "modle: there is no such setting; the settings are base_url, model"),
        ('dialect = "tgi"', "dialect: choose one of vllm"),
        ('wait = "soon"', "wait: give a duration"),
        ("timeout = inf", "timeout: Input should be a finite number"),
        ("rate = 0", "rate: Input should be greater than 0"),
        ('endpoints.default.model = "x"', "go directly under"),
        ("model = ", "Cannot read"),
    ],
)
def test_a_bad_setting_is_named_with_its_file(project, line, said):
    project.write("pyproject.toml", f"[tool.harness]\n{line}\n")
    with pytest.raises(HarnessError, match=said) as raised:
        load_settings({})
    assert "pyproject.toml" in str(raised.value)
    assert "canary" not in str(raised.value)

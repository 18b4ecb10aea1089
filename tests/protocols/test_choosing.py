"""Which protocol an endpoint speaks, and how its key is sent."""

import pytest

from harness import Endpoint
from harness.services.settings import load_settings, locate
from tests.support import ROOT
from tests.test_readme import blocks

GOOGLE = "https://generativelanguage.googleapis.com"


@pytest.mark.parametrize(
    ("given", "protocol", "root", "headers"),
    [
        ("api.anthropic.com", "anthropic", "https://api.anthropic.com/v1", {"x-api-key": "of-anthropic"}),
        (GOOGLE, "gemini", f"{GOOGLE}/v1beta", {"x-goog-api-key": "of-gemini"}),
        (f"{GOOGLE}/v1/models/flash:generateContent", "gemini", f"{GOOGLE}/v1", {"x-goog-api-key": "of-gemini"}),
        (f"{GOOGLE}/v1beta/openai/", "openai-chat", f"{GOOGLE}/v1beta/openai", {"authorization": "Bearer of-gemini"}),
        ("localhost:8080/v1/messages/", "anthropic", "http://localhost:8080/v1", {}),
        ("llm.example.com/v1/responses", "openai-responses", "https://llm.example.com/v1", {}),
        ("llm.example.com", "openai-chat", "https://llm.example.com/v1", {}),
    ],
)
def test_an_address_names_its_protocol_and_gets_only_its_own_key(project, monkeypatch, given, protocol, root, headers):
    for provider in ("anthropic", "gemini"):
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", f"of-{provider}")
    address = locate("default", Endpoint().declared, load_settings({"base_url": given}))
    assert (address.protocol.name, address.api_root, address.headers) == (protocol, root, headers)


def test_a_flag_wins_over_a_variable_then_the_file_then_the_suite_then_the_address(project, monkeypatch):
    def chosen(declared="openai-responses", **flags):
        settings = load_settings({"base_url": "localhost:8080/v1/messages", **flags})
        return locate("default", Endpoint(protocol=declared).declared, settings).protocol.name

    assert (chosen(None), chosen()) == ("anthropic", "openai-responses")
    project.write("pyproject.toml", '[tool.harness]\nprotocol = "gemini"')
    assert chosen() == "gemini"
    monkeypatch.setenv("HARNESS_PROTOCOL", "OpenAI-Chat")
    assert (chosen(), chosen(protocol="anthropic")) == ("openai-chat", "anthropic")


def test_the_pages_example_records_in_two_protocols_and_replays_with_no_settings(project, server, monkeypatch):
    page = (ROOT / "docs/protocols.md").read_text(encoding="utf-8")
    project.write("judged.py", blocks(page, "python")[0])
    server.script = lambda asked: "yes" if "right" in asked.prompt else "Lima"
    live = project.run("record", "judged.py", "--protocol", "gemini")
    assert [asked.for_a_model.protocol.name for asked in server.asked] == ["gemini", "anthropic"]
    assert "Lima" in server.asked[1].prompt
    monkeypatch.delenv("HARNESS_BASE_URL")
    assert project.run("replay", "judged.py")["digest"] == live["digest"]

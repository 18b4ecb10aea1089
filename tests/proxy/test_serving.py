"""`harness serve`: who may ask, what is turned away, and where requests and keys go."""

import gzip
import json
import os
import signal
import socket

import psutil
import pytest

from harness.encoding import MAX_REQUEST_BYTES
from harness.integrations.upstreams import ANTHROPIC, GEMINI, OPENAI, find_upstream
from harness.scripted import Raw
from harness.services.secrets import Secrets
from harness.services.service import Registry
from harness.services.settings import LiveSettings
from tests.proxy.conftest import APP, chat, stored_bytes

RUNS_KEY, OWN_KEY, OPENAI_KEY = "runs-5f2a9c1e7b3d4f60", "own-8e1d0c7a6b5f4e3d", "sk-proj-" + "aB3" * 12


def said(response):
    return response.json()["choices"][0]["message"]["content"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_run_and_writes_the_cassette(project, server, serve, number):
    served = serve("--record")
    listening = [each.laddr for each in psutil.Process(served.process.pid).net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", served.port)]
    assert "ready" in served.client.get("/").text
    assert said(served.ask("one", "/case/a")) == "ONE"
    assert said(served.ask("two", headers={"x-harness-case": "나".encode()})) == "TWO"
    assert "3 cases: 3 passed" in served.end(number=number)
    server.stop()

    served = serve()
    assert said(served.ask("two", "/case/나")) == "TWO"
    assert said(served.ask("one", headers={"x-harness-case": "a"})) == "ONE"
    assert "as recorded" in served.end()

    served = serve()
    missed = served.ask("one", "/case/b")
    assert (missed.status_code, missed.headers["x-should-retry"]) == (400, "false")
    assert "harness serve --port 0 --record --cassette served.json --reuse" in served.end(expect=4)


def test_a_recording_that_saw_no_call_leaves_the_cassette_alone(project, serve):
    served = serve("--record")
    served.ask("one")
    served.end()
    before = project.read("served.json")
    assert "OPENAI_BASE_URL=http://127.0.0.1" in serve("--record").end(expect=2)
    assert project.read("served.json") == before


def test_other_routes_are_recorded_under_the_path_that_was_asked(project, server, serve, monkeypatch):
    server.script = lambda asked: Raw(200, b"\xff" + asked.path.encode(), {"content-type": "audio/wav"})
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/deep?tenant=7")
    asked = [("/v1/audio/speech?voice=a", {}), ("/v1/files", {"anthropic-version": "1"}), ("/v1beta/files?key=k", {})]
    served = serve("--record")
    answers = [served.client.post(path, headers=headers, content=b"\xfe").content for path, headers in asked]
    assert answers == [b"\xff/v1/deep/audio/speech?voice=a&tenant=7", b"\xff/v1/files", b"\xff/v1beta/files?key=k"]
    served.end()
    served = serve()
    assert [served.client.post(path, headers=headers, content=b"\xfe").content for path, headers in asked] == answers
    served.end()


def send(served, request):
    with socket.create_connection(("127.0.0.1", served.port), timeout=60) as connection:
        connection.sendall(request.encode())
        return int(connection.recv(65536).split()[1])


def test_what_is_turned_away_reaches_no_upstream_and_loses_no_call(project, server, serve):
    served = serve("--record")
    assert said(served.ask("before", headers={"sec-fetch-mode": "cors"})) == "BEFORE"
    for header in ({"origin": "null"}, {"sec-fetch-site": "cross-site"}, {"host": "localhost.example.test"}):
        assert served.ask("page", headers=header).status_code == 403
    ours, host = f"127.0.0.1:{server.port}", "HTTP/1.1\r\nhost: 127.0.0.1\r\n"
    assert send(served, f"POST http://{ours}/v1/files {host}\r\n") == 403
    assert send(served, f"CONNECT {ours} {host}\r\n") == 403
    assert send(served, f"POST /v1/%2e%2E/admin {host}\r\n") == 400
    assert send(served, f"GET /v1/realtime {host}sec-websocket-key: a\r\n\r\n") == 400
    assert send(served, "not HTTP at all\r\n\r\n") == 400
    assert send(served, f"POST /v1/files {host}content-length: {10**12}\r\n\r\n") == 413
    assert served.client.post("/v1/files", content=iter([b"a" * MAX_REQUEST_BYTES, b"a"])).status_code == 413
    assert served.client.post("/v1/files", content=b"plain", headers={"content-encoding": "gzip"}).status_code == 400
    for body in (b'{"messages": [', b"\xff", b"[" * 100_000, b""):
        assert "not valid JSON" in served.client.post("/v1/chat/completions", content=body).json()["error"]["message"]
    for prefix in ("/case/", "/case/shared:x", f"/case/{'a' * 501}"):
        assert "The id of a case" in served.ask("named", prefix).text
    with socket.create_connection(("127.0.0.1", served.port)) as half:
        half.sendall(f"POST /v1/files {host}content-length: 9\r\n\r\nhalf".encode())
        zipped = gzip.compress(json.dumps(chat("after")).encode())
        headers = {"content-encoding": "gzip", "expect": "100-continue"}
        assert said(served.client.post("/v1/chat/completions", content=zipped, headers=headers)) == "AFTER"
        assert "It came from a web page" in served.end()
    assert [asked.prompt for asked in server.asked] == ["before", "after"]
    assert project.value("SELECT count(*) FROM calls") == 2


def test_the_runs_key_goes_only_with_its_own_childs_requests(project, server, serve, app, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", RUNS_KEY)
    monkeypatch.setenv("OPENAI_API_KEY", OPENAI_KEY)
    app(
        "ask('none'); ask('ambient', {'authorization': 'Bearer ' + os.environ['OPENAI_API_KEY']})\n"
        f"ask('placeholder', {{'authorization': 'Bearer EMPTY'}})\n"
        f"ask('own', {{'authorization': 'Bearer {OWN_KEY}'}})\n"
        "os.environ['OPENAI_BASE_URL'] = os.environ['OPENAI_BASE_URL'].partition('/run-')[0] + '/run-0/v1'\n"
        "ask('another process')"
    )
    project.harness("record", *APP)
    served = serve("--record")
    served.ask("served")
    served.end()
    assert {asked.prompt: asked.headers.get("authorization") for asked in server.asked} == {
        **dict.fromkeys(("none", "ambient", "placeholder"), f"Bearer {RUNS_KEY}"),
        "own": f"Bearer {OWN_KEY}",
        "another process": None,
        "served": None,
    }
    assert not any(key.encode() in stored_bytes(project) for key in (RUNS_KEY, OWN_KEY, OPENAI_KEY))


def chosen(provider, base_url=None):
    """Nothing is sent: these addresses are only looked at."""
    return find_upstream(provider, os.environ, Registry(LiveSettings(base_url=base_url), Secrets()), own_port=7)


def test_the_upstream_is_the_providers_variable_then_the_runs_endpoint_then_the_provider(project, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", RUNS_KEY)
    routes = {OPENAI: "/v1/responses", ANTHROPIC: "/v1/messages", GEMINI: "/v1beta/models"}

    def urls(base_url=None):
        return [chosen(provider, base_url).url(route, "") for provider, route in routes.items()]

    providers = [
        "https://api.openai.com/v1/responses",
        "https://api.anthropic.com/v1/messages",
        "https://generativelanguage.googleapis.com/v1beta/models",
    ]
    assert urls() == urls("https://api.anthropic.com") == providers
    assert chosen(OPENAI).key == chosen(OPENAI, "https://api.anthropic.com").key == {}
    assert urls("pod:abc") == [f"https://abc-8000.proxy.runpod.net{route}" for route in routes.values()]

    monkeypatch.setenv("OPENAI_API_BASE", "https://gateway.example.test/api")
    assert urls("pod:abc")[0] == "https://gateway.example.test/api/responses"
    assert chosen(OPENAI, "pod:abc").key == {}
    monkeypatch.setenv("OPENAI_API_BASE", "http://localhost:7/v1")
    assert urls() == providers, "the proxy must not be its own upstream"


def test_a_providers_key_is_not_handed_to_a_pod_that_the_program_never_named(project):
    def passed_on(key, base_url):
        return chosen(OPENAI, base_url).with_key({"authorization": f"Bearer {key}"}, "", from_our_child=True)[0]

    assert passed_on(OPENAI_KEY, "pod:abc") == {}
    assert passed_on(OPENAI_KEY, None) and passed_on(OWN_KEY, "pod:abc")


def test_an_address_in_dotenv_is_never_silently_replaced_by_the_providers(project):
    project.write(".env", "# OPENAI_API_BASE=old\nexport OPENAI_BASE_URL='https://gateway.example.test/v1'\n")
    assert ".env sets OPENAI_BASE_URL" in chosen(OPENAI).refusal
    assert chosen(ANTHROPIC).refusal is chosen(OPENAI, "pod:abc").refusal is None

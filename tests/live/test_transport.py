"""Redirects, TLS, proxies and compression and slow streams, between servers that the tests start."""

import base64
import contextlib
import gzip
import json
import socket
import socketserver
import ssl
import threading
import time

import httpx
import pytest
import trustme

from harness import Blocked, Refused
from harness.scripted import Raw, ScriptedServer
from harness.services import http as transport

KEY = "canary-0123456789"


def basic(pair):
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


@pytest.fixture
def secure(tmp_path, monkeypatch):
    """A server whose certificate comes from the authority in tmp_path/authority.pem."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    server = ScriptedServer(lambda _: "over TLS", tls=context)
    monkeypatch.setenv("HARNESS_BASE_URL", server.url)
    transport._tls_context.cache_clear()
    with server:
        yield server
    transport._tls_context.cache_clear()


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_no_key_follows_a_redirect_to_another_host(server, outcome, monkeypatch, status):
    monkeypatch.setenv("HARNESS_API_KEY", KEY)
    with ScriptedServer(lambda _: "elsewhere") as other:
        server.script = lambda _: Raw(status, "", {"location": f"{other.url}/chat/completions"})
        refused = outcome(lambda ctx: ctx.chat("?"))
        assert outcome(lambda ctx: ctx.http("GET", "/moved", endpoint="default")).status_code == status
    assert f"It redirects to {other.url}" in str(refused)
    assert other.asked == []


def test_a_redirect_on_the_same_host_is_followed_with_the_key_but_not_for_ever(server, outcome, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", KEY)
    server.script = lambda asked: "moved" if asked.path == "/new" else Raw(307, "", {"location": "/new"})
    assert outcome(lambda ctx: ctx.chat("?")).text == "moved"
    assert server.asked[-1].headers["authorization"] == f"Bearer {KEY}"
    server.script = lambda _: Raw(307, "", {"location": "/again"})
    assert isinstance(outcome(lambda ctx: ctx.chat("?")), Refused)


def test_a_password_in_the_url_is_sent_as_basic_authentication_and_no_cookie_is_kept(server, outcome):
    async def twice(ctx):
        return await ctx.http("GET", "/a", endpoint="default"), await ctx.chat("?")

    server.script = lambda _: Raw(200, {"choices": [{"message": {"content": "hi"}}]}, {"set-cookie": "a=" + "b" * 9000})
    assert outcome(twice, base_url=server.url.replace("//", "//me:p%40ss@"))[1].text == "hi"
    assert server.asked[-1].headers["authorization"] == basic("me:p@ss")
    assert "cookie" not in server.asked[-1].headers


def test_a_gzipped_reply_is_stored_as_text(project, server, outcome):
    packed = gzip.compress(json.dumps({"choices": [{"message": {"content": "unpacked"}}]}).encode())
    server.script = lambda _: Raw(200, packed, {"content-encoding": "gzip"})
    assert outcome(lambda ctx: ctx.chat("?")).text == "unpacked"
    assert "unpacked" in project.read("cassettes/one.json")


def test_an_untrusted_certificate_is_refused_before_anything_is_sent(secure, outcome):
    refused = outcome(lambda ctx: ctx.chat("?"))
    assert isinstance(refused, Refused)
    assert "set SSL_CERT_FILE" in str(refused)
    assert secure.asked == []


def test_a_private_authority_is_trusted_through_ssl_cert_file(secure, outcome, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    assert "Cannot read the certificates in SSL_CERT_FILE" in str(outcome(lambda ctx: ctx.chat("?")))
    monkeypatch.setenv("SSL_CERT_FILE", "authority.pem")
    assert outcome(lambda ctx: ctx.chat("?")).text == "over TLS"
    under_another_name = secure.url.replace("127.0.0.1", "localhost")
    assert "CERTIFICATE_VERIFY_FAILED" in str(outcome(lambda ctx: ctx.chat("?"), base_url=under_another_name))


def test_https_to_a_plain_server_says_so(server, outcome):
    assert "try http://" in str(outcome(lambda ctx: ctx.chat("?"), base_url=server.url.replace("http", "https")))


class Tunnel(socketserver.StreamRequestHandler):
    """A proxy that leads only to `self.server.target`."""

    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n")).decode()
        self.server.heads.append(head)
        if basic("me:open-sesame") not in head:
            self.wfile.write(b"HTTP/1.1 407 No\r\ncontent-length: 0\r\n\r\n")
            return
        with socket.create_connection(self.server.target) as onward:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=self.copy, args=(onward, self.request), daemon=True).start()
            self.copy(self.request, onward)

    def copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def test_https_goes_through_a_proxy_that_never_sees_the_key(secure, outcome, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "authority.pem")
    monkeypatch.setenv("HARNESS_API_KEY", KEY)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads, proxy.heads, proxy.target = True, [], ("127.0.0.1", secure.port)
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        answers = []
        for password in ("open-sesame", "wrong-password"):
            # This machine is never behind a proxy, so the choice of one is made here.
            url = f"http://me:{password}@127.0.0.1:{proxy.server_address[1]}"
            monkeypatch.setattr(transport, "proxy_for", lambda _, url=url: url)
            answers.append(outcome(lambda ctx: ctx.chat("?")))
        proxy.shutdown()
    assert answers[0].text == "over TLS"
    assert str(answers[1]).endswith("The proxy answered HTTP 407. Check HTTPS_PROXY.")
    assert proxy.heads[0].startswith(f"CONNECT 127.0.0.1:{secure.port}")
    assert KEY not in "".join(proxy.heads)
    assert "proxy-authorization" not in secure.asked[0].headers


class _Dripping(socketserver.StreamRequestHandler):
    """Sends a letter after each of its server's pauses."""

    def handle(self):
        list(iter(self.rfile.readline, b"\r\n"))
        with contextlib.suppress(ConnectionError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % len(self.server.pauses))
            for pause in self.server.pauses:
                time.sleep(pause)
                self.wfile.write(b"x")


@contextlib.contextmanager
def dripping(kind, address, pauses):
    with kind(address, _Dripping) as listening:
        listening.daemon_threads, listening.pauses = True, pauses
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        yield listening.server_address
        listening.shutdown()


def test_the_timeout_is_for_a_silence_and_not_for_the_whole_reply(outcome):
    def get(pauses):
        with dripping(socketserver.ThreadingTCPServer, ("127.0.0.1", 0), pauses) as (_, port):
            return outcome(lambda ctx: ctx.http("POST", f"http://127.0.0.1:{port}/"), timeout=2)

    assert get([0.2] * 15).text == "x" * 15
    stalled = get([0, 0, 60])
    assert isinstance(stalled, Blocked) and "Timed out" in str(stalled)


def test_a_client_on_a_unix_socket_is_recorded(outcome, tmp_path_factory):
    async def get(ctx):
        with ctx.capture(), httpx.Client(transport=httpx.HTTPTransport(uds=path)) as client:
            return client.get("http://engine/status").text

    path = str(tmp_path_factory.mktemp("uds") / "s")
    with dripping(socketserver.ThreadingUnixStreamServer, path, [0, 0]):
        assert outcome(get) == "xx"

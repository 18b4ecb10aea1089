"""A client's proxy, certificates and redirects are its own affair, whichever library it is written for."""

import asyncio
import contextlib
import http.cookiejar
import json
import os
import select
import socket
import socketserver
import ssl
import threading
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import aiohttp
import httpx
import httpx2
import pytest
import requests
import trustme

from harness.scripted import Raw, ScriptedServer
from tests.interop.stories import everything_stored, messages, write_suite
from tests.support import ECHO_SUITE

ASKED = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


def _context(verify, cert):
    tls = ssl.create_default_context(cafile=verify if isinstance(verify, str) else None)
    if verify is False:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if cert:
        tls.load_cert_chain(cert)
    return tls


def with_requests(ctx, url, proxy=None, verify=True, cert=None, follow=True):
    proxies = proxy and {"http": proxy, "https": proxy}
    with ctx.capture():
        told = requests.post(url, json=ASKED, proxies=proxies, verify=verify, cert=cert, allow_redirects=follow)
    return told.status_code, told.headers.get("location")


class _Staying(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None


def with_urllib(ctx, url, proxy=None, verify=True, cert=None, follow=True):
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else {}),
        urllib.request.HTTPSHandler(context=_context(verify, cert)),
        urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar()),
        *([] if follow else [_Staying()]),
    )
    with ctx.capture():
        try:
            told = opener.open(url, json.dumps(ASKED).encode())
        except urllib.error.HTTPError as error:
            told = error
    return told.status, told.headers.get("location")


def _with_httpx(make, url, proxy=None, verify=True, cert=None, follow=True):
    with make(proxy=proxy, verify=_context(verify, cert), follow_redirects=follow) as client:
        told = client.post(url, json=ASKED)
    return told.status_code, told.headers.get("location")


def with_httpx(ctx, url, **options):
    with ctx.capture():
        return _with_httpx(httpx.Client, url, **options)


async def with_httpx2(ctx, url, proxy=None, verify=True, cert=None, follow=True):
    with ctx.capture():
        async with httpx2.AsyncClient(proxy=proxy, verify=_context(verify, cert), follow_redirects=follow) as client:
            told = await client.post(url, json=ASKED)
    return told.status_code, told.headers.get("location")


async def with_aiohttp(ctx, url, proxy=None, verify=True, cert=None, follow=True):
    options = {"proxy": proxy, "ssl": verify and _context(verify, cert), "allow_redirects": follow}
    with ctx.capture():
        session = aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True))
        async with session, session.post(url, json=ASKED, **options) as told:
            return told.status, told.headers.get("location")


def with_a_client_from_ctx(ctx, url, **options):
    return _with_httpx(lambda **given: ctx.sync_http_client(None, **given), url, **options)


LIBRARIES = [with_requests, with_urllib, with_httpx, with_httpx2, with_aiohttp, with_a_client_from_ctx]


async def post(ctx, number, url, options):
    told = LIBRARIES[number](ctx, url, **options)
    return await told if asyncio.iscoroutine(told) else told


def write_posting_suite(project, urls, **options):
    body = f"""
        number = int(case["id"][1:])
        ctx.artifact("told", [await post(ctx, number, url, {options!r}) for url in {urls!r}])
    """
    write_suite(project, body, above="from tests.protocols.test_connections import post", cases=len(LIBRARIES))


def told(project, run):
    rows = project.sql(f"FROM artifacts WHERE run_id = '{run['run_id']}'")
    return {LIBRARIES[int(row["case_id"][1:])].__name__: json.loads(row["content"]) for row in rows}


def in_each_library(value):
    return {library.__name__: value for library in LIBRARIES}


def answering(asked):
    reply = {"choices": [{"message": {"content": "hello"}, "finish_reason": "stop"}]}
    # The relay reads only the first request of a connection.
    return Raw(200, reply if asked.for_a_model else "page", {"connection": "close"})


class _Relay(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        lines = list(iter(self.rfile.readline, b"\r\n"))
        method, target, version = lines[0].decode().split()
        parts = urlsplit(f"//{target}" if method == "CONNECT" else target)
        assert parts.hostname == "127.0.0.1"
        credentials = [line.split()[-1] for line in lines if line.lower().startswith(b"proxy-authorization")]
        self.server.relayed.append((method, *credentials))
        with socket.create_connection((parts.hostname, parts.port)) as onward, contextlib.suppress(ConnectionError):
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                kept = [line for line in lines[1:] if not line.lower().startswith(b"proxy-")]
                onward.sendall(f"{method} {parts.path} {version}\r\n".encode() + b"".join(kept) + b"\r\n")
            _carry(self.connection, onward)


class _Socks(socketserver.StreamRequestHandler):
    """SOCKS 5 with no password. It takes every host's name for this machine."""

    rbufsize = 0

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        host, port = self.rfile.read(self.rfile.read(5)[4]), int.from_bytes(self.rfile.read(2))
        self.server.relayed.append(host)
        with socket.create_connection(("127.0.0.1", port)) as onward, contextlib.suppress(ConnectionError):
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            _carry(self.connection, onward)


def _carry(one, another):
    other = {one: another, another: one}
    while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
        other[ready].sendall(data)


@pytest.fixture
def proxy(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as relay:
        relay.daemon_threads, relay.relayed = True, []
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        yield relay
        relay.shutdown()


@pytest.fixture
def private(project, server):
    """Starts a server whose certificate is from `authority.pem`. It can demand `client.pem`."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(project.folder / "authority.pem")
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(project.folder / "client.pem")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    with ScriptedServer(answering, tls=tls) as scripted:
        scripted.tls = tls
        yield scripted


def routes(server):
    return [f"{server.url}/page", f"{server.url}/chat/completions"]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_clients_proxy_carries_its_requests_and_its_password_is_in_no_file(project, server, private, proxy, scheme):
    target, server.script = private if scheme == "https" else server, answering
    address = f"http://user:canary-123456@127.0.0.1:{proxy.server_address[1]}"
    for number, library in enumerate(LIBRARIES):
        write_posting_suite(project, routes(target), proxy=address, verify="authority.pem")
        proxy.relayed.clear()
        live = project.run("record", "existing.py", "--only", f"c{number}")
        assert told(project, live) == {library.__name__: [[200, None]] * 2}
        relayed = ("CONNECT" if scheme == "https" else "POST", b"dXNlcjpjYW5hcnktMTIzNDU2")
        assert set(proxy.relayed) == {relayed}, library.__name__
    assert not any(name.startswith("proxy-") for asked in target.asked for name in asked.headers)
    assert "canary" not in everything_stored(project)
    proxy.relayed.clear()
    project.run("replay", "existing.py")
    assert not proxy.relayed


def test_a_socks_proxy_in_the_environment_carries_a_recording(project, server, proxy):
    proxy.RequestHandlerClass = _Socks
    project.write("echo.py", ECHO_SUITE)
    env = {name: "" for name in os.environ if name.lower().endswith("_proxy")} | {
        "all_proxy": f"socks5://127.0.0.1:{proxy.server_address[1]}",
        "HARNESS_BASE_URL": f"http://model.invalid:{server.port}/v1",
    }
    assert "12 passed" in project.spawn("record", "echo.py", env=env).stdout
    assert set(proxy.relayed) == {b"model.invalid"}


def test_a_proxy_that_is_down_blocks_the_case_and_is_not_bypassed(project, server):
    with ScriptedServer(answering) as gone:
        write_posting_suite(project, routes(server)[1:], proxy=f"http://127.0.0.1:{gone.port}")
    assert project.run("record", "existing.py", expect=3)["blocked"] == len(LIBRARIES)
    assert not server.asked


@pytest.mark.parametrize(
    "options", [{"verify": "authority.pem"}, {"verify": False}, {"verify": "authority.pem", "cert": "client.pem"}]
)
@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_a_clients_authority_and_certificate_are_used(project, private, options):
    if "cert" in options:
        private.tls.verify_mode = ssl.CERT_REQUIRED
    write_posting_suite(project, routes(private), **options)
    live = project.run("record", "existing.py")
    assert told(project, live) == in_each_library([[200, None]] * 2)
    private.stop()
    assert project.run("replay", "existing.py")["digest"] == live["digest"]


def test_a_server_that_the_client_does_not_trust_is_sent_nothing(project, private):
    write_posting_suite(project, routes(private)[1:])
    for number in range(len(LIBRARIES)):
        project.run("record", "existing.py", "--only", f"c{number}", expect=2)
        assert "CERTIFICATE_VERIFY_FAILED" in messages(project)[0]
    assert not private.asked


def test_one_clients_trust_is_not_lent_to_the_next(project, private):
    body = f"""
        with ctx.capture():
            requests.post("{private.url}/page", verify="authority.pem")
            requests.post("{private.url}/page")
    """
    write_suite(project, body, above="import requests")
    project.run("record", "existing.py", expect=2)
    assert len(private.asked) == 1


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("urllib3.PoolManager(assert_fingerprint='ab' * 32).request('GET', url)", "`assert_fingerprint`"),
        ("urllib3.PoolManager(server_hostname='other').request('GET', url)", "`server_hostname`"),
        ("await session.get(url, ssl=aiohttp.Fingerprint(b'a' * 32))", "fingerprint"),
        ("await session.get(url, server_hostname='other')", "`server_hostname`"),
    ],
)
def test_a_check_that_cannot_be_made_is_refused_by_name(project, private, call, named):
    body = f"""
        url = "{private.url}/page"
        async with aiohttp.ClientSession() as session:
            with ctx.capture():
                {call}
    """
    write_suite(project, body, above="import aiohttp, urllib3")
    project.run("record", "existing.py", expect=2)
    assert named in messages(project)[0]
    assert not private.asked


@pytest.mark.parametrize("route", ["/login", "/chat/completions"])
@pytest.mark.parametrize("follow", [True, False])
def test_a_client_sees_a_redirect_that_sets_a_cookie_and_decides(project, server, route, follow):
    def script(asked):
        if asked.path != "/home":
            return Raw(302, "", {"location": "/home", "set-cookie": "session=canary-1234567890; Path=/"})
        return Raw(200 if asked.headers.get("cookie") == "session=canary-1234567890" else 401)

    server.script = script
    write_posting_suite(project, [server.url + route], follow=follow)
    live = project.run("record", "existing.py")
    assert told(project, live) == in_each_library([[200, None] if follow else [302, "/home"]])
    assert len(server.asked) == len(LIBRARIES) * (1 + follow)
    server.stop()
    assert project.run("replay", "existing.py")["digest"] == live["digest"]
    assert "canary" not in everything_stored(project)

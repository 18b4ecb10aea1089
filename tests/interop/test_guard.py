"""A replay that opens a real connection. Every connection here is to the test's own loopback server."""

import threading

import httpx
import pytest

from harness.scripted import Raw
from tests.interop.stories import line_of, messages, write_suite

HELPERS = """
    import socket, urllib.request
    import aiohttp, httpx, requests

    PORT = int(URL.rpartition(":")[2])

    async def with_aiohttp(url):
        async with aiohttp.ClientSession() as session:
            await session.get(url)  # aiohttp

    async def with_httpx(url):
        async with httpx.AsyncClient() as client:
            await client.get(url)  # httpx

    def with_socket():
        with socket.socket() as raw:
            raw.connect(("127.0.0.1", PORT))  # socket

    def in_thread():
        def work():
            try:
                requests.get(URL)  # thread
            except Exception:
                pass
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
"""


@pytest.fixture(autouse=True)
def page(server):
    server.script = lambda _: Raw(200, "page")


@pytest.mark.parametrize(
    ("call", "marker"),
    [
        ("requests.get(URL)", "# here"),
        ("urllib.request.urlopen(URL)", "# here"),
        ("await asyncio.to_thread(requests.get, URL)", "# here"),
        ("await asyncio.get_running_loop().run_in_executor(None, httpx.get, URL)", "# here"),
        ("await with_httpx(URL)", "# httpx"),
        ("await asyncio.gather(with_httpx(f'http://localhost:{PORT}'))", "# httpx"),
        ("await with_aiohttp(URL)", "# aiohttp"),
        ("await with_aiohttp(f'http://localhost:{PORT}')", "# aiohttp"),
        ("with_socket()", "# socket"),
        ("in_thread()", "# thread"),
    ],
)
def test_a_connection_behind_our_back_diverges_at_its_line(project, server, call, marker):
    body = f"""
        await asyncio.sleep(0)
        if case["id"] == "c1":
            try:
                {call}  # here
            except BaseException:
                pass
    """
    write_suite(project, body, above=HELPERS, cases=3)
    project.run("record", "existing.py")
    server.asked.clear()
    summary = project.run("replay", "existing.py", expect=4)
    assert (summary["passed"], summary["diverged"], server.asked) == (2, 1, [])
    assert f"{server.url.split(':')[2].removesuffix('/v1')}, at {line_of(project, marker)}." in messages(project)[1]


def test_a_connection_kept_alive_from_before_the_run_is_noticed(project, server):
    write_suite(
        project, "session.get(URL + '/again')", above="import requests\nsession = requests.Session()\nsession.get(URL)"
    )
    project.run("record", "existing.py")
    project.run("replay", "existing.py", expect=4)
    assert [asked.path for asked in server.asked].count("/again") == 1


def test_a_case_that_does_not_capture_is_guarded_beside_one_that_does(project, server):
    body = """
        if case["id"] == "c0":
            with ctx.capture():
                await asyncio.sleep(0.05)
                requests.get(URL + "/captured")
        else:
            requests.get(URL + "/not")
    """
    write_suite(project, body, above=HELPERS, cases=2)
    assert project.run("record", "existing.py")["live_calls"] == 1
    assert project.run("replay", "existing.py", expect=4)["passed"] == 1
    assert line_of(project, "/not") in messages(project)[1]


def test_live_services_unrecorded_blocks_and_new_event_loops_are_left_alone(project, server):
    server.script = lambda asked: "said" if asked.content else Raw(200, "page")
    body = """
        await ctx.chat("ours")
        await ctx.call(lookup)
        with ctx.capture():
            ctx.sync_openai().chat.completions.create(model="", messages=[])
            with ctx.unrecorded():
                requests.get(URL)
                in_thread()
        await asyncio.to_thread(asyncio.run, asyncio.sleep(0))
    """
    write_suite(project, body, above=HELPERS + "\n    def lookup(): return requests.get(URL).text")
    url = server.url.replace("127.0.0.1", "localhost")
    project.run("record", "existing.py", "--base-url", url)
    summary = project.run("replay", "existing.py", "--live", "default", "--live", "lookup", "--base-url", url)
    assert (summary["live_calls"], len(server.asked)) == (3, 10)


def test_code_outside_the_run_connects_while_a_replay_runs_and_after_it(project, server):
    body = """
        open("started", "w").close()
        while os.path.exists("wait"):
            await asyncio.sleep(0.005)
    """
    write_suite(project, body)
    project.run("record", "existing.py")
    (project.folder / "started").rename("wait")

    def outsider():
        while not (project.folder / "started").exists():
            threading.Event().wait(0.005)
        try:
            httpx.get(server.url)
        finally:
            (project.folder / "wait").unlink()

    threading.Thread(target=outsider, daemon=True).start()
    project.run("replay", "existing.py")
    httpx.get(server.url)
    assert len(server.asked) == 2

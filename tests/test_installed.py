"""What any installation must do. It needs only the package, so .ci/oldest-versions runs it with nothing else."""

import os
import subprocess
import sys

import pytest

from harness.manifest import bundled_manifest
from harness.scripted import ScriptedServer

SUITE = """
import json, os, urllib.request
from concurrent.futures import ThreadPoolExecutor

import aiohttp, httpx, pydantic
from harness import Suite

suite = Suite("doors", cases=[{"id": "only"}])
URL = os.environ["HARNESS_BASE_URL"] + "/chat/completions"
BODY = {"model": "m", "messages": [{"role": "user", "content": "Say it."}]}

class Said(pydantic.BaseModel):
    word: str

def by_urllib():
    return json.load(urllib.request.urlopen(URL, json.dumps(BODY).encode()))

@suite.case
async def doors(ctx, case):
    ctx.verdict("chat", expected="hello", actual=(await ctx.chat("Say it.", schema=Said)).data.word)
    with ctx.capture(), ThreadPoolExecutor() as threads:
        async with aiohttp.ClientSession() as session, session.post(URL, json=BODY) as response:
            replies = [await response.json(), httpx.post(URL, json=BODY).json(), threads.submit(by_urllib).result()]
    ctx.verdict("captured", expected=["m"] * 3, actual=[reply["model"] for reply in replies])
    ctx.verdict("tool", expected="hi\\n", actual=(await ctx.exec("echo", ["hi"])).stdout)
"""
PROGRAM = """
import httpx, os
body = {"model": "m", "messages": [{"role": "user", "content": "Say it."}], "stream": True}
assert "hello" in httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body).text
"""


@pytest.fixture
def harness(tmp_path):
    def run(*words, url=""):
        command, environment = [sys.executable, "-m", "harness", *words], os.environ | {"HARNESS_BASE_URL": url}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        assert not any(noise in done.stderr for noise in ("Traceback", "Warning", "Exception")), done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("demo", bundled_manifest().demos)
def test_each_demo_reproduces(harness, demo):
    assert "The recordings reproduce." in harness("demo", demo)


@pytest.mark.parametrize("what", [["doors.py"], ["--", sys.executable, "program.py"]], ids=["suite", "program"])
def test_a_recording_replays_with_its_server_gone(harness, tmp_path, what):
    (tmp_path / "doors.py").write_text(SUITE)
    (tmp_path / "program.py").write_text(PROGRAM)
    with ScriptedServer(lambda _: {"word": "hello"}) as server:
        harness("record", *what, url=server.url)
    harness("replay", *what, url=server.url)
    digests = harness("sql", "SELECT count(digest), count(DISTINCT digest) FROM runs", "--format", "csv")
    assert digests.split()[-1] == "2,1"
    harness("report", "-o", "report.html")

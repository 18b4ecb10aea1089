import contextlib
import os
import re
import signal
import subprocess
import sys

import httpx
import pytest

from tests.support import HARNESS, ROOT

ASK = """
    import json, os, sys, urllib.error, urllib.request

    def ask(prompt, headers={}, **fields):
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": prompt}], **fields}).encode()
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        try:
            return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
        except urllib.error.HTTPError as error:
            return f"{error.code} {json.load(error)['error']['message']}"
"""
APP = ("--", sys.executable, "app.py")


@pytest.fixture(autouse=True)
def only_our_server(server, monkeypatch):
    """With `server` as the run's endpoint, no request can fall through to a provider's address."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.fixture
def app(project):
    """Writes app.py, a program that knows nothing of the harness."""
    project.write("asking.py", ASK)
    return lambda code: project.write("app.py", f"from asking import *\n{code}")


def chat(prompt, **fields):
    return {"model": "m", "messages": [{"role": "user", "content": prompt}], **fields}


def stored_bytes(project):
    files = [path for folder in ("store", "cassettes") for path in (project.folder / folder).rglob("*")]
    return b"".join(os.fsencode(path.name) + path.read_bytes() for path in files if path.is_file())


class Served:
    def __init__(self, process):
        self.process = process
        self.banner = process.stderr.readline()
        self.url, port = re.search(r"http://127\.0\.0\.1:(\d+)", self.banner).group(0, 1)
        self.port = int(port)
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=60)

    def ask(self, prompt, prefix="", **options):
        return self.client.post(f"{prefix}/v1/chat/completions", json=chat(prompt), **options)

    def end(self, expect=0, number=signal.SIGTERM):
        self.process.send_signal(number)
        said = self.process.communicate(timeout=60)[1]
        assert "Traceback" not in said and self.process.returncode == expect, said
        return said


@pytest.fixture
def serve(project):
    with contextlib.ExitStack() as stack:

        def start(*options):
            command = [*HARNESS, "serve", "--cassette", "served.json", *map(str, options)]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            served = Served(process)
            stack.callback(served.client.close)
            return served

        yield start

import os
from pathlib import Path

import pytest

from harness.scripted import ScriptedServer
from tests.llama import LlamaServer
from tests.support import Project

pytest_plugins = ["pytester"]


@pytest.fixture(autouse=True)
def no_real_endpoint(monkeypatch):
    """No test may reach the endpoint, or use the key, that the developer has set."""
    for name in list(os.environ):
        if name.startswith("HARNESS_") or name in ("RUNPOD_API_KEY", "OPENAI_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HARNESS_BACKOFF", "0.01")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project, which is also the working folder."""
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def server(monkeypatch):
    """The default endpoint. It echoes prompts in capitals until a test sets `server.script`."""
    with ScriptedServer(lambda asked: asked.prompt.upper()) as scripted:
        monkeypatch.setenv("HARNESS_BASE_URL", scripted.url)
        yield scripted


@pytest.fixture(scope="session")
def shared_data():
    """Other people's data, which is not part of this repository, so even .ci/run may have to do without it."""
    if not os.environ.get("TEST_DATA_DIR"):
        pytest.skip("needs the folder of public test data: set TEST_DATA_DIR")
    return Path(os.environ["TEST_DATA_DIR"]).absolute()


@pytest.fixture(scope="session")
def llama():
    with LlamaServer() as running:
        yield running

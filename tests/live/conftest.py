import textwrap

import pytest

import harness
from tests.live import kept_vllm
from tests.ollama import OllamaServer
from tests.support import ECHO_SUITE


@pytest.fixture(scope="session")
def running_ollama(tmp_path_factory):
    with OllamaServer(tmp_path_factory.mktemp("ollama")) as running:
        yield running


@pytest.fixture
def ollama(running_ollama, monkeypatch):
    """The default endpoint is the real Ollama."""
    monkeypatch.setenv("HARNESS_BASE_URL", running_ollama.url)
    return running_ollama


@pytest.fixture
def vllm(server, monkeypatch):
    """The default endpoint gives the replies that a real vLLM gave."""
    server.script = server.models = kept_vllm.kept_reply
    monkeypatch.setenv("HARNESS_API_KEY", kept_vllm.KEY)
    return server


@pytest.fixture
def doctor(project, monkeypatch):
    """Runs it on a machine with no engine, and gives each check's status and detail as one line."""
    for variable in ("GODOT3_BIN", "GODOT4_BIN"):
        monkeypatch.delenv(variable, raising=False)
    for variable in ("PATH", "XDG_DATA_HOME", "HOME"):
        monkeypatch.setenv(variable, str(project.folder))

    def run(*arguments, expect):
        checks = project.harness("doctor", *arguments, "--format", "json", expect=expect).json
        return {check["check"]: f"{check['status']}: {check['detail']}" for check in checks}

    return run


@pytest.fixture
def echo(project):
    """Twelve cases of one call each, in echo.py."""
    project.write("echo.py", ECHO_SUITE)


@pytest.fixture
def one_case(project):
    """Writes one.py, a suite whose single case has the given body."""

    def write(body, declared=""):
        head = f"""
            import asyncio, os, sys
            from harness import *
            suite = Suite("one", cases=[{{"id": "only"}}], {declared})
            @suite.case
            async def case(ctx, case):
        """
        project.write("one.py", textwrap.dedent(head).rstrip(" ") + textwrap.indent(textwrap.dedent(body), "    "))

    return write


@pytest.fixture
def outcome(project):
    """Records one case, and gives back what its function returned or raised."""

    def run(function, **options):
        suite, outcomes = harness.Suite("one", cases=[{"id": "only"}]), []

        @suite.case
        async def case(ctx, case):
            try:
                outcomes.append(await function(ctx))
            except (Exception, harness.Blocked, harness.Refused) as error:
                outcomes.append(error)

        harness.record(suite, **options)
        return outcomes[0]

    return run

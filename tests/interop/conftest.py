import pytest


@pytest.fixture
def server(server, monkeypatch):
    """Existing code finds the scripted server in a variable of its own."""
    monkeypatch.setenv("SERVER", server.url.removesuffix("/v1"))
    return server

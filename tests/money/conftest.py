import time

import pytest

from harness.scripted import Raw


def completion(text="fine", model="m", **usage):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    counts = {"prompt_tokens": 100, "completion_tokens": 10} | usage
    return Raw(200, {"object": "chat.completion", "model": model, "choices": [choice], "usage": counts})


@pytest.fixture
def slow_server(server):
    """Takes 0.1 s over each answer, and does not call itself scripted, so that its calls are timed."""
    server.models = lambda _: Raw(200, {"data": [{"id": "m", "owned_by": "tests"}]})
    server.script = lambda asked: time.sleep(0.1) or asked.prompt.upper()
    return server

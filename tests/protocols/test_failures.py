"""One table of failures, which end alike in every protocol and for every way of calling."""

import contextlib
import itertools
import json
import threading
from collections import Counter
from typing import NamedTuple

import pytest

from harness.scripted import Raw, ScriptedServer
from harness.services.protocols.base import event_stream
from tests.protocols.ways import PROTOCOLS, WAYS
from tests.support import ROOT

STREAM = {"content-type": "text/event-stream"}


class Ending(NamedTuple):
    status: str
    attempts: int
    says: str
    exit_code: int
    probes: int = 0


ENDINGS = {
    "500": Ending("blocked", 4, "HTTP 500: It broke", 3),
    "429": Ending("blocked", 4, "HTTP 429: It broke", 3),
    "401": Ending("error", 1, "HTTP 401: It broke", 2),
    "error event": Ending("blocked", 4, "under HTTP 200: It broke", 3),
    "cut stream": Ending("blocked", 4, "The stream was cut", 3),
    "hang": Ending("blocked", 1, "Timed out", 3, probes=1),
}


def error_body(protocol, status):
    if protocol == "anthropic":
        kind = {500: "api_error", 429: "rate_limit_error", 401: "authentication_error", 503: "overloaded_error"}[status]
        return {"type": "error", "error": {"type": kind, "message": "It broke"}, "request_id": "req_1"}
    if protocol == "gemini":
        kind = {500: "INTERNAL", 429: "RESOURCE_EXHAUSTED", 401: "UNAUTHENTICATED", 503: "UNAVAILABLE"}[status]
        return {"error": {"code": status, "message": "It broke", "status": kind}}
    kinds = {429: ("requests", "rate_limit_exceeded"), 401: ("invalid_request_error", "invalid_api_key")}
    kind, code = kinds.get(status, ("server_error", None))
    return {"error": {"message": "It broke", "type": kind, "param": None, "code": code}}


def half_a_stream(protocol):
    chunk = {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": "Hal"}}]}
    events = {
        "openai-chat": [chunk],
        "openai-responses": [
            {"type": "response.created", "response": {"id": "resp_1", "status": "in_progress", "output": []}},
            {"type": "response.output_text.delta", "delta": "Hal", "output_index": 0, "content_index": 0},
        ],
        "anthropic": [
            {"type": "message_start", "message": {"id": "msg_1", "content": [], "stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hal"}},
        ],
        "gemini": [{"candidates": [{"content": {"role": "model", "parts": [{"text": "Hal"}]}}]}],
    }
    return events[protocol]


def stream_of(events):
    return Raw(200, event_stream((event.get("type", ""), event) for event in events)[1], STREAM)


def failing(failure, released):
    def script(asked):
        protocol = asked.for_a_model.protocol.name
        if failure.isdigit():
            return Raw(int(failure), error_body(protocol, int(failure)))
        if failure == "hang":
            released.wait()
            return Raw(0)
        error = error_body(protocol, 503)
        if protocol == "openai-responses":
            failed = {"status": "failed", "output": [], "error": {"code": "server_error", "message": "It broke"}}
            error = {"type": "response.failed", "response": failed}
        return stream_of(half_a_stream(protocol) + [error] * (failure == "error event"))

    return script


CALLER = """
    import inspect, json, os
    from tests.protocols.ways import WAYS

    CELLS = json.loads(os.environ["CELLS"])

    async def ask(ctx, cell):
        try:
            answer = WAYS[cell["way"]](ctx, cell["protocol"], cell["url"], cell["id"] + os.environ["WORDING"])
            if inspect.isawaitable(answer):
                await answer
        except Exception as error:
            ctx.artifact("caught", repr(error))
        ctx.verdict("went on", expected=True, actual=True)
"""
SUITE = """
    from harness import Suite
    suite = Suite("table", cases=CELLS)
    suite.case(ask)
"""
TESTS = """
    import pytest

    @pytest.fixture(autouse=True)
    def impatient(cell, monkeypatch):
        if cell["failure"] == "hang" and os.path.exists("hanging"):
            monkeypatch.setenv("HARNESS_TIMEOUT", "1")

    @pytest.mark.parametrize("cell", CELLS, ids=lambda cell: cell["id"])
    async def test_cell(ctx, cell):
        await ask(ctx, cell)
"""


class Table:
    """A server for each cell, so that no cell's outage stands in for another's."""

    def __init__(self, servers, monkeypatch):
        self.servers = servers
        self.released = threading.Event()
        self._monkeypatch = monkeypatch
        cells = [dict(zip(("protocol", "way", "failure"), name.split("/"), strict=False), id=name) for name in servers]
        cells = [cell | {"url": servers[cell["id"]].url.removesuffix("/v1")} for cell in cells]
        monkeypatch.setenv("CELLS", json.dumps(cells))
        monkeypatch.setenv("WORDING", "")

    def fail(self, failure_of):
        self._monkeypatch.setenv("HARNESS_BACKOFF", "0")
        for name, server in self.servers.items():
            server.script, server.asked[:] = failing(failure_of(name), self.released), []

    def recover(self):
        for server in self.servers.values():
            server.script, server.asked[:] = lambda _: "fine", []

    def requests(self):
        return {name: len(server.asked) for name, server in self.servers.items()}


@pytest.fixture
def table_of(monkeypatch):
    with contextlib.ExitStack() as stack:

        def build(*columns):
            names = map("/".join, itertools.product(*columns))
            table = Table({name: stack.enter_context(ScriptedServer(lambda _: "fine")) for name in names}, monkeypatch)
            stack.callback(table.released.set)
            return table

        yield build


def cassettes(project):
    return {path: path.read_bytes() for path in project.folder.glob("**/cassettes/**/*.json")}


@pytest.mark.parametrize("failure", ENDINGS)
def test_a_failure_ends_every_case_alike_and_leaves_no_trace_in_what_is_reused(project, table_of, failure):
    table, ending = table_of(PROTOCOLS, WAYS), ENDINGS[failure]
    project.write("table.py", CALLER + SUITE)
    at_once = ("--concurrency", len(table.servers))
    good = project.run("record", "table.py", *at_once)
    assert project.sql("FROM artifacts") == []
    before = cassettes(project)
    assert before

    table.fail(lambda _: failure)
    # Longer than a pause of this process, in which a request would time out before it is sent.
    patience = ("--timeout", "4" if failure == "hang" else "60")
    # A refused key stops a run at its first case, so each of those cells has a run of its own.
    selections = [("--only", name) for name in table.servers] if failure == "401" else [at_once]
    for selection in selections:
        project.run("record", "table.py", *selection, *patience, expect=ending.exit_code)
    cases = project.sql(f"FROM cases WHERE run_id <> '{good['run_id']}'")
    assert {case["case_id"]: case["status"] for case in cases} == dict.fromkeys(table.servers, ending.status)
    assert [case for case in cases if ending.says not in case["message"]] == []
    tried = Counter(row["case_id"] for row in project.sql("FROM attempts WHERE NOT answered"))
    # The proxy has shown its client the half of a stream that came, and cannot take that back.
    seen = [name for name in table.servers if name.endswith("/proxy") and failure == "cut stream"]
    assert tried == dict.fromkeys(table.servers, ending.attempts) | dict.fromkeys(seen, 1)
    assert table.requests() == {name: tried[name] + ending.probes for name in tried}
    assert cassettes(project) == before
    assert project.run("replay", "table.py")["digest"] == good["digest"]

    # With no good cassette, the failed run's own is written, and must hold no answer.
    for path in before:
        path.unlink()
    project.run("record", "table.py", *at_once, *patience, expect=ending.exit_code)
    table.recover()
    assert project.run("record", "table.py", "--reuse", *at_once)["digest"] == good["digest"]
    assert table.requests() == dict.fromkeys(table.servers, 1)


def test_each_failure_ends_a_test_that_uses_the_ctx_fixture_as_it_ends_a_case(
    project, table_of, run_pytest, monkeypatch
):
    table = table_of(PROTOCOLS, ["chat", "blocking_capture"], ENDINGS)
    endings = {name: ENDINGS[name.rpartition("/")[2]] for name in table.servers}
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    project.write("test_table.py", CALLER + TESTS)
    run_pytest("--harness=record")
    before = cassettes(project)
    assert len(before) == len(endings)

    table.fail(lambda name: name.rpartition("/")[2])
    monkeypatch.setenv("WORDING", ", again")
    hanging = project.write("hanging", "")
    assert len(run_pytest("--harness=reuse", expect=1).named("error")) == len(endings)
    cases = project.sql("FROM cases WHERE status <> 'passed'")
    ended = {case["case_id"].partition("test_cell[")[2][:-1]: case for case in cases}
    assert {name: ended[name]["status"] for name in ended} == {name: endings[name].status for name in endings}
    assert [name for name in endings if endings[name].says not in ended[name]["message"]] == []
    assert table.requests() == {name: ending.attempts + ending.probes for name, ending in endings.items()}
    assert cassettes(project) == before

    table.recover()
    hanging.unlink()
    run_pytest("--harness=reuse")
    assert table.requests() == dict.fromkeys(endings, 1)

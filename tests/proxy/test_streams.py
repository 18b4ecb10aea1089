"""Streams that pass through, clients that hang up, and the pace of a replay."""

import json
import socketserver
import threading
import time

import httpx
import pytest

from tests.proxy.conftest import APP, chat

END = b'data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
ERROR = b'data: {"error":{"message":"Overloaded","code":503}}\n\n'


def word(text):
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': text}}]})}\n\n".encode()


class Streaming(socketserver.StreamRequestHandler):
    """Plays the next list of `server.plays`: bytes are sent, and a function is called."""

    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n")).lower()
        if not head.startswith(b"post"):
            self.wfile.write(b"HTTP/1.1 404 Not Found\r\nconnection: close\r\n\r\n")
            return
        self.rfile.read(int(head.partition(b"content-length:")[2].split()[0]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")
        for piece in self.server.plays.pop(0):
            piece() if callable(piece) else self.wfile.write(piece)


@pytest.fixture
def plays(monkeypatch, only_our_server):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Streaming) as upstream:
        upstream.plays, upstream.daemon_threads = [], True
        threading.Thread(target=upstream.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HARNESS_BASE_URL", f"http://127.0.0.1:{upstream.server_address[1]}")
        yield upstream.plays
        upstream.shutdown()


def stream(served):
    return served.client.stream("POST", "/v1/chat/completions", json=chat("go", stream=True))


def pause():
    time.sleep(0.2)


def test_a_stream_passes_as_it_arrives_and_is_stored_joined(project, serve, plays):
    seen = threading.Event()
    second = word(" two")
    plays.append([word("one"), second[:9], seen.wait, second[9:], END])
    served = serve("--record")
    with stream(served) as response:
        chunks = response.iter_bytes()
        assert next(chunks) == word("one")
        seen.set()
        assert b"".join(chunks) == second + END
    served.end()
    assert project.value("SELECT text FROM answers") == "one two"
    served = serve()
    assert served.ask("go").json()["choices"][0]["message"]["content"] == "one two"
    served.end()


@pytest.mark.parametrize("ending", [[], [ERROR]])
def test_a_stream_that_breaks_after_it_began_blocks_the_case_and_keeps_the_cassette(project, serve, plays, ending):
    plays.append([word("good"), END])
    served = serve("--record")
    served.ask("go")
    served.end()
    before = project.read("served.json")

    seen, received = threading.Event(), []
    plays += [[word("hal"), seen.wait, *ending], [word("never asked"), END]]
    served = serve("--record")
    with stream(served) as response, pytest.raises(httpx.RemoteProtocolError):
        for chunk in response.iter_bytes():
            received.append(chunk)
            seen.set()
    assert b"event: error" in b"".join(received)
    assert "already been given part of the stream" in served.end(expect=3)
    assert (len(plays), project.read("served.json")) == (1, before)


def test_a_failure_before_the_first_event_is_retried_unseen(serve, plays):
    plays += [[b": waiting\n\n", pause], [pause, ERROR], [word("fine"), pause, END]]
    served = serve("--record")
    with stream(served) as response:
        assert response.read() == word("fine") + END
    served.end()


@pytest.mark.parametrize("option", [["--no-stream"], ["--on-outage", "replay"]])
def test_a_stream_is_held_back_where_a_cut_must_not_show(serve, plays, option):
    plays.append([word("recorded"), END])
    served = serve("--record")
    served.ask("go")
    served.end()
    plays += [[word("hal"), pause], [word("whole"), END]]
    served = serve("--record", *option)
    with stream(served) as response:
        assert b"whole" in response.read() and b"hal" not in response.content
    served.end()


def test_a_client_that_hangs_up_loses_no_paid_call(project, serve, plays):
    gone = threading.Event()
    plays.append([word("one"), gone.wait, pause, word(" two"), pause, END])
    served = serve("--record")
    with stream(served) as response:
        next(response.iter_bytes())
    gone.set()
    served.end()
    assert project.value("SELECT text FROM answers") == "one two"


def test_a_client_that_times_out_and_asks_again_pays_once_and_replays(project, serve, plays):
    gone = threading.Event()
    plays.append([gone.wait, pause, word("slow"), END])
    served = serve("--record")
    with pytest.raises(httpx.ReadTimeout):
        served.ask("go", timeout=1)
    gone.set()
    assert "slow" in served.ask("go").text
    assert "1 live" in served.end()
    served = serve()
    assert "slow" in served.ask("go").text
    served.end()


def test_a_program_that_fails_because_it_gave_up_waiting_is_blocked(project, plays, app):
    plays.append([lambda: time.sleep(1.5), word("late"), END])
    app("import socket; socket.setdefaulttimeout(0.3); ask('go')")
    assert "gave up waiting" in project.harness("record", *APP, expect=3).stderr


def test_a_paced_replay_takes_as_long_as_the_recording_did(project, serve, plays):
    plays += [[pause, word("one"), pause, word(" two"), pause, word(" three"), END]] * 2
    served = serve("--record")
    served.ask("go"), served.ask("go")
    served.end()
    served = serve("--paced")
    began = time.monotonic()
    with stream(served) as response:
        lines = [(time.monotonic() - began, line) for line in response.iter_lines() if '"content"' in line]
    assert [json.loads(line[5:])["choices"][0]["delta"]["content"] for _, line in lines] == ["one", " two", " three"]
    assert lines[0][0] > 0.15
    assert served.ask("go").elapsed.total_seconds() > 0.5
    served.end()

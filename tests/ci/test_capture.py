"""--harness-capture: tests that know nothing of the harness."""

import itertools

import pytest

from harness.scripted import Raw

APP = """
    import os
    import httpx
    import requests

    URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"

    def body(word):
        return {"model": "scripted", "messages": [{"role": "user", "content": word + os.environ.get("EDIT", "")}]}

    def ask(word):
        return requests.post(URL, json=body(word)).json()["choices"][0]["message"]["content"]

    async def ask_async(word):
        async with httpx.AsyncClient() as client:
            return (await client.post(URL, json=body(word))).json()["choices"][0]["message"]["content"]
"""

EVERY_KIND = """
    import asyncio
    import queue
    import subprocess
    import sys
    import threading
    import unittest
    import openai
    import pytest
    import pytest_asyncio
    from app import ask, ask_async, body

    client = openai.OpenAI(api_key="unused")

    @pytest.fixture
    def note():
        yield ask("set up")
        ask("tear down")

    @pytest_asyncio.fixture(scope="module", loop_scope="module")
    async def greeting():
        yield await ask_async("hello")
        await ask_async("goodbye")

    @pytest.fixture(scope="session")
    def worker():
        asked, answers = queue.Queue(), queue.Queue()
        threading.Thread(target=lambda: [answers.put(ask(word)) for word in iter(asked.get, None)], daemon=True).start()
        return lambda word: asked.put(word) or answers.get(timeout=20)

    def test_sdk(note):
        assert (note, client.chat.completions.create(**body("sdk")).choices[0].message.content) == ("SET UP", "SDK")

    @pytest.mark.asyncio(loop_scope="module")
    async def test_asyncio(greeting):
        assert [greeting, *await asyncio.gather(ask_async("a"), ask_async("b"))] == ["HELLO", "A", "B"]

    @pytest.mark.anyio
    @pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
    async def test_anyio(anyio_backend):
        assert await ask_async("any") == "ANY"

    @pytest.mark.parametrize("word", ["x", "y"])
    def test_worker(worker, word):
        assert worker(word) == word.upper()

    def test_subprocess():
        assert subprocess.check_output([sys.executable, "-c", "import app; print(app.ask('child'))"]) == b"CHILD\\n"

    def test_nothing():
        pass

    class TestClassic(unittest.IsolatedAsyncioTestCase):
        @classmethod
        def setUpClass(cls):
            cls.shared = ask("class")

        def tearDown(self):
            ask("after")

        async def test_method(self):
            self.assertEqual((self.shared, await ask_async("method")), ("CLASS", "METHOD"))
"""

SHARED_FIXTURES = """
    import pytest
    from app import ask

    @pytest.fixture(scope="session", params=["en", "ko"])
    def language(request):
        return request.param

    @pytest.fixture(scope="session")
    def index(language):
        yield ask(f"index {language}")
        ask("drop")

    @pytest.fixture(scope="module")
    def topic(request, index):
        return ask(f"{request.module.__name__} {index}")
"""

OWN_SERVERS = """
    import http.server
    import socket
    import subprocess
    import sys
    import threading
    import time
    import pytest
    import requests
    from app import ask

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            text = "up" if self.path == "/" else ask(self.path[1:])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

    def serve(port):
        http.server.HTTPServer(("127.0.0.1", port), Handler).serve_forever()

    @pytest.fixture(scope="module", params=["thread", "process"])
    def url(request):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        if request.param == "thread":
            threading.Thread(target=lambda: time.sleep(0.2) or serve(port), daemon=True).start()
        else:
            child = subprocess.Popen([sys.executable, "-c", f"import test_servers; test_servers.serve({port})"])
            request.addfinalizer(child.kill)
        for _ in range(300):
            try:
                return requests.get(f"http://127.0.0.1:{port}/").url
            except requests.ConnectionError:
                time.sleep(0.1)

    @pytest.mark.parametrize("word", ["one", "two"])
    def test_server(url, word):
        assert requests.get(url + word).text == word.upper()

    def test_database(early):
        socket.create_connection(early).close()
        with socket.create_server(("127.0.0.1", 0)) as database:
            socket.create_connection(database.getsockname()).close()
"""


@pytest.fixture
def capture(project, server, run_pytest, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    project.write("app.py", APP)
    project.write("pyproject.toml", "[tool.pytest.ini_options]\nharness_capture = true")
    return run_pytest


def cassettes(project):
    return {path.name: path.read_bytes() for path in (project.folder / "cassettes").rglob("*.json")}


def test_unchanged_tests_of_every_kind_replay_offline(project, server, capture):
    project.write("test_kinds.py", EVERY_KIND)
    capture("--harness=record", plugins=["asyncio", "anyio"])
    assert len(server.asked) == 15
    before = cassettes(project)
    assert not [name for name in before if "nothing" in name]
    capture("--harness=reuse", plugins=["asyncio", "anyio"])
    assert (len(server.asked), cassettes(project)) == (15, before)

    server.stop()
    session = capture(plugins=["asyncio", "anyio"])
    assert len(session.named("passed")) == 9
    assert "9 cases: 9 passed" in session.output
    assert "captured calls: 0 live, 15 from a recording" in session.output
    assert "Not watched: a process started at test_kinds.py" in session.output
    assert "unused" not in session.output
    assert project.value("SELECT count(DISTINCT digest) FROM runs") == 1


def test_a_fixture_that_tests_share_replays_whichever_of_them_run(project, server, capture):
    numbers = itertools.count()
    server.script = lambda asked: f"answer {next(numbers)}"
    project.write("conftest.py", SHARED_FIXTURES)
    test = "from app import ask\ndef test_one(topic): ask(topic)\ndef test_two(topic): ask(topic + '?')"
    for name in ("test_a.py", "test_b.py"):
        project.write(name, test)
    capture("--harness=record", "-n2", plugins=["xdist"])
    assert len(server.asked) == 2 * (2 + 2 + 4)
    capture("--harness=record", "test_a.py::test_one")
    assert len(server.asked) == 16 + 2

    server.stop()
    capture("test_b.py", "-k", "two and ko")
    capture("test_b.py", "test_a.py")
    capture("-n2", plugins=["xdist"])
    assert project.value("SELECT count(DISTINCT (digest, recorded_calls)) FROM runs WHERE recorded_calls > 15") == 1


def test_a_call_that_is_not_recorded_is_never_sent_and_fails_even_if_swallowed(project, server, capture, monkeypatch):
    tests = """
        import contextlib
        import threading
        import pytest
        from app import ask

        def try_to_ask():
            with contextlib.suppress(BaseException):
                ask("one")

        @pytest.fixture(scope="module")
        def shared():
            try_to_ask()

        @pytest.fixture
        def cleans_up():
            yield
            try_to_ask()

        @pytest.fixture
        def plain():
            ask("one")

        def test_direct(): try_to_ask()
        def test_first(shared): pass
        def test_second(shared): pass
        def test_teardown(cleans_up): pass
        def test_third(plain): pass
        def test_fourth(plain): pass
        def test_quiet(): pass

        def test_thread():
            thread = threading.Thread(target=try_to_ask)
            thread.start()
            thread.join()
    """
    project.write("test_misses.py", tests)
    session = capture(expect=1)
    assert (session.named("passed"), len(session.named("error")), server.asked) == (["test_quiet"], 7, [])
    assert "There is no cassette at cassettes/pytest/test_misses/test_direct.json" in session.output
    assert "To record it:  pytest --harness=reuse test_misses.py::test_second" in session.output
    assert not (project.folder / "cassettes").exists()

    capture("--harness=record")
    before = cassettes(project)
    server.script = lambda asked: Raw(502)
    session = capture("--harness=record", expect=1)
    assert (len(session.named("error")), cassettes(project)) == (7, before)
    assert "pytest, record, blocked" in session.output

    server.asked.clear()
    monkeypatch.setenv("EDIT", "!")
    assert (len(capture(expect=1).named("error")), server.asked) == (7, [])


def test_a_teardown_that_is_added_late_is_recorded_and_missed_once_it_is_gone(project, server, capture):
    tests = """
        import pytest
        from app import ask

        @pytest.fixture
        def make(request):
            return lambda word: request.addfinalizer(lambda: ask(word))

        @pytest.mark.parametrize("word", ["one"])
        def test_made(make, word): make(word)
    """
    project.write("test_late.py", tests)
    capture("--harness=record")
    assert [asked.prompt for asked in server.asked] == ["one"]
    assert "0 live, 1 from a recording" in capture().output

    project.write("test_late.py", tests.replace("make(word)", "pass"))
    assert "Nothing asked for the recorded chat call" in capture(expect=1).output


def test_a_tests_own_outcome_is_its_status(project, capture):
    tests = """
        import pytest
        from app import ask

        @pytest.fixture
        def broken():
            raise ValueError

        def test_passes(): ask("one")
        def test_raises(): {}[ask("one")]
        def test_errors(broken): pass
        def test_moves(monkeypatch, tmp_path): monkeypatch.chdir(tmp_path), tmp_path.rmdir()
        def test_forgets(): __import__("app").ask_async("one")

        @pytest.mark.xfail
        def test_known(): raise ValueError
    """
    project.write("test_outcomes.py", tests)
    plain = capture("--no-harness-capture", expect=1).outcomes
    assert capture("--harness=record", expect=1).outcomes == capture(expect=1).outcomes == plain
    statuses = project.sql("SELECT DISTINCT split_part(case_id, '::test_', 2) AS test, status FROM cases")
    assert sorted(tuple(row.values()) for row in statuses) == [
        ("errors", "error"),
        ("forgets", "passed"),
        ("known", "failed"),
        ("moves", "passed"),
        ("passes", "passed"),
        ("raises", "failed"),
    ]

    project.edit("test_outcomes.py", 'test_passes(): ask("one")', "test_passes(): pass")
    assert "Nothing asked for the recorded chat call" in capture("-k", "passes", expect=1).output
    capture("--harness=reuse", "-k", "passes")
    assert list(cassettes(project)) == ["test_raises.json"]


def test_servers_that_tests_start_stay_real_and_their_calls_are_the_tests(project, server, capture):
    early = """
        import socket
        import pytest

        listening = socket.create_server(("127.0.0.1", 0))
        early = pytest.fixture(lambda: listening.getsockname(), name="early")
    """
    project.write("conftest.py", early)
    project.write("test_servers.py", OWN_SERVERS)
    capture("--harness=record")
    server.stop()
    session = capture("-k", "two or database")
    assert "captured calls: 0 live, 2 from a recording" in session.output
    assert "Not watched: connections to servers that the tests run themselves" in session.output
    assert (len(cassettes(project)), project.value("SELECT list(DISTINCT kind) FROM calls")) == (4, ["chat"])


def test_what_cannot_be_recorded_is_refused_unless_it_is_named(project, server, capture):
    tests = """
        import multiprocessing
        import socket
        from urllib.parse import urlsplit
        import pytest
        import app

        app.ask("at import")

        def test_socket():
            socket.create_connection(("localhost", urlsplit(app.URL).port)).close()

        def test_fork():
            child = multiprocessing.get_context("fork").Process(target=app.ask, args=["forked"])
            child.start()
            child.join()
            assert child.exitcode == 0

        def test_spawn():
            child = multiprocessing.get_context("spawn").Process(target=print)
            child.start()
            child.join()

        @pytest.mark.harness_unrecorded
        def test_marked():
            app.ask("marked")
    """
    project.write("test_real.py", tests)
    session = capture(expect=1)
    assert (session.named("error"), session.named("failed")) == (["test_socket"], ["test_fork"])
    assert "Not watched: the processes that multiprocessing spawned" in session.output
    assert [asked.prompt for asked in server.asked] == ["at import", "marked"]
    for words in (
        "list it in the ini option harness_unrecorded",
        "outside any captured test, at app.py",
        "the tests marked",
    ):
        assert words in session.output
    assert "hosts in harness_unrecorded" in capture("-o", "harness_unrecorded=127.0.0.1").output


def test_an_interrupted_recording_is_resumed_with_its_fixtures(project, server, capture, monkeypatch):
    tests = """
        import os
        import pytest
        from app import ask

        @pytest.fixture(scope="session")
        def index():
            yield ask("index")
            ask("drop")

        def test_first(index):
            ask("one")

        def test_second(index):
            ask("two")
            if "STOP" in os.environ:
                raise KeyboardInterrupt
            ask("three")
    """
    project.write("test_stopped.py", tests)
    monkeypatch.setenv("STOP", "1")
    session = capture("--harness=record", expect=2)
    assert "captured calls: 4 live" in session.output
    assert "without paying twice:  pytest --harness=resume --harness-capture" in session.output
    assert "test_second.json" not in cassettes(project)

    monkeypatch.delenv("STOP")
    capture("--harness=resume")
    assert [asked.prompt for asked in server.asked] == ["index", "one", "two", "drop", "three"]
    assert "0 live, 5 from a recording" in capture().output


def test_a_real_model_is_recorded_through_the_sdk(project, llama, capture, monkeypatch):
    tests = """
        import openai
        import pytest

        def ask(text):
            messages = [{"role": "user", "content": text}]
            stream = openai.OpenAI(api_key="unused").chat.completions.create(
                model="any", messages=messages, max_tokens=8, temperature=1.5, stream=True
            )
            return "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)

        @pytest.fixture(scope="module")
        def animal():
            return ask("Name an animal.")

        @pytest.mark.parametrize("question", ["Describe", "Rhyme"])
        def test_about(animal, question):
            ask(f"{question}: {animal}")
    """
    project.write("test_real.py", tests)
    monkeypatch.setenv("OPENAI_BASE_URL", llama.url)
    assert "3 live" in capture("--harness=record", "-n2", plugins=["xdist"]).output
    assert "0 live, 3 from a recording" in capture().output

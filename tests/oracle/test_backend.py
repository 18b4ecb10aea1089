import json
import shlex
import sys

import pytest

from harness import Backend, BackendError, Suite, record, replay
from harness.scripted import Raw, ScriptedServer

PYTHON = f"cmd:{shlex.quote(sys.executable)}"


def ask(project, spec, *payloads, run=record):
    """The run's status, and what each payload got."""
    backend, answers = Backend("engine", spec), {}
    suite = Suite("backend", cases=[{"id": n, "payload": payload} for n, payload in enumerate(payloads)])

    @suite.case
    async def one(ctx, case):
        try:
            answers[case["id"]] = await backend.ask(ctx, case["payload"])
        except BackendError as error:
            answers[case["id"]] = f"{type(error).__name__}: {error}"

    return run(suite).status, [answers[n] for n in sorted(answers)]


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_function_answers_refuses_or_fails_and_replays_without_its_file(project, kind):
    code = f"class TooOld(ValueError): ...\n{kind} f(n):\n    if n > 9: raise TooOld('too old')\n    return 6 // n"
    file = project.write("engine.py", code)
    payloads = {"n": 2}, {"n": 10}, {"n": 0}

    status, answers = ask(project, "engine.py:f", *payloads)
    assert answers[:2] == [3, "BackendRefused: too old"] and answers[2].startswith("BackendFailed: ZeroDivisionError")
    file.unlink()
    assert ask(project, "engine.py:f", *payloads, run=replay) == (status, answers)


def test_a_service_answers_refuses_fails_or_blocks(project):
    with ScriptedServer(lambda asked: Raw(asked.body["status"], asked.body["text"])) as engine:
        payloads = [{"status": status, "text": text} for status, text in [(200, "1"), (422, "no"), (500, "oops")]]
        assert ask(project, engine.url, *payloads)[1] == [
            1,
            "BackendRefused: HTTP 422: no",
            "BackendFailed: HTTP 500: oops",
        ]
        assert ask(project, engine.url, {"status": 502, "text": ""}) == ("blocked", [])
        assert ask(project, engine.url, {"status": 401, "text": ""}) == ("error", [])


def test_values_stay_text_in_a_url(project):
    with ScriptedServer(lambda asked: Raw(200, json.dumps(f"{asked.method} {asked.path}"))) as engine:
        _, answers = ask(project, engine.url + "/{a}/x?q={b}", {"a": "..", "b": "가&k=1 {a}"})
    assert answers == ["GET /v1/%2E%2E/x?q=%EA%B0%80%26k%3D1%20%7Ba%7D"]


def test_a_command_reads_stdin_and_refuses_with_its_exit_code(project):
    project.write("engine.py", "import json, sys\ncode = json.load(sys.stdin)['code']\nprint(code)\nsys.exit(code)")
    _, answers = ask(project, f"{PYTHON} engine.py", {"code": 0}, {"code": 65}, {"code": 1})
    assert answers == [0, "BackendRefused: exit code 65: 65", "BackendFailed: exit code 1: 1"]


def test_values_stay_text_in_a_command(project):
    project.write("echo.py", "import json, sys\nprint(json.dumps(sys.argv[1:]))")
    payloads = {"q": "a b; $HOME"}, {"q": "--help"}, {"q": -1}

    _, (plain, dashed, negative) = ask(project, f"{PYTHON} echo.py {{q}}", *payloads)
    assert (plain, negative) == (["a b; $HOME"], ["-1"]) and "put -- before {q}" in dashed
    assert ask(project, f"{PYTHON} echo.py -- {{q}}", payloads[1])[1] == [["--", "--help"]]
    assert ask(project, f"{PYTHON} echo.py {{query}}", payloads[0]) == ("error", [])

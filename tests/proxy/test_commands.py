"""`harness record -- COMMAND`, and all that a suite's run has."""

import itertools
import os
import pty
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid

import psutil
import pytest

from harness.run import program
from harness.scripted import Raw
from tests.proxy.conftest import APP, stored_bytes
from tests.support import HARNESS


def run(project, verb, *options, expect=0, command=APP):
    [summary] = project.harness(verb, "--format", "json", *options, *command, expect=expect).json
    return summary


def cassette(project):
    [path] = project.folder.glob("cassettes/*.json")
    return path


def test_a_program_keeps_its_streams_and_replays_with_no_server(project, server, app):
    app("print(ask(sys.stdin.read()), os.environ['OWN_PASSWORD'], os.getcwd()); print('aside', file=sys.stderr)")
    for verb in ("record", "replay"):
        environment = os.environ | {"OWN_PASSWORD": "its own"}
        done = subprocess.run([*HARNESS, verb, *APP], input="hello", env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, f"HELLO its own {project.folder}\n"), done.stderr
        assert done.stderr.startswith("aside\n") and "scripted answers" in done.stderr
        server.stop()
    assert "as recorded" in done.stderr
    assert "HELLO" in project.harness("show", "latest", "program").stdout
    project.harness("diff")
    project.harness("report", "-o", "report.html")


def test_the_exit_code_is_the_verdict(project, app):
    app("ask('hello'); sys.exit(7)")
    assert run(project, "record", expect=1)["digest"] == run(project, "replay", "--junit", "j.xml", expect=1)["digest"]
    assert "expected '0', got '7'" in project.read("j.xml")
    app("ask('hello')")
    run(project, "replay", "--baseline", cassette(project))


@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_miss_or_an_outage_outranks_whatever_the_program_makes_of_it(project, server, app, exit_code):
    app("ask('say one')")
    run(project, "record")
    before = cassette(project).read_bytes()

    app(f"open('told', 'w').write(ask('say two')); sys.exit({exit_code})")
    advice = project.harness("replay", *APP, expect=4).stderr.partition("To record what changed:")[2]
    assert project.read("told").startswith("400 harness: No recording matches. The nearest differs at messages[0]")
    echo, server.script = server.script, lambda _: Raw(502)
    run(project, "record", expect=3)
    assert project.read("told").startswith("503")
    assert cassette(project).read_bytes() == before

    server.script = echo
    project.harness(*shlex.split(advice)[1:], expect=exit_code)
    run(project, "replay", expect=exit_code)


def test_a_call_that_the_program_no_longer_makes_diverges(project, app):
    app("ask('one'); ask('two')")
    run(project, "record")
    app("ask('one')")
    assert "Nothing asked for" in project.harness("replay", *APP, expect=4).stderr


def test_reuse_fallback_repeat_and_resume(project, server, app):
    app("ask('one')")
    run(project, "record")
    app("ask('one'); ask('two')")
    reused = run(project, "record", "--reuse")
    assert (reused["live_calls"], reused["recorded_calls"]) == (1, 1)

    server.script = lambda asked: Raw(502) if asked.prompt == "two" else "ONE"
    assert run(project, "record", "--on-outage", "replay")["mode"] == "fallback"
    run(project, "record", "--repeat", "2", expect=3)
    server.script = lambda _: "fine"
    resumed = project.run("resume")
    assert (resumed["live_calls"], resumed["recorded_calls"]) == (2, 2)
    assert run(project, "replay")["passed"] == 2


def test_concurrent_requests_get_their_own_answers_and_identical_ones_their_own_samples(project, server, app):
    app(
        "import random\nfrom concurrent.futures import ThreadPoolExecutor\n"
        "prompts = [f'p{n % 12}' for n in range(24)]; random.shuffle(prompts)\n"
        "said = sorted(zip(prompts, ThreadPoolExecutor(24).map(ask, prompts)))\n"
        "assert all(answer.split()[0] == prompt for prompt, answer in said) and len(set(said)) == 24\n"
        "open('said', 'w').write(str(said))"
    )
    numbers, all_at_once = itertools.count(), threading.Barrier(24, timeout=30)
    server.script = lambda asked: f"{asked.prompt} {next(numbers)} {all_at_once.wait()}"
    recorded, said = run(project, "record"), project.read("said")
    assert run(project, "replay")["digest"] == recorded["digest"]
    assert project.read("said") == said


def test_requests_name_their_cases(project, server, app):
    code = "ask('one', {'X-Harness-Case': 'a'})\n"
    by_path = "os.environ['OPENAI_BASE_URL'] = os.environ['OPENAI_BASE_URL'][:-3] + '/case/b%2F1/v1'; ask('two')"
    app(code + by_path)
    recorded = run(project, "record")
    assert (recorded["cases"], recorded["passed"]) == (3, 3)
    assert [row["case_id"] for row in project.sql("FROM calls ORDER BY case_id")] == ["a", "b/1"]
    assert not any("x-harness-case" in asked.headers for asked in server.asked)
    assert run(project, "replay")["digest"] == recorded["digest"]
    app(code)
    assert run(project, "replay", expect=4)["diverged"] == 1

    server.script = lambda _: Raw(502)
    app(code + "sys.exit(1)")
    assert run(project, "record", expect=3)["failed"] == 0


def test_times_and_new_ids_are_renamed_but_not_an_id_that_the_program_was_given(project, server, app):
    app(
        "import datetime, uuid\n"
        "ticket, given = str(uuid.uuid4()), open(sys.argv[1]).read()\n"
        "assert ticket in ask(f'{datetime.datetime.now().isoformat()} {given}: file {ticket}')"
    )
    server.script = lambda asked: f"Filed {asked.prompt.split()[-1]}."
    project.write("order.txt", str(uuid.uuid4()))
    command = [*APP, "order.txt"]
    assert run(project, "record", command=command)["digest"] == run(project, "replay", command=command)["digest"]
    project.write("order.txt", str(uuid.uuid4()))
    run(project, "replay", command=command, expect=4)


def test_a_program_can_be_forked(project, server, app):
    app("first = ask('one'); open('said', 'w').write(ask(f'after {first[:3]}'))")
    run(project, "record")
    before, server.script = cassette(project).read_bytes(), lambda asked: f"live {asked.prompt}"
    assert run(project, "replay", "--live-from", "2")["live_calls"] == 1
    assert project.read("said") == "live after ONE"
    run(project, "replay", "--override", "1=429")
    assert project.read("said") == "live after 429"
    assert cassette(project).read_bytes() == before


def test_a_fork_of_a_named_case_replays_the_others(project, server, app):
    app("open('said', 'w').write(' '.join(ask(name, {'x-harness-case': name}) for name in 'abc'))")
    run(project, "record")
    server.script = lambda _: "live"
    run(project, "replay", "--only", "b", "--live-from", "1")
    assert project.read("said") == "A live C"


def test_a_recording_that_saw_no_call_says_how_to_point_the_program(project, app):
    app("pass")
    assert "OPENAI_BASE_URL" in project.harness("record", *APP, expect=2).stderr
    assert not list(project.folder.glob("cassettes/*.json"))


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--"], "Give a command after --"),
        ([], "Give a suite, or a program's command"),
        (["--", "no-such-program"], "'no-such-program' is not a program"),
        (["--", "node app.js"], "separate words"),
        (["--", "./asking.py"], "is not executable"),
        (["--", "./no-interpreter"], "Cannot run the command"),
        (["s.py", *APP], "either the suite"),
        (["--shard", "1/2", *APP], "runs as a whole"),
    ],
)
def test_a_command_that_cannot_run_is_a_clear_error(project, app, arguments, says):
    project.write("no-interpreter", "#!/no/such/shell\n").chmod(0o755)
    assert says in project.harness("record", *arguments, expect=2).stderr


def test_a_port_in_use_is_a_clear_error(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = project.harness("serve", "--record", "--port", port, expect=2).stderr
    assert f"cannot listen on port {port}: Address already in use" in said


def test_a_killed_program_is_an_error_and_loses_no_call(project, server, app):
    app("ask('one')\nif not os.path.exists('spared'): os.kill(os.getpid(), 9)\nask('two')")
    assert "ended by SIGKILL" in project.harness("record", *APP, expect=2).stderr
    project.write("spared", "")
    project.run("resume")
    assert [asked.prompt for asked in server.asked] == ["one", "two"]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


WAITS = """
import signal, time
def note(number, _):
    open('signals', 'a').write(signal.Signals(number).name)
    time.sleep(0.5)
    sys.exit(0)
signal.signal(signal.SIGINT, note); signal.signal(signal.SIGTERM, note)
ask('one')
open('pid.new', 'w').write(str(os.getpid())); os.rename('pid.new', 'pid')
time.sleep(60)
"""


@pytest.mark.parametrize("shell", [[], ["sh", "-c", '"$@"; true', "sh"]], ids=["alone", "under a shell"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_reaches_the_program_which_never_outlives_the_harness(project, app, number, shell):
    app(WAITS)
    with subprocess.Popen([*HARNESS, "record", "--", *shell, *APP[1:]], start_new_session=True) as harness:
        wait_for((project.folder / "pid").exists)
        harness.send_signal(number)
    wait_for(lambda: has_ended(int(project.read("pid"))))
    if number != signal.SIGKILL:
        assert (harness.returncode, project.read("signals")) == (130, number.name)
    assert project.value("SELECT count(*) FROM calls") == 1
    assert not list(project.folder.glob("cassettes/*.json"))


def test_a_program_that_ignores_the_signal_is_killed(project, app, monkeypatch):
    monkeypatch.setattr(program, "GRACE_SECONDS", 0.2)
    app(
        "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); open('pid', 'w').write(str(os.getpid()))\n"
        "ask('one'); os.kill(os.getppid(), signal.SIGTERM); time.sleep(600)"
    )
    project.harness("record", *APP, expect=130)
    assert has_ended(int(project.read("pid")))


def test_the_program_has_the_terminal_and_gets_ctrl_c_once(project, app):
    app("assert sys.stdin.isatty() and sys.stdout.isatty() and input() == 'typed'" + WAITS)
    keyboard, terminal = pty.openpty()
    on_it = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", on_it, *HARNESS, "record", *APP], stdin=terminal) as harness:
        os.write(keyboard, b"typed\n")
        wait_for((project.folder / "pid").exists)
        os.write(keyboard, b"\x03")
    os.close(keyboard)
    os.close(terminal)
    assert (harness.returncode, project.read("signals")) == (130, "SIGINT")


def test_a_cassettes_name_follows_the_command_and_not_the_machine(project):
    def name(*words):
        return program.command_suite(words).name

    assert name(sys.executable, str(project.folder / "app.py")) == name("python3", "./app.py")
    assert name("python3", "app.py").startswith("python-app-py-")
    assert len({name("sh", "a b"), name("sh", "a", "b"), name("sh", "a-b"), name("sh", "가"), name("sh", "나")}) == 5
    assert name("sh", "get_token", "a") != name("sh", "get_token", "b")
    keys = ("k-5f2a9c1e7b3d4f60a", "dummy", "")
    assert len({name("curl", "-H", f"Authorization: Bearer {key}", "--api-key", key) for key in keys}) == 1


def test_a_named_cassette_outlives_a_change_of_arguments_and_never_replaces_a_suites(project, app):
    app("ask('one')")
    run(project, "record", "--cassette", "app.json")
    run(project, "replay", "--cassette", "app.json", command=[*APP, "--verbose"])
    project.edit("app.json", '"suite_path":"-- ', '"suite_path":"')
    assert "holds the suite" in project.harness("record", "--cassette", "app.json", *APP, "-v", expect=2).stderr


def test_secrets_in_the_command_line_reach_no_file(project, server, app):
    app("ask(' '.join(sys.argv)); ask('two')")
    secrets = ["k5f2a9c1e7b3d4f60a", "hunter2-9d8c7b", "sk-proj-" + "aB3" * 12]
    command = [*APP, f"--api-key={secrets[0]}", f"postgres://me:{secrets[1]}@db/x", secrets[2]]
    echo, server.script = server.script, lambda asked: Raw(502) if asked.prompt == "two" else "fine"
    said = project.harness("record", *command, expect=3).output
    server.script = echo
    assert "resume RUN -- COMMAND" in project.harness("resume", expect=2).stderr
    assert run(project, "resume", command=command)["live_calls"] == 1
    run(project, "replay", command=command)
    kept = stored_bytes(project) + (said + str(project.sql("FROM events")) + str(project.sql("FROM calls"))).encode()
    assert [secret for secret in secrets if secret.encode() in kept] == []

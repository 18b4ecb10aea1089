"""`kill -9` at any moment loses no finished call and doubles none. TEST_CRASHES sets how many kills."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
from collections import Counter

import harness
from harness.project import DEFAULT_STORE
from harness.storage.cassette import Cassette
from harness.storage.log import Log
from tests.live.victim import FILES
from tests.support import ROOT

KILLS = int(os.environ.get("TEST_CRASHES", 6))
CONCURRENCY = 4
CALLS = 40

SUITE = """
    import os
    from harness import Suite

    suite = Suite("crashing", cases=[{"id": n} for n in range(20)])

    @suite.case
    async def case(ctx, case):
        for step in ("first", "second"):
            prompt = f"{os.environ['WHO']} {case['id']} {step}"
            reply = await ctx.chat(prompt)
            with open(f"{os.environ['WHO']}.seen", "a") as seen:
                print(prompt, file=seen)
            ctx.verdict(step, expected=prompt.upper(), actual=reply.text)
"""

BYSTANDER = """
    import os, sys, time
    import harness

    done = 0
    while not (done and os.path.exists("stop")):
        if sys.argv[1] == "recorder":
            assert harness.record("crashing.py", cassette="bystander.json", name="bystander").status == "passed"
        else:
            assert not harness.query("SELECT 1 FROM events GROUP BY run_id HAVING count(*) <> max(seq) + 1")
        done += 1
        time.sleep(0.5)
    print(done)
"""


@contextlib.contextmanager
def bystanders(project):
    """Another recorder and a reader, on the same log. Yields how many rounds each made, once they have stopped."""
    project.write("bystander.py", BYSTANDER)
    options = {"env": os.environ | {"WHO": "bystander"}, "stdout": subprocess.PIPE}
    roles = {
        role: subprocess.Popen([sys.executable, "bystander.py", role], **options) for role in ("recorder", "reader")
    }
    rounds = {}
    try:
        yield rounds
        project.write("stop", "")
        rounds |= {role: int(process.communicate(timeout=120)[0]) for role, process in roles.items()}
    finally:
        for process in roles.values():
            process.kill()
            process.communicate()


def victim(moment, *arguments):
    command = [sys.executable, "-m", "tests.live.victim", moment, *arguments, "--concurrency", str(CONCURRENCY)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, timeout=300)
    assert done.returncode in (0, -signal.SIGKILL), (moment, done.stdout, done.stderr)
    return done.returncode != 0


def logged(label):
    """How many runs have the label, and how often each prompt is in them as a paid call."""
    with Log.open(DEFAULT_STORE, patience=60) as log:
        runs = log.select("SELECT run_id FROM runs WHERE label = ?", [label]).rows
        paid = log.select(
            """SELECT request ->> '$.messages[0].content' FROM calls
               WHERE source = 'live' AND run_id IN (SELECT run_id FROM runs WHERE label = ?)""",
            [label],
        )
    return len(runs), Counter(prompt for (prompt,) in paid.rows)


def test_no_finished_call_is_lost_or_doubled(project, server, monkeypatch):
    monkeypatch.setenv("WHO", "victim")
    project.write("crashing.py", SUITE)
    victim("lines.json", "record", "crashing.py", "--name", "unbroken")
    cassette = project.folder / "cassettes/crashing.json"
    with Cassette(cassette) as unbroken:
        digest = unbroken.header.digest
    lines = json.loads(project.read("lines.json"))
    chance = random.Random(int(os.environ.get("TEST_SEED", 0)))
    kills, repeated, recordings = Counter(), 0, 0

    def moment():
        file = FILES[kills.total() % len(FILES)]
        _, line, times = chance.choice([place for place in lines if place[0] == file])
        return [file, line, chance.randint(1, times), chance.choice([0, chance.uniform(0, 0.05)])]

    with bystanders(project) as rounds:
        while kills.total() < KILLS:
            recordings += 1
            label, runs, paid, killed = f"victim-{recordings}", 0, Counter(), True
            project.write("victim.seen", "")
            while killed:
                start, chosen = len(server.asked), moment() if kills.total() < KILLS else ["", 0, 0, 0]
                command = ["resume", label] if runs else ["record", "crashing.py", "--name", label]
                killed = victim(json.dumps(chosen), *command)
                kills[chosen[0]] += killed
                asked = [one.prompt for one in server.asked[start:] if one.prompt.startswith("victim")]
                assert not paid.keys() & asked, ("a finished call was paid for again", chosen)
                runs, paid = logged(label)
                assert set(paid.values()) <= {1}, ("a call was logged twice", chosen)
                assert set(project.read("victim.seen").splitlines()) <= paid.keys(), ("a call was lost", chosen)
                in_flight = len(set(asked) - paid.keys())
                assert in_flight <= CONCURRENCY * killed, chosen
                repeated += in_flight
                with Cassette(cassette) as whole:
                    assert (whole.header.digest, whole.calls) == (digest, CALLS), chosen
            assert len(paid) == CALLS

    assert harness.replay("crashing.py").digest == digest
    assert not project.sql("SELECT run_id FROM events GROUP BY 1 HAVING count(DISTINCT seq) <> count(*)")
    assert {run["status"] for run in project.sql("FROM runs")} == {"passed", "interrupted"}
    finished = project.sql("SELECT DISTINCT digest FROM runs WHERE label LIKE 'victim%' AND status = 'passed'")
    assert finished == [{"digest": digest}]
    assert logged("bystander")[1].total() == rounds["recorder"] * CALLS
    print(f"{dict(kills)} kills in {recordings} recordings; {repeated} calls in flight repeated; bystanders {rounds}")

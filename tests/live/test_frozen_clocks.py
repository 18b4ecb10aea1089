"""A suite may stop the clock or move it. Its runs still stand in the order in which they happened."""

from datetime import UTC, datetime

import pytest

from harness.scripted import Raw
from tests.support import ECHO_SUITE

FREEZERS = {
    "time-machine": "import time_machine; time_machine.travel('{}', tick=False).start()",
    "freezegun": "import freezegun; freezegun.freeze_time('{}', real_asyncio=True).start()",
}


@pytest.mark.parametrize("place", ["    suite = ", "        with ctx.step"], ids=["module", "case"])
@pytest.mark.parametrize("freezer", FREEZERS)
def test_runs_keep_their_order(project, server, freezer, place):
    def record(name, date, expect):
        indent = " " * (len(place) - len(place.lstrip()))
        project.write("echo.py", ECHO_SUITE.replace(place, f"{indent}{FREEZERS[freezer].format(date)}\n{place}"))
        project.spawn("record", "echo.py", "--name", name, "--only", "c00", expect=expect)

    began = datetime.now(UTC).replace(tzinfo=None)
    answer = server.script
    record("good", "2091-01-01", 0)
    server.script = lambda _: "wrong"
    record("bad", "2011-01-01", 1)
    assert "1 regressed, 0 fixed" in project.harness("diff", expect=1).stdout
    history = project.harness("sql", "--query", "history", "--format", "json").json
    assert [(row["label"], row["change"]) for row in history] == [("good", None), ("bad", "regressed")]
    server.script = lambda _: Raw(502)
    record("down", "2001-01-01", 3)
    server.script = answer
    assert project.spawn("resume", "--name", "resumed", "--format", "json").json[0]["live_calls"] == 1
    runs = project.harness("runs", "--format", "json").json
    assert [run["label"] for run in runs] == ["resumed", "down", "bad", "good"]
    times = [datetime.fromisoformat(run[name]) for run in runs for name in ("recorded_at", "started_at", "finished_at")]
    assert began.replace(microsecond=0) <= min(times) <= max(times) <= datetime.now(UTC).replace(tzinfo=None)


def test_a_replaced_cassette_from_the_future_does_not_become_the_latest_run(project, server, echo, monkeypatch):
    with monkeypatch.context() as wrong_clock:
        wrong_clock.setattr("harness.run.run.now", lambda: datetime(2091, 1, 1))
        project.harness("record", "echo.py", "--store", "elsewhere.duckdb")
    assert '"started_at":"2091' in project.read("cassettes/echo.json")
    server.script = lambda _: "wrong"
    project.harness("record", "echo.py", expect=1)
    assert "12 regressed" in project.harness("diff", expect=1).stdout


def test_a_retry_ends_its_pause_under_a_frozen_clock(project, server):
    answers = [Raw(502), "fine"]
    server.script = lambda asked: answers.pop(0)
    project.write(
        "s.py",
        ECHO_SUITE.replace("range(12)", "range(1)") + "    import freezegun\n    freezegun.freeze_time().start()\n",
    )
    assert "1 live" in project.spawn("record", "s.py", expect=1).stdout

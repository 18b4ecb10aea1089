"""`@harness.recorded` keeps a tool with side effects from running again."""

import asyncio
import sqlite3
import threading
from datetime import datetime

import pytest
from pydantic import BaseModel

import harness
from tests.support import suite_of

sent = []


class Receipt(BaseModel):
    to: str
    at: datetime


class MailboxFull(Exception):
    pass


@harness.recorded
def send(to: str, body: str = "Hello") -> Receipt:
    """Sends a mail."""
    sent.append(to)
    if to == "full":
        raise MailboxFull("No room.")
    return Receipt(to=to, at=datetime(2020, 1, len(sent)))


@harness.recorded
async def send_twice(to):
    return [send(to).at.day, send(to).at.day]


@pytest.fixture(autouse=True)
def nothing_sent(project):
    sent.clear()


def test_outside_a_case_it_is_the_plain_function():
    assert (send("a").to, asyncio.run(send_twice("b")), send.__doc__) == ("a", [2, 3], "Sends a mail.")


def test_a_replay_gives_its_results_and_exceptions_without_running_it():
    async def case(ctx, _):
        assert send("a") == Receipt(to="a", at=datetime(2020, 1, 1))
        assert (await asyncio.to_thread(send, to="b")).at.day == 2
        assert await send_twice("c") == [3, 4]
        with pytest.raises(MailboxFull, match="No room"):
            send("full")

    live = harness.record(suite_of(case))
    assert (live.status, live.calls) == ("passed", {"live": 4})
    assert harness.replay(suite_of(case)).digest == live.digest
    assert sent == ["a", "b", "c", "c", "full"]


def test_another_argument_diverges_and_runs_nothing():
    async def case(ctx, _):
        send(to)

    to = "a"
    harness.record(suite_of(case))
    to = "b"
    assert harness.replay(suite_of(case)).status == "diverged"
    assert sent == ["a"]


def test_it_runs_in_the_thread_that_calls_it():
    @harness.recorded(ignore=["database"])
    def add(database, one, other):
        return database.execute("SELECT ? + ?", (one, other)).fetchone()[0]

    async def case(ctx, _):
        assert add(sqlite3.connect(":memory:"), 1, 2) == 3

    assert harness.record(suite_of(case)).status == "passed"
    assert harness.replay(suite_of(case)).status == "passed"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_replay_does_not_run_it_from_a_thread_of_no_case():
    async def case(ctx, _):
        (thread := threading.Thread(target=send, args=["a"])).start()
        thread.join()

    harness.record(suite_of(case))
    assert harness.replay(suite_of(case)).status == "error"
    assert sent == ["a"]

"""--budget stops sending before the cap is passed, however a model is called."""

import inspect
import sys

import pytest

import harness
from tests.ci.conftest import run_pytest  # noqa: F401
from tests.money.conftest import completion
from tests.money.test_costs import priced
from tests.protocols.ways import PROTOCOLS, WAYS
from tests.support import ECHO_SUITE, suite_of

DOLLAR_A_WORD = "{ input = 0, output = 1e6 }"


def test_calls_in_flight_count_and_the_run_resumes_without_paying_twice(project, slow_server):
    project.write("s.py", ECHO_SUITE.replace("['word']}\")", "['word']}\", max_tokens=5)"))
    priced(project, f"m = {DOLLAR_A_WORD}")
    stopped = project.harness("record", "s.py", "--budget", "$20", "--concurrency", "12", expect=3)
    # Each costs $3 and could have cost $5.
    assert len(slow_server.asked) == 6
    assert "cost: $18.00" in stopped.stdout
    assert "could have passed the budget of $20.00" in stopped.stdout
    assert "--budget '$20'" in stopped.stderr
    assert project.run("resume", "--budget", "50")["cost"] == 18
    assert len(slow_server.asked) == 12


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_calling_is_priced_and_capped(project, server, way, protocol):
    async def case(ctx, case):
        if inspect.isawaitable(asked := WAYS[way](ctx, protocol, server.url.removesuffix("/v1"), "two words")):
            await asked

    priced(project, f"m = {DOLLAR_A_WORD}\nscripted = {DOLLAR_A_WORD}")
    assert harness.record(suite_of(case), budget=1).status == "blocked"
    assert not server.asked
    assert harness.record(suite_of(case), budget=5000).paid.cost == 2


def test_it_is_refused_where_there_is_no_price(project, server):
    project.write("s.py", ECHO_SUITE)
    assert "needs a price for the model 'scripted'" in project.harness("record", "s.py", "--budget", 5, expect=2).stdout
    assert "an amount in US dollars" in project.harness("record", "s.py", "--budget", "5,50", expect=2).stderr
    assert not server.asked


def test_a_reply_with_no_counts_is_taken_at_its_worst(project, server):
    async def case(ctx, _):
        await ctx.chat("a", max_tokens=4)

    priced(project, f"default = {DOLLAR_A_WORD}")
    server.script = lambda _: completion(prompt_tokens=None, completion_tokens=None)
    assert harness.record(suite_of(case, cases=5), budget=9).counts["passed"] == 2


def test_a_pod_stops_before_its_time_is_up(project, slow_server):
    async def case(ctx, _):
        await ctx.chat("a")

    priced(project, "default = { per-hour = 3600 }")
    result = harness.record(suite_of(case, cases=500), budget=4)
    assert result.status == "blocked"
    assert 0.1 < result.paid.cost <= 4


def test_the_cassette_does_not_stand_in_for_a_call_that_the_budget_stopped(project, server):
    project.write("s.py", ECHO_SUITE)
    priced(project, f"default = {DOLLAR_A_WORD}")
    project.harness("record", "s.py")
    assert project.run("record", "s.py", "--on-outage", "replay", "--budget", 1, expect=3)["mode"] == "record"


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_a_pytest_session_has_one_budget(project, server, run_pytest, workers):  # noqa: F811
    project.write(
        "test_a.py",
        """
        import pytest

        @pytest.mark.parametrize("n", range(8))
        def test_it(ctx, n):
            ctx.chat("two words", max_tokens=2)
        """,
    )
    priced(project, f"default = {DOLLAR_A_WORD}")
    session = run_pytest("--harness=record", "--harness-budget=8", *workers, expect=1, plugins=["xdist"])
    assert len(server.asked) == len(session.named("passed")) == 4
    assert "cost: $8.00" in session.output


def test_a_program_is_capped_through_the_proxy(project, server):
    project.write(
        "app.py",
        """
        import json, os, urllib.request
        for n in range(5):
            body = {"model": "m", "max_tokens": 2, "messages": [{"role": "user", "content": f"word {n}"}]}
            urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode())
        """,
    )
    priced(project, f"m = {DOLLAR_A_WORD}")
    project.harness("record", "--budget", 5, "--", sys.executable, "app.py", expect=3)
    assert len(server.asked) == 2
    project.harness("resume")
    assert len(server.asked) == 5

"""`harness plan` says what `record --reuse` then pays for."""

import shlex
import sys

import pytest

import harness
from harness.scripted import Said
from tests.money.test_costs import priced

DRAFTS = """
    import harness

    suite = harness.Suite("drafts", cases=[{"id": n, "topic": f"topic {n}"} for n in range(6)])

    def length(text):
        return len(text)

    @suite.case
    async def write(ctx, case):
        with ctx.step("draft"):
            draft = await ctx.chat(f"write about {case['topic']}" + " today" * (case["id"] < 0))
        with ctx.step("review"):
            review = await ctx.chat(f"review this: {draft.text}")
        with ctx.step("title"):
            await ctx.chat(f"name {case['topic']}")
        ctx.verdict("reviewed", expected=True, actual=bool(review.text))
"""


@pytest.fixture
def drafts(project, slow_server):
    project.write("s.py", DRAFTS)
    priced(project, "m = { input = 1e6, output = 2e6 }")
    project.harness("record", "s.py")
    return project


def planned_then_paid(project, server, *options):
    """The calls of the plan, after checking that it sent and wrote nothing, and that the recording bears it out."""

    def files():
        return {
            path: path.read_bytes()
            for folder in ("cassettes", "store")
            for path in project.folder.glob(f"{folder}/*.*")
            if path.is_file()
        }

    before, asked, listed = files(), len(server.asked), []
    models, server.models = server.models, listed.append
    planned = project.harness("plan", "s.py", *options, "--format", "json").json
    assert (files(), len(server.asked), listed) == (before, asked, [])
    server.models = models
    project.harness("record", "s.py", "--reuse", *options, expect=None)
    latest = "SELECT run_id FROM runs ORDER BY started_at DESC LIMIT 1"
    paid = project.sql(f"SELECT case_id, step FROM calls WHERE source = 'live' AND run_id = ({latest})")
    assert sorted((call["case_id"], call["step"]) for call in planned) == sorted(tuple(row.values()) for row in paid)
    return planned


def test_an_unchanged_suite_costs_nothing_and_needs_no_address(drafts, monkeypatch):
    monkeypatch.delenv("HARNESS_BASE_URL")
    assert drafts.harness("plan", "s.py").stdout == "Nothing to pay for: the cassette answers all 18 calls.\n"


def test_a_changed_prompt_is_certain_and_what_quotes_its_answer_is_an_estimate(drafts, slow_server):
    drafts.edit("s.py", "< 0", "< 2")
    said = drafts.harness("plan", "s.py").stdout
    assert "4 live calls (2 certain, 2 estimated) in 2 of 6 cases; 14 reused." in said
    assert "  - write about topic 0\n  + write about topic 0 today" in said
    assert "Of the reused calls, 2 come after a changed one" in said
    planned = planned_then_paid(drafts, slow_server)
    assert {(call["why"], call["is_certain"]) for call in planned} == {
        ("messages[0].content changed", True),
        ("follows a changed call", False),
    }
    paid = drafts.value("SELECT paid FROM run_costs JOIN runs USING (run_id) WHERE mode = 'reuse'")
    assert sum(call["cost"] for call in planned) == pytest.approx(paid, rel=0.2)


def test_new_cases_are_estimated_from_the_recorded_ones(drafts, slow_server):
    drafts.edit("s.py", "range(6)", "range(22)")
    priced(drafts, "m = { per-hour = 3600 }")
    found = harness.plan("s.py")
    # Two rounds of eight cases, each with three calls of at least 0.1 s.
    assert found.seconds >= 0.6
    assert found.total("cost") == pytest.approx(found.seconds)
    assert [call["why"] for call in planned_then_paid(drafts, slow_server)].count("new case") == 16


def test_another_model_changes_every_call_and_has_no_price(drafts, slow_server):
    assert "harness record s.py --reuse --model other" in drafts.harness("plan", "s.py", "--model", "other").stdout
    planned = planned_then_paid(drafts, slow_server, "--model", "other")
    assert {(call["why"], call["cost"]) for call in planned} == {
        ("model changed", None),
        ("follows a changed call", None),
    }


def test_a_new_member_of_a_group_is_estimated_from_another(drafts):
    said = drafts.harness("plan", "s.py", "--model", "m", "--model", "other").stdout
    assert "In all: 36 live calls, cost unknown." in said
    assert "harness record s.py --model m --model other --reuse" in said
    assert not list(drafts.folder.glob("cassettes/*.group"))


def test_a_function_without_a_version_runs_again_and_changes_nothing_after_it(drafts, slow_server):
    drafts.edit("s.py", '    with ctx.step("draft")', '    await ctx.call(length, "a")\n    with ctx.step("draft")')
    assert "6 cases came to a call like none in the cassette" in drafts.harness("plan", "s.py").stdout
    assert {call["why"] for call in planned_then_paid(drafts, slow_server)} == {"new call"}
    assert {call["why"] for call in planned_then_paid(drafts, slow_server)} == {"never reused"}


def test_an_old_answer_that_the_new_code_rejects_does_not_hide_the_calls_after_it(drafts, slow_server):
    drafts.edit("s.py", "< 0))", '< 0), schema={"type": "object"})')
    steps = [call.step for call in harness.plan("s.py").calls]
    assert [steps.count(step) for step in ("draft", "review", "title")] == [6, 6, 6]


def test_with_no_cassette_it_gives_the_first_calls_and_says_what_it_cannot_know(project, server):
    project.write("s.py", DRAFTS)
    said = project.harness("plan", "s.py").stdout
    assert "no cassette yet" in said
    assert "unknown out; time unknown; cost unknown" in said
    assert "--sample 5" in said
    assert {path.name for path in project.folder.iterdir()} == {"s.py"}


def test_a_crash_is_not_taken_for_a_cheap_run(drafts):
    drafts.edit("s.py", "case['topic']}\" +", "case['typo']}\" +")
    assert "6 cases crashed, so the plan is not whole" in drafts.harness("plan", "s.py", expect=2).stderr


def test_an_agent_in_another_process_is_planned_through_the_proxy(project, slow_server):
    def script(asked):
        if len(asked.body["messages"]) > 4:
            return "done"
        call = {"id": f"call_{len(asked.prompt):020}", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        return Said({"content": None, "tool_calls": [call]}, "tool_calls")

    slow_server.script = script
    project.write(
        "agent.py",
        """
        import json, os, urllib.request
        messages = [{"role": "user", "content": "help"}]
        while True:
            body = json.dumps({"model": "m", "messages": messages}).encode()
            reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
            messages.append(said := reply["choices"][0]["message"])
            if not said.get("tool_calls"):
                break
            messages.append({"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "ok"})
        """,
    )
    project.harness("record", "--", sys.executable, "agent.py")
    project.edit("agent.py", '"help"', '"help me"')
    assert "3 live calls (1 certain, 2 estimated)" in project.harness("plan", "--", sys.executable, "agent.py").stdout
    assert len(slow_server.asked) == 3
    assert "3 live" in project.harness("record", "--reuse", "--", sys.executable, "agent.py").output


def printed_command(output):
    [line] = [line for line in output.splitlines() if line.startswith("To record")]
    return shlex.split(line.partition("harness ")[2])


def test_the_command_for_a_shard_pays_for_that_shard_alone(project, server):
    project.write("s.py", DRAFTS)
    planned = project.harness("plan", "s.py", "--shard", "1/2").stdout
    recorded = project.run(*printed_command(planned))
    assert 0 < recorded["cases"] < 6

    project.edit("s.py", "write about", "write on")
    diverged = project.harness("replay", "s.py", "--cassette", recorded["cassette"], expect=4)
    assert project.run(*printed_command(diverged.stderr))["cases"] == recorded["cases"]


def test_the_command_after_a_divergence_keeps_the_volatile_patterns(project, server):
    project.write("s.py", DRAFTS)
    project.edit("s.py", "import harness", "import os, harness")
    project.edit("s.py", 'f"name ', 'f"req-{os.urandom(4).hex()} name ')
    project.harness("record", "s.py", "--volatile", "(?i)req-[0-9a-f]{8}")
    project.edit("s.py", "review this", "check this")
    diverged = project.harness("replay", "s.py", expect=4)
    assert project.run(*printed_command(diverged.stderr))["live_calls"] == 6
    assert project.run("replay", "s.py")["passed"] == 6

"""`ctx.shared`: costly work that every case needs is done, paid for and recorded once."""

import pytest

from harness.scripted import Raw

SUITE = """
    import asyncio
    from harness import Suite

    suite = Suite("shared", cases=[{"id": word} for word in "abcdef"])

    async def index(ctx):
        replies = await asyncio.gather(*(ctx.chat(word) for word in "abcdef"))
        return {reply.text for reply in replies}

    @suite.case
    async def case(ctx, case):
        known = await ctx.shared("index", index)
        ctx.verdict("indexed", expected=True, actual=(await ctx.chat(case["id"])).text in known)
"""


@pytest.fixture(autouse=True)
def suite(project):
    project.write("s.py", SUITE)


def test_it_runs_once_and_replays_for_any_selection_and_concurrency(project, server):
    live = project.run("record", "s.py")
    assert (live["cases"], live["passed"], live["live_calls"]) == (6, 6, 12)
    assert project.run("record", "s.py", "--only", "e")["live_calls"] == 1
    server.stop()
    assert project.run("replay", "s.py", "--concurrency", 1)["digest"] == live["digest"]
    assert project.run("replay", "s.py", "--only", "e")["passed"] == 1
    project.harness("import", "cassettes/shared.json", "--store", "other.duckdb")
    assert project.sql("SELECT cases, passed FROM runs", "--store", "other.duckdb") == [{"cases": 6, "passed": 6}]


def test_an_outage_in_it_blocks_every_case_and_resume_keeps_what_was_paid(project, server):
    healthy = server.script
    server.script = lambda asked: healthy(asked) if asked.prompt in "abc" else Raw(502)
    assert project.run("record", "s.py", expect=3)["blocked"] == 6
    assert project.run("replay", "s.py", expect=3)["blocked"] == 6
    server.script = healthy
    assert project.run("resume")["live_calls"] == 3 + 6


def test_a_change_in_it_or_its_removal_diverges(project, server):
    project.run("record", "s.py")
    project.edit("s.py", "ctx.chat(word)", "ctx.chat(word + '!')")
    assert "In the shared work 'index': No recording matches" in project.harness("replay", "s.py", expect=4).stdout
    project.edit("s.py", 'await ctx.shared("index", index)', '"ABCDEF"')
    assert "shared:index diverged" in project.harness("replay", "s.py", expect=4).stdout

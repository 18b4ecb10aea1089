"""--limit and --sample, and the cassettes that they leave."""

import pytest

import harness
from harness.scripted import Raw
from tests.support import ECHO_SUITE


@pytest.fixture(autouse=True)
def echo(project, server):
    project.write("echo.py", ECHO_SUITE)


def taken(project, *options):
    run = project.run("record", "echo.py", *options)
    return {row["case_id"] for row in project.sql(f"SELECT case_id FROM cases WHERE run_id = '{run['run_id']}'")}


@pytest.mark.parametrize("option", ["--limit", "--sample"])
def test_a_first_try_never_passes_for_the_suite_and_is_not_paid_for_twice(project, option):
    assert f"part of the suite: {option} 3, 3 of 12" in project.harness("record", "echo.py", option, 3).stdout
    assert project.run("replay", "echo.py", option, 3)["passed"] == 3
    whole = project.harness("replay", "echo.py", "--fail-under", "1%", expect=4)
    assert "9 diverged" in whole.stdout and f"recorded with {option} 3" in whole.stdout
    assert "harness record echo.py --reuse\n" in whole.stderr
    assert f"--reuse {option} 5\n" in project.harness("replay", "echo.py", option, 5, expect=4).stderr
    assert project.run("record", "echo.py", "--reuse", option, 5)["live_calls"] == 2
    assert project.run("record", "echo.py", "--reuse")["live_calls"] == 7
    assert project.run("replay", "echo.py")["passed"] == 12


@pytest.mark.parametrize("order", [1, -1])
def test_naming_a_case_does_not_make_a_first_try_whole(project, order):
    for options in [("--limit", 2), ("--only", "c07")][::order]:
        project.run("record", "echo.py", *options)
    assert project.run("replay", "echo.py", expect=4)["diverged"] == 9


def test_a_first_try_stays_one_through_an_outage_shards_and_an_export(project, server):
    script, server.script = server.script, lambda asked: Raw(502)
    project.run("record", "echo.py", "--limit", 4, "--shard", "2/2", expect=3)
    server.script = script
    project.run("resume")
    project.run("record", "echo.py", "--limit", 4, "--shard", "1/2")
    project.harness("merge", *sorted(project.folder.glob("cassettes/*.shard-*")))
    project.harness("export", "latest", "-o", "exported.json")
    for cassette in ("cassettes/echo.json", "exported.json"):
        assert project.run("replay", "echo.py", "--cassette", cassette, expect=4)["passed"] == 4


def test_a_first_try_keeps_a_whole_cassette_whole(project):
    whole = project.run("record", "echo.py")
    assert taken(project, "--limit", 2) == {"c00", "c01"}
    assert project.run("replay", "echo.py")["digest"] == whole["digest"]


def test_a_sample_follows_the_seed_and_not_the_order_of_cases(project):
    first = taken(project, "--sample", 4)
    assert first != taken(project, "--sample", 4, "--seed", 1, "--cassette", "other.json")
    assert harness.replay("echo.py", sample=4, cassette="other.json").reproduced
    project.edit("echo.py", "range(12)", "reversed(range(12))")
    assert first == taken(project, "--sample", 4)


def test_a_limit_that_takes_every_case_is_a_whole_run(project):
    assert "part of the suite" not in project.harness("record", "echo.py", "--limit", 12).stdout


def test_two_ways_of_choosing_are_refused(project):
    for options in (["--only", "c01"], ["--sample", 2]):
        assert "Give one of" in project.harness("record", "echo.py", "--limit", 2, *options, expect=2).stderr
    with pytest.raises(harness.HarnessError, match="at least 1"):
        harness.record("echo.py", limit=0)

"""A run spread over machines is the run that one machine would have made."""

from urllib.parse import urlsplit

import pytest

from harness.scripted import Raw
from tests.support import ECHO_SUITE, recorded_in

SHARDS = [f"cassettes/echo.shard-{number}-of-3.json" for number in (1, 2, 3)]


@pytest.fixture
def whole(project, server):
    project.write("echo.py", ECHO_SUITE)
    summary = project.run("record", "echo.py", "--cassette", "whole.json")
    server.asked.clear()
    return summary


def record_shards(project, *options):
    return [project.run("record", "echo.py", "--shard", f"{number}/3", *options) for number in (1, 2, 3)]


def test_shards_merge_into_the_unsharded_run(project, whole, server):
    assert sum(shard["cases"] for shard in record_shards(project)) == len(server.asked) == 12
    assert whole["digest"] in project.harness("merge", *SHARDS).stdout
    assert project.harness("runs", "--format", "json").json[0]["passed"] == 12
    assert recorded_in("cassettes/echo.json") == recorded_in("whole.json")
    assert sum(project.run("replay", "echo.py", "--shard", f"{n}/2")["passed"] for n in (1, 2)) == 12


def test_a_missing_repeated_or_foreign_shard_is_refused_by_name(project, whole):
    record_shards(project)
    assert "Shard 2/3 must be given" in project.harness("merge", SHARDS[0], SHARDS[2], expect=2).stderr
    assert "Shard 1/3 is given twice" in project.harness("merge", *SHARDS, SHARDS[0], expect=2).stderr
    assert "whole.json is not a shard" in project.harness("merge", *SHARDS, "whole.json", expect=2).stderr
    project.run("record", "echo.py", "--shard", "3/3", "--seed", 1)
    assert "differ in seed" in project.harness("merge", *SHARDS, expect=2).stderr
    assert not (project.folder / "cassettes/echo.json").exists()


def test_a_shard_reuses_the_whole_cassette_and_never_replaces_it(project, whole, server):
    project.run("record", "echo.py")
    assert [shard["live_calls"] for shard in record_shards(project, "--reuse")] == [0, 0, 0]
    refused = project.harness("record", "echo.py", "--shard", "1/3", "--cassette", "whole.json", expect=2)
    assert "would replace the other cases" in refused.stderr


def test_a_blocked_shard_does_not_replace_a_cassette(project, whole, server):
    server.script = lambda asked: Raw(502)
    for number in (1, 2, 3):
        project.run("record", "echo.py", "--shard", f"{number}/3", expect=3)
    assert "is blocked" in project.harness("merge", *SHARDS, "--cassette", "whole.json", expect=2).stderr
    project.harness("merge", *SHARDS, expect=3)


def test_a_cluster_finishes_the_run_when_a_worker_is_killed(project, whole, server, monkeypatch):
    distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
    import psutil

    monkeypatch.setenv("HARNESS_API_KEY", "the-workers-key-1")
    local = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
    with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster) as client:
        monkeypatch.delenv("HARNESS_API_KEY")
        workers = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
        healthy = server.script

        def script(asked):
            if len(server.asked) >= 4 and not killed:
                killed.append(next(w for w in workers if port in {c.raddr[1] for c in w.net_connections() if c.raddr}))
                killed[0].kill()
            return healthy(asked)

        killed, port = [], urlsplit(server.url).port
        server.script = script
        summary = project.run("record", "echo.py", "--cluster", client.scheduler.address, "--concurrency", 1)
        assert killed
        assert (summary["digest"], summary["passed"]) == (whole["digest"], 12)
        assert len(server.asked) <= 12 + 1
        assert {asked.headers["authorization"] for asked in server.asked} == {"Bearer the-workers-key-1"}
        server.stop()
        assert project.run("replay", "echo.py", "--cluster", client.scheduler.address)["digest"] == whole["digest"]
        one = project.harness("replay", "echo.py", "--cluster", client.scheduler.address, "--only", "c03")
        assert ", as recorded" in one.stdout
    assert project.run("replay", "echo.py")["digest"] == whole["digest"]

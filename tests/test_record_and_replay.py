"""Record against a server, stop it, replay, compare."""

import json

import httpx
import pytest
import vcr

from harness.scripted import Raw
from tests.support import ECHO_SUITE

EVERY_KIND = """
    import sys
    from harness import Suite

    suite = Suite("kinds", cases=[{"id": f"c{n}", "n": n} for n in range(20)])

    def double(n):
        return {"twice": 2 * n, "seen": {"b", "a", "c"}}

    @suite.case
    async def case(ctx, case):
        with ctx.step("model"):
            reply = await ctx.chat(f"안녕 {case['n']}")
        with ctx.step("tools"), ctx.step("python"):
            ran = await ctx.exec("sh", ["-c", "cat in.txt; pwd >&2; exit 3"], files={"in.txt": reply.text})
        page = await ctx.http("GET", "/price", endpoint="default", params={"n": case["n"]})
        doubled = await ctx.call(double, case["n"])
        ctx.verdict("text", expected=f"안녕 {case['n']}", actual=ran.stdout, tool="sh")
        ctx.verdict("rest", expected=[3, ".\\n", 7, 2 * case["n"]],
                    actual=[ran.exit_code, ran.stderr, page.json()["price"], doubled["twice"]])
        ctx.score("length", len(reply.text))
        ctx.artifact("seen.jsonl", doubled)
"""


@pytest.fixture
def recorded(project, server):
    project.write("echo.py", ECHO_SUITE)
    summary = project.run("record", "echo.py")
    server.stop()
    return summary


def test_every_kind_of_call_replays_to_the_same_digest_anywhere(project, server):
    server.script = lambda asked: Raw(200, {"price": 7}) if asked.method == "GET" else asked.prompt
    project.write("kinds.py", EVERY_KIND)
    live = project.run("record", "kinds.py")
    server.stop()
    assert (live["passed"], live["live_calls"]) == (20, 80)

    elsewhere = {"PATH": "", "LC_ALL": "C", "TZ": "Asia/Seoul", "HARNESS_MODEL": "other", "HARNESS_DIALECT": "vllm"}
    for concurrency in (1, 64):
        options = ("--concurrency", concurrency, "--format", "json")
        [replayed] = project.spawn(
            "replay", "kinds.py", *options, env=elsewhere | {"PYTHONHASHSEED": str(concurrency)}
        ).json
        assert (replayed["digest"], replayed["live_calls"], replayed["recorded_calls"]) == (live["digest"], 0, 80)
    assert project.value("SELECT count(DISTINCT digest) FROM runs") == 1
    assert project.value("SELECT list(DISTINCT kind ORDER BY kind) FROM calls") == ["call", "chat", "exec", "http"]
    assert project.value("SELECT DISTINCT step FROM calls WHERE kind = 'exec'") == "tools/python"
    assert str(project.folder) not in project.read("cassettes/kinds.json")
    assert "127.0.0.1" not in project.read("cassettes/kinds.json")


def test_an_edited_word_diverges_and_names_the_case_the_step_and_the_text(project, recorded):
    project.edit("echo.py", 'f"say ', 'f"shout ')
    outcome = project.harness("replay", "echo.py", expect=4)
    assert (
        "diverged: case c00\n  Step ask: No recording matches. The nearest differs at messages[0].content"
        in outcome.stdout
    )
    assert "- say word 0\n    + shout word 0" in outcome.stdout
    assert "harness record echo.py --reuse" in outcome.stderr


def test_a_replay_recomputes_verdicts_from_the_code(project, recorded):
    project.edit("echo.py", 'expected=f"SAY', 'expected=f"SAID')
    replayed = project.run("replay", "echo.py", expect=1)
    assert replayed["failed"] == 12
    assert replayed["digest"] != recorded["digest"]


@pytest.mark.parametrize("catch", ["Exception", "BaseException"])
def test_a_case_cannot_hide_a_divergence(project, recorded, catch):
    # Every recorded call is still made, so only the hidden miss can diverge.
    hiding = f'try:\n        await ctx.chat("other")\n    except {catch}:\n        pass\n    ctx.verdict('
    project.edit("echo.py", "ctx.verdict(", hiding)
    assert project.run("replay", "echo.py", expect=4)["diverged"] == 12


def test_a_recorded_call_or_case_that_nothing_asks_for_is_a_divergence(project, recorded):
    project.edit("echo.py", "range(12)", "range(11)")
    assert "case c11\n  The cassette holds this case" in project.harness("replay", "echo.py", expect=4).stdout
    assert project.run("replay", "echo.py", "--only", "c03")["cases"] == 1

    project.edit("echo.py", '    with ctx.step("ask"):', '    return\n    with ctx.step("ask"):')
    assert "Nothing asked for the recorded chat call" in project.harness("replay", "echo.py", expect=4).stdout


def test_a_missing_cassette_is_an_error(project):
    project.write("echo.py", ECHO_SUITE)
    assert "There is no cassette at cassettes/echo.json" in project.harness("replay", "echo.py", expect=2).stderr


def test_a_bug_in_the_suite_is_an_error_with_its_line(project, server):
    project.write("echo.py", ECHO_SUITE.replace("actual=reply.text", "actual=case['missing']"))
    assert "KeyError: 'missing' (echo.py, line 9)" in project.harness("record", "echo.py", expect=2).stdout
    assert project.run("replay", "echo.py", expect=2)["error"] == 12


def test_stock_vcrpy_plays_our_chat_calls_and_its_own_save_still_replays(project, recorded):
    requests = (each["request"] for each in json.loads(project.read("cassettes/echo.json"))["interactions"])
    first = next(request for request in requests if "word 3" in request["body"])
    matching = {"serializer": "json", "match_on": ["method", "uri", "body"], "record_mode": "none"}
    with vcr.use_cassette("cassettes/echo.json", **matching) as cassette:
        reply = httpx.post(first["uri"], content=first["body"], trust_env=False)
        cassette.dirty = True
    assert reply.json()["choices"][0]["message"]["content"] == "SAY WORD 3"
    assert len(project.read("cassettes/echo.json").splitlines()) > 200
    assert project.run("replay", "echo.py")["digest"] == recorded["digest"]


def test_import_into_an_empty_log_and_export_give_the_run_back(project, recorded):
    cells = "SELECT * EXCLUDE (position) FROM verdicts ORDER BY case_id"
    project.harness("import", "cassettes/echo.json", "--store", "other.duckdb")
    assert project.sql(cells, "--store", "other.duckdb") == project.sql(cells)
    assert project.value("SELECT digest FROM runs", "--store", "other.duckdb") == recorded["digest"]
    assert "already in the log" in project.harness("import", "cassettes/echo.json", "--store", "other.duckdb").stdout
    for store in ("other.duckdb", "store/events.duckdb"):
        project.harness("export", "latest", "-o", "again.json", "--store", store, "--force")
        assert project.read("again.json") == project.read("cassettes/echo.json")


def test_a_windows_checkout_replays(project, recorded):
    for name in ("echo.py", "cassettes/echo.json"):
        (project.folder / name).write_bytes(project.read(name).replace("\n", "\r\n").encode())
    assert project.run("replay", "echo.py")["digest"] == recorded["digest"]


def test_scripted_answers_are_labelled_wherever_they_show(project, recorded):
    for command in (["replay", "echo.py"], ["runs"], ["show", "latest"], ["show", "cassettes/echo.json", "c01"]):
        assert "scripted answers, not a model" in project.harness(*command).stdout


@pytest.mark.parametrize(("option", "name"), [("--store", "log.json"), ("--cassette", "echo.yaml")])
def test_a_file_name_that_would_mislead_is_refused_before_any_call(project, server, option, name):
    project.write("echo.py", ECHO_SUITE)
    assert f"{option} {name}" in project.harness("record", "echo.py", option, name, expect=2).stderr
    assert server.asked == []

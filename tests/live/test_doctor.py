"""`harness doctor` finds each fault of a set-up, and says how to fix it."""

import re

import pytest

from harness.scripted import Raw, Said
from tests.live.imitations import IMITATIONS, PROSE, error, imitate
from tests.support import need

MODEL_CHECKS = ["endpoint", "key", "model", "thinking off", "schema", "choices"]


@pytest.fixture(autouse=True)
def sound_server(server):
    imitate(server, "sglang")


@pytest.mark.parametrize("dialect", IMITATIONS)
def test_a_sound_set_up_passes_without_engines_and_nothing_is_written(project, server, doctor, dialect):
    imitate(server, dialect)
    found = doctor(expect=0)
    assert [check for check in found if found[check].startswith("passed")] == [*MODEL_CHECKS, "store"]
    assert found["endpoint"] == f"passed: imitation on {dialect}, at {server.url}"
    assert found["godot3"].startswith("skipped: Godot 3 was not found. Set GODOT3_BIN")
    refused_once = dialect == "openai"  # Its model takes no `reasoning_effort`.
    assert sum(asked.method == "POST" for asked in server.asked) == 3 + refused_once
    assert not list(project.folder.iterdir())


def test_an_endpoint_that_is_down_is_blocked_and_one_that_is_not_set_is_an_error(server, doctor, monkeypatch):
    server.models = lambda _: Raw(502, "<html></html>")
    found = doctor(expect=3)
    assert "0.0.0.0" in found["endpoint"] and "--wait" in found["endpoint"]
    assert found["schema"] == "skipped: Fix the endpoint first."
    monkeypatch.delenv("HARNESS_BASE_URL")
    assert "Set HARNESS_BASE_URL" in doctor(expect=2)["endpoint"]


def test_the_key_is_tried_with_a_real_call(server, doctor, monkeypatch):
    healthy = server.script
    server.script = lambda asked: healthy(asked) if asked.headers["authorization"] == "Bearer ok" else error(401, "No")
    monkeypatch.setenv("HARNESS_API_KEY", "no")
    found = doctor(expect=2)
    assert found["endpoint"].startswith("passed")
    assert found["key"].endswith("HTTP 401: No. Check HARNESS_API_KEY.")
    monkeypatch.setenv("HARNESS_API_KEY", "ok")
    assert doctor(expect=0)["key"] == "passed: A call with HARNESS_API_KEY was let in."


def test_the_dialect_that_works_is_named(server, doctor):
    imitate(server, "vllm-old")
    healthy = server.script
    server.script = lambda asked: Raw(404) if asked.path == "/version" else healthy(asked)
    assert doctor(expect=2)["choices"].endswith("The dialect vllm-old works here: set HARNESS_DIALECT=vllm-old.")
    doctor("--dialect", "vllm-old", expect=0)


def test_constraints_are_tried_with_thinking_off_as_real_calls_have_it(server, doctor):
    healthy = server.script
    server.script = lambda asked: PROSE if b'"enable_thinking":false' in asked.content else healthy(asked)
    found = doctor(expect=2)
    assert found["schema"].startswith(f"error: Not enforced: the reply was '{PROSE}'. Upgrade the server")
    assert found["choices"].startswith("error: Not enforced")
    assert "works here" not in found["choices"]


def test_the_protocol_that_enforces_constraints_on_llama_server_is_named(doctor, llama):
    found = doctor("--base-url", llama.url, "--protocol", "anthropic", expect=2)
    for check in ("schema", "choices"):
        assert found[check].endswith("The protocol openai-chat works here: set HARNESS_PROTOCOL=openai-chat.")


@pytest.mark.parametrize("said", [{"content": "<think>Hm"}, {"content": None, "reasoning_content": "Hello"}])
def test_a_model_that_still_thinks_is_found(server, doctor, said):
    server.script = lambda _: Said(said)
    assert doctor(expect=2)["thinking off"].startswith("error: The model still thinks")


def test_named_endpoints_are_listed_and_tried_on_request(server, doctor, monkeypatch):
    monkeypatch.setenv("HARNESS_JUDGE_MODEL", "large")
    assert "--endpoint judge" in doctor(expect=0)["judge: endpoint"]
    assert doctor("--endpoint", "judge", expect=0)["judge: schema"].startswith("passed")
    assert server.asked[-1].body["model"] == "large"


@pytest.mark.parametrize(
    "options", [(), ("--endpoint", "judge"), ("--endpoint", "judge", "--full"), ("one.py",)], ids=" ".join
)
def test_the_details_line_up_whatever_the_endpoints_and_tools_are_called(project, one_case, monkeypatch, options):
    monkeypatch.setenv("HARNESS_JUDGE_MODEL", "large")
    one_case("pass", "tools=[Tool('a-linter-with-a-long-name')]")
    shown = project.harness("doctor", *options, expect=None).stdout
    rows = project.harness("doctor", *options, "--format", "json", expect=None).json
    starts = [re.search(rf"^\w+ +{re.escape(row['check'])} +", shown, re.MULTILINE) for row in rows]
    assert len(rows) > 6 and len({len(start[0]) for start in starts}) == 1


def test_an_engine_must_work_if_it_is_set_or_the_suite_uses_it(project, doctor, monkeypatch):
    assert doctor("godot", expect=2)["godot4"].startswith("error: Godot 4 was not found")
    project.write("lenient", "#!/bin/sh\necho 4.3.stable\n").chmod(0o755)
    monkeypatch.setenv("GODOT4_BIN", str(project.folder / "lenient"))
    assert "accepts a broken script" in doctor(expect=2)["godot4"]


def test_a_suites_own_tools_are_looked_for(doctor, one_case):
    one_case("pass", "tools=[Tool('linter')]")
    assert "'linter' was not found" in doctor("one.py", expect=2)["linter"]


def test_the_real_engines_are_proven(project, server):
    for major in (3, 4):
        need(f"GODOT{major}_BIN", f"Godot {major}")
    imitate(server, "llamacpp")
    lines = [line.split()[:3] for line in project.harness("doctor").stdout.splitlines()]
    assert [(status, version[0]) for status, check, version in lines if "godot" in check] == [
        ("passed", "3"),
        ("passed", "4"),
    ]


def test_the_store_is_checked(project, doctor, one_case):
    one_case("await ctx.chat('?')")
    project.run("record", "one.py")
    assert doctor(expect=0)["store"] == "passed: store/events.duckdb holds 1 run."
    assert "Cannot write one.py/log.duckdb" in doctor("--store", "one.py/log.duckdb", expect=2)["store"]
    project.write("notes.duckdb", "my notes " * 1000)
    assert "Repair or move it" in doctor("--store", "notes.duckdb", expect=2)["store"]

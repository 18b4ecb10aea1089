"""Other projects' cassettes in, and stock YAML out."""

import gzip
import json

import httpx
import pytest
import requests
import vcr
import yaml

from harness.scripted import Raw
from tests.interop.stories import everything_stored, write_suite
from tests.support import ECHO_SUITE

ASKED = {"model": "m", "messages": [{"role": "user", "content": "안녕"}]}
REPLY = json.dumps(
    {"model": "m", "choices": [{"message": {"content": "hi"}}], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}
)
REQUEST = {"method": "POST", "uri": "https://models.example/v1/chat/completions", "body": json.dumps(ASKED)}
OK = {"status": {"code": 200, "message": "OK"}}
GZIP = {"headers": {"Content-Encoding": ["gzip"], "Content-Length": ["12"], "Content-Type": ["application/json"]}}


def cassette(project, *responses, request=REQUEST, name="theirs.yaml"):
    interactions = [{"request": request, "response": response} for response in responses]
    return project.write(name, yaml.dump({"version": 1, "interactions": interactions})).name


def test_public_cassettes_of_every_layout_can_be_queried(project, shared_data):
    files = sorted((shared_data / "cassettes").glob("*.yaml*"))
    project.harness("import", *files)
    calls = project.sql("""
        SELECT case_id, kind, status_code, prompt_tokens, coalesce(tool_calls[1].name, text, response) AS said
        FROM calls ORDER BY case_id, position
    """)
    expected = [
        ("ddtrace_old_httpx_layout", "chat", 200, 57, "Arlington"),
        ("langchain_bedrock", "http", 200, None, "get_weather"),
        ("langchain_bedrock", "http", 200, None, "sunny"),
        ("llm_anthropic_tools", "chat", 200, 542, "pelican_name_generator"),
        ("llm_anthropic_tools", "chat", 200, 678, "Sammy"),
        ("llm_gemini_tools", "chat", 200, 32, "pelican_name_generator"),
        ("llm_gemini_tools", "chat", 200, 105, "pelican_name_generator"),
        ("llm_gemini_tools", "chat", 200, 137, "Sammy"),
        ("llm_responses_tools", "chat", 200, 58, "multiply"),
        ("llm_responses_tools", "chat", 200, 94, "2,869,461"),
        ("llm_stream_tool_calls", "chat", 200, 57, "llm_version"),
        ("llm_stream_tool_calls", "chat", 200, 107, "0.fixed-version"),
        ("openllmetry_gzip", "chat", 200, 24, "5 + 5 = 10"),
        ("otel_error_404", "chat", 404, None, "does not exist"),
        ("otel_stream_usage", "chat", 200, 12, "This is a test."),
        ("pydanticai_citations", "chat", 200, 2317, "https://github.com/pydantic/pydantic-ai"),
        ("pydanticai_mistral_parts", "chat", 200, 10, "safe crossing."),
        ("pydanticai_ollama_qwen3_schema", "chat", 200, 136, "Paris"),
        ("pydanticai_stream_error", "chat", 200, None, "Token limit reached"),
    ]
    assert [tuple(call.values())[:-1] for call in calls] == [each[:-1] for each in expected]
    for call, (case, *_, said) in zip(calls, expected, strict=True):
        run = project.value(f"SELECT max(run_id) FROM cases WHERE case_id = '{case}'")
        assert said in call["said"] and said in project.harness("show", run, case).stdout
    assert not any(secret in everything_stored(project) for secret in ("test_openai", "test_set_cookie", "datadog-4"))
    again = project.harness("import", *files, "--format", "json").json
    assert {row["result"] for row in again} == {"already in the log"}


@pytest.mark.parametrize("uri", [REQUEST["uri"], "https://shop.example/price"])
def test_compressed_mislabelled_and_old_layouts_give_the_same_readable_json(project, uri):
    name = cassette(
        project,
        OK | GZIP | {"body": {"string": gzip.compress(REPLY.encode())}},
        OK | GZIP | {"body": {"string": REPLY}},
        GZIP | {"status_code": 200, "content": REPLY, "http_version": "HTTP/1.1"},
        request=REQUEST | {"uri": uri},
    )
    project.harness("import", name)
    [call] = project.sql("SELECT response, list(occurrence ORDER BY occurrence) AS seen FROM calls GROUP BY response")
    assert (json.loads(call["response"])["choices"][0]["message"]["content"], call["seen"]) == ("hi", [0, 1, 2])
    assert "gzip" not in everything_stored(project) and "content-length" not in everything_stored(project)


@pytest.mark.parametrize("serializer", ["yaml", "json"])
def test_what_stock_vcrpy_records_is_imported_without_its_secrets(project, server, serializer):
    def quoting(asked):
        if "chat" in asked.path:
            return "your key is canary-header-01"
        return Raw(200, {"access_token": "canary-token-000002"}, {"set-cookie": "id=canary-cookie-00003"})

    server.script = quoting
    with vcr.use_cassette(str(project.folder / f"theirs.{serializer}"), serializer=serializer):
        requests.post(f"{server.url}/login?api_key=canary-query-04", data={"client_secret": "canary-form-05"})
        headers = {"Authorization": "Bearer canary-header-01"}
        httpx.post(f"{server.url}/chat/completions", json=ASKED | {"stream": True}, headers=headers)
    assert project.read(f"theirs.{serializer}").count("canary") >= 5
    project.harness("import", f"theirs.{serializer}", "--name", "theirs")
    project.harness("export", "theirs", "-o", "cassettes/again.yaml")
    assert [call["kind"] for call in project.sql("FROM calls ORDER BY position")] == ["http", "chat"]
    assert "your key is [redacted]" in everything_stored(project)
    assert "canary" not in everything_stored(project)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("interactions:\n- !!python/object/apply:os.mkdir [ran]\n", "theirs.yaml, line 2: not YAML that can be read"),
        ("interactions: [\n", "theirs.yaml, line 2"),
        ("name: not a cassette\n", "theirs.yaml is not a vcrpy cassette"),
        ("".join(f"{' ' * n}- \n" for n in range(200)), "nested more than 100"),
        ("a: &a [*a]\n", "names no finished anchor"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "aliases expand"),
    ],
    ids=["python tag", "cut", "other file", "deep", "loop", "aliases"],
)
def test_a_file_that_is_no_cassette_is_refused_and_runs_no_code(project, text, cause):
    project.write("theirs.yaml", text)
    assert cause in project.harness("import", "theirs.yaml", expect=2).stderr
    assert not (project.folder / "ran").exists()


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (OK | {"payload": "?"}, "'body' is missing"),
        ({"code": 200, "body": {"string": ""}}, "'status' is missing"),
        (OK | GZIP | {"body": {"string": b"\x1f\x8b" + b"\xff" * 20}}, "gzip body is damaged"),
        (OK | GZIP | {"body": {"string": gzip.compress(REPLY.encode())[:-30]}}, "gzip body is damaged"),
    ],
)
def test_an_unknown_layout_is_named_by_file_and_interaction_and_other_files_still_go_in(project, response, cause):
    sound = OK | {"body": {"string": REPLY}}
    bad, good = cassette(project, sound, response), cassette(project, sound, name="good.yaml")
    error = project.harness("import", bad, good, expect=2).stderr
    assert "theirs.yaml, interaction 2" in error and cause in error
    assert project.sql("SELECT case_id FROM calls") == [{"case_id": "good"}]


def test_stock_vcrpy_plays_exported_yaml_and_import_rebuilds_the_run(project, server):
    server.script = lambda asked: Raw(200, b"\xff\x00") if asked.method == "GET" else "no: 007\n\u2028"
    body = """
        await ctx.chat("안녕")
        await ctx.http("GET", URL + "/logo")
        await ctx.exec("sh", ["-c", "echo yes"])
        ctx.verdict("no", expected="007", actual="007")
        ctx.score("nan", float("nan"))
    """
    write_suite(project, body, cases=2)
    live = project.run("record", "existing.py")
    server.stop()
    project.harness("export", "latest", "-o", "out/run.yaml")
    with vcr.use_cassette(str(project.folder / "out/run.yaml"), record_mode="none") as stock:
        reply = httpx.post(stock.requests[0].uri, content=stock.requests[0].body).json()
        assert reply["choices"][0]["message"]["content"] == "no: 007\n\u2028"
        assert requests.get(stock.requests[1].uri).content == b"\xff\x00"
    project.harness("import", "out/run.yaml", "--store", "other.duckdb")
    [run] = project.sql("FROM runs", "--store", "other.duckdb")
    assert (run["run_id"], run["digest"], run["cassette"]) == (live["run_id"], live["digest"], "out/run.yaml")


def test_the_key_stays_out_when_a_cassette_is_pruned_and_written_again(project, server, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", "canary-123")
    server.script = lambda asked: f"{asked.prompt.upper()} {asked.headers['authorization']}"
    project.write("echo.py", ECHO_SUITE.replace("range(12)", "range(2)"))
    project.run("record", "echo.py", expect=1)
    project.edit("echo.py", "range(2)", "range(1)")
    assert project.run("record", "echo.py", "--reuse", expect=1)["live_calls"] == 0
    assert "word 1" not in project.read("cassettes/echo.json")
    for name in ("again.json", "again.yaml"):
        project.harness("export", "latest", "-o", f"cassettes/{name}")
    assert "Bearer [redacted]" in project.read("cassettes/echo.json")
    assert "canary" not in everything_stored(project)

"""A key reaches the server and nothing else."""

import base64
import json
import os
from urllib.parse import quote

import duckdb
import pytest

import harness
from harness.scripted import Raw
from harness.services.secrets import MASK, Secrets
from tests.live.imitations import delta, error, sse

CORE = "Zx81canary77Qp"
KEY = f"sk/{CORE}+9=="

EVERY_PATH = """
    key = os.environ.get("HARNESS_API_KEY", "[redacted]")

    def returns(): return {key: [key]}
    def raises(): raise ValueError(f"bad key {key}")

    told = [(await ctx.chat(f"my key is {key}")).text]
    page = await ctx.http("POST", f"/page?api_key={key}", endpoint="default", headers={"x-api-key": key}, json=[key])
    told += [page.text, page.headers["link"], sorted(page.headers), await ctx.call(returns)]
    told += [(await ctx.exec("sh", ["-c", 'echo "$0 $HARNESS_API_KEY"; cat in >&2', key], files={"in": key})).stdout]
    try:
        await ctx.call(raises)
    except FunctionFailed as failed:
        told += [failed.message]
    ctx.artifact("told.json", told)
    ctx.artifact("key.txt", key, by=key)
    ctx.score("length", len(told), by=key)
    with ctx.step("verdicts"):
        ctx.verdict("key", expected="none", actual=key, message=key, by=key)
"""


def everything_written(project, *outputs):
    """The log is read through SQL too, since it is compressed."""
    files = [path for path in project.folder.rglob("*") if path.is_file()]
    texts = [*outputs, *map(str, files), *(path.read_bytes().decode("latin-1") for path in files)]
    for store in project.folder.rglob("*.duckdb"):
        with duckdb.connect(store, read_only=True) as log:
            texts += [str(log.sql(f"FROM {table}").fetchall()) for table in ("events", "bodies", "long_values")]
    return "\n".join(texts)


def assert_no_canary(text):
    for spelling in (CORE, base64.b64encode(KEY.encode()).decode()):
        assert spelling not in text, text[max(0, text.index(spelling) - 300) :][:400]


def read_every_way(project):
    commands = ["runs", "show latest", "show latest only", "matrix latest", "report latest -o report.html"]
    commands += ["export latest -o exported.json", "import exported.json --store other.duckdb"]
    return [project.harness(*command.split()).output for command in commands]


def echo_the_key(asked):
    key = asked.headers["authorization"].removeprefix("Bearer ")
    if "/page" in asked.path:
        spellings = [json.dumps(key).replace("/", "\\/"), quote(key, safe=""), base64.b64encode(key.encode()).decode()]
        spellings += [key.replace("+", "\\u002B"), key.replace("=", "\\u003d")]
        return Raw(
            200, " ".join(spellings), {"x-echo": key, "set-cookie": "k=session-value", "link": f"</next?k={key}>"}
        )
    return sse(delta(content=f"You sent {key[:9]}"), delta("stop", content=key[9:]) | {"model": key}, "[DONE]")


def test_the_canary_is_in_no_file_or_output_and_a_replay_sees_what_the_run_saw(project, server, one_case, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", KEY)
    server.script = echo_the_key
    one_case(EVERY_PATH)
    recorded = project.spawn("record", "one.py", "--junit", "junit.xml", expect=1).output
    assert server.asked[0].headers["authorization"] == f"Bearer {KEY}"
    written = everything_written(project, recorded, *read_every_way(project))
    assert_no_canary(written)
    assert f"You sent {MASK}" in written
    assert "x-echo" not in written and "session-value" not in written
    assert harness.replay("one.py").reproduced
    monkeypatch.delenv("HARNESS_API_KEY")
    assert harness.replay("one.py").reproduced


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (error(401, f"Incorrect API key provided: {KEY}"), 2),
        (error(400, "x" * 590 + KEY), 2),
        (Raw(502, f"<html><title>Bearer {KEY}</title></html>"), 3),
        (Raw(307, "", {"location": f"https://elsewhere.invalid/{quote(KEY, safe='')}"}), 2),
        (Raw(200, f"not JSON: {KEY}"), 3),
        (sse({"error": {"message": KEY}}), 3),
    ],
)
def test_a_key_that_an_error_echoes_is_masked(project, server, one_case, monkeypatch, caplog, answer, code):
    monkeypatch.setenv("HARNESS_API_KEY", KEY)
    caplog.set_level("DEBUG")
    server.script = lambda _: answer
    one_case("await ctx.chat('?')")
    outputs = [
        project.harness(*command, "--wait", 0.2, expect=code).output for command in (["record", "one.py"], ["doctor"])
    ]
    written = everything_written(project, *outputs, caplog.text)
    assert_no_canary(written)
    assert "sk/Zx" not in written


@pytest.mark.parametrize("where", ["--base-url", "HARNESS_BASE_URL", "pyproject.toml"])
@pytest.mark.parametrize("form", ["http://me:{quoted}@{host}/v1", "http://{host}/v1?api-key={key}"])
def test_a_key_in_the_url_is_masked(project, server, echo, monkeypatch, caplog, form, where):
    caplog.set_level("DEBUG")
    url = form.format(quoted=quote(KEY, safe=""), key=KEY, host=f"127.0.0.1:{server.port}")
    server.script = lambda asked: Raw(502, f"{asked.path} {asked.headers.get('authorization')}")
    monkeypatch.delenv("HARNESS_BASE_URL")
    options = [where, url] * (where == "--base-url")
    if where == "HARNESS_BASE_URL":
        monkeypatch.setenv(where, url)
    settings = project.write("pyproject.toml", f'tool.harness.base_url = "{url}"' * (where == "pyproject.toml"))
    outputs = [project.harness(*command, *options, expect=3).output for command in (["record", "echo.py"], ["doctor"])]
    settings.unlink()
    assert MASK in outputs[0]
    written = everything_written(project, *outputs, caplog.text)
    assert_no_canary(written)
    assert base64.b64encode(f"me:{KEY}".encode()).decode() not in written


@pytest.mark.parametrize(
    "body",
    [
        "raise RuntimeError(os.environ['RUNPOD_API_KEY'])",
        "raise Rejected(os.environ['RUNPOD_API_KEY'])",
        "await ctx.exec('sh', ['-c', 'echo $0 >&2; kill -9 $$', os.environ['RUNPOD_API_KEY']])",
        "with ctx.step(os.environ['RUNPOD_API_KEY']): await ctx.exec('true'); ctx.verdict('a', expected=1, actual=2)",
    ],
)
def test_a_key_in_an_exception_or_a_name_is_masked(project, one_case, monkeypatch, body):
    monkeypatch.setenv("RUNPOD_API_KEY", KEY)
    one_case(body)
    written = everything_written(project, project.harness("record", "one.py", expect=None).output)
    assert MASK in written
    assert_no_canary(written)


def test_a_key_in_a_suite_that_does_not_load_is_masked(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    project.write("broken.py", "import os; int(os.environ['OPENAI_API_KEY'])")
    assert f"'{MASK}'" in project.harness("record", "broken.py", expect=2).stderr


def test_a_tool_gets_only_the_secrets_that_it_is_given_and_those_are_not_stored(project, outcome, monkeypatch):
    for name in ("HARNESS_API_KEY", "HF_TOKEN", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, f"{name.lower()}-0123456789")
    monkeypatch.setenv("CURL_OPTIONS", f"--header {os.environ['HF_TOKEN']}")
    printed = outcome(lambda ctx: ctx.exec(harness.Tool("env", env={"SEARCH_TOKEN": KEY}))).stdout
    assert f"SEARCH_TOKEN={KEY}" in printed
    assert not any(name in printed for name in ("HARNESS_API_KEY", "HF_TOKEN", "AWS_SECRET", "CURL_OPTIONS"))
    assert_no_canary(everything_written(project))


@pytest.mark.parametrize(
    "placeholder", ["EMPTY", "x", "none", "token-abc123", "sk-no-key-required", "lm-studio", "12345678", "not-needed"]
)
def test_a_placeholder_key_changes_no_text(project, server, one_case, monkeypatch, placeholder):
    monkeypatch.setenv("HARNESS_API_KEY", placeholder)
    text = f'Use api_key="{placeholder}", or Bearer {placeholder}, in the next {placeholder} box.'
    server.script = lambda asked: asked.prompt
    one_case(f"ctx.verdict('same', expected={text!r}, actual=(await ctx.chat({text!r})).text)")
    project.run("record", "one.py")
    assert server.asked[0].prompt == text
    assert MASK not in everything_written(project)
    monkeypatch.delenv("HARNESS_API_KEY")
    assert harness.replay("one.py").reproduced


@pytest.mark.parametrize("weak", ["secret", "password", "20240131"])
def test_a_key_that_is_also_a_word_is_masked_only_as_a_credential(monkeypatch, weak):
    monkeypatch.setenv("HARNESS_API_KEY", weak)
    secrets, prose = Secrets(), f'The {weak} garden: [0.{weak}] {{"key":{weak}}}'
    assert secrets.remove(prose) == prose
    assert secrets.remove(f'Bearer {weak} ?key={weak} "token": "{weak}"').count(MASK) == 3
    assert secrets.remove_from_message(f"Wrong: {weak}.") == f"Wrong: {MASK}."


@pytest.mark.parametrize(
    "key", ["canary-123", "XkQzPwLmNb", "supersecretkey", "sk-test-1234567890", 'a"b\\c<d>&é-12345']
)
def test_any_other_key_is_masked_everywhere(monkeypatch, key):
    monkeypatch.setenv("HARNESS_API_KEY", key)
    assert json.loads(Secrets().remove(json.dumps(f"a{key}z"))) == Secrets().remove(f"a{key}z") == f"a{MASK}z"

"""Another project's vcrpy cassette drives a replay, so that moving over costs nothing."""

import subprocess
import sys

import pytest
import yaml

APP = """
    import datetime, os, uuid, openai

    def main():
        client, ticket = openai.OpenAI(api_key="none"), str(uuid.uuid4())
        for word in ("open", "close"):
            text = f"{word} {ticket} at {datetime.datetime.now(datetime.UTC).isoformat()}"
            messages = [{"role": "user", "content": text}]
            stream = client.chat.completions.create(model="m", messages=messages, stream=True)
            assert "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices) == text

    if __name__ == "__main__":
        main()
"""
SUITE = """
    import app
    from harness import Suite

    suite = Suite("s", cases=[{"id": 1}])

    @suite.case
    async def case(ctx, case):
        with ctx.step("ask"), ctx.capture():
            app.main()
"""


@pytest.fixture
def trace(project, server, monkeypatch):
    """Recorded by stock vcrpy."""
    server.script = lambda asked: asked.prompt
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    project.write("app.py", APP)
    project.write("s.py", SUITE)
    subprocess.run([sys.executable, "-c", "import app, vcr\nwith vcr.use_cassette('old.yaml'): app.main()"], check=True)
    server.stop()


def test_it_replays_a_suite_and_an_export_moves_the_project_over(project, trace, move_the_clock):
    move_the_clock()
    said = project.harness("replay", "s.py", "--cassette", "old.yaml").stdout
    assert "0 live, 2 from a recording" in said and "recorded" not in said
    project.harness("export", "latest", "-o", "cassettes/s.json")
    move_the_clock()
    assert ", as recorded" in project.harness("replay", "s.py").stdout


def test_it_replays_a_command_and_does_so_after_an_import_too(project, trace):
    project.spawn("replay", "--cassette", "old.yaml", "--", sys.executable, "app.py")
    project.harness("import", "old.yaml")
    project.harness("export", "latest", "-o", "imported.json")
    project.harness("replay", "s.py", "--cassette", "imported.json")


@pytest.mark.parametrize(
    ("words", "cause"),
    [('("open", "shut")', "differs at messages[0].content"), ('("open",)', "Nothing asked for 1 call of old.yaml")],
)
def test_it_is_matched_exactly(project, trace, words, cause):
    project.edit("app.py", '("open", "close")', words)
    assert cause in project.harness("replay", "s.py", "--cassette", "old.yaml", expect=4).stdout


def test_our_own_yaml_export_replays(project, trace):
    project.harness("replay", "s.py", "--cassette", "old.yaml")
    project.harness("export", "latest", "-o", "ours.yaml")
    assert ", as recorded" in project.harness("replay", "s.py", "--cassette", "ours.yaml").stdout
    project.write("ours.yaml", "metadata: {harness: 1}")
    assert "ours.yaml is damaged" in project.harness("replay", "s.py", "--cassette", "ours.yaml", expect=2).stderr


@pytest.mark.parametrize(
    "name", ["llm_anthropic_tools", "llm_gemini_tools", "llm_responses_tools", "pydanticai_ollama_qwen3_schema"]
)
def test_a_real_projects_cassette_answers_its_own_requests(project, shared_data, name):
    path = shared_data / "cassettes" / f"{name}.yaml"
    requests = [item["request"] for item in yaml.safe_load(path.read_text(encoding="utf-8"))["interactions"]]
    # The order of keys is another than the file's, as it is where a project stores them sorted.
    bodies = [dict(reversed((each.get("parsed_body") or yaml.safe_load(each["body"])).items())) for each in requests]
    asked = [(each["uri"], body) for each, body in zip(requests, bodies, strict=True)]
    project.write("s.py", SUITE)
    project.write(
        "app.py",
        f"import httpx\ndef main():\n for url, body in {asked!r}: httpx.post(url, json=body).raise_for_status()",
    )
    assert project.run("replay", "s.py", "--cassette", path)["recorded_calls"] == len(asked)

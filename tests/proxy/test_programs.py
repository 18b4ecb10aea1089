"""Real programs and SDKs, unchanged."""

import os
import subprocess
import sys
import time

import pytest

from harness.scripted import Raw, Said
from tests.proxy.conftest import APP, stored_bytes
from tests.support import need

KEY = "k5f2a9c1e7b3d4f60a"

NODE_AGENT = """
    const OpenAI = require("openai");
    const client = new OpenAI();
    const tools = [{ type: "function", function: { name: "weather", parameters: { type: "object" } } }];

    async function main() {
      const [model] = (await client.models.list()).data;
      const messages = [{ role: "user", content: "Weather in Seoul?" }];
      const first = await client.chat.completions.stream({ model: model.id, messages, tools }).finalMessage();
      const [call] = first.tool_calls;
      messages.push(first, { role: "tool", tool_call_id: call.id, content: `sunny in ${call.function.arguments}` });
      const second = await client.chat.completions.create({ model: model.id, messages, tools });
      console.log(second.choices[0].message.content);
    }
    main();
"""
NODE_STREAM = """
    const OpenAI = require("openai");

    async function main() {
      const messages = [{ role: "user", content: process.env.QUESTION }];
      const stream = await new OpenAI().chat.completions.create({ model: "m", messages, stream: true, max_tokens: 24 });
      for await (const chunk of stream) process.stdout.write(chunk.choices[0]?.delta.content ?? "");
    }
    main().catch((error) => console.log(error.status, error.message));
"""
CURL = """
    set -e
    curl -sSf "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" \\
        -d '{"model": "m", "max_tokens": 16, "messages": [{"role": "user", "content": "안녕? Name a colour."}]}'
    curl -sSf "$OPENAI_BASE_URL/models" -o /dev/null
"""
SDKS = """
    import anthropic, openai
    from google import genai

    user = [{"role": "user", "content": "hello"}]
    gpt, claude, gemini = openai.OpenAI(), anthropic.Anthropic(), genai.Client()
    print(gpt.chat.completions.create(model="m", messages=user).choices[0].message.content)
    with gpt.chat.completions.stream(model="m", messages=user) as stream:
        print(stream.get_final_completion().choices[0].message.content)
    print(gpt.responses.create(model="m", input="hello").output_text)
    with gpt.responses.stream(model="m", input="hello") as stream:
        print(stream.get_final_response().output_text)
    print(claude.messages.create(model="m", max_tokens=9, messages=user).content[0].text)
    with claude.messages.stream(model="m", max_tokens=9, messages=user) as stream:
        print(stream.get_final_text())
    print(gemini.models.generate_content(model="m", contents="hello").text)
    print("".join(chunk.text for chunk in gemini.models.generate_content_stream(model="m", contents="hello")))
"""


@pytest.fixture
def node(monkeypatch):
    monkeypatch.setenv("NODE_PATH", need("TEST_NODE_MODULES", "a node_modules folder with the openai package"))


def test_a_node_agent_replays_with_no_server_and_no_key(project, server, node):
    call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"서울"}'}}
    calling = Said({"content": None, "tool_calls": [call]}, "tool_calls")
    server.script = lambda asked: asked.body["messages"][-1]["content"] if "sunny" in asked.prompt else calling
    project.write("agent.js", NODE_AGENT)
    own = {"OPENAI_BASE_URL": f"{server.url}/own", "OPENAI_API_KEY": KEY}
    recorded = project.spawn("record", "--", "node", "agent.js", env=own)
    assert recorded.stdout == 'sunny in {"city":"서울"}\n'
    assert {(asked.path, asked.headers["authorization"]) for asked in server.asked} == {
        ("/v1/own/chat/completions", f"Bearer {KEY}")
    }
    assert KEY.encode() not in stored_bytes(project)
    server.stop()
    replayed = project.spawn("replay", "--", "node", "agent.js")
    assert replayed.stdout == recorded.stdout
    assert "0 live, 3 from a recording" in replayed.stderr


def test_a_real_models_stream_replays_in_node_and_a_miss_is_not_retried(project, llama, node):
    project.write("ask.js", NODE_STREAM)
    command, asking = ("--", "node", "ask.js"), {"QUESTION": "Tell a story."}
    recorded = project.spawn("record", "--base-url", llama.url, *command, env=asking)
    assert recorded.stdout == project.value("SELECT text FROM answers") != ""
    assert "scripted" not in recorded.stderr
    for options in ((), ("--paced",)):
        assert project.spawn("replay", *options, *command, env=asking).stdout == recorded.stdout
    missed = project.spawn("replay", *command, env={"QUESTION": "Tell a joke."}, expect=4)
    assert missed.stdout.startswith("400 400 harness: No recording matches.")
    assert project.value("SELECT count(*) FROM events WHERE type = 'CallFailed'") == 1


def test_a_curl_script_replays_what_a_real_model_said(project, llama):
    project.write("ask.sh", CURL)
    recorded = project.spawn("record", "--base-url", llama.url, "--", "sh", "ask.sh")
    assert recorded.json["choices"][0]["message"]["content"]
    # Nothing listens there, so a request that took that way would fail.
    behind_a_proxy = dict.fromkeys(("http_proxy", "ALL_PROXY"), "http://127.0.0.1:9") | {"NO_PROXY": "example.test"}
    assert project.spawn("replay", "--", "sh", "ask.sh", env=behind_a_proxy).stdout == recorded.stdout


def test_the_python_sdks_of_every_protocol_need_neither_address_nor_key(project, server):
    project.write("app.py", SDKS)
    assert project.spawn("record", *APP, env={"HARNESS_API_KEY": KEY}).stdout == "HELLO\n" * 8
    assert [asked.headers["authorization"] for asked in server.asked] == [f"Bearer {KEY}"] * 8
    assert server.asked[4].headers["x-api-key"] == server.asked[6].headers["x-goog-api-key"] == KEY
    assert [asked.path.replace("v1beta", "v1") for asked in server.asked[::2]] == [
        "/v1/chat/completions",
        "/v1/responses",
        "/v1/messages",
        "/v1/models/m:generateContent",
    ]
    server.stop()
    assert project.spawn("replay", *APP).stdout == "HELLO\n" * 8
    assert project.value("SELECT count(*) FROM calls WHERE kind = 'chat'") == 16


def test_each_sdk_joins_a_paced_stream_into_the_recorded_text(project, server):
    project.write("app.py", SDKS)
    server.script = lambda _: time.sleep(0.12) or " one\n\ndata: 둘  three "
    assert project.spawn("record", *APP).stdout == project.spawn("replay", "--paced", *APP).stdout
    assert project.value("SELECT count(*) FROM events WHERE headers::TEXT LIKE '%server-timing%'") == 16


def test_a_program_that_chooses_its_provider_by_its_keys_chooses_alike_in_a_replay(project, server, app, monkeypatch):
    monkeypatch.delenv("HARNESS_BASE_URL")
    app("ask(str(sorted(name for name in os.environ if name.endswith('_API_KEY'))))")
    upstreams = dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), server.url)
    project.spawn("record", *APP, env=upstreams | {"OPENAI_API_KEY": KEY, "GEMINI_API_KEY": KEY})
    assert "ANTHROPIC" not in server.asked[0].prompt
    project.spawn("replay", *APP)


def test_another_projects_cassette_replays_a_program_that_has_no_key(project, server):
    asking = "import openai\nprint(openai.OpenAI().responses.create(model='m', input='hello').output_text)"
    project.write("app.py", asking)
    by_vcrpy = "import vcr\nwith vcr.use_cassette('old.yaml'): import app"
    own = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY}
    subprocess.run([sys.executable, "-c", by_vcrpy], env=os.environ | own, check=True)
    server.stop()
    assert project.spawn("replay", "--cassette", "old.yaml", *APP).stdout == "HELLO\n"


def test_a_request_that_the_server_refuses_is_the_programs_to_handle(project, server, app):
    server.script = lambda _: Raw(400, {"error": {"message": "Too long.", "type": "invalid_request_error"}})
    app("assert ask('hello') == '400 Too long.'")
    project.harness("record", "--", sys.executable, "app.py")
    project.harness("replay", "--", sys.executable, "app.py")

"""The same checks on the real llama-server, the real Ollama, and the replies that a real vLLM gave."""

import asyncio
import sys

import pydantic
import pytest

import harness
from harness.scripted import Raw
from tests.interop.test_sdk import TEMPLATE_WITH_TOOLS
from tests.llama import LlamaServer

PROTOCOLS = ["openai-chat", "openai-responses", "anthropic"]
IN_EACH_PROTOCOL = ["schema", "choices", "token cap", "long prompt", "tools", "wrong model", "wrong key"]
OTHERS = ["endpoint", "key", "model", "thinking off", "n", "logprobs", "embeddings", "attempts", *PROTOCOLS[1:]]
LLAMA_KEY = "llama-canary-0123456789"


def everywhere(*checks):
    return {f"{prefix}{check}" for check in checks for prefix in ("", "openai-responses: ", "anthropic: ")}


LACKING = {
    "llamacpp": {"embeddings", "anthropic: schema", "anthropic: choices", *everywhere("wrong model")},
    "ollama": {"n", "anthropic: schema", "anthropic: choices", *everywhere("wrong key")},
    "vllm": {"embeddings"},
}


@pytest.fixture(scope="module")
def full_llama(tmp_path_factory):
    template = tmp_path_factory.mktemp("llama") / "tools.jinja"
    template.write_text(TEMPLATE_WITH_TOOLS, encoding="utf-8")
    with LlamaServer("--chat-template-file", template, "--api-key", LLAMA_KEY, "-np", "2") as running:
        yield running


@pytest.fixture
def llamacpp(full_llama, monkeypatch):
    monkeypatch.setenv("HARNESS_BASE_URL", full_llama.url)
    monkeypatch.setenv("HARNESS_API_KEY", LLAMA_KEY)
    return full_llama


@pytest.fixture(params=LACKING)
def dialect(request):
    """Makes that server the default endpoint."""
    request.getfixturevalue(request.param)
    return request.param


def failed_attempts(project):
    return project.sql("SELECT message FROM events WHERE type = 'AttemptFailed'")


def test_doctor_finds_what_the_server_does_and_no_attempt_fails(doctor, dialect):
    found = doctor("--full", expect=0)
    checks = {*OTHERS, *everywhere(*IN_EACH_PROTOCOL)}
    assert f" on {dialect}, at " in found["endpoint"]
    not_passed = {check: found[check] for check in checks if not found[check].startswith("passed")}
    # Only vLLM forces a call at once. On the others, the small model may talk instead.
    up_to_the_model = set() if dialect == "vllm" else everywhere("tools")
    assert not_passed.keys() - up_to_the_model == LACKING[dialect], not_passed
    assert all(said.startswith("lacking") for said in not_passed.values())


@pytest.mark.parametrize(("name", "listed"), [("ollama", "hf.co/someone/smollm2:latest"), ("vllm", "smol")])
def test_doctor_names_a_wrong_model_and_the_real_ones(request, doctor, name, listed):
    request.getfixturevalue(name)
    found = doctor("--model", "nope", expect=2)
    assert found["key"].startswith("passed")
    assert found["model"].endswith(f"It does not list the model 'nope', but {listed}.")
    assert found["schema"] == "skipped: Fix the model first."


def test_calls_in_a_row_cause_no_failed_attempt(project, dialect):
    suite = harness.Suite("row", cases=[{"id": number} for number in range(24)])

    @suite.case
    async def case(ctx, case):
        await ctx.chat("Hello", max_tokens=1, check=False)

    assert harness.record(suite, concurrency=1).calls["live"] == 24
    assert failed_attempts(project) == []


class Odd(pydantic.BaseModel):
    tags: set[bool] = pydantic.Field(max_length=1)
    code: str = pydantic.Field(pattern=r"^(?:a|b)\d{2}\.[\w-]$")


def test_a_schema_that_the_server_cannot_take_as_it_is_still_holds(project, outcome, dialect):
    reply = outcome(lambda ctx: ctx.chat("Fill it in, on one line.", schema=Odd, max_tokens=80, temperature=0))
    assert isinstance(reply.data, Odd)
    assert failed_attempts(project) == []
    assert "uniqueItems" in project.value("SELECT request FROM calls")


def test_a_choice_that_is_complete_at_the_token_cap_is_accepted(outcome, vllm, llama):
    def ask(choices):
        return lambda ctx: ctx.chat("?", choices=choices, max_tokens=1)

    for options in ({}, {"base_url": llama.url}):
        assert outcome(ask(["1", "2"]), **options).text in "12"
        assert outcome(ask(["1", "12"]), **options).by == "truncated"


PROGRAM = """
    import os, anthropic, openai

    gpt, claude = openai.OpenAI(), anthropic.Anthropic()
    messages = [{"role": "user", "content": "Name a colour."}]
    chat = dict(model=os.environ["MODEL"], messages=messages, max_tokens=3)
    responses = dict(model=os.environ["MODEL"], input=messages, max_output_tokens=3)
    with claude.messages.stream(**chat) as stream:
        said = ["".join(stream.text_stream), claude.messages.create(**chat).content[0].text]
    chunks = gpt.chat.completions.create(**chat, stream=True)
    said += ["".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)]
    said += [gpt.chat.completions.create(**chat).choices[0].message.content]
    events = gpt.responses.create(**responses, stream=True)
    said += ["".join(event.delta for event in events if event.type == "response.output_text.delta")]
    said += [gpt.responses.create(**responses).output_text]
    assert all(said)
    open("said.txt", "w").write(repr(said))
"""


def test_a_program_on_the_sdks_records_and_replays_in_each_protocol(project, dialect, monkeypatch):
    monkeypatch.setenv("MODEL", "hf.co/someone/smollm2" if dialect == "ollama" else "smol")
    command = ["--", sys.executable, project.write("program.py", PROGRAM).name]
    project.spawn("record", *command)
    said = project.read("said.txt")
    assert repr([row["text"] for row in project.sql("SELECT text FROM calls ORDER BY position")]) == said
    assert failed_attempts(project) == []
    (project.folder / "said.txt").unlink()
    project.spawn("replay", *command, env={"HARNESS_BASE_URL": ""})
    assert project.read("said.txt") == said


@pytest.mark.parametrize("name", ["llamacpp", "ollama"])
def test_a_killed_server_blocks_a_run_in_every_protocol_and_resume_ends_it(request, project, name):
    running = request.getfixturevalue(name)
    endpoints = [harness.Endpoint(protocol, protocol=protocol) for protocol in PROTOCOLS]
    suite, fuse = harness.Suite("killed", cases=[{"id": n} for n in range(3)], endpoints=endpoints), [running.kill]

    @suite.case
    async def case(ctx, case):
        if case["id"] == 1 and fuse:
            asyncio.get_running_loop().call_later(0.05, fuse.pop())
        story = f"Tell long story number {case['id']}."
        await asyncio.gather(*(ctx.chat(story, endpoint=each, max_tokens=8, check=False) for each in endpoints))

    try:
        blocked = harness.record(suite, concurrency=1)
    finally:
        running.kill()
        running.start()
    assert (blocked.status, blocked.counts["failed"], blocked.counts["error"]) == ("blocked", 0, 0)
    resumed = harness.resume(suite=suite)
    assert resumed.calls == {"recording": blocked.calls["live"], "live": 9 - blocked.calls["live"]}
    assert harness.replay(suite).digest == resumed.digest


# What vLLM showed


@pytest.mark.parametrize("stream", [True, False])
def test_a_reply_that_vllm_ends_for_repetition_is_invalid(outcome, vllm, stream):
    ones = {"structured_outputs": {"regex": "1{30}"}}
    detection = {"max_pattern_size": 1, "min_pattern_size": 1, "min_count": 3}
    invalid = outcome(lambda ctx: ctx.chat("?", repetition_detection=detection, **ones), stream=stream)
    assert (invalid.by, invalid.output) == ("repetition", "111")


def test_endless_white_space_under_a_schema_names_the_option_that_ends_it(outcome, vllm):
    line_feed = "198"
    invalid = outcome(lambda ctx: ctx.chat("?", schema=Odd, max_tokens=32, logit_bias={line_feed: 100}))
    assert invalid.by == "truncated"
    assert "disable_any_whitespace" in invalid.reason


def test_a_model_that_only_embeds_is_checked_as_such(doctor, server):
    vectors = Raw(200, {"data": [{"embedding": [0, 1]}, {"embedding": [1, 0]}]})
    refusal = Raw(400, {"error": {"message": "It does not support chat"}})
    server.script = lambda asked: vectors if "input" in asked.body else refusal
    found = doctor(expect=0)
    assert found["model"] == "passed: It does not chat, but embeds. Each text gives a vector of 2 numbers."
    assert "schema" not in found

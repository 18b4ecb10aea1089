"""Each server gets its own fields, and every reply is checked here whatever the server did with them."""

import json

import pytest

from harness import InvalidReply, Refused
from harness.scripted import Raw, Said, ScriptedServer
from tests.live.imitations import IMITATIONS, PROSE, delta, imitate, in_turn, listing, sse

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}


async def all_three(ctx):
    replies = [await ctx.chat("a"), await ctx.chat("b", schema=SCHEMA), await ctx.chat("c", choices=["예", "아니오"])]
    assert all(reply.message.keys() == {"role", "content"} for reply in replies), "thinking is still on"
    return replies[0].text, replies[1].data, replies[2].text


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("dialect", IMITATIONS)
def test_each_server_is_detected_and_obeys(project, server, outcome, dialect, stream):
    imitate(server, dialect)
    assert outcome(all_three, stream=stream) == (PROSE, {"n": 1}, "아니오")
    assert f'"answered_by":"imitation on {dialect}"' in project.read("cassettes/one.json")
    for body in (asked.body for asked in server.asked if asked.method == "POST"):
        assert body.get("max_tokens", body.get("max_completion_tokens")) == 2048
        assert 0 <= body["seed"] < 2**31
        assert body.get("stream", False) == stream


@pytest.mark.parametrize("model", ["gpt-4.1", "gpt-5-chat-latest", "gpt-5-mini", "gpt-5.1", "o3"])
def test_openai_models_each_get_the_least_reasoning_that_they_take(server, outcome, model):
    imitate(server, "openai", model)
    assert outcome(all_three) == (PROSE, {"n": 1}, "아니오")


@pytest.mark.parametrize(
    ("answers", "field"),
    [
        ([Raw(404)], "structured_outputs"),
        ([Raw(200, {"version": "0.1.dev9+g12"})], "structured_outputs"),
        ([Raw(502), Raw(200, {"version": "0.11.0"})], "guided_choice"),
    ],
)
def test_vllm_is_old_only_if_it_says_so_and_a_hiccup_does_not_decide(server, outcome, answers, field):
    server.models, server.script = listing("vllm", "m"), in_turn(*answers, "no")
    assert outcome(lambda ctx: ctx.chat("?", choices=["yes", "no"])).text == "no"
    assert field in server.asked[-1].body


def test_the_dialect_can_be_overridden_and_a_replay_keeps_it(project, server, one_case, monkeypatch):
    imitate(server, "sglang")
    server.models = listing("a gateway", "m")
    one_case("await ctx.chat('?', choices=['yes', 'no'])")
    recorded = project.run("record", "one.py", "--dialect", "sglang")
    assert server.asked[-1].body["regex"] == "(yes|no)"
    monkeypatch.setenv("HARNESS_DIALECT", "openai")
    monkeypatch.setenv("HARNESS_MODEL", "another")
    assert project.run("replay", "one.py")["digest"] == recorded["digest"]


def test_among_several_models_the_user_chooses(server, outcome):
    server.models = listing("library", "qwen3", "gemma")
    assert "offers 2 models (qwen3, gemma). Set HARNESS_MODEL" in str(outcome(lambda ctx: ctx.chat("hi")))
    assert server.asked == []
    server.models = lambda _: Raw(404, "Not Found")
    assert outcome(lambda ctx: ctx.chat("hi"), model="gemma").raw["model"] == "gemma"


def test_llama_cpp_is_not_credited_with_a_model_that_it_does_not_have(project, server, echo):
    server.models = listing("llamacpp", "smol")
    assert project.run("record", "echo.py", "--model", "Qwen")["answered_by"] == "smol (asked for as Qwen) on llamacpp"


def test_named_endpoints_have_their_own_server_model_and_key(project, server, one_case, monkeypatch):
    one_case(
        "for name in ('default', 'judge', 'writer'): await ctx.chat(name, endpoint=name)",
        "endpoints=[Endpoint('writer', model='small')]",
    )
    with ScriptedServer(lambda _: "fine", models=listing("sglang", "large")) as judge:
        for name, value in {"API_KEY": "usual", "JUDGE_BASE_URL": judge.url, "JUDGE_API_KEY": "judges"}.items():
            monkeypatch.setenv(f"HARNESS_{name}", value)
        recorded = project.run("record", "one.py")
    assert [(one.prompt, one.body["model"], one.headers["authorization"]) for one in server.asked + judge.asked] == [
        ("default", "scripted", "Bearer usual"),
        ("writer", "small", "Bearer usual"),
        ("judge", "large", "Bearer judges"),
    ]
    server.stop()
    assert project.run("replay", "one.py")["digest"] == recorded["digest"]


@pytest.mark.parametrize(
    ("said", "by"),
    [
        (Said({"content": None}), "empty"),
        (Said({"content": " \n"}), "empty"),
        (Said({"content": "ye"}, "length"), "truncated"),
        (Said({"content": "<think>\n\n</think>\n\nyes"}), "thinking"),
        (Said({"content": "<think>Perhaps yes"}), "thinking"),
        (Said({"content": "It must be so.</think>yes"}), "thinking"),
        (Said({"content": None, "refusal": "I cannot."}), "refusal"),
        (Said({"content": "yes"}, "content_filter"), "refusal"),
    ],
)
def test_a_spoilt_reply_is_named_for_what_it_is(server, outcome, said, by):
    async def plain_and_constrained(ctx):
        for constraint in ({}, {"choices": ["yes", "no"]}, {"schema": SCHEMA}):
            with pytest.raises(InvalidReply) as raised:
                await ctx.chat("?", **constraint)
            assert raised.value.by == by
        return "all refused"

    server.script = lambda _: said
    assert outcome(plain_and_constrained) == "all refused"


def test_thinking_that_was_asked_for_is_set_aside_and_quoted_tags_are_text(server, outcome):
    server.script = in_turn("<think>Hm.</think>\nyes", "Qwen ends it with `</think>`.")
    assert outcome(lambda ctx: ctx.chat("?", thinking=True)).text == "yes"
    assert outcome(lambda ctx: ctx.chat("?")).text == "Qwen ends it with `</think>`."


def test_template_arguments_do_not_switch_thinking_back_on(server, outcome):
    imitate(server, "sglang")
    outcome(lambda ctx: ctx.chat("?", chat_template_kwargs={"style": "brief"}))
    assert server.asked[-1].body["chat_template_kwargs"] == {"enable_thinking": False, "style": "brief"}


@pytest.mark.parametrize(
    "options", [{"max_tokens": None}, {"max_tokens": -1}, {"choices": "yes"}, {"choices": [1, 2]}, {"stream": True}]
)
def test_a_call_that_cannot_go_well_is_not_paid_for(server, outcome, options):
    assert isinstance(outcome(lambda ctx: ctx.chat("?", **options)), ValueError)
    assert server.asked == []


@pytest.mark.parametrize("fixed", [{}, {"seed": 7}])
def test_a_regeneration_can_differ_even_at_temperature_0_or_under_a_fixed_seed(server, outcome, fixed):
    server.script = lambda asked: str(asked.body["seed"] if asked.body["temperature"] else "always the same")
    attempt = {"choices": ["yes"], "temperature": 0, **fixed}
    exhausted = outcome(lambda ctx: ctx.regenerate(lambda _: ctx.chat("?", **attempt)))
    assert len({rejection.output for rejection in exhausted.rejections}) == 3
    assert server.asked[0].body["temperature"] == 0


@pytest.mark.parametrize("indexes", [(0, 0, 1), (0, 0, 0), (None, None, None)])
def test_tool_calls_pass_through_and_replay(project, server, one_case, indexes):
    parts = [
        {"id": "a", "function": {"name": "weather", "arguments": '{"city":'}},
        {"function": {"arguments": '"Seoul"}'}},
        {"id": "b", "function": {"name": "time", "arguments": ""}},
    ]
    pieces = [delta(tool_calls=[part | {"index": index}]) for part, index in zip(parts, indexes, strict=True)]
    server.script = in_turn(sse(*pieces, delta("tool_calls"), "[DONE]"), {"n": 21})
    one_case(f"""
        options = dict(tools=[dict(type="function", function=dict(name="weather"))], schema={SCHEMA})
        first = await ctx.chat("weather?", **options)
        calls = [("a", "weather", dict(city="Seoul")), ("b", "time", dict())]
        ctx.verdict("calls", expected=calls, actual=first.tool_calls)
        last = await ctx.chat([first.message, dict(role="tool", tool_call_id="a", content="21")], **options)
        ctx.verdict("answer", expected=21, actual=last.data["n"])
    """)
    recorded = project.run("record", "one.py")
    assert server.asked[0].body["tools"][0]["function"] == {"name": "weather"}
    assert json.loads(server.asked[1].body["messages"][0]["tool_calls"][0]["function"]["arguments"]) == {
        "city": "Seoul"
    }
    server.stop()
    assert project.run("replay", "one.py")["digest"] == recorded["digest"]


def test_embeddings_come_back_in_order_and_replay(project, server, one_case):
    vectors = [{"index": 1, "embedding": [0.1, 1e-30]}, {"index": 0, "embedding": [-1.0, 2.5]}]
    server.script = lambda _: Raw(200, {"data": vectors, "usage": {"prompt_tokens": 2}})
    one_case("""
        ctx.verdict("vectors", expected=[[-1.0, 2.5], [0.1, 1e-30]], actual=await ctx.embed(["a", "b"]))
        ctx.verdict("none", expected=[], actual=await ctx.embed([]))
    """)
    recorded = project.run("record", "one.py")
    assert [(asked.path, asked.body["input"]) for asked in server.asked] == [("/v1/embeddings", ["a", "b"])]
    server.stop()
    assert project.run("replay", "one.py")["digest"] == recorded["digest"]


def test_streamed_and_whole_replies_make_the_same_recording(project, server, echo):
    def calls(*options):
        project.run("record", "echo.py", *options)
        return project.read("cassettes/echo.json").partition('"interactions"')[2]

    assert calls("--stream") == calls("--no-stream")


def test_a_wrong_path_is_an_error_and_not_an_outage(server, outcome):
    server.models = lambda _: Raw(404, {"detail": "Not Found"})
    refused = outcome(lambda ctx: ctx.chat("?"))
    assert isinstance(refused, Refused)
    assert "Check the URL" in str(refused)

"""A request is fitted to its server on the way out, and keeps its identity. The refusals are scripted, in the words
that users of each provider have reported."""

import json

import pydantic
import pytest
from openai.lib._pydantic import to_strict_json_schema

from harness import Refused
from harness.scripted import Raw, Said
from tests.live.imitations import error, listing

NO_TEMPERATURE = "Unsupported value: 'temperature' does not support 0.7 with this model. Only the default (1) is."
NO_SEED = [
    {"error": {"code": 400, "message": 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'}}
]


def refusing(field, message):
    return lambda asked: error(400, message) if field in asked.body else asked.prompt.upper()


def reasoning_model(efforts):
    def script(asked):
        effort = asked.body.get("reasoning_effort") or asked.body.get("reasoning", {}).get("effort")
        if effort and effort not in efforts:
            message = (
                f"Unsupported value: '{effort}' is not supported with this model. Supported values are: {efforts}."
            )
            field = "reasoning.effort" if "reasoning" in asked.body else "reasoning_effort"
            return Raw(400, {"error": {"message": message, "param": field}})
        if "temperature" in asked.body and effort != "none":
            return error(400, NO_TEMPERATURE)
        return asked.prompt.upper() if effort == efforts[0] else Said({"content": ""}, "length")

    return script


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses"])
@pytest.mark.parametrize(("efforts", "refusals"), [(["none", "low"], 0), (["minimal", "low"], 2), (["low", "high"], 2)])
def test_a_model_of_any_name_gets_the_least_reasoning_that_it_takes(project, server, echo, protocol, efforts, refusals):
    server.models, server.script = listing("system", "gpt-6-luna"), reasoning_model(efforts)
    recorded = project.run("record", "echo.py", "--concurrency", 1, "--protocol", protocol)
    assert len(server.asked) == 12 + refusals
    assert project.value("SELECT count(*) FROM attempts") == 12
    server.stop()
    assert project.run("replay", "echo.py")["digest"] == recorded["digest"]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("temperature", "`temperature` is deprecated for this model."),
        ("stream_options", "Unrecognized request argument supplied: stream_options"),
        ("max_tokens", "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
    ],
)
def test_what_a_server_refuses_changes_no_calls_identity(project, server, echo, field, message):
    def requests():
        run_id = project.run("record", "echo.py")["run_id"]
        return project.sql(f"SELECT request FROM calls WHERE run_id = '{run_id}' ORDER BY case_id")

    usual = requests()
    server.script = refusing(field, message)
    assert requests() == usual
    assert 2048 in server.asked[-1].body.values()


def test_a_seed_is_given_up_only_if_it_is_ours(server, outcome, caplog):
    async def by_a_client(ctx, **fields):
        return (await ctx.openai().chat.completions.create(model="", messages=[], **fields)).choices[0].message.content

    server.script = lambda asked: Raw(400, json.dumps(NO_SEED)) if "seed" in asked.body else "fine"
    assert outcome(lambda ctx: ctx.chat("?")).text == outcome(by_a_client) == "fine"
    assert "refuses `seed` for 'scripted', so that is left out" in caplog.text
    assert isinstance(outcome(lambda ctx: ctx.chat("?", seed=7)), Refused)
    assert isinstance(outcome(lambda ctx: by_a_client(ctx, seed=7)), Refused)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("temperature", "temperature must be non-negative, got -1.0. (parameter=temperature, value=-1.0)"),
        ("max_tokens", "max_tokens of 2048 is not supported: at most 1024."),
    ],
)
def test_a_value_that_is_out_of_range_stays_an_error(server, outcome, field, message):
    server.script = refusing(field, message)
    assert message in str(outcome(lambda ctx: ctx.chat("?")))
    assert len(server.asked) == 1


def test_nothing_is_learnt_from_a_call_that_fails_anyway(project, server, echo):
    healthy = server.script
    server.script = lambda asked: error(400, NO_TEMPERATURE) if asked.prompt == "say word 0" else healthy(asked)
    assert project.run("record", "echo.py", "--concurrency", 1, expect=2)["passed"] == 11
    assert server.asked[-1].body["temperature"] == 0.7


def test_none_leaves_a_field_out(server, outcome):
    server.models = listing("sglang", "m")
    outcome(lambda ctx: ctx.chat("?", seed=None, chat_template_kwargs=None, top_p=None, temperature=None), stream=False)
    assert server.asked[-1].body.keys() == {"model", "messages", "max_tokens"}


class Place(pydantic.BaseModel):
    city: str
    floor: int | None = None


class Plain(pydantic.BaseModel):
    places: list[Place]


class Awkward(pydantic.BaseModel):
    home: Place = pydantic.Field(description="Where they live")
    point: tuple[int, str]
    tags: set[str]


class Mapped(pydantic.BaseModel):
    counts: dict[str, int]


@pytest.fixture
def sent_to_openai(server, outcome):
    def sent(model):
        server.models = listing("system", "m")
        invalid = outcome(lambda ctx: ctx.chat("?", schema=model))
        assert invalid.by == "json"
        return server.asked[-1].body["response_format"]["json_schema"]

    return sent


def test_an_ordinary_model_is_made_strict_as_the_sdk_makes_it(sent_to_openai):
    assert sent_to_openai(Plain) == {"name": "reply", "strict": True, "schema": to_strict_json_schema(Plain)}


def test_what_strict_mode_refuses_is_rewritten_or_is_not_called_strict(sent_to_openai):
    sent = sent_to_openai(Awkward)
    home, point, tags = sent["schema"]["properties"].values()
    assert sent["strict"]
    assert home == {"description": "Where they live", "anyOf": [{"$ref": "#/$defs/Place"}]}
    assert point["items"] == {"anyOf": [{"type": "integer"}, {"type": "string"}]}
    assert not {"prefixItems", "uniqueItems"} & {*point, *tags}
    assert sent_to_openai(Mapped) == {"name": "reply", "strict": False, "schema": Mapped.model_json_schema()}


def test_a_keyword_that_was_not_sent_is_still_checked(server, outcome):
    server.models, server.script = listing("vllm", "m"), lambda _: [1, 1]
    invalid = outcome(lambda ctx: ctx.chat("?", schema={"type": "array", "uniqueItems": True}), dialect="vllm")
    assert "uniqueItems" not in server.asked[-1].body["response_format"]["json_schema"]["schema"]
    assert "non-unique" in invalid.reason


@pytest.mark.parametrize(("choice", "offered"), [("none", ""), ("auto", "ab"), ("required", "ab"), ("b", "b")])
def test_ollama_is_offered_only_the_tools_that_may_be_called(server, outcome, choice, offered):
    server.models = listing("library", "m")
    tools = {name: {"type": "function", "function": {"name": name}} for name in "ab"}
    reply = outcome(lambda ctx: ctx.chat("?", tools=list(tools.values()), tool_choice=tools.get(choice, choice)))
    assert server.asked[0].body["tools"] == [tools[name] for name in offered]
    assert getattr(reply, "by", None) == (None if choice in ("none", "auto") else "tool")

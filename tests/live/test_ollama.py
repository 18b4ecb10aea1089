"""What the real Ollama does without saying so."""

import pytest

from harness import Refused
from tests.ollama import MODEL

pytestmark = pytest.mark.usefixtures("ollama")

LONG = " ".join(f"word{number}" for number in range(100))
ONES = {"type": "object", "properties": {"a": {"const": "1" * 50}}, "required": ["a"]}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses"])
def test_a_reply_that_it_aborts_is_invalid_and_no_outage(project, outcome, protocol, stream):
    invalid = outcome(lambda ctx: ctx.chat("?", schema=ONES, temperature=0), protocol=protocol, stream=stream)
    assert invalid.by == "repetition"
    assert invalid.output.endswith("1" * 30)
    assert project.value("SELECT count(*) FROM attempts") == 1


async def forgotten_history(ctx):
    earlier = [{"role": "user", "content": LONG}, {"role": "assistant", "content": "Yes."}]
    return await ctx.chat([*earlier, {"role": "user", "content": "Hi"}], max_tokens=1, check=False)


@pytest.mark.parametrize("ask", [forgotten_history, lambda ctx: ctx.embed(["short", LONG])])
def test_input_that_it_cuts_is_an_error_of_that_case(outcome, ask):
    refused = outcome(ask)
    assert isinstance(refused, Refused)
    assert not refused.stops_run
    assert "over the context length of 256 tokens" in str(refused)


def test_a_captured_clients_prompt_is_checked_too(ollama, outcome):
    async def ask(ctx):
        body = {"model": MODEL, "messages": [{"role": "user", "content": LONG}], "max_tokens": 1}
        return await ctx.http_client(None).post(f"{ollama.url}/v1/messages", json=body)

    assert "over the context length" in str(outcome(ask))


def test_input_that_fits_in_tokens_but_not_in_bytes_is_answered(outcome):
    async def ask(ctx):
        return await ctx.chat("information " * 40, max_tokens=1, check=False), await ctx.embed(["information " * 40])

    reply, [vector] = outcome(ask)
    assert (reply.raw["usage"]["prompt_tokens"], len(vector)) == (50, 576)


@pytest.mark.parametrize("field", ["n", "top_k"])
def test_a_field_that_it_ignores_is_refused_by_name(outcome, field):
    assert f"Ollama would ignore `{field}`" in str(outcome(lambda ctx: ctx.chat("?", **{field: 2})))


@pytest.mark.parametrize("pattern", [r"^\d\s\w$", r"^[\d.\-]\/\(\^$", r"\d", r"^(?!b)\D+?\b$", r"^a{1,5000}$"])
def test_no_pattern_crashes_it(project, outcome, pattern):
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": pattern}}, "required": ["a"]}
    assert outcome(lambda ctx: ctx.chat("?", schema=schema, max_tokens=2, check=False)).text
    assert project.value("SELECT count(*) FROM attempts") == 1


def test_embeddings_in_base64_are_the_numbers_that_it_writes_out(project, outcome):
    async def ask(ctx):
        return await ctx.embed(["word"]) + await ctx.embed(["word"], encoding_format="float")

    packed, written = outcome(ask)
    assert packed == pytest.approx(written, rel=1e-7)
    assert project.value("""SELECT count(*) FROM calls WHERE response LIKE '%"embedding":"%'""") == 1

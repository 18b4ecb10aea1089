"""What a run cost: by the token, by the hour, as a server reports it, or unknown."""

import time

import pytest
from genai_prices import Usage, calc_price

import harness
from harness.encoding import dollars
from harness.run.costs import ListPrice, Prices
from harness.scripted import Raw
from tests.money.conftest import completion
from tests.support import ECHO_SUITE, suite_of


def priced(project, entry):
    project.write("pyproject.toml", f"[tool.harness.prices]\n{entry}\n")


def test_a_price_by_the_token_gives_the_cost_of_each_call_case_and_run(project, server):
    project.write("s.py", ECHO_SUITE)
    priced(project, "Scripted = { input = 2, output = 10, cached = 1 }")
    server.script = lambda _: completion(prompt_tokens_details={"cached_tokens": 40})
    each = (60 * 2 + 40 * 1 + 10 * 10) / 1e6
    assert "cost: $0.00312, for 1,200 tokens in and 120 out" in project.harness("record", "s.py", expect=1).stdout
    assert project.value("SELECT DISTINCT cost FROM calls") == pytest.approx(each)
    assert project.value("SELECT DISTINCT cost FROM case_costs") == pytest.approx(each)

    (project.folder / "pyproject.toml").unlink()
    assert "saved by recordings: $0.00312" in project.harness("replay", "s.py", "--store", "ci.duckdb", expect=1).stdout
    assert project.sql("SELECT cost, paid FROM run_costs", "--store", "ci.duckdb") == [
        {"cost": pytest.approx(12 * each), "paid": 0}
    ]


def test_an_unknown_price_is_never_zero_and_a_replay_applies_one_that_is_given_later(project, server):
    async def case(ctx, _):
        await ctx.chat("a", model="known")
        await ctx.chat("a", model="other")

    priced(project, "known = { input = 1e6, output = 0 }")
    result = harness.record(suite_of(case))
    assert (result.paid.cost, result.paid.known, result.paid.unpriced) == (None, 1, {"other"})
    assert project.sql("SELECT cost, paid, unpriced_calls FROM run_costs") == [
        {"cost": None, "paid": None, "unpriced_calls": 1}
    ]
    priced(project, "known = { input = 1e6, output = 0 }\ndefault = { input = 2e6, output = 0 }")
    result = harness.replay(suite_of(case))
    assert (result.saved.cost, result.reproduced) == (3, True)


def test_the_summary_names_the_model_that_has_no_price(project, server):
    project.write("s.py", ECHO_SUITE)
    assert "cost: unknown (no price for scripted), for 36 tokens in" in project.harness("record", "s.py").stdout
    assert project.run("record", "s.py")["cost"] is None


def test_the_summary_counts_one_token(project, server):
    project.write("s.py", ECHO_SUITE)
    server.script = lambda _: completion(prompt_tokens=1, completion_tokens=1)
    assert "for 1 token in and 1 out" in project.harness("record", "s.py", "--limit", 1, expect=1).stdout


def test_a_real_gateways_reported_cost_is_read(project, shared_data):
    project.harness("import", shared_data / "cassettes/llm_stream_tool_calls.yaml")
    assert project.value("SELECT cost FROM run_costs") == pytest.approx(0.00007159 + 0.0001017)


def test_the_projects_price_comes_before_the_servers(project, server):
    async def case(ctx, _):
        await ctx.chat("a")

    server.script = lambda _: completion(cost=0.5)
    assert harness.record(suite_of(case)).paid.cost == 0.5
    priced(project, "default = { input = 1e4, output = 0 }")
    assert harness.record(suite_of(case)).paid.cost == 1


def test_a_providers_price_counts_writing_a_cache_apart(project, server):
    async def case(ctx, _):
        await ctx.chat("a")

    model = "claude-sonnet-4-5"
    usage = {"input_tokens": 100, "cache_creation_input_tokens": 2000, "cache_read_input_tokens": 500}
    reply = {"type": "message", "role": "assistant", "model": model, "stop_reason": "end_turn"}
    reply |= {"content": [{"type": "text", "text": "fine"}], "usage": usage | {"output_tokens": 10}}
    server.script = lambda _: Raw(200, reply)
    priced(project, 'default = { provider = "anthropic" }')
    counts = Usage(input_tokens=2600, cache_write_tokens=2000, cache_read_tokens=500, output_tokens=10)
    listed = calc_price(counts, model, provider_id="anthropic").total_price
    assert harness.record(suite_of(case), model=model, protocol="anthropic").paid.cost == pytest.approx(float(listed))


@pytest.mark.parametrize(
    ("url", "is_listed"),
    [
        ("https://api.openai.com/v1", True),
        ("https://abc-8000.proxy.runpod.net/v1", False),
        ("https://llm.example.com/v1", False),
        ("http://127.0.0.1:8000/v1", False),
    ],
)
def test_a_list_price_applies_only_at_its_providers_address(url, is_listed):
    assert isinstance(Prices({}).meter("default", "gpt-4o-mini", url), ListPrice) == is_listed


def test_calls_share_a_pods_hours_and_its_pauses(project, slow_server):
    spans = []

    async def case(ctx, _):
        for text in "ab":
            began = time.monotonic()
            await ctx.chat(text)
            spans.extend([began, time.monotonic()])

    priced(project, "default = { per-hour = 3600 }")
    result = harness.record(suite_of(case, cases=8))
    assert 0.2 <= result.paid.cost <= max(spans) - min(spans)
    assert project.value("SELECT min(latency_ms) FROM calls") >= 100
    assert harness.replay(suite_of(case, cases=8)).saved.cost == pytest.approx(result.paid.cost)


@pytest.mark.parametrize(
    "entry", ["m = 3", "m = { input = 1 }", "m = { input = -1, output = 1 }", "gpt-4.1 = { input = 1, output = 1 }"]
)
def test_a_price_that_cannot_be_read_is_named_before_any_call(project, server, entry):
    project.write("s.py", ECHO_SUITE)
    priced(project, entry)
    assert "pyproject.toml: [tool.harness] prices." in project.harness("record", "s.py", expect=2).stderr
    assert not server.asked


def test_amounts_read_well():
    amounts = [None, 0, 0.00000123456, 0.5, 0.12345, 0.9999, 1234.567]
    assert list(map(dollars, amounts)) == ["unknown", "$0.00", "$0.00000123", "$0.50", "$0.123", "$1.00", "$1,234.57"]

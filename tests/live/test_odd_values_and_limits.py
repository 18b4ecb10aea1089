"""What UTF-8 and JSON cannot hold survives every store, and what is too large is refused."""

import gzip
import json

import pytest

import harness
from harness import Refused
from harness.encoding import MAX_NESTING, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, MAX_TOOL_OUTPUT_BYTES
from harness.scripted import Raw
from tests.live.imitations import delta, sse
from tests.support import recorded_in

ODD = "lone \ud83d, \udc80, NUL \0, \u2028, \\ud800 spelt out, \U0001f600"

ODD_VALUES = f"""
    odd, binary = {ODD!a}, bytes(range(256))
    numbers = [float("nan"), float("-inf"), 10**40, -0.0]

    def same(value): return value

    ctx.verdict("reply", expected=odd, actual=(await ctx.chat(odd)).text)
    ctx.verdict("function", expected=repr([odd, numbers]), actual=repr(await ctx.call(same, [odd, numbers])))
    ctx.verdict("vector", expected="[[nan]]", actual=repr(await ctx.embed([odd])))
    page = await ctx.http("PUT", "/echo", endpoint="default", content=binary)
    ctx.verdict("page", expected=binary, actual=page.content)
    printed = (await ctx.exec("cat", stdin=binary)).stdout
    piped = (await ctx.exec("cat", ["in"], files={{"in": printed}})).stdout
    ctx.verdict("tool", expected=binary, actual=piped.encode(errors="surrogateescape"), message=odd, by=odd)
    with ctx.step(odd):
        ctx.score(odd, numbers[0])
        ctx.score("infinite", numbers[1])
        ctx.artifact("odd.json", [odd, printed, numbers])
"""


def echo_anything(asked):
    if asked.path.endswith("/echo"):
        return Raw(200, asked.content, {"content-type": "application/octet-stream"})
    return Raw(200, {"data": [{"embedding": [float("nan")]}]}) if "embeddings" in asked.path else asked.prompt


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_odd_values_survive_the_log_the_cassette_import_export_and_show(project, server, one_case, stream):
    server.script = echo_anything
    one_case(ODD_VALUES)
    digest = project.run("record", "one.py", stream)["digest"]
    server.stop()
    assert project.run("replay", "one.py")["digest"] == digest
    project.harness("import", "cassettes/one.json", "--store", "other.duckdb")
    for store in ("store/events.duckdb", "other.duckdb"):
        project.harness("export", "latest", "-o", "out.json", "--force", "--store", store)
        assert recorded_in("out.json") == recorded_in("cassettes/one.json")
        [kept] = harness.query("SELECT response FROM calls WHERE kind = 'chat' LIMIT 1", store=store)
        assert json.loads(kept["response"])["choices"][0]["message"]["content"] == ODD
        scores = harness.query("SELECT DISTINCT value::VARCHAR AS value FROM scores ORDER BY 1", store=store)
        assert [score["value"] for score in scores] == ["-inf", "nan"]
    shown = project.spawn("show", "latest", "only").stdout
    assert "lone \\ud83d, \\udc80, NUL \\x00" in shown
    for command in ("matrix latest", "diff latest~1 latest", "report latest", "show latest only --format json"):
        project.harness(*command.split())


def test_a_character_that_a_stream_splits_in_two_is_whole_again(server, outcome):
    server.script = lambda _: sse(delta(content="\ud83d"), delta("stop", content="\ude00"))
    assert outcome(lambda ctx: ctx.chat("?")).text == "\U0001f600"


def test_a_reply_with_bytes_that_are_not_utf_8_is_still_a_reply(server, outcome):
    server.script = lambda _: Raw(200, sse(delta("stop", content="caf?")).body.encode().replace(b"?", b"\xc3"))
    assert outcome(lambda ctx: ctx.chat("?")).text == "caf\udcc3"


def test_text_that_no_argument_can_hold_is_the_same_error_live_and_replayed(project, one_case):
    one_case("await ctx.exec('echo', ['a\\0b'])")
    project.edit("one.py", "await", "await ctx.exec('true'); await")
    for command in ("record", "replay"):
        assert "holds NUL" in project.harness(command, "one.py", expect=2).stdout


@pytest.mark.parametrize("packed", [False, True])
def test_a_reply_past_the_limit_is_refused_once(server, outcome, packed):
    body = b" " * (MAX_REPLY_BYTES + 1)
    server.script = lambda _: (
        Raw(200, gzip.compress(body, 1), {"content-encoding": "gzip"}) if packed else Raw(200, body)
    )
    assert "The reply is over the limit of 64 MB" in str(outcome(lambda ctx: ctx.chat("?")))
    assert len(server.asked) == 1


def test_a_request_past_the_limit_is_not_sent(server, outcome):
    assert "over the limit of 32 MB" in str(outcome(lambda ctx: ctx.chat("x" * MAX_REQUEST_BYTES)))
    assert server.asked == []


def test_a_tool_that_prints_for_ever_is_stopped_and_one_at_the_limit_is_kept(outcome):
    assert "printed more than the limit of 16 MB" in str(outcome(lambda ctx: ctx.exec("yes")))
    most = f"yes {'y' * 99} | head -c {MAX_TOOL_OUTPUT_BYTES}"
    assert len(outcome(lambda ctx: ctx.exec("sh", ["-c", most])).stdout) == MAX_TOOL_OUTPUT_BYTES


@pytest.mark.parametrize("depth", [MAX_NESTING + 2, 100_000])
def test_nesting_past_the_limit_is_refused_wherever_it_is(server, outcome, depth):
    nested = "[" * depth + "]" * depth
    server.script = lambda _: nested
    assert f"nested more than {MAX_NESTING} levels" in outcome(lambda ctx: ctx.chat("?", schema={})).reason
    choice = f'{{"choices":[{{"message":{{}},"delta":{{}},"finish_reason":"stop","logprobs":{{"content":{nested}}}}}]}}'
    for answer in (Raw(200, choice), sse(choice)):
        server.script = lambda _, answer=answer: answer
        refused = outcome(lambda ctx: ctx.chat("?"))
        assert isinstance(refused, Refused)
        assert f"nested more than {MAX_NESTING} levels" in str(refused)


def test_nesting_at_the_limit_is_kept(server, outcome):
    server.script = lambda _: "[" * MAX_NESTING + "]" * MAX_NESTING
    assert str(outcome(lambda ctx: ctx.chat("?", schema={})).data).count("[") == MAX_NESTING

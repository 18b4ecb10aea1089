"""Seeded properties of identity, replay and the log."""

import asyncio
import contextlib
import itertools
import json
import random
import shutil
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import harness
from harness.run.execute import execute
from harness.run.plan import plan_record
from harness.storage import writer
from harness.storage.journal import journal_folder, run_lock
from harness.storage.log import Log
from tests.support import suite_of

seeded = settings(
    max_examples=12, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

any_text = st.text(st.characters(), max_size=12) | st.sampled_from(["\0", "\ud800", "\r\n", "]}", "007", "1.10"])
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=8,
)
# A program is a prompt, or programs in sequence, side by side or inside a step. Few prompts, so that many are twins.
programs = st.recursive(
    st.sampled_from(["a", "b"]),
    lambda inner: st.tuples(st.sampled_from(["sequence", "gather", "step"]), st.lists(inner, min_size=1, max_size=4)),
    max_leaves=14,
)


@contextlib.contextmanager
def fresh_folder():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


@seeded
@given(programs)
def test_a_replay_gives_each_call_its_own_answer_however_tasks_interleave(server, program):
    numbers = itertools.count()
    server.script = lambda asked: (time.sleep(random.random() / 200), str(next(numbers)))[1]

    async def run(ctx, node, path):
        if isinstance(node, str):
            await asyncio.sleep(random.random() / 200)
            return ctx.verdict(path, expected=None, actual=(await ctx.chat(node)).text, passed=True)
        how, children = node
        parts = (run(ctx, child, f"{path}.{index}") for index, child in enumerate(children))
        if how == "gather":
            return await asyncio.gather(*parts)
        with ctx.step("inner") if how == "step" else contextlib.nullcontext():
            return [await part for part in parts]

    async def case(ctx, _):
        await run(ctx, program, "root")

    suite = suite_of(case, cases=3)
    with fresh_folder():
        live = harness.record(suite)
        replays = [harness.replay(suite, concurrency=concurrency) for concurrency in (1, 64)]
    assert live.status == "passed"
    assert [replay.digest for replay in replays] == [live.digest] * 2


@seeded
@given(st.lists(any_json, min_size=1, max_size=6))
def test_any_value_survives_the_log_and_the_cassette(project, values):
    seen = []

    async def case(ctx, case):
        value = values[case["id"]]
        seen.append((case["id"], json.dumps(await ctx.call(harness.Function("same", lambda given: given), value))))
        ctx.verdict("any", expected=value, actual=value, passed=True, text=str(value))
        ctx.artifact("value.jsonl", [value])
        ctx.score("number", value if isinstance(value, float) else 0)

    suite = suite_of(case, cases=len(values))
    with fresh_folder():
        live, replayed = harness.record(suite), harness.replay(suite)
        project.harness("import", "cassettes/property.json", "--store", "other.duckdb")
        project.harness("export", "latest", "-o", "again.json", "--store", "other.duckdb")
        assert Path("again.json").read_bytes() == Path("cassettes/property.json").read_bytes()
    assert (live.status, replayed.digest) == ("passed", live.digest)
    assert sorted(seen) == sorted([(number, json.dumps(value)) for number, value in enumerate(values)] * 2)


@seeded
@given(st.lists(st.floats(0, 1), max_size=4))
def test_folding_any_beginnings_of_a_journal_again_and_again_loses_and_doubles_nothing(cuts):
    async def case(ctx, case):
        ctx.verdict("sum", expected=case["id"], actual=await ctx.call(sum, [case["id"]]))

    with fresh_folder():
        plan = plan_record(suite_of(case, cases=5))
        plan.fold = False
        run_id = execute(plan).run_id
        [segment] = journal_folder(plan.store).glob("*.jsonl")
        whole = segment.read_bytes()
        with run_lock(segment.parent, run_id):
            for cut in [*cuts, 1, 1]:
                segment.write_bytes(whole[: int(cut * len(whole))])
                with Log.open(plan.store) as log:
                    numbers = [seq for (seq,) in log.select("SELECT seq FROM events ORDER BY seq").rows]
                assert numbers == list(range(len(numbers)))
    assert len(numbers) == whole.count(b"\n")


def test_seeds_differ_by_place_and_repeat_from_run_to_run(project, server):
    async def case(ctx, _):
        await ctx.chat("same")
        await ctx.chat("same")
        with ctx.step("other"):
            await ctx.chat("same")

    def seeds(**options):
        server.asked.clear()
        harness.record(suite_of(case, cases=3), repeat=2, **options)
        return {asked.body["seed"] for asked in server.asked}

    first = seeds(concurrency=1)
    assert len(first) == 3 * 2 * 3
    assert seeds(concurrency=16) == first
    assert not seeds(seed=1) & first


def test_the_order_of_a_schemas_properties_is_part_of_the_request(project, server):
    server.script = lambda asked: {"a": 1, "b": 2}
    order = ["a", "b"]

    async def case(ctx, _):
        await ctx.chat("hi", schema={"type": "object", "properties": {name: {} for name in order}})

    harness.record(suite_of(case))
    order.reverse()
    [problem] = harness.replay(suite_of(case)).problems["diverged"].values()
    assert "properties (order of keys)" in problem.reason


@pytest.mark.parametrize("how", ["gather", "task group", "timeout"])
def test_a_case_that_gives_up_on_some_of_its_calls_replays_as_it_ran(project, server, how):
    server.script = lambda asked: (time.sleep(0.4 * (asked.prompt == "slow")), "text")[1]

    async def invalid(ctx):
        await ctx.chat("quick", choices=["yes", "no"])

    async def slow(ctx):
        for _ in range(2):
            await ctx.chat("slow")

    async def case(ctx, _):
        await ctx.chat("warm up")
        if how == "gather":
            await asyncio.gather(invalid(ctx), slow(ctx))
        elif how == "timeout":
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(slow(ctx), 0.1)
            await invalid(ctx)
        else:
            async with asyncio.TaskGroup() as group:
                group.create_task(invalid(ctx))
                group.create_task(slow(ctx))

    live, replayed = harness.record(suite_of(case)), harness.replay(suite_of(case))
    # A case that timed out cannot be told from one whose server hung.
    status = "blocked" if how == "timeout" else "failed"
    assert (live.status, replayed.status, replayed.digest) == (status, status, live.digest)


def test_a_cassette_too_large_for_one_file_is_written_in_parts(project, server, monkeypatch):
    async def case(ctx, case):
        await ctx.chat(f"case {case['id']}")

    with monkeypatch.context() as small:
        small.setattr(writer, "PART_BYTES", 3000)
        live = harness.record(suite_of(case, cases=20))
    parts = sorted(Path("cassettes").glob("property.parts/*"))
    assert len(parts) > 3
    assert harness.replay(suite_of(case, cases=20)).digest == live.digest
    shutil.move(parts[0], "aside")
    with pytest.raises(harness.HarnessError, match=parts[0].name):
        harness.replay(suite_of(case, cases=20))
    shutil.move("aside", parts[0])
    harness.record(suite_of(case, cases=20))
    assert [path.name for path in Path("cassettes").iterdir()] == ["property.json"]

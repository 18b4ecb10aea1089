"""Every command, on a usual input and on one ten times its size, in shapes other than the workload's.

python -m tests.benchmarks.wide [SHAPE...]
"""

import contextlib
import sys
import tempfile
from pathlib import Path

from harness.run.execute import execute
from harness.run.plan import plan_replay
from harness.suite import load_suite
from tests.benchmarks import workload
from tests.benchmarks.measuring import measure, print_table, workload_server
from tests.support import HARNESS

ONE_CASE = """
import asyncio, json
from harness import Suite

suite = Suite("workload", cases=[{"id": "c0"}])

@suite.case
async def case(ctx, _):
    async def ask(row):
        reply = await ctx.chat(row["input"])
        ctx.verdict("exact", expected=row["target"], actual=reply.text, row=row["id"])

    await asyncio.gather(*map(ask, map(json.loads, open("cases.jsonl"))))
"""

READING = [
    ["runs"],
    ["show", "latest"],
    ["show", "latest", "c0"],
    ["matrix"],
    ["diff"],
    ["sql", "--query", "usage"],
    ["report"],
    ["export", "latest", "-o", "exported.json"],
    ["import", "exported.json", "--store", "other.duckdb"],
]


def commands(folder, runs=0):
    """Yields each command's name and cost."""

    def harness(*words, expect=0):
        return measure([*HARNESS, *words], folder, expect=expect)

    with workload_server() as (url, _):
        yield "record", harness("record", "suite.py", "--base-url", url, "--concurrency", 32)
        with contextlib.chdir(folder):
            for _ in range(runs):
                plan = plan_replay(load_suite("suite.py"))
                plan.fold = False
                execute(plan)
        harness("runs")
        yield "record --reuse", harness("record", "suite.py", "--base-url", url, "--reuse")
    yield "replay", harness("replay", "suite.py")
    for words in READING:
        yield " ".join(words[:1] + ["CASE"] * ("c0" in words)), harness(*words)
    cases = folder / "cases.jsonl"
    cases.write_text(cases.read_text().replace('"input": "case-', '"input": "the case-'))
    yield "replay, every call a miss", harness("replay", "suite.py", expect=4)


def shape(cases, prompt_bytes=1000, suite=workload.SUITE, runs=0):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workload.write_cases(folder / "cases.jsonl", cases, prompt_bytes)
        (folder / "suite.py").write_text(suite)
        return {command: cost.cpu for command, cost in commands(folder, runs)}


SHAPES = {
    "cases": lambda scale: shape(5000 * scale),
    "prompts": lambda scale: shape(500, prompt_bytes=20_000 * scale),
    "calls": lambda scale: shape(1000 * scale, suite=ONE_CASE),
    "runs": lambda scale: shape(100, runs=100 * scale),
}

if __name__ == "__main__":
    measured = {name: [SHAPES[name](scale) for scale in (1, 10)] for name in sys.argv[1:] or SHAPES}
    pairs = list(measured.values())
    rows = [[name, *(f"{usual[name]:.2f} / {large[name]:.2f}" for usual, large in pairs)] for name in pairs[0][0]]
    print_table(["CPU s, usual / ten times", *measured], rows)

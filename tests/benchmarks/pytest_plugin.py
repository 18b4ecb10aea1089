"""What the plugin costs: for unrelated tests, for a suite's cases, for tests that use `ctx`, and for captured ones.

    python -m tests.benchmarks.pytest_plugin [TESTS...]

The captured tests also run under pytest-recording and cassetter's plugin, which are installed on first use.
"""

import sys
import tempfile
from pathlib import Path

from tests.benchmarks import workload
from tests.benchmarks.measuring import PEERS, beside_the_peers, measure, median, print_table, workload_server

PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
TRIALS = 3

TESTS = """
import json
import pytest

@pytest.mark.parametrize("case", list(map(json.loads, open("cases.jsonl"))), ids=lambda case: case["id"])
"""
FILES = {
    "suite.py": workload.SUITE,
    "test_plain.py": TESTS + "def test(case): assert case['target']",
    "test_sync.py": TESTS + "def test(ctx, case): assert ctx.chat(case['input']).text == case['target']",
    "test_async.py": TESTS + "async def test(ctx, case): assert (await ctx.chat(case['input'])).text == case['target']",
    "test_captured.py": TESTS
    + """def test(case):
    asked = {"model": "m", "messages": [{"role": "user", "content": case["input"]}]}
    assert CLIENT.post("chat/completions", json=asked).json()["choices"][0]["message"]["content"] == case["target"]

import httpx, os
CLIENT = httpx.Client(base_url=os.environ["HARNESS_BASE_URL"])
""",
}
PLUGINS = {
    "pytest-recording": ("pytest_recording.plugin", "body"),
    "cassetter": ("cassetter.pytest_plugin", "json_body"),
}
"""Each with its name for matching a request by its body."""


def rows(size):
    with tempfile.TemporaryDirectory() as name, workload_server() as (url, _):
        folder = Path(name)
        workload.write_cases(folder / "cases.jsonl", size)
        for file, text in FILES.items():
            (folder / file).write_text(text)
        environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "HARNESS_BASE_URL": url}

        def row(work, *args, trials=TRIALS, python=sys.executable):
            cost = median([measure([python, *PYTEST, *args], folder, environment) for _ in range(trials)])
            return [work, f"{size:,}", cost.cpu, cost.cpu / size * 1000, cost.wall, round(cost.peak_mb)]

        yield row("unrelated tests, without the plugin", "test_plain.py")
        yield row("unrelated tests, with it", "-p", "harness", "test_plain.py")
        for work, file in (("suite", "suite.py"), ("sync ctx", "test_sync.py"), ("async ctx", "test_async.py")):
            yield row(f"{work}, record", "-p", "harness", file, "--harness=record", trials=1)
            yield row(f"{work}, replay", "-p", "harness", file)
        capture = ("-p", "harness", "--harness-capture")
        yield row("captured, no calls", *capture, "test_plain.py")
        yield row("captured, record", *capture, "test_captured.py", "--harness=record", trials=1)
        yield row("captured, replay", *capture, "test_captured.py")
        theirs = PEERS / "venv/bin/python"
        for name, (plugin, by_body) in PLUGINS.items():
            file = folder / f"test_under_{name.replace('-', '_')}.py"
            file.write_text(f"{FILES['test_captured.py']}pytestmark = pytest.mark.vcr(match_on=['uri', {by_body!r}])")
            yield row(f"{name}, record", "-p", plugin, file, "--record-mode=once", trials=1, python=theirs)
            yield row(f"{name}, replay", "-p", plugin, file, "--record-mode=none", python=theirs)


if __name__ == "__main__":
    beside_the_peers()
    for size in list(map(int, sys.argv[1:])) or [10, 1000, 5000]:
        print_table(["Work", "Tests", "CPU s", "CPU ms a test", "Wall s", "Peak MB"], rows(size))

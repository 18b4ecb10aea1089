"""Time and memory a case as the workload grows, and throughput against a slow server.

python -m tests.benchmarks.scale [CASES...]
"""

import sys
import tempfile
from pathlib import Path

from tests.benchmarks import workload
from tests.benchmarks.contenders import Harness
from tests.benchmarks.measuring import print_table, workload_server

LATENCY, IN_FLIGHT, SLOW_CASES = 0.2, 128, 20_000


def against_a_slow_server():
    with tempfile.TemporaryDirectory() as folder, workload_server(LATENCY) as (url, _):
        workload.write_cases(Path(folder, "cases.jsonl"), SLOW_CASES)
        share = SLOW_CASES / Harness(Path(folder), None).record(url, IN_FLIGHT).wall / (IN_FLIGHT / LATENCY)
    print(f"{SLOW_CASES:,} cases at {LATENCY:g} s, {IN_FLIGHT} in flight: {share:.1%} of what the latency allows\n")


def growing(sizes):
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder, workload_server() as (url, _):
            workload.write_cases(Path(folder, "cases.jsonl"), size)
            tool = Harness(Path(folder), None)
            for work in (tool.record, tool.replay):
                cost = work(url)
                yield [
                    work.__name__,
                    f"{size:,}",
                    cost.wall,
                    cost.wall / size * 1000,
                    cost.cpu / size * 1000,
                    round(cost.peak_mb),
                ]


if __name__ == "__main__":
    against_a_slow_server()
    sizes = list(map(int, sys.argv[1:])) or [10_000, 100_000, 1_000_000]
    print_table(["Work", "Cases", "Wall s", "Wall ms a case", "CPU ms a case", "Peak MB"], growing(sizes))

"""Us and the peers, side by side on the workload, as whole processes. Prints medians and ratios.

    python -m tests.benchmarks.peers [--rounds 3] [--cases 1000 5000]

It needs Linux. The peers are installed on first use, and run in a network namespace that holds only loopback.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.benchmarks import workload
from tests.benchmarks.contenders import Cassetter, Harness, Inspect, Promptfoo
from tests.benchmarks.measuring import PEERS, beside_the_peers, median, print_table, workload_server

SCORING_PEERS = (Inspect.name, Promptfoo.name)


def run_all(sizes, rounds):
    costs, disk = defaultdict(list), {}
    for _ in range(rounds):
        for size in sizes:
            for kind in (Harness, Inspect, Promptfoo, Cassetter):
                with tempfile.TemporaryDirectory() as folder, workload_server() as (url, stop):
                    workload.write_cases(Path(folder, "cases.jsonl"), size)
                    tool = kind(Path(folder), PEERS)
                    costs["record", size, tool.name].append(tool.record(url))
                    recorded_bytes = tool.log_bytes() if kind is not Cassetter else 0
                    # Stopped, so that a cache miss cannot pass for a replay.
                    stop()
                    costs["replay", size, tool.name].append(tool.replay(url))
                    if kind is not Cassetter:
                        costs["--help", 0, tool.name].append(tool.help())
                        disk[tool.name] = (
                            recorded_bytes / size / 1000,
                            (tool.log_bytes() - recorded_bytes) / size / 1000,
                        )
                    print(tool.name, size, costs["record", size, tool.name][-1], file=sys.stderr)
    return {key: median(found) for key, found in costs.items()}, disk


def report(costs, disk, sizes):
    names = [Harness.name, *SCORING_PEERS, Cassetter.name]
    small, large = sizes[0], sizes[-1]
    rows = []

    def add(title, figures, against):
        best = min(figures[name] for name in against)
        rows.append([title, *(figures.get(name, "") for name in names), f"{best / figures[Harness.name]:.1f}"])

    def of(work, size, field, among):
        return {name: getattr(costs[work, size, name], field) for name in (Harness.name, *among)}

    for field in ("cpu", "wall"):
        for size in sizes:
            add(f"Replay, {size:,} cases, {field} s", of("replay", size, field, names), names[1:])
        add(f"Record, {large:,} cases, {field} s", of("record", large, field, SCORING_PEERS), SCORING_PEERS)
    for work in ("record", "replay"):
        add(f"Peak memory, {work}, {large:,} cases, MB", of(work, large, "peak_mb", SCORING_PEERS), SCORING_PEERS)
    add("Log, KB a case", {name: disk[name][0] for name in disk}, SCORING_PEERS)
    add("A replay adds, KB a case", {name: max(disk[name][1], 0.001) for name in disk}, SCORING_PEERS)
    add("`--help`, cpu s", of("--help", 0, "cpu", SCORING_PEERS), SCORING_PEERS)
    print_table(["Work", *names, "Best peer / harness"], rows)
    if large > small:
        further = costs["replay", large, Harness.name].cpu - costs["replay", small, Harness.name].cpu
        print(f"Each further replayed call: {(large - small) / further:,.0f} a CPU second")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", type=int, nargs="+", default=[1000, 5000])
    given = parser.parse_args()
    beside_the_peers()
    sizes = sorted(given.cases)
    report(*run_all(sizes, given.rounds), sizes)


if __name__ == "__main__":
    main()

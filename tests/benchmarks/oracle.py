"""Builds golden records against a scripted loopback server, with a kill and a resume, then grades against them.

python -m tests.benchmarks.oracle [RECORDS...]
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from harness.scripted import ScriptedServer
from tests.benchmarks.measuring import Cost, measure, print_table
from tests.support import HARNESS
from tools.record_oracle import answer

CONCURRENCY = 32
CALLS_A_RECORD = 2
"""At the least. A year of birth, as in a quarter of the utterances, is read twice."""


class Model:
    """Counts its calls, and can kill the client at one of them."""

    def __init__(self):
        self.calls = 0
        self.seeds = set()
        self.kill_at = self.client = None
        self.lock = threading.Lock()
        self.server = ScriptedServer(self.answer)

    def answer(self, asked):
        with self.lock:
            self.server.asked.clear()
            self.calls += 1
            self.seeds.add(asked.body["seed"])
            if self.calls == self.kill_at:
                self.client.kill()
        said = answer(asked)
        if "utterance" in said:
            # The script has few templates, and a log stores equal bodies once.
            said["utterance"] += f" #{asked.body['seed']}"
        return said


def killed_halfway(model, command, folder, env, records):
    model.kill_at = records * CALLS_A_RECORD // 2
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    model.client = client = subprocess.Popen(command, cwd=folder, env=os.environ | env, **quiet)
    _, client.returncode, usage = os.wait4(client.pid, 0)
    assert model.calls >= model.kill_at, "the run ended before it could be killed"
    return Cost(usage.ru_utime + usage.ru_stime, 0, usage.ru_maxrss / 1024)


def stages(records, folder, model):
    env = {"HARNESS_BASE_URL": model.server.url, "HARNESS_CONCURRENCY": str(CONCURRENCY)}

    def harness(*words):
        return measure([*HARNESS, *words], folder, env)

    record = ["record", "oracle-inject", "--set", "draw=random", "--set", f"count={records}"]
    yield "record, killed halfway", killed_halfway(model, [*HARNESS, *record], folder, env, records)
    yield "resume", harness("resume")
    repeated = model.calls - len(model.seeds)
    # In a large run a few calls draw the same seed by chance.
    assert 0 <= repeated <= CONCURRENCY + records // 2000, f"{repeated} model calls were made twice"
    yield "export golden.jsonl", harness("export", "latest", "--artifacts", "out")
    with (folder / "out/golden.jsonl").open(encoding="utf-8") as lines:
        written = len({json.loads(line)["test_trace_id"] for line in lines})
    print(f"{written:,} records of {records:,}; {repeated} model calls in flight were repeated", file=sys.stderr)
    assert written > records * 0.99
    calls = model.calls
    yield "replay", harness("replay", "oracle-inject")
    yield "rerun the oracle", harness("replay", "oracle-inject", "--live", "oracle")
    assert model.calls == calls
    yield "record oracle-eval", harness("record", "oracle-eval", "--set", "golden=out/golden.jsonl")
    yield "replay oracle-eval", harness("replay", "oracle-eval")


def main(sizes):
    for records in sizes:
        with contextlib.ExitStack() as stack:
            model, folder = Model(), Path(stack.enter_context(tempfile.TemporaryDirectory()))
            stack.enter_context(model.server)
            rows = [
                (stage, records, cost.cpu, cost.cpu / records * 1000, round(cost.peak_mb))
                for stage, cost in stages(records, folder, model)
            ]
        print_table(("Stage", "Records", "CPU s", "CPU ms a record", "Peak MB"), rows)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [20_000, 200_000])

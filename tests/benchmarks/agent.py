"""An agent whose every turn holds a new time and a new UUID, against the bytes that it sends.

python -m tests.benchmarks.agent [TURNS...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.measuring import measure, median, print_table, workload_server
from tests.support import HARNESS

SUITE = """
import datetime, os, uuid
from harness import Suite

suite = Suite("agent", cases=[{"id": "long"}])

@suite.case
async def case(ctx, case):
    messages = []
    for turn in range(int(os.environ["TURNS"])):
        now = datetime.datetime.now(datetime.UTC).isoformat()
        notes = " ".join(f"row {turn}-{row} is open." for row in range(50))
        messages.append({"role": "user", "content": f"case-{turn}: ticket {uuid.uuid4()} at {now}. {notes}"})
        messages.append((await ctx.chat(messages)).message)
    ctx.verdict("turns", expected=turn + 1, actual=len(messages) // 2)
"""
SENT = "SELECT sum(strlen(request)) AS bytes FROM calls WHERE source = 'live'"


def row(turns):
    with tempfile.TemporaryDirectory() as name, workload_server() as (url, _):
        folder, env = Path(name), {"HARNESS_BASE_URL": url, "TURNS": str(turns)}
        (folder / "agent.py").write_text(SUITE)
        record = measure([*HARNESS, "record", "agent.py"], folder, env)
        replay = median([measure([*HARNESS, "replay", "agent.py"], folder, env) for _ in range(3)])
        found = subprocess.check_output([*HARNESS, "sql", SENT, "--format", "json"], cwd=folder)
    return turns, json.loads(found)[0]["bytes"] / 1e6, record.cpu, replay.cpu, round(replay.peak_mb)


if __name__ == "__main__":
    rows = [row(turns) for turns in list(map(int, sys.argv[1:])) or [1, 30, 300, 600]]
    print_table(["Turns", "MB sent", "Record, CPU s", "Replay, CPU s", "Replay's peak MB"], rows)

"""Times `diff` and `matrix` as whole commands: python -m tests.benchmarks.analysis [CASES] [EVENTS] [FOLDER]

Two runs of the workload are recorded, with a prompt edit between them that changes every request and breaks a tenth
of the verdicts. The commands are timed on a log of those two, and on one with EVENTS more: copies of the first run
under other ids, each with replies of its own, cut to 100 characters. A FOLDER keeps the logs for another time.
"""

import sys
import tempfile
from pathlib import Path

import duckdb

from harness.storage import database
from harness.storage.journal import journal_folder
from tests.benchmarks.measuring import measure, median, print_table, workload_server
from tests.benchmarks.workload import write_cases
from tests.support import HARNESS

SUITE = """
from harness import Suite

suite = Suite("workload", cases="cases.jsonl")

@suite.case
async def case(ctx, case):
    reply = await ctx.chat(ctx.prompt("ask", text=case["input"]))
    ctx.verdict("exact", expected=case["target"], actual=reply.text)
"""
EDITED = "Be brief. {{ text | replace('0 ', '1 ', 1) }}"
COMMANDS = {"diff a b": 1, "diff a b --format json": 1, "matrix b": 0, "matrix b --format json": 0}

FILLER = """
    CREATE OR REPLACE TEMP VIEW filler AS
    SELECT events.* REPLACE (
        md5('run' || copy)[:12] AS run_id, logged_at - INTERVAL (copy + 1) HOUR AS logged_at,
        if(seq = 0, json_merge_patch(data, '{{"label": null}}'), data) AS data,
        md5(response_hash || copy) AS response_hash, expected[:100] AS expected, actual[:100] AS actual
    )
    FROM range({first}, {last}) AS copies(copy), small.events WHERE events.run_id = '{run}' ORDER BY copy, seq
"""


def record(folder, cases):
    write_cases(folder / "cases.jsonl", cases)
    (folder / "suite.py").write_text(SUITE)
    (folder / "prompts").mkdir()
    with workload_server() as (url, _):
        for name, prompt, code in (("a", "{{ text }}", 0), ("b", EDITED, 1)):
            (folder / "prompts" / "ask.j2").write_text(prompt)
            command = [*HARNESS, "record", "suite.py", "--name", name, "--no-stream", "--store", "small.duckdb"]
            measure(command, folder, {"HARNESS_BASE_URL": url}, expect=code)


def inflate(folder, events):
    """Run a lies in the middle of the large log, and run b at its end."""
    journal_folder(folder / "large.duckdb").mkdir(exist_ok=True)
    database.create(folder / "large.duckdb")
    with duckdb.connect(folder / "large.duckdb") as log:
        log.execute(f"ATTACH '{folder / 'small.duckdb'}' AS small (READ_ONLY)")
        runs = log.execute("SELECT run_id, count(*) FROM small.events GROUP BY 1 ORDER BY min(logged_at)").fetchall()
        half = -(-events // runs[0][1] // 2)
        for index, (run, _) in enumerate(runs):
            for first in range(index * half, (index + 1) * half, 50):
                log.execute(FILLER.format(run=runs[0][0], first=first, last=min(first + 50, (index + 1) * half)))
                log.execute("INSERT INTO events FROM filler")
                log.execute(
                    "INSERT INTO bodies SELECT response_hash, (response_hash || repeat(outcome_hash, 3))[:100] "
                    "FROM filler WHERE response_hash IS NOT NULL"
                )
            log.execute("INSERT INTO events FROM small.events WHERE run_id = ? ORDER BY seq", [run])
            log.execute(
                """INSERT INTO bodies FROM small.bodies ANTI JOIN bodies USING (hash) WHERE hash IN (
                SELECT unnest([request_hash, response_hash]) FROM small.events WHERE run_id = ?)""",
                [run],
            )


def main(folder, cases, events):
    if not (folder / "large.duckdb").exists():
        record(folder, cases)
        inflate(folder, events)
    rows = []
    for command, code in COMMANDS.items():
        small, large = (
            median([measure([*HARNESS, *command.split(), "--store", store], folder, expect=code) for _ in range(5)])
            for store in ("small.duckdb", "large.duckdb")
        )
        rows.append((command, small.wall, small.cpu, large.wall, large.cpu, large.wall / small.wall))
    print(f"Two runs of {cases:,} cases; the large log holds {events:,} more events. Medians of 5, in seconds.\n")
    print_table(("command", "wall", "CPU", "large log: wall", "CPU", "ratio"), rows)


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:3]]
    with tempfile.TemporaryDirectory() as scratch:
        kept = Path(sys.argv[3] if sys.argv[3:] else scratch).absolute()
        kept.mkdir(parents=True, exist_ok=True)
        main(kept, *sizes, *[5000, 10_000_000][len(sizes) :])

"""Groups, prices, a budget and a plan, on the workload: python -m tests.benchmarks.money [CASES...]"""

import sys
import tempfile
from pathlib import Path

from tests.benchmarks import workload
from tests.benchmarks.measuring import measure, print_table, workload_server
from tests.support import HARNESS

COMMANDS = {
    "record two models, priced and capped": "record suite.py --model a --model b --budget 1000 --concurrency 32",
    "replay both": "replay suite.py",
    "compare": "compare",
    "plan one, unchanged": "plan suite.py --model a",
    "plan one, every call changed": "plan edited.py --model a",
}


def rows(size):
    with tempfile.TemporaryDirectory() as name, workload_server() as (url, _):
        folder = Path(name)
        workload.write_cases(folder / "cases.jsonl", size)
        (folder / "suite.py").write_text(workload.SUITE)
        (folder / "edited.py").write_text(workload.SUITE.replace('case["input"]', 'case["input"] + " Be brief."'))
        (folder / "pyproject.toml").write_text("[tool.harness.prices]\ndefault = { input = 1, output = 4 }\n")
        for work, command in COMMANDS.items():
            cost = measure([*HARNESS, *command.split()], folder, {"HARNESS_BASE_URL": url})
            yield work, f"{size:,}", cost.cpu, round(cost.peak_mb)


if __name__ == "__main__":
    for size in list(map(int, sys.argv[1:])) or [100, 50_000]:
        print_table(["Work", "Cases", "CPU s", "Peak MB"], rows(size))

"""How long a report takes to write, and to use: python -m tests.benchmarks.report [CASES ...]

Each case is the workload's chat call with one verdict, or with 12 of which some fail. With TEST_CHROMIUM set, the page
is timed too, by the CPU time of its process. The search is the first, which unpacks every transcript.
"""

import os
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from tests.benchmarks.measuring import measure, print_table, workload_server
from tests.benchmarks.workload import SUITE, write_cases
from tests.report.browser import chromium, opened
from tests.support import HARNESS

MORE_VERDICTS = """
    import os, random
    luck = random.Random(case["id"] + os.environ["LUCK"])
    for check in range(int(os.environ["VERDICTS"]) - 1):
        ctx.verdict("check", expected="yes", actual="yes" if luck.random() < 0.99 else "no", number=check)
"""


def time_page(browser, path):
    with opened(browser, path) as page:
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")

        def cpu():
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")

        marks = [0, cpu()]
        page.locator(".cell").first.click()
        page.wait_for_selector("#timeline .event", state="attached")
        marks.append(cpu())
        page.keyboard.press("Escape")
        page.fill("#search", "no such words")
        page.wait_for_selector("#matrix .empty")
        marks.append(cpu())
    return [later - earlier for earlier, later in pairwise(marks)]


def measure_size(folder, cases, verdicts):
    write_cases(folder / "cases.jsonl", cases)
    (folder / "suite.py").write_text(SUITE + MORE_VERDICTS)
    with workload_server() as (url, _):
        for command, luck in (("record", "a"), ("replay", "b"), ("replay", "c")):
            settings = {"HARNESS_BASE_URL": url, "LUCK": luck, "VERDICTS": str(verdicts)}
            measure([*HARNESS, command, "suite.py", "--name", luck], folder, settings, expect=int(verdicts > 1))
    for runs in (["a"], ["a", "b"], ["a", "b", "c"]):
        cost = measure([*HARNESS, "report", *runs], folder)
        report = folder / "report.html"
        in_browser = ["-"] * 3
        if executable := os.environ.get("TEST_CHROMIUM"):
            with chromium(executable) as browser:
                in_browser = time_page(browser, report)
        yield cases, verdicts, len(runs), cost.cpu, cost.wall, cost.peak_mb, report.stat().st_size / 1e6, *in_browser


if __name__ == "__main__":
    rows = []
    for size in map(int, sys.argv[1:] or [100, 50_000]):
        for verdicts in (1, 12):
            with tempfile.TemporaryDirectory() as scratch:
                rows += measure_size(Path(scratch), size, verdicts)
    writing = ["CPU s", "wall s", "peak MB", "file MB"]
    print_table(["cases", "verdicts a case", "runs", *writing, "load CPU s", "open CPU s", "search CPU s"], rows)

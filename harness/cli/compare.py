from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from harness.cli import options
from harness.cli.printing import FOR_PEOPLE, print_rows, say
from harness.encoding import counted, dollars
from harness.events import COMPLETE
from harness.results.compare import comparison, open_compared
from harness.results.diff import Row
from harness.results.wording import SIGNIFICANT
from harness.storage.log import Log, Rows

_COLUMNS = ["run", "pass rate (95% CI)", "vs first (95% CI)", "p", "tokens in", "out", "cost", "p50 ms", "p95 ms"]


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@options.store
@options.output_format
def compare(runs: tuple[str, ...], store: Path, format: str) -> None:
    """Compare runs with the first: pass rate, paired difference, tokens, cost and latency.

    With no RUN, takes the latest group, which `record --model A --model B` or --vary makes. One RUN names a group.
    """
    with open_compared(store, runs) as (log, run_ids):
        print_comparison_table(log, run_ids, format)


def print_comparison_table(log: Log, run_ids: Sequence[str], format: str) -> None:
    table = comparison(log, run_ids)
    runs = table.dicts()
    print_rows(Rows(_COLUMNS, list(map(_cells, runs))) if format in FOR_PEOPLE else table, format)
    say("", format)
    for line in _remarks(runs):
        say(line, format)


def _cells(run: Row) -> tuple[object, ...]:
    rate = "none" if run["rate"] is None else f"{run['rate']:.1%} ({run['low']:.1%} to {run['high']:.1%})"
    difference = p_value = ""
    if run["difference"] is not None:
        difference = f"{100 * run['difference']:+.1f}"
        p_value = "<0.001" if run["p_corrected"] < 0.001 else f"{run['p_corrected']:.3f}"
    if run["difference_low"] is not None:
        difference += f" ({100 * run['difference_low']:+.1f} to {100 * run['difference_high']:+.1f})"
    latencies = (None if run[name] is None else round(run[name]) for name in ("p50_ms", "p95_ms"))
    tokens = run["prompt_tokens"], run["completion_tokens"]
    return run["name"], rate, difference, p_value, *tokens, dollars(run["cost"]), *latencies


def _remarks(runs: list[Row]) -> Iterator[str]:
    first, *others = runs
    for run in runs:
        yield f"{run['name']}: run {run['run_id']}, {'; '.join(_about(run, first))}"
    if others:
        corrected = f", corrected for {len(others)} comparisons by Holm's method" if others[1:] else ""
        yield f"Differences are in points, paired by case. p is the sign test's{corrected}."
    if any(run["judge_calls"] for run in runs):
        costs = [run["judge_cost"] for run in runs if run["judge_calls"]]
        yield f"The judge's calls are left out. Their cost is {dollars(None if None in costs else sum(costs))}."


def _about(run: Row, first: Row) -> Iterator[str]:
    yield f"answered by {run['answered_by'] or 'no model'}"
    if run["status"] not in COMPLETE:
        yield f"{run['status']}, so its rate covers only {counted(run['decided'] or 0, 'decided verdict')}"
    if run is first:
        return
    if run["pairs"] is None:
        yield "no decided verdict in common with the first"
        return
    if run["pairs"] < max(run["decided"] or 0, first["decided"] or 0):
        yield f"paired on just the {counted(run['pairs'], 'verdict')} that both decided"
    is_better = run["cases_better"] > run["cases_worse"]
    reading = f"{'better' if is_better else 'worse'} than the first in more cases than noise explains"
    yield reading if run["p_corrected"] < SIGNIFICANT else "its difference could be noise"

"""The figures of a diff and of a pass rate as sentences."""

from harness.encoding import counted
from harness.results.diff import Row, Tally
from harness.results.text import first_few, on_one_line

SIGNIFICANT = 0.05
_FEWEST_CASES = 6
"""With fewer changed cases, the sign test cannot reach that level."""
_NAMED_CASES = 5


def counts_line(tally: Tally) -> str:
    return f"{headline(tally)}: {change_counts(tally)}"


def headline(tally: Tally) -> str:
    parts = [{"failed": "Regression", "passed": "No regression"}.get(tally.status, "Cannot tell")]
    for what, cases in (("left with no verdict", tally.emptied_cases), ("removed", tally.removed_cases)):
        if cases:
            parts.append(f"{counted(len(cases), 'case')} {what} ({first_few(cases, _NAMED_CASES)})")
    return on_one_line(", ".join(parts))


def change_counts(tally: Tally) -> str:
    asides = {
        "added": f"{tally.added_failing:,} failing" if tally.added_failing else "",
        "not_comparable": ", ".join(f"{count:,} {why}" for why, count in tally.obstacles.items()),
    }
    counts = (
        f"{count:,} {change.replace('_', ' ')}{f' ({aside})' if (aside := asides.get(change)) else ''}"
        for change, count in tally.counts.items()
    )
    return ", ".join(counts)


def scope_lines(tally: Tally) -> list[str]:
    lines = []
    if tally.cases_left_out:
        lines.append(
            f"Compared only the {counted(tally.cases_compared, 'case')} that both runs selected; "
            f"--only, --shard or --repeat kept {tally.cases_left_out:,} more out of one run."
        )
    if tally.unmatched_failures:
        lines.append(f"{tally.unmatched_failures:,} of those did not pass in B, and A cannot say whether that is new.")
    if tally.unfinished:
        lines.append("B has not run all its cases.")
    if tally.values_changed:
        lines.append(f"{counted(tally.values_changed, 'verdict')} changed in value but not in status.")
    return lines


def left_out_of(rate: Row) -> list[str]:
    """What a row of `pass_rates` does not count."""
    lines = ["No case gave a verdict."] if rate["unit"] == "case" else []
    if count := rate["undecided"]:
        lines.append(f"{counted(count, 'undecided ' + rate['unit'])} {'is' if count == 1 else 'are'} left out.")
    if count := rate["without_verdict"]:
        lines.append(f"{counted(count, 'case')} that passed with no verdict {'is' if count == 1 else 'are'} left out.")
    return lines


def rate_text(rate: float, low: float, high: float) -> str:
    return f"{rate:.1%} (95% CI {low:.1%} to {high:.1%})"


def _p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def stats_lines(stats: Row) -> list[str]:
    """Given the row of `diff_stats`."""
    rates = [rate_text(*(stats[f"{figure}_{run}"] for figure in ("rate", "low", "high"))) for run in "ab"]
    units = {"verdict": stats["pairs"] - stats["whole_cases"], "whole case": stats["whole_cases"]}
    over = " and ".join(counted(count, unit) for unit, count in units.items() if count)
    if units["verdict"]:
        over += f" in {counted(stats['cases'], 'case')}"
    lines = [f"Pass rate over {over}: A {rates[0]}, B {rates[1]}"]
    worse, better = stats["cases_worse"], stats["cases_better"]
    if worse or better:
        interval = "" if stats["low"] is None else f" (95% CI {100 * stats['low']:+.1f} to {100 * stats['high']:+.1f})"
        if stats["p_value"] < SIGNIFICANT:
            reading = "unlikely to be noise"
        else:
            reading = "could be noise" if worse + better >= _FEWEST_CASES else "too few cases to rule out noise"
        lines.append(
            f"Difference: {100 * stats['difference']:+.1f} points{interval}; {counted(worse, 'case')} worse, "
            f"{better:,} better; {_p_text(stats['p_value'])}, {reading}"
        )
    return lines

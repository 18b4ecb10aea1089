"""A diff's figures as sentences."""

from harness.encoding import counted
from harness.results.diff import Row, Tally

SIGNIFICANT = 0.05
_FEWEST_CASES = 6
"""With fewer changed cases, the sign test cannot reach that level."""


def counts_line(tally: Tally) -> str:
    headline = {"failed": "Regression", "passed": "No regression"}.get(tally.status, "Cannot tell")
    asides = {
        "added": f"{tally.added_failing:,} failing" if tally.added_failing else "",
        "not_comparable": ", ".join(f"{count:,} {why}" for why, count in tally.obstacles.items()),
    }
    counts = (
        f"{count:,} {change.replace('_', ' ')}{f' ({aside})' if (aside := asides.get(change)) else ''}"
        for change, count in tally.counts.items()
    )
    return f"{headline}: {', '.join(counts)}"


def scope_lines(tally: Tally) -> list[str]:
    lines = []
    if tally.cases_left_out:
        lines.append(
            f"Compared only the {counted(tally.cases_compared, 'case')} that both runs selected; "
            f"--only, --shard or --repeat kept {tally.cases_left_out:,} more out of one run."
        )
    if tally.unfinished:
        lines.append("B has not run all its cases.")
    if tally.values_changed:
        lines.append(f"{counted(tally.values_changed, 'verdict')} changed in value but not in status.")
    return lines


def rate_text(rate: float, low: float, high: float) -> str:
    return f"{rate:.1%} (95% CI {low:.1%} to {high:.1%})"


def p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def stats_lines(stats: Row) -> list[str]:
    """Given the row of `diff_stats`."""
    rates = [rate_text(*(stats[f"{figure}_{run}"] for figure in ("rate", "low", "high"))) for run in "ab"]
    over = f"{counted(stats['pairs'], 'verdict')} in {counted(stats['cases'], 'case')}"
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
            f"{better:,} better; {p_text(stats['p_value'])}, {reading}"
        )
    return lines

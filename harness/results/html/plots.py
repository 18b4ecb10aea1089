"""The figures of the plots, and their scales."""

import math
from typing import NamedTuple

from harness.encoding import Json
from harness.results.html.source import Source

_SLICES = 48
_RUNS = 20
_TICKS = {1: "1 ms", 10: "10 ms", 100: "100 ms", 1000: "1 s", 10**4: "10 s", 10**5: "100 s", 10**6: "1,000 s"}


class Scale(NamedTuple):
    """A logarithmic axis of milliseconds."""

    ticks: dict[int, str]

    @classmethod
    def spanning(cls, values: list[float]) -> Scale:
        low = max((tick for tick in _TICKS if tick <= min(*values, max(_TICKS) - 1)), default=min(_TICKS))
        high = min((tick for tick in _TICKS if tick > max(low, *values)), default=max(_TICKS))
        return cls({tick: label for tick, label in _TICKS.items() if low <= tick <= high})

    def share(self, milliseconds: float) -> float:
        low, high = min(self.ticks), max(self.ticks)
        return math.log(min(max(milliseconds, low), high) / low, high / low)


def read_history(source: Source) -> list[Json]:
    """The suite's latest runs, each with its pass rate unless it decided nothing."""
    chosen = source.read("history", runs=source.runs, most=max(_RUNS, len(source.runs)))
    return source.read("runs", runs=[run_id for (run_id,) in chosen.rows]).dicts()


def read_traffic(source: Source) -> Json:
    """Calls by step, and each run's live attempts over time and its outages."""
    runs: list[Json] = [
        {
            "letter": letter,
            "attempts": source.read("attempts", run=run, slices=_SLICES).dicts(),
            "outages": source.read("outages", run=run).dicts(),
        }
        for letter, run in zip(source.letters, source.runs, strict=True)
    ]
    steps = source.read("steps", runs=source.runs, most=source.limits.table_rows).dicts()
    timed = [value for step in steps for value in step["milliseconds"] or ()]
    return {
        "runs": runs,
        "steps": steps,
        "scale": Scale.spanning(timed) if timed else None,
        "most_calls": max((step["calls"] for step in steps), default=0),
        "slices": _SLICES,
    }

"""Shows how two bodies differ."""

import difflib
from collections.abc import Iterable, Iterator
from itertools import islice

from harness.analysis.diff import Row
from harness.log.reading import Log
from harness.matching.miss import Difference, differences

_FIELDS = 3
_LINES = 12
_WIDEST_LINE = 160
_LONGEST_TEXT = 2000
"""In lines. Past it, a line diff could take quadratic time, so an excerpt stands in."""


def texts(log: Log, hashes: Iterable[str | None]) -> dict[str | None, str]:
    wanted = list(set(filter(None, hashes)))
    return dict(log.select("FROM bodies_of(?)", [wanted]).rows) if wanted else {}


def parted_bodies(example: Row) -> tuple[str | None, str | None]:
    """The hashes of what differs at a first parting: the requests, or else the answers."""
    part = "request" if example["request_a"] != example["request_b"] else "response"
    return example[f"{part}_a"], example[f"{part}_b"]


def parting_lines(example: Row, bodies: dict[str | None, str]) -> list[str]:
    """A text diff of the call at which a case's runs part. Empty where only one run has that call."""
    before, after = map(bodies.get, parted_bodies(example))
    if before is None or after is None:
        return []
    found = differences(before, after)
    if example["request_a"] == example["request_b"] and example["kind"] == "chat":
        # The rest of a reply is ids, times and counts.
        found = [difference for difference in found if difference.field.startswith("choices")] or found
    if None not in (targets := (example["target_a"], example["target_b"])) and targets[0] != targets[1]:
        found.insert(0, Difference("path", *targets))
    lines = [line for difference in found[:_FIELDS] for line in (f"@@ {difference.field}", *_lines(difference))]
    return lines + [f"@@ and {len(found) - _FIELDS} more"] * (len(found) > _FIELDS)


def _lines(difference: Difference) -> Iterator[str]:
    before, after = difference.before.split("\n"), difference.after.split("\n")
    if 1 < max(len(before), len(after)) <= _LONGEST_TEXT:
        lines = list(islice(difflib.unified_diff(before, after, n=1, lineterm=""), 3, None))
        if all(len(line) <= _WIDEST_LINE for line in lines if line[0] in "+-"):
            for line in lines[:_LINES]:
                yield "  ..." if line[0] == "@" else f"{line[0]} {line[1:_WIDEST_LINE]}"
            yield from [f"  ... and {len(lines) - _LINES} more lines"] * (len(lines) > _LINES)
            return
    yield from map("{} {}".format, "-+", difference.excerpts())

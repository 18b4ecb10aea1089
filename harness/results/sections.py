"""A diff as people read it: its sections, and how the bodies of a changed call differ."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from harness.encoding import counted, dollars
from harness.errors import HarnessError
from harness.events import compares_runs
from harness.results.diff import TABLES, Row, comparing, table
from harness.results.rows import SYMBOLS
from harness.results.text import shortened
from harness.run.mismatch import invisible_difference, near_their_difference
from harness.run.misses import Difference, differences
from harness.services.service import SERVER_MADE
from harness.storage.log import Log, Rows

_EXAMPLES = 3
_VALUE_WIDTH = 32
_AT_A_CALL = ("request", "drift", "shared", "calls")


class Section(NamedTuple):
    title: str
    rows: Rows | None = None
    patch: Sequence[str] = ()
    """The lines of a text diff."""
    note: str = ""


class Sections:
    """With `limit`, each list is cut to that many rows, and says so."""

    def __init__(self, log: Log, a: str, b: str, limit: int | None) -> None:
        self._log = log
        self._a, self._b = a, b
        self._limit = limit
        self._most_examples = None if limit is None else _EXAMPLES
        self._causes_found: list[Row] = []

    def changes(self) -> list[Section]:
        with comparing(self._log, self._a, self._b):
            parts = (self._setup, self._causes, self._verdicts, self._scores, self._artifacts, self._costs)
            return _filled(section for part in parts for section in part())

    def summaries(self) -> list[Section]:
        """The suites' own tables. They may read other runs, so call this outside `comparing`."""
        return _filled(self._summaries())

    def _read(self, name: str, where: str = "true") -> tuple[list[Row], str]:
        """The first rows of one of the diff's tables, and a note on the rest."""
        source, order = TABLES[name]
        sql = f"SELECT *, count(*) OVER () AS found FROM {source} WHERE {where} ORDER BY {order} LIMIT $limit"
        rows = self._log.select(sql, {"a": self._a, "b": self._b, "limit": self._limit}).dicts()
        return rows, _left_out(rows[0]["found"] - len(rows) if rows else 0)

    def _setup(self) -> Iterator[Section]:
        rows, note = self._read("setup")
        shown = [(row["what"], *_sides(row["value_a"], row["value_b"], 48)) for row in rows]
        yield Section("Set-up", Rows(["differs", "A", "B"], shown), note=note)

    def _causes(self) -> Iterator[Section]:
        rows, note = self._read("causes")
        self._causes_found = rows
        columns = ["cause", "cases", "regressed", "fixed"]
        yield Section("Causes", Rows(columns, [tuple(row[name] for name in columns) for row in rows]), note=note)
        examples = {row["cause"]: row["example"] for row in rows if row["category"] in _AT_A_CALL}
        examples = dict(islice(examples.items(), self._most_examples))
        bodies = _texts(self._log, (body for example in examples.values() for body in _parted_bodies(example)))
        for cause, example in examples.items():
            if example["kind"]:
                step = f", step {example['step']}" if example["step"] else ""
                yield Section(f"Case {_case(example)}{step}: {cause}", patch=_parting_lines(example, bodies))

    def _verdicts(self) -> Iterator[Section]:
        listed = "value_changed OR change NOT IN ('unchanged', 'still_failing')"
        rows, note = self._read("verdicts", listed if self._limit else f"{listed} OR change = 'still_failing'")
        columns = ["change", "case", "verdict", "expected", "A", "B"]
        if len(self._causes_found) > 1:
            columns.append("cause")
        unseen = [
            f"Case {_case(row)}, {row['verdict']} in B: {words}"
            for row in rows
            if row["status_b"] == "failed" and (words := invisible_difference(row["expected_b"], row["actual_b"]))
        ]
        note = "\n".join([*unseen, note]).strip()
        yield Section("Verdicts", Rows(columns, [_verdict(row)[: len(columns)] for row in rows]), note=note)

    def _scores(self) -> Iterator[Section]:
        rows, note = self._read("score-stats", "changed > 0")
        figures = ["changed", "mean_a", "mean_b", "difference"]
        means = [(row["score"], *(row[name] for name in figures), _interval(row), row["p_value"]) for row in rows]
        columns = ["score", "changed", "mean A", "mean B", "difference", "95% CI", "p"]
        if self._limit:
            yield Section("Scores", Rows(columns, means), note=f"{note} --all lists each case's scores.".strip())
            return
        yield Section("Scores", Rows(columns, means))
        rows, _ = self._read("scores")
        each = [(row["change"], _case(row), row["score"], row["value_a"], row["value_b"]) for row in rows]
        yield Section("Scores by case", Rows(["change", "case", "score", "A", "B"], each))

    def _artifacts(self) -> Iterator[Section]:
        rows, note = self._read("artifacts", "change <> 'not_comparable'")
        shown: list[tuple[object, ...]] = []
        for row in rows:
            head = (row["change"], _case(row), row["artifact"])
            before, after = row["content_a"], row["content_b"]
            if before is None or after is None:
                shown.append((*head, None, *_sides(before, after)))
                continue
            fields = differences(before, after)
            for field in fields[: self._most_examples]:
                shown.append((*head, field.field, *_sides(field.before, field.after)))
            if self._limit and len(fields) > _EXAMPLES:
                shown.append((*head, f"and {len(fields) - _EXAMPLES} more", None, None))
        yield Section("Artifacts", Rows(["change", "case", "artifact", "field", "A", "B"], shown), note=note)

    def _summaries(self) -> Iterator[Section]:
        in_a, in_b = (self._log.info(run).recipe.summary for run in (self._a, self._b))
        for title, sql in (in_a | in_b).items():
            if compares_runs(sql):
                yield summary_section(self._log, title, sql, self._limit, run=self._b, baseline=self._a)
        own = [
            (f"{title} ({letter})", tables[title], run)
            for title in in_a | in_b
            for letter, run, tables in (("A", self._a, in_a), ("B", self._b, in_b))
            if title in tables and not compares_runs(tables[title])
        ]
        if self._limit is None:
            yield from (summary_section(self._log, title, sql, None, run=run) for title, sql, run in own)
        elif own:
            yield Section("", note="--all adds each run's own summary tables.")

    def _costs(self) -> Iterator[Section]:
        found = table(self._log, self._a, self._b, "costs").rows
        shown = [
            (f"{'B' if run_id == self._b else 'A'}{', shared work' if shared else ''}", *figures, dollars(cost))
            for run_id, shared, *figures, cost in found
        ]
        columns = ["run", "calls", "live", "prompt tokens", "reply tokens", "live seconds", "cost"]
        yield Section("Cost", Rows(columns, shown))


def summary_section(log: Log, title: str, sql: str, limit: int | None, **runs: str) -> Section:
    try:
        rows = log.query(sql, **runs)
    except HarnessError as error:
        # One suite's faulty table must not cost the diff its verdict.
        return Section(title, note=f"This table is left out. {error}")
    # More rows than other sections get, since a suite's own comparison is often the point of its diff.
    kept = rows.rows if limit is None else rows.rows[: 3 * limit]
    return Section(title, rows._replace(rows=kept), note=_left_out(len(rows.rows) - len(kept)))


def _filled(sections: Iterable[Section]) -> list[Section]:
    return [section for section in sections if section.rows is None or section.rows.rows]


def _left_out(count: int) -> str:
    return f"{counted(count, 'more row')} left out; --all shows them." if count else ""


def _case(row: Row) -> str:
    return f"{row['case_id']} (repeat {row['repeat']})" if row["repeat"] else str(row["case_id"])


def _interval(row: Row) -> str | None:
    return None if row["low"] is None else f"{row['low']:+.3f} to {row['high']:+.3f}"


def _sides(before: str | None, after: str | None, width: int = _VALUE_WIDTH) -> tuple[str, str]:
    """Both values cut to `width`, from near where they first differ."""
    before, after = near_their_difference(before or "", after or "", width)
    return shortened(before, width), shortened(after, width)


def _verdict(row: Row) -> tuple[str, ...]:
    change = "new value" if row["value_changed"] else row["change"].replace("_", " ")
    expected = _sides(row["expected_a"], row["expected_b"])
    moved = None not in (row["expected_a"], row["expected_b"]) and row["expected_a"] != row["expected_b"]
    outcomes = []
    for side, actual in zip("ab", _sides(row["actual_a"], row["actual_b"]), strict=True):
        status = row[f"status_{side}"] or ""
        if row[f"actual_{side}"] is not None and status in ("passed", "failed"):
            outcomes.append(f"{SYMBOLS[status]} {actual}")
        else:
            reason = f": {row['message']}" if side == "b" and row["message"] and status != "passed" else ""
            outcomes.append(shortened(f"{status.replace('_', ' ')}{reason}", 48))
    verdict = f"{row['verdict']} #{row['nth']}" if row["nth"] > 1 else row["verdict"]
    wanted = " → ".join(expected) if moved else expected[0] or expected[1]
    return change, _case(row), verdict, wanted, *outcomes, row["cause"] or ""


_FIELDS = 3
_LINES = 12
_WIDEST_LINE = 160
_LONGEST_TEXT = 2000
"""In lines. Past it, a line diff could take quadratic time, so an excerpt stands in."""


def _texts(log: Log, hashes: Iterable[str | None]) -> dict[str | None, str]:
    """Bodies by hash. For a model's reply, what it said, since the rest is ids, times and counts."""
    sql = """
        SELECT hash, if(response_hash IS NULL, bodies.text, to_json({
            reasoning: reasoning, reply: answers.text, refusal: refusal, finish_reason: finish_reason,
            tool_calls: [{name: call.name, arguments: call.arguments} FOR call IN tool_calls],
            alternatives: alternatives
        })::VARCHAR)
        FROM bodies_of(?) AS bodies LEFT JOIN answers ON hash = response_hash
    """
    wanted = list(set(filter(None, hashes)))
    return dict(log.select(sql, [wanted]).rows) if wanted else {}


def _parted_bodies(example: Row) -> tuple[str | None, str | None]:
    """The hashes of what differs at a first parting: the requests, or else the answers."""
    part = "response" if example["parting"] in ("answer", "unanswered") else "request"
    return example[f"{part}_a"], example[f"{part}_b"]


def _parting_lines(example: Row, bodies: dict[str | None, str]) -> list[str]:
    """A text diff of the call at which a case's runs part. Empty where only one run has that call."""
    before, after = map(bodies.get, _parted_bodies(example))
    if before is None or after is None:
        return []
    found = differences(before, after)
    if example["kind"] == "chat":
        found = [difference for difference in found if not difference.field.endswith(SERVER_MADE)] or found
    if None not in (targets := (example["target_a"], example["target_b"])) and targets[0] != targets[1]:
        found.insert(0, Difference("path", *targets))
    lines = [line for difference in found[:_FIELDS] for line in (f"@@ {difference.field}", *_lines(difference))]
    return [*lines, f"@@ and {len(found) - _FIELDS} more"] if len(found) > _FIELDS else lines


def _lines(difference: Difference) -> Iterator[str]:
    before, after = difference.before.split("\n"), difference.after.split("\n")
    if 1 < max(len(before), len(after)) <= _LONGEST_TEXT:
        # Without the two file names and the first hunk's header.
        lines = list(islice(difflib.unified_diff(before, after, n=1, lineterm=""), 3, None))
        if all(len(line) <= _WIDEST_LINE for line in lines if line[0] in "+-"):
            for line in lines[:_LINES]:
                yield "  ..." if line[0] == "@" else f"{line[0]} {line[1:_WIDEST_LINE]}"
            if len(lines) > _LINES:
                yield f"  ... and {counted(len(lines) - _LINES, 'more line')}"
            return
    yield from map("{} {}".format, "-+", difference.excerpts(), strict=True)

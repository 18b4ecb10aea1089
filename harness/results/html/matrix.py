"""The matrix as the page's script draws it: a row for each case, those that most need a look first."""

import functools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.encoding import Json, counted, for_terminal
from harness.events import SHARED
from harness.results.html.source import Source
from harness.results.matrix import WHOLE_CASE, Cell, Key, Matrix, read_matrix
from harness.results.text import natural, shortened
from harness.results.transcript import Row

CHANGES = ["regressed", "not_comparable", "fixed", "added", "removed", "new_value"]
"""Gravest first."""

_OWN_AXES = ("case", "verdict", "name")
_VERDICT_COLUMNS = 60
_SCORE_COLUMNS = 8
_WORD = 12
"""A value this short is shown in its cell."""
_HINT = 100
_ANSWERS_ACROSS = 6
"""In a group of up to this many runs, the first verdict's cells show the start of any value, however long."""

Mean = tuple[str, int]
"""A mean, as text because JSON has no NaN, and how many values it is of."""


class Ending(NamedTuple):
    status: str
    message: str | None
    rejected_by: list[str | None]
    """A name for each rejection."""
    failed_by: list[str]
    """Who decided the verdicts that failed."""
    failed_attempts: int
    events: int
    """How many its transcript would show."""


class Change(NamedTuple):
    change: str
    status_a: str | None
    status_b: str | None


class Parting(NamedTuple):
    cause: str
    position_a: str | None
    position_b: str | None


@dataclass
class Case:
    id: str
    endings: dict[str, Ending] = field(default_factory=dict)
    """By run."""
    changes: dict[Key, Change] = field(default_factory=dict)
    partings: dict[int, Parting] = field(default_factory=dict)
    """By repeat."""
    flaky: bool = False

    def change_names(self) -> list[str]:
        found = {cell.change for cell in self.changes.values()}
        return [change for change in CHANGES if change in found]

    def statuses(self, runs: list[str]) -> list[str | None]:
        return [self.endings[run].status if run in self.endings else None for run in runs]

    def urgency(self, runs: list[str]) -> tuple[object, ...]:
        gravest = min(map(CHANGES.index, self.change_names()), default=len(CHANGES))
        seen = set(self.statuses(runs))
        return (
            gravest,
            len(seen) == 1,
            seen == {None},
            seen == {"passed"},
            not self.partings,
            self.id.startswith(SHARED),
        )


class Board(NamedTuple):
    cases: list[Case]
    across: list[str]
    columns: dict[Key, int]
    data: Json
    notes: list[str]
    """On what was left out."""

    def column_of(self, event: Row) -> int | None:
        """The column that an event of the timeline fills, if any."""
        name = {"VerdictRecorded": event["name"], "CaseFinished": WHOLE_CASE}.get(event["type"])
        values = {"name": name} | (event["dimensions"] or {})
        return None if name is None else self.columns.get(tuple(map(values.get, self.across)))


def read_board(source: Source) -> Board:
    notes: list[str] = []
    dimensions = source.read("dimensions", runs=source.runs).rows
    facets = {name: dict(by_case) for name, _, by_case in dimensions if by_case}
    splitting = [name for name, judged, by_case in dimensions if judged and not by_case and name not in _OWN_AXES]
    across, matrix = _matrix(source, splitting, notes)

    by_id = _cases(source, across)
    ordered = sorted(by_id, key=natural)
    places = {case_id: place for place, case_id in enumerate(ordered)}
    cases = sorted(map(by_id.__getitem__, ordered), key=lambda case: case.urgency(source.subjects))
    cases = cases[: source.most_cases]
    if len(cases) < len(by_id):
        notes.append(
            f"The matrix holds the {len(cases):,} of {len(by_id):,} cases that most need a look; --all keeps all."
        )

    every_column = _grouped([*matrix.columns, *(key for case in cases for key in case.changes)])
    columns = every_column[:_VERDICT_COLUMNS]
    if len(columns) < len(every_column):
        notes.append(f"The matrix shows {len(columns)} of {len(every_column):,} verdicts; a transcript has them all.")
    scores = _scores(source, list(facets), notes)

    spent = {(run, case_id): cost for run, case_id, cost in source.read("costs", runs=source.runs).rows}
    wide = columns[:1] if source.is_group and len(source.runs) <= _ANSWERS_ACROSS else []

    def costs(case_id: str | None) -> list[list[float | None]]:
        """For each run, a list that is empty if no model answered, and holds None if the cost is unknown."""
        return [[spent[run, case_id]] if (run, case_id) in spent else [] for run in source.runs]

    def means(case_id: str | None) -> list[list[Mean | None]]:
        return [[by_run.get((run, case_id)) for run in source.runs] for by_run in scores.values()]

    data = {
        "columns": [_column(source, matrix, across, key) | {"is_wide": key in wide} for key in columns],
        "scores": [for_terminal(name) for name in scores],
        "means": means(None),
        "costs": costs(None),
        "facets": [for_terminal(name) for name in facets],
        "every_case": len(by_id),
        "cases": [
            _row(source, case)
            | {
                "place": places[case.id],
                "facets": [_hint(values.get(case.id)) for values in facets.values()],
                "cells": [_cell(source, matrix, case, key, key in wide) for key in columns],
                "scores": means(case.id),
                "costs": costs(case.id),
            }
            for case in cases
        ],
    }
    return Board(cases, across, {key: place for place, key in enumerate(columns)}, data, notes)


def _matrix(source: Source, dimensions: list[str], notes: list[str]) -> tuple[list[str], Matrix]:
    across = ["name", *dimensions]
    matrix = read_matrix(source.log, source.runs, across=across)
    if dimensions and len(matrix.columns) > _VERDICT_COLUMNS:
        notes.append(
            f"The matrix's {len(matrix.columns):,} columns are merged by name, across {', '.join(dimensions)}."
        )
        return _matrix(source, [], notes)
    return across, matrix


def _grouped(keys: list[Key]) -> list[Key]:
    """Brings columns that begin alike together, with each axis's values in the order in which they first appear."""
    keys = list(dict.fromkeys(keys))
    places = [{value: place for place, value in enumerate(dict.fromkeys(axis))} for axis in zip(*keys, strict=True)]
    return sorted(keys, key=lambda key: [place[value] for place, value in zip(places, key, strict=True)])


def _cases(source: Source, across: list[str]) -> dict[str, Case]:
    log, runs = source.log, source.runs
    cases: dict[str, Case] = {}
    for case_id, run, *ending in source.read("cases", runs=runs, most=source.limits.case_events).rows:
        cases.setdefault(case_id, Case(case_id)).endings[run] = Ending(*ending)
    for run in source.subjects:
        if log.info(run).recipe.repeat > 1:
            for (case_id,) in log.select("SELECT DISTINCT case_id FROM stability(?) WHERE flaky", [run]).rows:
                cases[case_id].flaky = True
    if source.is_pair:
        changes = source.read("changes", a=runs[0], b=runs[1], across=across, gravest_first=CHANGES)
        for case_id, key, *change in changes.rows:
            cases[case_id].changes[tuple(key)] = Change(*change)
        causes = "SELECT case_id, repeat, cause, position_a, position_b FROM diff_causes(?, ?) ORDER BY repeat"
        for case_id, repeat, *parting in log.select(causes, runs).rows:
            cases[case_id].partings[repeat] = Parting(*parting)
    return cases


def _scores(source: Source, facets: list[str], notes: list[str]) -> dict[str, dict[tuple[str, str | None], Mean]]:
    """Each score's means by run and case, where no case stands for them all."""
    found = source.read("scores", runs=source.runs, facets=facets, most=_SCORE_COLUMNS).rows
    scores: dict[str, dict[tuple[str, str | None], Mean]] = defaultdict(dict)
    for score, _, run, case_id, mean, size in found:
        scores[score][run, case_id] = str(mean), size
    if found and (total := found[0][1]) > len(scores):
        notes.append(f"The matrix shows {len(scores)} of {counted(total, 'score')}; a transcript has them all.")
    return scores


def _column(source: Source, matrix: Matrix, across: list[str], key: Key) -> Json:
    totals = (matrix.totals.get((run, key)) for run in source.runs)
    return {
        "path": [
            [for_terminal(axis), _hint(value)] for axis, value in zip(across, key, strict=True) if value is not None
        ],
        "totals": [total and total.counts for total in totals],
    }


def _row(source: Source, case: Case) -> Json:
    endings = [case.endings[run] for run in source.subjects if run in case.endings]
    return {
        "id": for_terminal(case.id),
        "shared": case.id.startswith(SHARED),
        "statuses": case.statuses(source.runs),
        "message": _hint(next((ending.message for ending in endings if ending.message), None)),
        "rejected_by": [_hint(name) for ending in endings for name in ending.rejected_by],
        "failed_by": [_hint(name) for ending in endings for name in ending.failed_by],
        "failed_attempts": sum(ending.failed_attempts for ending in endings),
        "flaky": case.flaky,
        "changes": case.change_names(),
        "causes": list(dict.fromkeys(for_terminal(parting.cause) for parting in case.partings.values())),
    }


def _cell(source: Source, matrix: Matrix, case: Case, key: Key, is_wide: bool) -> Json:
    sides = [_side(matrix.cells.get((run, (case.id,), key)), is_wide) for run in source.runs]
    if changed := case.changes.get(key):
        # The diff knows what a verdict that a run never gave counts as.
        implied = [{"status": status} if status else None for status in (changed.status_a, changed.status_b)]
        return {"sides": [side or other for side, other in zip(sides, implied, strict=True)], "change": changed.change}
    return {"sides": sides}


@functools.lru_cache(maxsize=1024)
def _side(cell: Cell | None, is_wide: bool) -> Json | None:
    """One run's part of a cell. The `word` stands beside its symbol."""
    if cell is None:
        return None
    side: Json = {"status": cell.status, "counts": cell.counts}
    word = cell.total if cell.is_several else cell.actual or ""
    if cell.is_several or is_wide or len(word) <= _WORD:
        side["word"] = _hint(word)
    if cell.status != "passed":
        details = (("", cell.message), ("expected ", cell.expected), ("actual ", cell.actual))
        lines = [label + _hint(text).replace("\n", " ") for label, text in details if text is not None]
        side["why"] = "\n".join(filter(None, [*lines, cell.invisible_difference]))
    return side


def _hint(text: str | None) -> str:
    return for_terminal(shortened(text, _HINT)) if text else ""

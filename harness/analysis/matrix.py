"""Lays the rows of the `matrix` macro out as a grid."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from harness.errors import HarnessError
from harness.log.reading import Log

Key = tuple[str | None, ...]
"""A value for each axis."""

AXES = ("case", "verdict", "name", "repeat", "step", "expected", "actual", "decided_by")
"""What a matrix can pivot on, besides the verdicts' dimensions and the cases' labels."""


class Cell(NamedTuple):
    status: str
    """The gravest among its verdicts."""
    passed: int
    applicable: int
    undecided: int
    """Blocked, diverged or errored."""
    expected: str | None = None
    actual: str | None = None
    message: str | None = None


class Matrix(NamedTuple):
    rows: list[Key]
    """In natural order: c2 before c10."""
    columns: list[Key]
    """Grouped by level, in the order in which cases come to each value."""
    cells: dict[tuple[str, Key, Key], Cell]
    """By run, row and column."""
    totals: dict[tuple[str, Key], Cell]
    """By run and column."""
    levels: dict[Key, dict[str, str]]
    """Each column's value on each axis, where `verdict` is spelt out as its name, under "", and its dimensions."""


def read_matrix(
    log: Log, run_ids: Sequence[str], down: Sequence[str] = ("case",), across: Sequence[str] = ("verdict",)
) -> Matrix:
    _check_axes(log, run_ids, [*down, *across])
    fields = ", ".join(Cell._fields)
    found = log.select(
        f"SELECT run_id, row_key, column_key, {fields} FROM matrix(?, ?, ?)", [list(run_ids), list(down), list(across)]
    )
    cells = {(run_id, tuple(row), tuple(column)): Cell(*cell) for run_id, row, column, *cell in found.rows}
    summed = log.select(
        """
        SELECT run_id, column_key, name, dimensions, status, passed, applicable, undecided
        FROM matrix(?, []::VARCHAR[], ?) ORDER BY list_contains(column_key, '(case)'), place, column_key
        """,
        [list(run_ids), list(across)],
    )
    totals = {(run_id, tuple(column)): Cell(*cell) for run_id, column, _, _, *cell in summed.rows}
    levels = {tuple(key): _levels(across, key, name, dimensions) for _, key, name, dimensions, *_ in summed.rows}
    first_seen: dict[tuple[str, str], int] = {}
    for column in levels.values():
        for level in column.items():
            first_seen.setdefault(level, len(first_seen))
    columns = sorted(levels, key=lambda key: [first_seen[level] for level in levels[key].items()])
    rows = sorted({row for _, row, _ in cells}, key=lambda row: ("(case)" in row, [natural(v or "") for v in row]))
    return Matrix(rows, columns, cells, totals, levels)


def _levels(axes: Sequence[str], key: Key, name: str, dimensions: dict[str, str] | None) -> dict[str, str]:
    levels: dict[str, str] = {}
    for axis, value in zip(axes, key, strict=True):
        if axis == "verdict":
            levels |= {"": name, **(dimensions or {})}
        elif value is not None:
            levels[axis] = value
    return levels


def natural(text: str) -> tuple[str, str]:
    """A sort key under which numbers go by size."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text), text


def _check_axes(log: Log, run_ids: Sequence[str], axes: Sequence[str]) -> None:
    if set(axes) <= set(AXES):
        return
    sql = """
        SELECT unnest(map_keys(dimensions)) FROM verdicts WHERE run_id IN (SELECT unnest($1))
        UNION SELECT label FROM case_labels WHERE run_id IN (SELECT unnest($1)) ORDER BY 1
    """
    known = [*AXES, *(dimension for (dimension,) in log.select(sql, [list(run_ids)]).rows)]
    if unknown := [axis for axis in axes if axis not in known]:
        raise HarnessError(f"The verdicts have no dimension {unknown[0]!r}. Choose from {', '.join(known)}.")

"""A run's verdicts as a matrix: read from the log, arranged as a grid, and laid out for a terminal."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from harness.errors import HarnessError
from harness.results.rows import SYMBOLS, render_rows, text_width
from harness.results.text import natural, on_one_line, shortened
from harness.run.mismatch import invisible_difference, near_their_difference
from harness.storage.log import Log, Rows

Key = tuple[str | None, ...]
"""A value for each axis."""

AXES = ("case", "verdict", "name", "repeat", "step", "expected", "actual", "decided_by")
"""What a matrix can pivot on, besides the verdicts' dimensions and the cases' labels."""

WHOLE_CASE = "(case)"
"""Names the cell of a case whose verdicts do not show its outcome."""


class Cell(NamedTuple):
    status: str
    """The gravest among its verdicts."""
    passed: int
    decided: int
    undecided: int
    """Blocked, diverged or errored."""
    expected: str | None = None
    actual: str | None = None
    message: str | None = None

    @property
    def is_several(self) -> bool:
        return self.decided + self.undecided > 1

    @property
    def fraction(self) -> str:
        """Of the decided verdicts alone."""
        return f"{self.passed}/{self.decided}" if self.decided else ""

    @property
    def total(self) -> str:
        return f"{self.fraction} ({self.undecided} undecided)".lstrip() if self.undecided else self.fraction

    def agrees_with(self, other: Cell | None) -> bool:
        """In status and counts, whatever the values."""
        return other is not None and (self.status, self.counts) == (other.status, other.counts)

    @property
    def counts(self) -> tuple[int, int, int]:
        return self.passed, self.decided, self.undecided

    @property
    def invisible_difference(self) -> str:
        return invisible_difference(self.expected, self.actual) if self.status == "failed" else ""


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
        SELECT run_id, column_key, name, dimensions, status, passed, decided, undecided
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
    rows = sorted({row for _, row, _ in cells}, key=lambda row: (WHOLE_CASE in row, [natural(v or "") for v in row]))
    return Matrix(rows, columns, cells, totals, levels)


def _levels(axes: Sequence[str], key: Key, name: str, dimensions: dict[str, str] | None) -> dict[str, str]:
    levels: dict[str, str] = {}
    for axis, value in zip(axes, key, strict=True):
        if axis == "verdict":
            levels |= {"": name, **(dimensions or {})}
        elif value is not None:
            levels[axis] = value
    return levels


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


_DETAIL_WIDTH = 36
_NAME_WIDTH = 40
_MOST_CELLS = 5_000_000
_NOTHING = Cell("not_applicable", 0, 0, 0)


class Column(NamedTuple):
    name: str
    key: Key
    run_id: str
    letter: str
    """Of the run, where several stand side by side."""

    @property
    def title(self) -> str:
        return f"{self.name} [{self.letter}]" if self.letter else self.name


class Grid(NamedTuple):
    matrix: Matrix
    down: Sequence[str]
    rows: list[Key]
    columns: list[Column]

    @classmethod
    def of(cls, matrix: Matrix, runs: dict[str, str], down: Sequence[str], across: Sequence[str]) -> Grid:
        """`runs` holds ids by letter. With several, each column has its runs side by side."""
        columns = [
            Column(_title(across, key), key, run_id, letter if len(runs) > 1 else "")
            for key in matrix.columns
            for letter, run_id in runs.items()
        ]
        return cls(matrix, down, matrix.rows, columns)

    def cut(self, rows: int, columns: int) -> Grid:
        """Keeps the rows that most need a look: those on which runs disagree, then those that did not pass."""
        cells, runs = self.matrix.cells, {column.run_id for column in self.columns}
        failing = {row for (_, row, _), cell in cells.items() if _troubled(cell)}
        disputed = {
            row
            for (_, row, key), cell in cells.items()
            for run in runs
            if not cell.agrees_with(cells.get((run, row, key)))
        }
        kept = set(sorted(self.rows, key=lambda row: (row not in disputed, row not in failing))[:rows])
        troubled = {key for (_, row, key), cell in cells.items() if row in kept and _troubled(cell)}
        chosen = set(sorted(self.matrix.columns, key=lambda key: key not in troubled)[:columns])
        return self._replace(
            rows=[row for row in self.rows if row in kept],
            columns=[column for column in self.columns if column.key in chosen],
        )

    def check_size(self) -> None:
        if len(self.rows) * len(self.columns) > _MOST_CELLS:
            raise HarnessError(
                f"{len(self.rows):,} rows by {len(self.columns):,} columns is over the limit of {_MOST_CELLS:,} cells. "
                "Choose fewer columns, as with --columns name, or export the verdicts."
            )

    def statuses(self) -> list[str]:
        seen = {cell.status for row in self.rows for cell in self._cells(row) if cell}
        return [status for status in SYMBOLS if status in seen]

    def in_words(self) -> Rows:
        names = ["case_id" if axis == "case" else axis for axis in self.down]
        titles = [f"{column.title} (verdict)" if column.title in names else column.title for column in self.columns]
        return Rows([*names, *titles], [(*row, *map(_words, self._cells(row))) for row in self.rows])

    def in_symbols(self) -> Rows:
        """Ends with each column's totals over every row, shown or not."""
        detailed = len(self.columns) == 1
        body = []
        for row in self.rows:
            cells = self._cells(row)
            names = (shortened(name or "", _NAME_WIDTH) for name in row)
            body.append((*names, *map(_symbol, cells), *(_details(cells[0]) if detailed else ())))
        details = ["expected", "actual"] if detailed else []
        header = [*self.down, *(column.title for column in self.columns), *details]
        fractions = self.footer("all", [total.fraction for total in self.totals()])
        return Rows(header, [*body, *((*row, *[""] * len(details)) for row in (fractions, *self.undecided()))])

    def totals(self) -> list[Cell]:
        return [self.matrix.totals.get((column.run_id, column.key), _NOTHING) for column in self.columns]

    def undecided(self) -> list[tuple[str, ...]]:
        """A row of totals, if any verdict is undecided."""
        counts = [str(total.undecided or "") for total in self.totals()]
        return [self.footer("undecided", counts)] if any(counts) else []

    def footer(self, name: str, figures: Sequence[str]) -> tuple[str, ...]:
        return name, *[""] * (len(self.down) - 1), *figures

    def invisible_differences(self) -> list[str]:
        return [
            f"{' '.join(filter(None, row))}, {column.title}: {words}"
            for row in self.rows
            for column, cell in zip(self.columns, self._cells(row), strict=True)
            if cell and (words := cell.invisible_difference)
        ]

    def _cells(self, row: Key) -> list[Cell | None]:
        return [self.matrix.cells.get((column.run_id, row, column.key)) for column in self.columns]


def _troubled(cell: Cell) -> bool:
    return cell.passed < cell.decided + cell.undecided


def _symbol(cell: Cell | None) -> str:
    if cell is None:
        return ""
    return f"{SYMBOLS[cell.status]} {cell.total}" if cell.is_several else SYMBOLS[cell.status]


def _details(cell: Cell | None) -> tuple[str, str]:
    if cell is None or not _troubled(cell):
        return "", ""
    actual = cell.message if cell.actual is None else cell.actual
    expected, actual = near_their_difference(cell.expected or "", actual or "", _DETAIL_WIDTH)
    return shortened(expected, _DETAIL_WIDTH), shortened(actual, _DETAIL_WIDTH)


def _words(cell: Cell | None) -> str | None:
    if cell is None:
        return None
    undecided = f", {cell.undecided} undecided" if cell.undecided else ""
    return f"{cell.status} ({cell.passed} of {cell.decided} passed{undecided})" if cell.is_several else cell.status


def _title(axes: Sequence[str], key: Key) -> str:
    parts = (
        value if axis in ("case", "verdict", "name") else f"{axis}={value}"
        for axis, value in zip(axes, key, strict=True)
        if value is not None
    )
    return WHOLE_CASE if WHOLE_CASE in key else " ".join(parts) or "(none)"


def lay_out(grid: Grid, width: int) -> str:
    """With the first of three headers that fits: one line, a line for each level, or stairs."""
    rows = grid.in_symbols()
    table = render_rows(rows, "table")
    if len(grid.columns) < 2 or _fits(table, width):
        return table
    table = _in_tiers(grid, rows)
    return table if _fits(table, width) else _in_stairs(grid, rows)


def _in_tiers(grid: Grid, rows: Rows) -> str:
    first = len(grid.down)
    levels = [grid.matrix.levels[column.key] for column in grid.columns]
    tiers = list(dict.fromkeys(axis for column in levels for axis in column))
    paths = [[on_one_line(column.get(tier, "")) for tier in tiers] for column in levels]
    if grid.columns[0].letter:
        tiers.append("run")
        paths = [[*path, column.letter] for path, column in zip(paths, grid.columns, strict=True)]
    # A label shows once, over the first of the columns that it spans, and the last of them makes room for it.
    widths = [1] * len(paths)
    labels: list[dict[int, str]] = [{} for _ in tiers]
    for tier in reversed(range(len(tiers))):
        for path, spanned in groupby(range(len(paths)), key=lambda index: paths[index][: tier + 1]):
            span = list(spanned)
            labels[tier][span[0]] = path[-1]
            widths[span[-1]] += max(0, text_width(path[-1]) + 2 - sum(widths[index] + 2 for index in span))
    passed = [str(total.passed) if total.decided else "" for total in grid.totals()]
    decided = [str(total.decided or "") for total in grid.totals()]
    totals = [grid.footer("passed", passed), grid.footer("of", decided), *grid.undecided()]
    names = [on_one_line(tier) for tier in tiers]
    blanks = [" " * size for size in (max(map(text_width, names), default=0), *[0] * (first - 1), *widths)]
    table = render_rows(Rows(blanks, [*rows.rows[: len(grid.rows)], *totals]), "table")
    starts = _starts(table)[first:]
    for tier, placed in enumerate(labels):
        for index, label in placed.items():
            names[tier] += " " * (starts[index] - text_width(names[tier])) + label
    return "\n".join([*map(str.rstrip, names), table.partition("\n")[2]])


def _in_stairs(grid: Grid, rows: Rows) -> str:
    first = len(grid.down)
    body, totals = rows.rows[: len(grid.rows)], [cell.total for cell in grid.totals()]
    stems = [column.letter or "│" for column in grid.columns]
    table = render_rows(Rows([*rows.columns[:first], *stems], body), "table")
    placed = zip(grid.columns, _starts(table)[first:], totals, strict=True)
    steps, stem = [], ""
    for _, side_by_side in groupby(placed, key=lambda entry: entry[0].key):
        group = list(side_by_side)
        column, start, _ = group[0]
        passed = ", ".join(f"{each.letter} {total}".strip() for each, _, total in group if total)
        stem = stem.ljust(start)
        steps.append(f"{stem}┌ {on_one_line(column.name)}{f'  ({passed})' if passed else ''}")
        stem += "│"
    return "\n".join([*steps, table])


def _rule(table: str) -> str:
    found = re.search("^─[─ ]*$", table, re.MULTILINE)
    return found[0] if found else ""


def _starts(table: str) -> list[int]:
    return [dashes.start() for dashes in re.finditer("─+", _rule(table))]


def _fits(table: str, width: int) -> bool:
    return len(_rule(table)) <= width

"""A matrix as rows to print: symbols for people, plain words for programs."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.analysis.matrix import Cell, Key, Matrix
from harness.errors import HarnessError
from harness.log.reading import Rows
from harness.render.rows import SYMBOLS
from harness.render.text import shortened

_DETAIL_WIDTH = 36
_NAME_WIDTH = 40
_MOST_CELLS = 5_000_000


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
    def of(cls, matrix: Matrix, runs: dict[str, str], down: Sequence[str], across: Sequence[str]) -> "Grid":
        """`runs` holds ids by letter. With several, each column has its runs side by side."""
        columns = [
            Column(_title(across, key), key, run_id, letter * (len(runs) > 1))
            for key in matrix.columns
            for letter, run_id in runs.items()
        ]
        return cls(matrix, down, matrix.rows, columns)

    def cut(self, rows: int, columns: int) -> "Grid":
        """Keeps the rows that most need a look: those on which runs disagree, then those that did not pass."""
        cells, runs = self.matrix.cells, {column.run_id for column in self.columns}
        failing = {row for (_, row, _), cell in cells.items() if _troubled(cell)}
        disputed = {
            row
            for (_, row, key), cell in cells.items()
            for run in runs
            if cells.get((run, row, key), ())[:3] != cell[:3]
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
        """Ends with each column's total over every row, shown or not."""
        detailed = len(self.columns) == 1
        body = []
        for row in self.rows:
            cells = self._cells(row)
            names = (shortened(name or "", _NAME_WIDTH) for name in row)
            body.append((*names, *map(_symbol, cells), *(_details(cells[0]) if detailed else ())))
        totals = [_fraction(self.matrix.totals.get((column.run_id, column.key))) for column in self.columns]
        header = [*self.down, *(column.title for column in self.columns), *["expected", "actual"] * detailed]
        footer = ("all", *[""] * (len(self.down) - 1), *totals, *["", ""] * detailed)
        return Rows(header, [*body, footer])

    def _cells(self, row: Key) -> list[Cell | None]:
        return [self.matrix.cells.get((column.run_id, row, column.key)) for column in self.columns]


def _troubled(cell: Cell) -> bool:
    return cell.passed < cell.applicable


def _symbol(cell: Cell | None) -> str:
    if cell is None:
        return ""
    return SYMBOLS[cell.status] if cell.applicable < 2 else f"{SYMBOLS[cell.status]} {_fraction(cell)}"


def _fraction(cell: Cell | None) -> str:
    return f"{cell.passed}/{cell.applicable}" if cell and cell.applicable else ""


def _details(cell: Cell | None) -> tuple[str, str]:
    if cell is None or not _troubled(cell):
        return "", ""
    actual = cell.message if cell.actual is None else cell.actual
    return shortened(cell.expected or "", _DETAIL_WIDTH), shortened(actual or "", _DETAIL_WIDTH)


def _words(cell: Cell | None) -> str | None:
    if cell is None:
        return None
    return cell.status if cell.applicable < 2 else f"{cell.status} ({cell.passed} of {cell.applicable} passed)"


def _title(axes: Sequence[str], key: Key) -> str:
    parts = (
        value if axis in ("case", "verdict", "name") else f"{axis}={value}"
        for axis, value in zip(axes, key, strict=True)
        if value is not None
    )
    return "(case)" if "(case)" in key else " ".join(parts) or "(none)"

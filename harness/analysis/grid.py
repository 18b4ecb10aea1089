"""A matrix as rows to print: symbols under a compact header for people, plain words for programs."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.analysis.matrix import Cell, Key, Matrix
from harness.log.reading import Rows
from harness.render.rows import SYMBOLS


class Column(NamedTuple):
    title: str
    run_id: str
    key: Key


def columns_of(matrix: Matrix, runs: dict[str, str], across: Sequence[str]) -> list[Column]:
    """`runs` gives each run's letter. With several, each verdict has its runs side by side."""
    return [
        Column(f"{_title(across, key)}{f' [{letter}]' * (len(runs) > 1)}", run_id, key)
        for key in matrix.columns
        for run_id, letter in runs.items()
    ]


def plain_rows(matrix: Matrix, columns: Sequence[Column], down: Sequence[str]) -> Rows:
    names = ["case_id" if axis == "case" else axis for axis in down]
    titles = [f"{column.title} (verdict)" if column.title in names else column.title for column in columns]
    return Rows([*names, *titles], [(*row, *map(_words, cells_of(matrix, row, columns))) for row in matrix.rows])


def cells_of(matrix: Matrix, row: Key, columns: Sequence[Column]) -> list[Cell | None]:
    return [matrix.cells.get((column.run_id, row, column.key)) for column in columns]


def symbol(cell: Cell | None) -> str:
    if cell is None:
        return ""
    return SYMBOLS[cell.status] if cell.applicable < 2 else f"{SYMBOLS[cell.status]} {fraction(cell)}"


def fraction(cell: Cell | None) -> str:
    return f"{cell.passed}/{cell.applicable}" if cell and cell.applicable else ""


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
    return " ".join(parts) or "(none)"

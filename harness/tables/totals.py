"""The totals row at the foot of a spreadsheet, which is no row of its data."""

import math
import re
from collections.abc import Callable, Iterator

from harness.tables.fields import shown
from harness.tables.source import Source

Record = tuple[dict[str, str], int]
"""A row's cells by column, and its line."""

_LABEL = r"(?i)((grand |sub-?)?totals?|sum|summe|gesamt|합계|총계|총합|合計|合计)\s*:?"
_FIGURE = r"[$€£₩]?\s*(-?\d[\d,]*(?:\.\d+)?)\s*[%€원]?"


def without_totals(source: Source, read: Callable[[], Iterator[Record]]) -> Iterator[Record]:
    """Only a last row that looks like totals costs a second reading, to see whether it adds up."""
    last = None
    for record in read():
        if last:
            yield last
        last = record
    if last and not _is_totals(source, last, read):
        yield last


def _is_totals(source: Source, last: Record, read: Callable[[], Iterator[Record]]) -> bool:
    row, line = last
    figures = {name: figure for name, cell in row.items() if (figure := _figure(cell)) is not None}
    words = [cell.strip() for name, cell in row.items() if cell.strip() and name not in figures]
    first_column = next(iter(row))
    if not words:
        if row[first_column].strip():
            return False
        # With no label, it must stand out by its empty first cell as well.
        above = [cells for cells, at in read() if at < line]
        return all(cells[first_column].strip() for cells in above) and _adds_up(figures, above)
    # A word list may end in "Total", and a case may have the id "sum".
    is_ordinary = len(row) == 1 or (words[0].islower() and len(figures) == len(row) - 1)
    if len(words) > 1 or is_ordinary or not re.fullmatch(_LABEL, words[0]):
        return False
    if _adds_up(figures, [cells for cells, at in read() if at < line]):
        return True
    raise source.error(
        line,
        f"{shown(words[0])} looks like a totals row, but no figure in it is a column's sum or the count of rows. "
        "Remove it, or move it up if it is data.",
    )


def _adds_up(figures: dict[str, float], above: list[dict[str, str]]) -> bool:
    return len(above) > 1 and any(
        figure == len(above) or (figure and math.isclose(figure, sum(_figure(row[name]) or 0 for row in above)))
        for name, figure in figures.items()
    )


def _figure(cell: str) -> float | None:
    found = re.fullmatch(_FIGURE, cell.strip())
    return float(found[1].replace(",", "")) if found else None

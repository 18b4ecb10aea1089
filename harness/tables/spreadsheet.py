"""The rows of a spreadsheet that are not its data: units under the header, and totals at the foot."""

import math
import re
from collections.abc import Callable, Iterator
from itertools import islice

from harness.tables.fields import shown
from harness.tables.source import Source

Record = tuple[dict[str, str], int]
"""A row's cells by column, and its line."""

_LABEL = r"(?i)((grand |sub-?)?totals?|sum|summe|gesamt|합계|총계|총합|合計|合计)\s*:?"
_FIGURE = r"[$€£₩]?\s*(-?\d[\d,]*(?:\.\d+)?)\s*[%€원]?"
_UNIT = r"\(.+\)|\[.+\]|[\W_]+|(°[CF]|k?g|[kcm]?m|m?[ls]|min|h|days?|years?|pts|points|USD|EUR|GBP|KRW|원)(/\w+)?"
_ROWS_COMPARED = 50


def data_rows(source: Source, read: Callable[[], Iterator[Record]]) -> Iterator[Record]:
    """Only a first row that looks like units, or a last that looks like totals, costs a second reading."""
    last = None
    for record in read():
        if last:
            yield last
        else:
            _refuse_units(source, record, read)
        last = record
    if last and not _is_totals(source, last, read):
        yield last


def _refuse_units(source: Source, first: Record, read: Callable[[], Iterator[Record]]) -> None:
    """Words above columns of figures are units if they read like units, or if the row lacks what all others have."""
    row, line = first
    filled = {name: cell.strip() for name, cell in row.items() if cell.strip()}
    unlike_units = {name for name, cell in filled.items() if not re.fullmatch(_UNIT, cell)}
    has_a_figure = any(_figure(cell) is not None for cell in filled.values())
    if len(row) == 1 or has_a_figure or (unlike_units and len(filled) == len(row)):
        return
    below = [cells for cells, _ in islice(read(), 1, 1 + _ROWS_COMPARED)]
    columns = {name: [cells[name] for cells in below if cells[name].strip()] for name in row}
    numeric = [name for name in filled if columns[name] and None not in map(_figure, columns[name])]
    lacks_a_cell = any(len(columns[name]) == len(below) for name in row.keys() - filled.keys())
    if numeric and (not unlike_units or (lacks_a_cell and unlike_units.issubset(numeric))):
        raise source.error(
            line,
            f"this looks like a row of units, with {shown(filled[numeric[0]])} above the figures of "
            f"{shown(numeric[0])}. Remove it, or move it down if it is data.",
        )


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

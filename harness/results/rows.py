"""Rows as an aligned table, JSON, CSV or Markdown."""

import csv
import io
import json
import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import click

from harness.encoding import for_terminal
from harness.results.text import cell_text, for_markdown, for_spreadsheet, on_one_line, shortened

if TYPE_CHECKING:
    from harness.storage.log import Rows

FORMATS = ("table", "json", "csv", "markdown")

SYMBOLS = {
    "passed": "✓",
    "failed": "✗",
    "unreached": "∅",
    "not_applicable": "·",
    "blocked": "?",
    "diverged": "≠",
    "error": "!",
}

COLOURS = {
    "passed": "green",
    "fixed": "green",
    "failed": "red",
    "regressed": "red",
    "unreached": "red",
    "error": "magenta",
    "blocked": "yellow",
    "interrupted": "yellow",
    "diverged": "cyan",
}
COLOURS |= {symbol: COLOURS[status] for status, symbol in SYMBOLS.items() if status in COLOURS}
"""For a table cell that begins with one of these words."""

_WIDEST_CELL = 100


def render_rows(rows: Rows, format: str) -> str:
    if format == "json":
        return "[" + ",\n ".join(json_text(row) for row in rows.dicts()) + "]"
    if format == "csv":
        return for_terminal(csv_text([rows.columns, *rows.rows])).removesuffix("\n")
    if format == "markdown":
        body = ([for_markdown(shown_value(value)) for value in row] for row in rows.rows)
        lines = [list(map(for_markdown, rows.columns)), ["---"] * len(rows.columns), *body]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return _table(rows)


def json_text(value: object, indent: int | None = None) -> str:
    """Strict JSON, which has no NaN, and safe to print."""
    text = json.dumps(_plain(value), ensure_ascii=False, indent=indent)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)


def _plain(value: Any) -> Any:
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {cell_text(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else str(value)


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """A line for each row, in which no cell is a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()


def _csv_cell(value: object) -> str:
    return for_spreadsheet(str(value) if isinstance(value, datetime) else cell_text(value))


def shown_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or 0.001 <= abs(value) < 1e15 else f"{value:.3g}"
    return cell_text(value)


def _table_cell(value: object, *, cut: bool) -> str:
    return on_one_line(shortened(shown_value(value), _WIDEST_CELL) if cut else shown_value(value))


def text_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _table(rows: Rows) -> str:
    # rich's own Table measures every cell several times, and takes seconds over a few thousand rows.
    columns = []
    for index, name in enumerate(rows.columns):
        values = [row[index] for row in rows.rows]
        is_last = index == len(rows.columns) - 1
        cells = [_table_cell(value, cut=not is_last) for value in (name, *values)]
        is_numeric = bool(values) and all(type(value) in (int, float, Decimal) or value is None for value in values)
        widest = max(map(text_width, cells))
        width = min(widest, _WIDEST_CELL) if is_last else widest
        laid_out: list[str] = []
        for cell in (cells[0], "─" * width, *cells[1:]):
            padding = " " * (width - text_width(cell))
            colour = COLOURS.get(cell.partition(" ")[0]) if len(laid_out) > 1 else None
            styled = click.style(cell, fg=colour) if colour else cell
            laid_out.append(padding + styled if is_numeric else styled + padding)
        columns.append(laid_out)
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))

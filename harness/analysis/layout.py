"""Fits a matrix's long column titles to a terminal."""

import re
from itertools import groupby

from harness.analysis.grid import Grid
from harness.log.reading import Rows
from harness.render.rows import render_rows, text_width
from harness.render.text import on_one_line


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
    *body, (_, *totals) = rows.rows
    passed, judged = zip(*(total.partition("/")[::2] for total in totals), strict=True)
    names = [on_one_line(tier) for tier in tiers]
    blanks = [" " * size for size in (max(map(text_width, names), default=0), *[0] * (first - 1), *widths)]
    table = render_rows(Rows(blanks, [*body, ("passed", *passed), ("of", *judged)]), "table")
    starts = _starts(table)[first:]
    for tier, placed in enumerate(labels):
        for index, label in placed.items():
            names[tier] += " " * (starts[index] - text_width(names[tier])) + label
    return "\n".join([*map(str.rstrip, names), table.partition("\n")[2]])


def _in_stairs(grid: Grid, rows: Rows) -> str:
    first = len(grid.down)
    *body, totals = rows.rows
    stems = [column.letter or "│" for column in grid.columns]
    table = render_rows(Rows([*rows.columns[:first], *stems], body), "table")
    placed = zip(grid.columns, _starts(table)[first:], totals[first:], strict=True)
    steps, stem = [], ""
    for _, side_by_side in groupby(placed, key=lambda entry: entry[0].key):
        group = list(side_by_side)
        column, start, _ = group[0]
        passed = ", ".join(f"{each.letter} {total}".strip() for each, _, total in group if total)
        stem = stem.ljust(start)
        steps.append(f"{stem}┌ {on_one_line(column.name)}{f'  ({passed})' * bool(passed)}")
        stem += "│"
    return "\n".join([*steps, table])


def _rule(table: str) -> str:
    found = re.search("^─[─ ]*$", table, re.MULTILINE)
    return found[0] if found else ""


def _starts(table: str) -> list[int]:
    return [dashes.start() for dashes in re.finditer("─+", _rule(table))]


def _fits(table: str, width: int) -> bool:
    return len(_rule(table)) <= width

"""CSV and TSV: find the separator and the header, then stream the rows under it.

The standard reader does the parsing. DuckDB's gives a row no line, and misreads titles, blank rows and `sep=` lines.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from harness.tables.fields import Names, shown, trim
from harness.tables.source import MAX_LINE_CHARACTERS, NoIds, Source
from harness.tables.spreadsheet import Record, data_rows

HEADER_SEARCH_LINES = 50
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t]*\s*', re.IGNORECASE)
_UNCLOSED_QUOTE = 'a cell opens with a quote but does not end with one. Quote the whole cell and write " in it as "".'


class Header(NamedTuple):
    line: int
    separator: str
    spaced: bool
    """Whether a space follows every separator, as in `id, question, answer`."""
    cells: list[str]

    @property
    def width(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


def read_delimited(source: Source, names: Names) -> Iterator[Record]:
    return data_rows(source, partial(_rows, source, names))


def _rows(source: Source, names: Names) -> Iterator[Record]:
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    lines = source.lines()
    head = list(islice(lines, HEADER_SEARCH_LINES))
    header = _find_header(source, head, names)
    if header is None:
        if any(line.strip() for line in lines):
            raise source.error(1, f"there is no header in the first {HEADER_SEARCH_LINES} lines.")
        return
    records = _records(source, chain(head[header.line - 1 :], lines), header)
    titles, _ = next(records)
    named = [index for index, title in enumerate(titles) if trim(title)]
    try:
        columns = names.respell(titles[index] for index in named)
    except ValueError as error:
        raise source.error(header.line, str(error)) from error
    if names.key is not None and names.key not in columns:
        raise source.error(header.line, f"there is no {names.key!r} column. The header has {shown(columns)}.", NoIds)

    regular_width = len(titles) if len(named) == len(titles) else None
    for cells, line in records:
        if cells == titles:  # Files joined end to end repeat their header.
            continue
        if len(cells) != regular_width:
            cells = _fit(source, line, cells, named)
        yield dict(zip(columns, cells, strict=True)), line


def _records(source: Source, lines: Iterable[str], header: Header) -> Iterator[tuple[list[str], int]]:
    """Rows that are not blank, each with the line it starts on."""
    line, last_text = header.line, ""

    def remembering_the_last() -> Iterator[str]:
        nonlocal last_text
        for text in lines:
            last_text = text
            yield text

    reader = csv.reader(remembering_the_last(), delimiter=header.separator, skipinitialspace=header.spaced, strict=True)
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise source.error(line, f"a cell is longer than {MAX_LINE_CHARACTERS:,} characters.") from error
            runs_past_its_line = header.line + reader.line_num > line + 1
            if header.separator != "\t" or runs_past_its_line:
                raise source.error(line, _UNCLOSED_QUOTE) from error
            # Many programs write TSV with no quoting at all, so a quote that encloses no cell is text.
            cells = last_text.removesuffix("\n").split("\t")
        if any(map(str.strip, cells)):
            yield cells, line
        line = header.line + reader.line_num


def _fit(source: Source, line: int, cells: list[str], named: list[int]) -> list[str]:
    """The cells under named columns. Nothing else may hold text, but for the row number that pandas puts first."""
    if len(cells) == 1 and len(named) > 1:
        raise source.error(
            line, f"{shown(cells[0])} is one cell, but the header has {len(named)}. Check the separator, or remove it."
        )
    for index, cell in enumerate(cells):
        if cell.strip() and index not in named and not (index == 0 and cell.isdigit()):
            raise source.error(
                line,
                f"cell {index + 1}, {shown(cell)}, has no header. "
                "Name its column, or put quotes around text that holds the separator.",
            )
    return [cells[index] if index < len(cells) else "" for index in named]


def _find_header(source: Source, head: list[str], names: Names) -> Header | None:
    separators = "\t,;|" if source.suffix == ".tsv" else ",;\t|"
    if head and (declared := _SEPARATOR_LINE.fullmatch(head[0])):
        separators, head = declared[1], ["\n", *head[1:]]
    readings = [rows for separator in separators if (rows := _candidates(head, separator))]
    if not readings:
        return None
    known = [
        row
        for rows in readings
        for row in rows
        if _has_known_names(row, names) and not (names.may_lack_key and _continues_a_table(row, rows))
    ]
    if known:
        # A lone cell may be a title. Otherwise the first is the header, since data can hold a field's name too.
        return min(known, key=lambda row: (row.width == 1, row.line, -row.width))
    if plausible := [rows for rows in readings if _looks_like_a_table(rows)]:
        return _below_titles(
            max(plausible, key=lambda rows: (_rows_as_wide_as_header(rows), _below_titles(rows).width))
        )
    return readings[0][0]  # A single column.


def _has_known_names(row: Header, names: Names) -> bool:
    known = set(map(names.known, row.cells)) - {None}
    return names.key in known if names.key else len(known) >= min(2, row.width)


def _continues_a_table(row: Header, rows: list[Header]) -> bool:
    """In a file without ids, a cell may well say "id", as for Indonesian."""
    above = rows[: rows.index(row)][-2:]
    return len(above) == 2 and all(len(other.cells) == len(row.cells) and other.width >= row.width for other in above)


def _looks_like_a_table(rows: list[Header]) -> bool:
    header = _below_titles(rows)
    if header.width == 1:
        return False
    # Under a lone cell, "one, two" is more likely a single column's text than a header below a title.
    return header is rows[0] or (_rows_as_wide_as_header(rows) > 1 and not header.spaced)


def _rows_as_wide_as_header(rows: list[Header]) -> int:
    header = _below_titles(rows)
    return sum(len(row.cells) == len(header.cells) for row in rows)


def _candidates(head: list[str], separator: str) -> list[Header]:
    """Each row that is not blank, as the header that it would be."""
    rows, line = [], 1
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # Reading the rows reports it, with its line.
        for cells in reader:
            if any(map(trim, cells)):
                text = head[line - 1]
                spaced = separator in text and text.count(separator) == text.count(f"{separator} ")
                rows.append(Header(line, separator, spaced, cells))
            line = reader.line_num + 1
    return rows


def _below_titles(rows: list[Header]) -> Header:
    """With no name to go by: the first row that is neither a lone cell nor a narrow one above a blank line."""
    for row, below in zip(rows, [*rows[1:], rows[-1]], strict=True):
        is_title = below.line > row.line + 1 and below.width > row.width
        if row.width > 1 and not is_title:
            return row
    return rows[0]

"""A file of cases, whose ids are in a column or follow from each row's content."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from harness.encoding import as_text, text_hash
from harness.errors import InputError
from harness.tables.fields import Names, fold
from harness.tables.readers import Row, read_rows, rows_under
from harness.tables.source import NoIds

_HASH_DIGITS = 12


def read_cases(path: Path, key: str | None = None) -> Iterator[Row]:
    """Rows that each hold their id under `key`, or with None under "id", whether or not the file has that column."""
    if key is not None:
        return read_rows(path, key=key)
    rows = rows_under(path, Names("id", (), {}, may_lack_key=True))
    try:
        first = next(rows, None)
    except NoIds:
        return _with_content_ids(read_rows(path, key=None))
    return chain([first] if first else [], rows)


def _with_content_ids(rows: Iterator[Row]) -> Iterator[Row]:
    """An id rests on no row's place, so cassettes and diffs outlive sorting and insertion."""
    seen: Counter[str] = Counter()
    for row in rows:
        filled = sorted((fold(name), as_text(value)) for name, value in row.data.items() if value not in (None, ""))
        if not filled:
            continue
        if any(name == "id" for name, _ in filled):
            raise InputError(f"{row.place}: the row has an 'id', but the first row has none. Give all one, or none.")
        digest = text_hash(*chain.from_iterable(filled))[:_HASH_DIGITS]
        seen[digest] += 1
        row.data["id"] = f"row-{digest}" if seen[digest] == 1 else f"row-{digest}-{seen[digest]}"
        yield row

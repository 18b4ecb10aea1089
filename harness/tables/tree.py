"""A parsed YAML or JSON value, and where in it the rows are."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from harness.tables.names import Names
from harness.tables.source import Source
from harness.tables.values import shown

Keys = tuple[str | int, ...]


class Tree(NamedTuple):
    value: Any
    line: Callable[[Keys], int]
    """The line of a nested key, or of the nearest one above it that exists."""


def rows_in(source: Source, trees: list[Tree], names: Names) -> Iterator[tuple[Any, int]]:
    for value, line in trees:
        if isinstance(value, list):
            yield from ((row, line((index,))) for index, row in enumerate(value))
        elif not isinstance(value, dict):
            yield value, line(())
        elif _has_key(value, names):
            inner = [name for name, item in value.items() if _is_table(item) and _has_key(item[0], names)]
            if inner and len(trees) == 1:
                raise source.error(
                    line(()),
                    f"cannot tell whether this is one row or {shown(inner[0])} holds the rows. "
                    f"Remove the outer {names.key!r}, or make the file a list.",
                )
            yield value, line(())
        elif tables := [name for name, item in value.items() if _is_table(item) or (item == [] and len(value) == 1)]:
            if len(tables) > 1 or (names.key is None and len(value) > 1):
                raise source.error(line(()), f"cannot tell which of {shown(list(value))} holds the rows. Keep one.")
            yield from ((row, line((tables[0], index))) for index, row in enumerate(value[tables[0]]))
        elif names.key is not None and all(isinstance(row, dict) for row in value.values()):
            for name, row in value.items():
                yield row if _has_key(row, names) else {names.key: name, **row}, line((name,))
        else:
            yield value, line(())


def _has_key(row: Any, names: Names) -> bool:
    return names.key is not None and isinstance(row, dict) and names.key in map(names.known, row)


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(row, dict) for row in value)

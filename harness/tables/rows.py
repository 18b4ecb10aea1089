"""Rows from a file in any format, under known names and with checked ids."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from harness.tables.delimited import read_delimited
from harness.tables.json_text import read_json, read_json_lines
from harness.tables.names import Fields, Names
from harness.tables.parquet import read_parquet
from harness.tables.source import Source
from harness.tables.tree import Tree, rows_in
from harness.tables.values import as_typed, plain, shown

DELIMITED = (".csv", ".tsv")
TREES = (".json", ".yaml", ".yml")
NO_ALIASES: Mapping[str, str] = MappingProxyType({})


class Row(NamedTuple):
    data: dict[str, Any]
    """Lookups forgive letter case and spacing: `data["user_name"]` finds a column headed `User Name`."""
    place: str
    """Such as "cases.csv, line 7", for messages."""


def read_rows(
    path: Path, *, key: str | None = "id", fields: Iterable[str] = (), aliases: Mapping[str, str] = NO_ALIASES
) -> Iterator[Row]:
    """Yield the rows of a JSONL, JSON, YAML, CSV, TSV or Parquet file, raising InputError on reaching a bad one.

    `key` names the id, which is text, present and unique. It and `fields` come back spelled as given here.
    `aliases` maps other names to those: `{"doc_id": "id"}`.
    """
    source = Source(path)
    for data, place in named_rows(source, Names(key, fields, aliases)):
        yield Row(Fields(plain(data) if source.needs_plain_copy else data), place)


def read_trees(source: Source) -> Iterator[Tree]:
    if source.suffix == ".json":
        return read_json(source)
    from harness.tables.yaml_text import read_yaml

    return read_yaml(source)


def _parse(source: Source, names: Names) -> Iterator[tuple[Any, int]]:
    if source.suffix in (".jsonl", ".ndjson"):
        return read_json_lines(source)
    if source.suffix in DELIMITED:
        return read_delimited(source, names)
    if source.suffix in TREES:
        return rows_in(source, list(read_trees(source)), names)
    if source.suffix == ".parquet":
        return read_parquet(source)
    raise source.error(None, "unknown kind of file. Save it as .jsonl, .json, .yaml, .csv, .tsv or .parquet.")


def named_rows(source: Source, names: Names) -> Iterator[tuple[dict[str, Any], str]]:
    """Rows and their places, with values that still know their spelling."""
    key, prefix = names.key, source.prefix
    first_lines: dict[str, int] = {}
    for data, line in _respelled(source, names):
        if key is not None:
            value = data.get(key)
            row_id = value.strip() if type(value) is str else _id_text(value)
            if not row_id:
                if all(item is None or item == "" for item in data.values()):
                    continue
                raise source.error(line, _why_no_id(data, key))
            if row_id in first_lines:
                first = f"{source.unit} {first_lines[row_id]}"
                raise source.error(line, f"the {key} {shown(row_id)} is already on {first}. Give each row its own.")
            first_lines[row_id] = line
            if row_id is not value:
                data = {**data, key: row_id}
        yield data, f"{prefix}{line}"


def _respelled(source: Source, names: Names) -> Iterator[tuple[dict[str, Any], int]]:
    typed: list[str] = []
    respelled: list[str] = []
    for data, line in _parse(source, names):
        if data is None:
            continue
        if type(data) is not dict:
            raise source.error(line, f"expected a row of named fields, but found {shown(data)}.")
        if list(data) != typed:  # Most rows are shaped like the one before.
            typed = list(data)
            try:
                respelled = names.respell(typed)
            except ValueError as error:
                raise source.error(line, str(error)) from error
        yield data if respelled == typed else dict(zip(respelled, data.values(), strict=True)), line


def _id_text(value: Any) -> str:
    return "" if value is None or isinstance(value, dict | list) else as_typed(value)


def _why_no_id(data: dict[str, Any], key: str) -> str:
    if key not in data:
        return f"the row has no {key!r}. It has {shown(list(data))}."
    if isinstance(data[key], dict | list):
        return f"the {key} must be text or a number, not {shown(data[key])}."
    return f"the {key} is empty. Give each row its own."

"""Rows and documents from a file in any format, under known names and with checked ids.

PyYAML, DuckDB and pydantic are imported only by the files that need them.
"""

import glob
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from harness.tables.delimited import read_delimited
from harness.tables.fields import Fields, Names, as_typed, fold, plain, shown
from harness.tables.json_text import read_json, read_json_lines
from harness.tables.source import NoIds, Source, Tree

if TYPE_CHECKING:
    from pydantic import BaseModel


_PARQUET_BATCH_ROWS = 2048
_DELIMITED = (".csv", ".tsv")
_TREES = (".json", ".yaml", ".yml")
_NO_ALIASES: Mapping[str, str] = MappingProxyType({})


class Row(NamedTuple):
    data: dict[str, Any]
    """Lookups forgive letter case and spacing: `data["user_name"]` finds a column headed `User Name`."""
    place: str
    """Such as "cases.csv, line 7", for messages."""


def read_rows(
    path: Path, *, key: str | None = "id", fields: Iterable[str] = (), aliases: Mapping[str, str] = _NO_ALIASES
) -> Iterator[Row]:
    """Yield the rows of a JSONL, JSON, YAML, CSV, TSV or Parquet file, raising InputError on reaching a bad one.

    `key` names the id, which is text, present and unique. It and `fields` come back spelled as given here.
    `aliases` maps other names to those: `{"doc_id": "id"}`.
    """
    return rows_under(path, Names(key, fields, aliases))


def rows_under(path: Path, names: Names) -> Iterator[Row]:
    source = Source(path)
    for data, place in _named_rows(source, names):
        yield Row(Fields(plain(data) if source.needs_plain_copy else data), place)


def read_models[M: BaseModel](
    path: Path, model: type[M], *, key: str | None = "id", aliases: Mapping[str, str] = _NO_ALIASES
) -> Iterator[tuple[M, str]]:
    """Yield each row as a validated model, with its place. `key` and `aliases` are as in `read_rows`."""
    from harness.tables.models import layout, validate

    source, fields = Source(path), layout(model)
    for data, place in _named_rows(source, Names(key, fields.shapes, {**fields.aliases, **aliases})):
        yield validate(model, data, place, from_cells=source.suffix in _DELIMITED), place


class Document:
    """One YAML or JSON mapping, such as a domain file, that can say where each key is."""

    def __init__(self, source: Source, tree: Tree) -> None:
        self._source = source
        self._tree = tree
        self.data: dict[str, Any] = Fields(plain(tree.value))

    def place(self, *keys: str | int) -> str:
        """Such as "domain.yaml, line 7": where a nested key or index is, or else the nearest one above it."""
        value, typed = self._tree.value, []
        for key in keys:
            if isinstance(value, dict):
                if key not in value:
                    key = next((name for name in value if fold(name) == fold(str(key))), key)
                value = value.get(key)
            elif isinstance(value, list) and isinstance(key, int) and 0 <= key < len(value):
                value = value[key]
            else:
                break
            typed.append(key)
        return self._source.place(self._tree.line(tuple(typed)))

    def as_model[M: BaseModel](self, model: type[M]) -> M:
        """Validate as `read_models` does. Each problem is reported at its own line."""
        from harness.tables.models import validate

        return validate(model, self._tree.value, self.place, from_cells=False)


def read_document(path: Path) -> Document:
    """A YAML or JSON mapping, as `.data`. `.place(*keys)` says where a key stands in the file."""
    source = Source(path)
    if source.suffix not in _TREES:
        raise source.error(None, "expected a .yaml or .json file.")
    match list(_read_trees(source)):
        case []:
            raise source.error(None, "the file is empty.")
        case [tree] if isinstance(tree.value, dict):
            return Document(source, tree)
        case [tree]:
            raise source.error(tree.line(()), f"expected named fields, but found {shown(tree.value)}.")
        case several:
            raise source.error(several[1].line(()), "a second document starts here. Keep one.")


def _named_rows(source: Source, names: Names) -> Iterator[tuple[dict[str, Any], str]]:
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
                if key not in data:
                    raise source.error(line, f"the row has no {key!r}. It has {shown(list(data))}.", NoIds)
                raise source.error(line, _why_no_id(data, key))
            if row_id in first_lines:
                first = f"{source.unit} {first_lines[row_id]}"
                raise source.error(line, f"the {key} {shown(row_id)} is already on {first}. Give each row its own.")
            first_lines[row_id] = line
            if row_id is not value:  # Most ids are already trimmed text, and their rows need no copy.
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
    if isinstance(data[key], dict | list):
        return f"the {key} must be text or a number, not {shown(data[key])}."
    return f"the {key} is empty. Give each row its own."


def _parse(source: Source, names: Names) -> Iterator[tuple[Any, int]]:
    if source.suffix in (".jsonl", ".ndjson"):
        return read_json_lines(source)
    if source.suffix in _DELIMITED:
        return read_delimited(source, names)
    if source.suffix in _TREES:
        return _rows_in_trees(source, list(_read_trees(source)), names)
    if source.suffix == ".parquet":
        return _read_parquet(source)
    raise source.error(None, "unknown kind of file. Save it as .jsonl, .json, .yaml, .csv, .tsv or .parquet.")


def _read_trees(source: Source) -> Iterator[Tree]:
    if source.suffix == ".json":
        return read_json(source)
    from harness.tables.yaml_text import read_yaml

    return read_yaml(source)


def _rows_in_trees(source: Source, trees: list[Tree], names: Names) -> Iterator[tuple[Any, int]]:
    for tree in trees:
        if isinstance(tree.value, list):
            yield from ((row, tree.line((index,))) for index, row in enumerate(tree.value))
        elif isinstance(tree.value, dict):
            yield from _rows_in_mapping(source, tree, names, is_whole_file=len(trees) == 1)
        else:
            yield tree.value, tree.line(())


def _rows_in_mapping(source: Source, tree: Tree, names: Names, *, is_whole_file: bool) -> Iterator[tuple[Any, int]]:
    """A mapping is one row, holds the list of rows under some name, or maps ids to rows."""
    mapping, line = tree
    tables = [name for name, item in mapping.items() if _is_table(item) or (item == [] and len(mapping) == 1)]
    if _has_key(mapping, names):
        with_ids = [name for name in tables if mapping[name] and _has_key(mapping[name][0], names)]
        if with_ids and is_whole_file:
            raise source.error(
                line(()),
                f"cannot tell whether this is one row or {shown(with_ids[0])} holds the rows. "
                f"Remove the outer {names.key!r}, or make the file a list.",
            )
        yield mapping, line(())
    elif tables:
        if len(tables) > 1 or (names.key is None and len(mapping) > 1):
            raise source.error(line(()), f"cannot tell which of {shown(list(mapping))} holds the rows. Keep one.")
        [name] = tables
        for index, row in enumerate(mapping[name]):
            yield row, line((name, index))
    elif names.key is not None and all(isinstance(row, dict) for row in mapping.values()):
        for row_id, row in mapping.items():
            yield (row if _has_key(row, names) else {names.key: row_id, **row}), line((row_id,))
    else:
        yield mapping, line(())


def _has_key(row: Any, names: Names) -> bool:
    return names.key is not None and isinstance(row, dict) and names.key in map(names.known, row)


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(row, dict) for row in value)


def _read_parquet(source: Source) -> Iterator[tuple[dict[str, Any], int]]:
    """Streamed through DuckDB, which also turns dates, decimals and structs into JSON's types."""
    import duckdb

    with source.open():  # A missing file gets the same message in every format.
        pattern = glob.escape(str(source.path.resolve()))
    # NaN is how data frames write an absent value.
    decode = json.JSONDecoder(parse_constant=lambda _: None).raw_decode
    number = 0
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            query = "SELECT to_json(__row__) FROM read_parquet(?, hive_partitioning = false) AS __row__"
            result = connection.execute(query, [pattern])
            while batch := result.fetchmany(_PARQUET_BATCH_ROWS):
                for (text,) in batch:
                    number += 1
                    yield decode(text)[0], number
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise source.error(number + 1 if number else None, f"not a readable Parquet file: {cause}") from error

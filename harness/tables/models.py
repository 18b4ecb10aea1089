"""Rows as pydantic models."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from harness.tables.names import Names
from harness.tables.rows import DELIMITED, NO_ALIASES, named_rows
from harness.tables.source import Source

if TYPE_CHECKING:
    from pydantic import BaseModel

M = TypeVar("M", bound="BaseModel")


def read_models(
    path: Path, model: type[M], *, key: str | None = "id", aliases: Mapping[str, str] = NO_ALIASES
) -> Iterator[tuple[M, str]]:
    """Yield each row as a validated model, with its place. `key` and `aliases` are as in `read_rows`."""
    from harness.tables.conversion import layout
    from harness.tables.validation import validate

    source, fields = Source(path), layout(model)
    for data, place in named_rows(source, Names(key, fields.shapes, {**fields.aliases, **aliases})):
        yield validate(model, data, place, from_cells=source.suffix in DELIMITED), place

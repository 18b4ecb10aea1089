"""Test items, with any scripts and records that their owner brings in place of generated ones."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator

from harness import InputError, read_models, read_rows, read_text
from harness.suites.godot.project import Source, locate
from harness.suites.godot.tables import (
    SCRIPTS,
    TABLES,
    Polarity,
    Record,
    Scope,
    Slot,
    script_name,
    versions_named,
)

SHIPPED = Path(__file__).with_name("items.jsonl")

_LOOKAHEAD = 100
"""How far to seek a separate item, so that a long file without one is still read in linear time."""


def _topic(value: str) -> str:
    if not value.strip():
        raise ValueError("a value is required")
    return " ".join(value.split())


def _scope(value: object) -> object:
    return value.strip().lower() or None if isinstance(value, str) else value


class _Row(BaseModel, extra="forbid"):
    """Most columns are optional, so a misspelt one would otherwise pass unseen."""

    id: str
    topic: Annotated[str, AfterValidator(_topic)]
    scope: Annotated[Scope | None, BeforeValidator(_scope)] = None
    godot3: str | None = None
    godot4: str | None = None
    common: str | None = None
    positives: str | None = None
    negatives: str | None = None


class Item(NamedTuple):
    id: str
    topic: str
    scope: Scope | None
    sources: list[Source]
    """The owner's scripts, if any, in the order of the scope's."""
    records: dict[Slot, Record]
    """The owner's, if any."""
    docs_negative_topic: str = ""
    """The next item's."""
    migration_negative_topic: str = ""
    """That of the next item that is known to be separate, if there is one: a common item shows no migration."""


def read_items(path: Path) -> list[Item]:
    rows = list(read_models(path, _Row, aliases={"syntax_scope": "scope", "expected_scope": "scope"}))
    if not rows:
        raise InputError(f"{path.name} has no items. Give each a row with an id and a topic.")
    positive_ids: dict[tuple[str, str], str] = {}
    stated = [_own_files(row, place, path.parent) for row, place in rows]
    located = iter(locate([file for _, files in stated for file in files]))
    items = []
    for number, (row, place) in enumerate(rows):
        following = rows[(number + 1) % len(rows)][0]
        later = (rows[(number + step) % len(rows)][0] for step in range(1, min(len(rows), _LOOKAHEAD)))
        separate = (each for each in later if (each.scope == "separate" or each.godot3) and each.topic != row.topic)
        scope, files = stated[number]
        sources = [next(located) for _ in files]
        records = dict(_own_records(row, path.parent, positive_ids))
        if records and not sources:
            raise InputError(f"{place}: records need the scripts that they speak of: godot3 and godot4, or common.")
        if not records and following.topic == row.topic:
            raise InputError(
                f"{place}: negatives are made from the next item, so it needs another topic. "
                "List at least two different items; --only runs one of them."
            )
        items.append(Item(row.id, row.topic, scope, sources, records, following.topic, next(separate, following).topic))
    return items


def _own_files(row: _Row, place: str, folder: Path) -> tuple[Scope | None, list[Path]]:
    given = [name for name in ("godot3", "godot4", "common") if getattr(row, name)]
    if not given:
        return row.scope, []
    scope: Scope = row.scope or ("common" if row.common else "separate")
    needed = [script_name(versions) for versions in SCRIPTS[scope]]
    if given != needed:
        raise InputError(f"{place}: a {scope} item takes {' and '.join(needed)}, but it has {' and '.join(given)}.")
    files = [folder / getattr(row, name) for name in needed]
    try:
        empty = [name for name, file in zip(needed, files, strict=True) if not read_text(file).strip()]
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if empty:
        raise InputError(f"{place}: {getattr(row, empty[0])} is empty.")
    return scope, files


def _own_records(row: _Row, folder: Path, positive_ids: dict[tuple[str, str], str]) -> Iterator[tuple[Slot, Record]]:
    files: dict[Polarity, str | None] = {"pos": row.positives, "neg": row.negatives}
    for polarity, name in files.items():
        if not name:
            continue
        counts: Counter[str] = Counter()
        for fields, place in read_rows(folder / name, key=None):
            record = dict(fields)
            table = next((table for table in TABLES if table.id_field in record), None)
            if table is None:
                raise InputError(f"{place}: a record needs a chunk_id, a mapping_id or a prototype_id.")
            if polarity == "pos":
                key = (table.name, str(record[table.id_field]))
                if key in positive_ids:
                    raise InputError(f"{place}: the {table.id_field} {key[1]!r} is already at {positive_ids[key]}.")
                positive_ids[key] = f"{place}, for the item {row.id}"
            counts[table.name] += 1
            versions = (3,) if table.is_migration else versions_named(record.get("doc_version"))
            suffix = f"-{counts[table.name]}" if counts[table.name] > 1 else ""
            yield Slot(table, polarity, versions, suffix), record
        if not counts:
            raise InputError(f"{folder / name} has no records.")

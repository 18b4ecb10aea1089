"""Test items, with any scripts and records that their owner brings in place of generated ones."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator

from harness import InputError, read_models, read_rows, read_text
from harness.suites.godot.slots import Polarity, Slot
from harness.suites.godot.tables import BOTH, SCRIPTS, TABLES, Record, Scope, Script, Versions, script_name

SHIPPED = Path(__file__).with_name("items.jsonl")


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
    scripts: list[Script]
    """The owner's, if any."""
    records: dict[Slot, Record]
    """The owner's, if any."""
    negative_topic: str = ""
    """The next item's, from which negatives are generated."""


def read_items(path: Path) -> list[Item]:
    rows = list(read_models(path, _Row, aliases={"syntax_scope": "scope", "expected_scope": "scope"}))
    positive_ids: dict[tuple[str, str], str] = {}
    items = []
    for (row, place), (following, _) in zip(rows, rows[1:] + rows[:1], strict=True):
        scope, scripts = _own_scripts(row, place, path.parent)
        records = dict(_own_records(row, path.parent, positive_ids))
        if records and not scripts:
            raise InputError(f"{place}: records need the scripts that they speak of: godot3 and godot4, or common.")
        if not records and following.topic == row.topic:
            raise InputError(
                f"{place}: negatives are made from the next item, so it needs another topic. "
                "List at least two different items; --only runs one of them."
            )
        items.append(Item(row.id, row.topic, scope, scripts, records, following.topic))
    return items


def versions_named(value: object) -> Versions:
    """Reads "3.5", "Godot 4" or "3.x, 4.x". What names neither version is for both."""
    return tuple(sorted({int(major) for major in re.findall(r"(?<![\d.])[34](?!\d)", str(value))})) or BOTH


def _own_scripts(row: _Row, place: str, folder: Path) -> tuple[Scope | None, list[Script]]:
    given = [name for name in ("godot3", "godot4", "common") if getattr(row, name)]
    if not given:
        return row.scope, []
    scope: Scope = row.scope or ("common" if row.common else "separate")
    needed = [script_name(versions) for versions in SCRIPTS[scope]]
    if given != needed:
        raise InputError(f"{place}: a {scope} item takes {' and '.join(needed)}, but it has {' and '.join(given)}.")
    try:
        scripts = [Script(read_text(folder / getattr(row, script_name(each))), each) for each in SCRIPTS[scope]]
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if empty := next((script for script in scripts if not script.code.strip()), None):
        raise InputError(f"{place}: {getattr(row, empty.name)} is empty.")
    return scope, scripts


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

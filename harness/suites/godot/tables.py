"""The three JSONL tables, the scripts that their records speak of, and the slots that pair them."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from harness.suites.godot.tokens import occurs

Record = dict[str, Any]
Scope = Literal["common", "separate"]
Versions = tuple[int, ...]
Polarity = Literal["pos", "neg", "hard"]

BOTH: Versions = (3, 4)
OTHER = {3: 4, 4: 3}
SCRIPTS: dict[Scope, list[Versions]] = {"common": [BOTH], "separate": [(3,), (4,)]}
"""The versions that each of an item's scripts is for."""


class Script(NamedTuple):
    code: str
    versions: Versions

    @property
    def name(self) -> str:
        return script_name(self.versions)


def script_name(versions: Versions) -> str:
    return "common" if versions == BOTH else f"godot{versions[0]}"


def in_words(versions: Versions) -> str:
    return " and ".join(f"Godot {version}" for version in versions)


def versions_named(value: object) -> Versions:
    """Reads "3.5", "Godot 4" or "3.x, 4.x". What names neither version is for both."""
    return tuple(sorted({int(major) for major in re.findall(r"(?<![\d.])[34](?!\d)", str(value))})) or BOTH


class Table(NamedTuple):
    name: str
    short: str
    """Names its verdicts."""
    id_field: str
    references: tuple[tuple[str, Table], ...] = ()
    """Its fields that hold ids, each with the table that it refers to."""

    @property
    def is_migration(self) -> bool:
        return self.name != "docs_chunks"


DOCS = Table("docs_chunks", "docs", "chunk_id")
MAPPING = Table("api_mapping", "map", "mapping_id", (("evidence_chunk_ids", DOCS),))
LABELS = Table("label_prototypes", "label", "prototype_id", (("evidence_mapping_ids", MAPPING), *MAPPING.references))
TABLES = (DOCS, MAPPING, LABELS)


class Change(NamedTuple):
    """What a migration record claims, whichever table it is from."""

    before: str
    after: str
    required: list[str]
    excluded: list[str]
    fields: tuple[str, str, str]
    """The record's names for `before`, `after` and `excluded`."""

    @classmethod
    def of(cls, table: Table, record: Record) -> Change:
        fields = ("source_api", "target_api", "negative_patterns")
        holder: Any = record
        if table is LABELS:
            fields = ("before_code", "after_code", "reject_when_seen_in_code")
            holder = record.get("validator_rules")
        holder = holder if isinstance(holder, Mapping) else {}
        before, after = ("\n".join(texts(holder.get(field))) for field in fields[:2])
        return cls(before, after, texts(holder.get("required_when_seen_in_code")), texts(holder.get(fields[2])), fields)

    def is_seen_in(self, code: str) -> bool:
        return occurs(self.before, code) or (bool(self.required) and all(occurs(term, code) for term in self.required))


def texts(value: object) -> list[str]:
    """A field as a list of texts, since a project's own schema may give it another type."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list):
        return [text for item in value for text in texts(item)]
    return [] if value is None else [str(value)]


def without_ids(table: Table, record: Record) -> Record:
    """An id such as "negative-1" would give the answer away."""
    return record | {table.id_field: "record"} | {field: [] for field, _ in table.references if field in record}


class Slot(NamedTuple):
    """One of an item's records, and the answer that is expected of it on each script."""

    table: Table
    polarity: Polarity
    versions: Versions
    """Of the code that the record is written for. A migration is written for Godot 3 code."""
    suffix: str = ""
    """Tells apart several records of one table and polarity."""

    @property
    def name(self) -> str:
        return f"{self.polarity}{self.suffix}"

    @property
    def step(self) -> str:
        return f"{self.table.name}/{self.name}"

    def expected(self, script: Versions) -> str:
        return "yes" if self.polarity == "pos" and set(self.versions) & set(script) else "no"

    def applies_to(self, scope: Scope) -> bool:
        """A common item has no migration of its own."""
        return scope == "separate" or self.polarity == "neg" or not self.table.is_migration

    def dimensions(self, script: Versions) -> dict[str, Any]:
        return {"slot": self.name, "version": "both" if script == BOTH else f"g{script[0]}"}


def generated_slots(scope: Scope, *, wide: bool) -> list[Slot]:
    polarities: list[Polarity] = ["pos", "neg", "hard"] if wide else ["pos", "neg"]
    slots = [
        Slot(table, polarity, (3,) if table.is_migration else SCRIPTS[scope][0])
        for polarity in polarities
        for table in TABLES
    ]
    return [*slots, Slot(DOCS, "pos", (4,), "4")] if wide and scope == "separate" else slots

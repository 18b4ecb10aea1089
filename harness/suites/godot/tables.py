"""The three JSONL tables, the scripts that their records speak of, and what ties one to the other."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from harness.suites.godot.evidence import occurs

Record = dict[str, Any]
Scope = Literal["common", "separate"]
Versions = tuple[int, ...]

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


class Table(NamedTuple):
    name: str
    short: str
    """Names its verdicts."""
    id_field: str
    references: tuple[tuple[str, "Table"], ...] = ()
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
    def of(cls, table: Table, record: Record) -> "Change":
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


def missing_docs_evidence(record: Record, script: Script) -> Iterator[str]:
    if not "".join(texts(record.get("content"))).strip():
        yield "content is empty: describe the script's purpose, target, input and result."
    if not any(occurs(text, script.code) for text in texts([record.get("api_symbols"), record.get("code_blocks")])):
        yield "Nothing in api_symbols or code_blocks occurs in the script."


def missing_change_evidence(change: Change, old: Script, new: Script) -> Iterator[str]:
    before_field, after_field, excluded_field = change.fields
    quoted = [(before_field, change.before, old), (after_field, change.after, new)]
    for field, text, script in quoted + [("required_when_seen_in_code", term, old) for term in change.required]:
        if not occurs(text, script.code):
            yield f"{field} `{text}` does not occur in the {in_words(script.versions)} script."
    if occurs(change.before, new.code) and occurs(change.after, old.code):
        yield f"{before_field} and {after_field} each occur in both scripts. Quote enough to show the change."
    if change.excluded:
        yield f"{excluded_field} must be an empty array."


def without_ids(table: Table, record: Record) -> Record:
    """An id such as "negative-1" would give the answer away."""
    return record | {table.id_field: "record"} | {field: [] for field, _ in table.references if field in record}

"""Gets a record for each slot, and holds it to its schema and its evidence."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from harness import Context, Rejected, schema_problems
from harness.suites.godot.checks import docs_problems, migration_problems, reject_any
from harness.suites.godot.items import Item
from harness.suites.godot.scripts import mentions, write
from harness.suites.godot.tables import (
    BOTH,
    DOCS,
    MAPPING,
    Change,
    Record,
    Script,
    Slot,
    Table,
    in_words,
    texts,
    versions_named,
)
from harness.suites.godot.tokens import occurs, occurs_only_in

Schema = dict[str, Any]

_FENCED = re.compile(r"```(?:\w*\n)?(.*?)(?:```|\Z)", re.DOTALL)
_INLINE = re.compile(r"`([^`\n]+)`")
_CODE_LINE = re.compile(r"^(?:\t|    |(?:extends|func|var|const|signal) |[\w.$@]+(?:\(.*\)$| *\S?= )).*", re.MULTILINE)
_LEAST_LETTERS = 10


async def generate_record(ctx: Context, item: Item, slot: Slot, scripts: Sequence[Script]) -> Record:
    schema = ctx.schema(slot.table.name)
    asked = _without(schema, _known_fields(slot, {}))
    given = {"table": slot.table.name, "schema": asked, "target": in_words(slot.versions)}

    async def attempt(rejected: Rejected | None) -> Record:
        if slot.polarity == "pos":
            shown = {f"{in_words(script.versions)} code": script.code for script in _subjects(slot, scripts)}
            prompt = ctx.prompt("godot/positive", **given, topic=item.topic, scripts=shown, rejected=rejected)
        else:
            topic = item.migration_negative_topic if slot.table.is_migration else item.docs_negative_topic
            versions = BOTH if slot.table.is_migration else slot.versions
            prompt = ctx.prompt(
                "godot/negative", **given, topic=topic, versions=versions, mentions=mentions, rejected=rejected
            )
        reply = await write(ctx, prompt, asked, rejected)
        record = _completed(reply.data, schema, _known_fields(slot, reply.data))
        reject_any(schema_problems(schema, record), output=reply.text, by="schema")
        if slot.table is DOCS and versions_named(record.get("doc_version")) != slot.versions:
            raise Rejected(f"doc_version must name {in_words(slot.versions)}.", output=reply.text, by="evidence")
        await _check_content(ctx, slot, record, scripts, reply.text)
        if slot.polarity == "neg" and slot.table.is_migration:
            change = Change.of(slot.table, record)
            if any(change.is_seen_in(script.code) for script in scripts):
                # Says nothing of the script, which the next attempt must not see either.
                reason = f"{change.fields[0]} or the required terms are too general. Quote API particular to the task."
                raise Rejected(reason, output=reply.text, by="overlap")
        return record

    return await ctx.regenerate(attempt)


def _known_fields(slot: Slot, written: Record) -> Record:
    """What the suite knows better than a model, which is therefore not asked for it."""
    known: Record = {slot.table.id_field: "record"} | {field: [] for field, _ in slot.table.references}
    if slot.table is MAPPING:
        return known | {"godot_from": "3", "godot_to": "4", "negative_patterns": []}
    if slot.table.is_migration:
        return known | {"validator_rules": {"reject_when_seen_in_code": []}}
    versions = [str(version) for version in slot.versions]
    return known | {
        "doc_version": " and ".join(versions),
        "source_url": "",
        "source_file": "",
        "source_sha256": "",
        "language_tags": ["gdscript"],
        "godot_version_tags": versions,
        "token_count": len(" ".join(texts(written.get("content"))).split()),
        "metadata": {},
    }


def _without(schema: Schema, known: Record) -> Schema:
    """Leaves out each known field, unless a project's own schema wants another kind of value there."""
    if "properties" not in schema:
        return schema
    asked = {}
    for name, field in schema["properties"].items():
        if name not in known or not isinstance(field, dict) or "$ref" in str(field):
            asked[name] = field
        elif schema_problems(field, known[name]):
            asked[name] = _without(field, known[name]) if isinstance(known[name], dict) else field
    return schema | {"properties": asked, "required": [name for name in schema.get("required", ()) if name in asked]}


def _completed(written: Record, schema: Schema, known: Record) -> Record:
    """In the schema's order."""
    record: Record = {}
    for name, field in schema.get("properties", {}).items():
        if isinstance(written.get(name), dict) and isinstance(known.get(name), dict):
            record[name] = _completed(written[name], field, known[name])
        elif name in written or name in known:
            record[name] = written.get(name, known.get(name))
    return record | {name: value for name, value in written.items() if name not in record}


async def check_own_record(ctx: Context, slot: Slot, record: Record, scripts: Sequence[Script]) -> None:
    """A positive is checked as a generated one is. A negative may be wrong in any way that its schema allows."""
    try:
        reject_any(schema_problems(ctx.schema(slot.table.name), record), output="", by="schema")
        if slot.polarity == "pos":
            await _check_content(ctx, slot, record, scripts, "")
    except Rejected as rejection:
        reason = f"{slot.table.name} record {record[slot.table.id_field]!r}: {rejection.reason}"
        raise Rejected(reason, by=rejection.by) from None


def hard_negative(table: Table, positive: Record, negative: Record, scripts: Sequence[Script]) -> Record | None:
    """The positive's API with the negative's purpose or replacement: it passes both gates, and is wrong for certain.

    None if the negative's replacement could be right for this item too.
    """
    if table is DOCS:
        return positive | _fields(negative, "heading", "section_path", "content", "token_count")
    change, other = Change.of(table, positive), Change.of(table, negative)
    if occurs(other.after, scripts[-1].code):
        return None
    if table is MAPPING:
        return positive | _fields(negative, "target_api") | {"match_terms": [change.before], "notes": ""}
    rules = positive["validator_rules"] | _fields(negative["validator_rules"], "after_code")
    return positive | _fields(negative, "expected_finding", "recommended_action") | {"validator_rules": rules}


def _fields(record: Record, *names: str) -> Record:
    return {name: record[name] for name in names if name in record}


def _subjects(slot: Slot, scripts: Sequence[Script]) -> list[Script]:
    return [script for script in scripts if slot.table.is_migration or set(script.versions) & set(slot.versions)]


async def _check_content(ctx: Context, slot: Slot, record: Record, scripts: Sequence[Script], output: str) -> None:
    """A negative speaks of no script, and is otherwise held to what a positive is."""
    subjects = _subjects(slot, scripts) if slot.polarity == "pos" else []
    if not slot.table.is_migration:
        reject_any(list(_missing_docs_evidence(record, subjects)), output=output, by="evidence")
        for script in subjects or [Script("", slot.versions)]:
            reject_any(await docs_problems(ctx, _code_in(record), script), output=output, by="api")
        return
    change = Change.of(slot.table, record)
    wrong_versions = [
        f"{field} must name Godot {version}."
        for field, version in (("godot_from", 3), ("godot_to", 4))
        if field in record and versions_named(record[field]) != (version,)
    ]
    api_problems = wrong_versions + await migration_problems(ctx, change, subjects)
    evidence_problems = list(_missing_change_evidence(change, *subjects)) if subjects else []
    reject_any(api_problems + evidence_problems, output=output, by="api" if api_problems else "evidence")


def _code_in(chunk: Record) -> dict[str, list[str]]:
    """By field. Of what `content` puts in backticks only calls count, since the rest may be any word."""
    content = "\n".join(texts(chunk.get("content")))
    calls = [text for text in _INLINE.findall(_FENCED.sub("", content)) if "(" in text]
    blocks = [code for text in texts(chunk.get("code_blocks")) for code in _FENCED.findall(text) or [text]]
    return {
        "content": _FENCED.findall(content) + calls,
        "code_blocks": blocks,
        "api_symbols": texts(chunk.get("api_symbols")),
    }


def _missing_docs_evidence(chunk: Record, scripts: Sequence[Script]) -> Iterator[str]:
    prose = _CODE_LINE.sub("", _FENCED.sub("", "\n".join(texts(chunk.get("content")))))
    if sum(map(str.isalpha, prose)) < _LEAST_LETTERS:
        yield "content must be a sentence on the code's purpose, target, input and result."
    code = _code_in(chunk)
    for script in scripts:
        if not any(occurs(text, script.code) for text in code["api_symbols"] + code["code_blocks"]):
            yield "Nothing in api_symbols or code_blocks occurs in the script."


def _missing_change_evidence(change: Change, old: Script, new: Script) -> Iterator[str]:
    before_field, after_field, excluded_field = change.fields
    for field, text, script, other in ((before_field, change.before, old, new), (after_field, change.after, new, old)):
        if not occurs(text, script.code):
            yield f"{field}: `{text}` does not occur in the {in_words(script.versions)} script."
        elif not occurs_only_in(text, script.code, other.code):
            yield f"{field}: `{text}` is in the {in_words(other.versions)} script too. Quote what changed."
    for term in change.required:
        if not occurs(term, old.code):
            yield f"required_when_seen_in_code: `{term}` does not occur in the Godot 3 script."
    if change.excluded:
        yield f"{excluded_field} must be an empty array."

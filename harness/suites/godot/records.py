"""Gets a record for each slot, and holds it to its schema and its evidence."""

from collections.abc import Sequence

from harness import Context, Rejected, schema_problems
from harness.suites.godot.checks import migration_problems, reject_any
from harness.suites.godot.evidence import occurs
from harness.suites.godot.items import Item, versions_named
from harness.suites.godot.slots import Slot
from harness.suites.godot.tables import (
    BOTH,
    DOCS,
    MAPPING,
    Change,
    Record,
    Script,
    Table,
    in_words,
    missing_change_evidence,
    missing_docs_evidence,
)


async def generate_record(ctx: Context, item: Item, slot: Slot, scripts: Sequence[Script]) -> Record:
    schema = ctx.schema(slot.table.name)
    given = {"table": slot.table.name, "schema": schema, "target": in_words(slot.versions)}

    async def attempt(rejected: Rejected | None) -> Record:
        if slot.polarity == "pos":
            shown = {f"{script.name.upper()}_CODE": script.code for script in _subjects(slot, scripts)}
            prompt = ctx.prompt("godot/positive", **given, topic=item.topic, scripts=shown, rejected=rejected)
        else:
            prompt = ctx.prompt("godot/negative", **given, topic=item.negative_topic, rejected=rejected)
        reply = await ctx.chat(prompt, schema=schema, max_tokens=ctx.settings.max_tokens)
        record: Record = reply.data
        if slot.table is DOCS and slot.versions != BOTH and versions_named(record.get("doc_version")) != slot.versions:
            raise Rejected(f"doc_version must name {in_words(slot.versions)}.", output=reply.text, by="evidence")
        await _check_content(ctx, slot, record, scripts, reply.text)
        if slot.polarity == "neg" and slot.table.is_migration:
            change = Change.of(slot.table, record)
            if any(change.is_seen_in(script.code) for script in scripts):
                # Says nothing of the script, which the next attempt must not see either.
                reason = f"{change.fields[0]} or the required terms are too general. Quote API particular to the item."
                raise Rejected(reason, output=reply.text, by="overlap")
        return record

    return await ctx.regenerate(attempt)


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
    is_positive = slot.polarity == "pos"
    if not slot.table.is_migration:
        for script in _subjects(slot, scripts) if is_positive else ():
            reject_any(list(missing_docs_evidence(record, script)), output=output, by="evidence")
        return
    change = Change.of(slot.table, record)
    problems = await migration_problems(ctx, change, scripts if is_positive else ())
    for field, version in (("godot_from", 3), ("godot_to", 4)):
        if field in record and versions_named(record[field]) != (version,):
            problems.append(f"{field} must name Godot {version}.")
    reject_any(problems, output=output, by="api")
    if is_positive:
        reject_any(list(missing_change_evidence(change, *scripts)), output=output, by="evidence")

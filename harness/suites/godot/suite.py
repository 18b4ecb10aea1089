"""The flow for one test item: classify, get scripts, get records, cross-validate."""

from collections.abc import Sequence
from typing import Any

from harness import Context, Rejected, Suite
from harness.suites.godot.engines import GODOT3, GODOT4
from harness.suites.godot.items import SHIPPED, Item, read_items
from harness.suites.godot.judging import decide
from harness.suites.godot.records import check_own_record, generate_record, hard_negative
from harness.suites.godot.results import EXPORTS, SUMMARY, keep, with_identity
from harness.suites.godot.scripts import accepted_scripts, classify
from harness.suites.godot.settings import Settings
from harness.suites.godot.tables import SCRIPTS, Record, Scope, Script, Slot, generated_slots, without_ids

suite = Suite(
    "godot",
    cases=lambda settings: [{"id": item.id, "item": item} for item in read_items(settings.items or SHIPPED)],
    settings=Settings,
    tools=[GODOT3, GODOT4],
    summary=SUMMARY,
    exports=EXPORTS,
)


@suite.case
async def validate(ctx: Context, case: dict[str, Any]) -> None:
    item: Item = case["item"]
    scope: Scope = item.scope or "separate"
    try:
        if not item.sources:
            scope = await classify(ctx, item)
    finally:
        # Even an item that was never classified shows its cells.
        slots = _plan(ctx, item, scope)
    scripts = await accepted_scripts(ctx, item, scope)
    records: dict[Slot, Record] = {}
    failures: list[Rejected] = []
    for slot in slots:
        try:
            with ctx.step(f"jsonl/{slot.step}"):
                record = await _record(ctx, item, slot, scripts, records)
            if record is not None:
                records[slot] = record
                await _cross_validate(ctx, item, slot, record, scripts)
        except Rejected as failure:
            failures.append(failure)
    if failures:
        raise failures[0]


def _plan(ctx: Context, item: Item, scope: Scope) -> list[Slot]:
    """Announces every cell, and returns the slots that apply."""
    slots = list(item.records) or generated_slots(scope, wide=ctx.settings.matrix == "wide")
    for slot in slots:
        for versions in SCRIPTS[scope]:
            if slot.applies_to(scope):
                ctx.plan(slot.table.short, expected=slot.expected(versions), **slot.dimensions(versions))
            else:
                ctx.not_applicable(
                    slot.table.short, message="Common code needs no migration.", **slot.dimensions(versions)
                )
    return [slot for slot in slots if slot.applies_to(scope)]


async def _record(
    ctx: Context, item: Item, slot: Slot, scripts: Sequence[Script], earlier: dict[Slot, Record]
) -> Record | None:
    if item.records:
        await check_own_record(ctx, slot, item.records[slot], scripts)
        return item.records[slot]
    if slot.polarity != "hard":
        return without_ids(slot.table, await generate_record(ctx, item, slot, scripts))
    positive, negative = earlier.get(slot._replace(polarity="pos")), earlier.get(slot._replace(polarity="neg"))
    if positive is None or negative is None:
        return None
    hard = hard_negative(slot.table, positive, negative, scripts)
    for script in scripts if hard is None else ():
        reason = "The next item's replacement occurs in this item's code too."
        ctx.not_applicable(slot.table.short, message=reason, **slot.dimensions(script.versions))
    return hard


async def _cross_validate(ctx: Context, item: Item, slot: Slot, record: Record, scripts: Sequence[Script]) -> None:
    passed = True
    for script in scripts:
        with ctx.step(f"validate/{slot.step}/{script.name}"):
            decision = await decide(ctx, slot.table, slot.versions, record, script)
            passed &= ctx.verdict(
                slot.table.short,
                expected=slot.expected(script.versions),
                actual="yes" if decision.is_yes else "no",
                decided_by=decision.by,
                **slot.dimensions(script.versions),
            )
    if passed and slot.polarity == "pos":
        keep(ctx, slot.table, record if item.records else with_identity(ctx, slot, record, scripts))

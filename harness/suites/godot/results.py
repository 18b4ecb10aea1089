"""What a run leaves: the tables of its summary, and the positives that passed every check, ready for export."""

import hashlib
from collections.abc import Sequence

from harness import Context
from harness.suites.godot.scripts import sample_name, script_path
from harness.suites.godot.tables import DOCS, TABLES, Record, Script, Slot, Table

_SCORES = """
    cells, format('{} of {}', passed, total) || if(undecided > 0, format(' ({} undecided)', undecided), '') AS score,
    format('{} of {}', always_yes, total) AS always_yes, format('{} of {}', always_no, total) AS always_no
"""

SUMMARY = {
    "Cells as expected, beside a judge that always says yes or always says no": f"""
        SELECT {_SCORES} FROM godot_scores WHERE run_id = getvariable('run') ORDER BY cells
    """,
    "Each whole run, beside a judge that always says yes or always says no": f"""
        SELECT if(run_id = getvariable('baseline'), 'A', 'B') AS run, {_SCORES} FROM godot_scores
        WHERE getvariable('baseline') IS NOT NULL
            AND run_id IN (SELECT unnest([getvariable('baseline'), getvariable('run')]))
        ORDER BY run, cells
    """,
    "The judge's errors": """
        SELECT error, wrong, out_of, round(wrong / nullif(out_of, 0), 3) AS rate
        FROM godot_scores, LATERAL (
            VALUES ('false yes', false_yes, always_no), ('false no', false_no, always_yes)
        ) AS errors(error, wrong, out_of)
        WHERE run_id = getvariable('run') AND cells = 'judged' ORDER BY error DESC
    """,
    "Classification": """
        SELECT format('{} of {}', sum(value)::BIGINT, count(*)) AS as_stated
        FROM scores WHERE run_id = getvariable('run') AND name = 'classification' HAVING count(*) > 0
    """,
    "Rejected attempts": """
        SELECT split_part(step, '/', 1) AS stage, rejected_by, count(*) AS attempts
        FROM rejections WHERE run_id = getvariable('run') GROUP BY ALL ORDER BY ALL
    """,
}


def keep(ctx: Context, table: Table, record: Record) -> None:
    ctx.artifact(f"{table.name}.jsonl", record, id=str(record[table.id_field]))


def with_identity(ctx: Context, slot: Slot, record: Record, scripts: Sequence[Script]) -> Record:
    """A model sees one item at a time, so the ids, references and provenance that it writes mean nothing."""
    name = sample_name(ctx)
    known: Record = {slot.table.id_field: f"{name}:{slot.table.short}{slot.suffix}"}
    known |= {field: [f"{name}:{target.short}"] for field, target in slot.table.references}
    if slot.table is DOCS:
        [script] = [script for script in scripts if script.versions == slot.versions]
        digest = hashlib.sha256(script.code.encode()).hexdigest()
        known |= {"source_url": "", "source_file": script_path(ctx, script), "source_sha256": digest}
    return record | known


def _kept(table: Table) -> str:
    return f"artifacts WHERE run_id = getvariable('run') AND name = '{table.name}.jsonl'"


def _lines(table: Table) -> str:
    """Drops each reference to a record that did not pass."""
    line, tables = "content::JSON", ""
    for field, target in table.references:
        named = f"TRY((content::JSON -> '{field}')::VARCHAR[])"
        resolved = f"list_filter({named}, lambda id: list_contains({target.name}_ids, id))"
        line = f"json_merge_patch({line}, if({named} <> {resolved}, json_object('{field}', {resolved}), '{{}}'))"
        tables += f", (SELECT coalesce(list(dimensions['id']), []) AS {target.name}_ids FROM {_kept(target)})"
    first = f"SELECT DISTINCT ON (dimensions['id']) * FROM {_kept(table)} ORDER BY repeat"
    return f"SELECT {line} FROM ({first}){tables} ORDER BY case_id, repeat, position"


EXPORTS = {f"{table.name}.jsonl": _lines(table) for table in TABLES}

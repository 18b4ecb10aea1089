"""The two deterministic gates. Each can only say no, and neither knows which answer is expected."""

from harness.suites.godot.tables import Change, Record, Script, Table, Versions


def closed_gate(table: Table, written_for: Versions, record: Record, script: Script) -> str | None:
    """The first gate that says no, or None if the judge must decide."""
    if not set(written_for) & set(script.versions):
        return "version_gate"
    if table.is_migration and not Change.of(table, record).is_seen_in(script.code):
        return "evidence_gate"
    return None

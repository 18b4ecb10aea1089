"""The scenarios: which records an item has, and the answer expected of each on each script."""

from typing import Any, Literal, NamedTuple

from harness.suites.godot.tables import BOTH, DOCS, SCRIPTS, TABLES, Scope, Table, Versions

Polarity = Literal["pos", "neg", "hard"]


class Slot(NamedTuple):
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

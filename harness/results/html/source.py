"""What a report is made from."""

from typing import Any, NamedTuple

from harness.storage.database import sql_file
from harness.storage.log import Log, Rows

Json = dict[str, Any]


class Limits(NamedTuple):
    """What keeps the file small and quick. None is no limit."""

    cases: int | None = 20_000
    table_rows: int | None = 100
    events: int | None = 60_000
    """In all transcripts together."""
    characters: int | None = 40_000_000
    case_events: int | None = 1_000
    passage_characters: int | None = 20_000


UNLIMITED = Limits(*[None] * len(Limits._fields))


class Source(NamedTuple):
    log: Log
    runs: list[str]
    """One run, or the baseline and then the run."""
    limits: Limits

    @property
    def is_pair(self) -> bool:
        return len(self.runs) == 2

    @property
    def letters(self) -> list[str]:
        return ["A", "B"] if self.is_pair else [""]

    def read(self, name: str, **parameters: object) -> Rows:
        return self.log.select(query(name), parameters)


def query(name: str) -> str:
    return sql_file(f"report/{name}.sql")

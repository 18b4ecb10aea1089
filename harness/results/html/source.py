"""What a report is made from."""

from string import ascii_uppercase
from typing import NamedTuple

from harness.storage.database import sql_file
from harness.storage.log import Log, Rows


class Limits(NamedTuple):
    """What keeps the file small and quick. None is no limit."""

    cases: int | None = 20_000
    """For one run or two. A larger group has fewer in proportion."""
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
    """In a pair or a group, the baseline is the first."""
    limits: Limits
    is_group: bool

    @property
    def is_pair(self) -> bool:
        return len(self.runs) == 2 and not self.is_group

    @property
    def subjects(self) -> list[str]:
        """The runs that a row of the matrix describes: all but a pair's baseline."""
        return self.runs[1:] if self.is_pair else self.runs

    @property
    def most_cases(self) -> int | None:
        return None if self.limits.cases is None else self.limits.cases * 2 // max(2, len(self.runs))

    @property
    def letters(self) -> list[str]:
        if len(self.runs) == 1:
            return [""]
        return [ascii_uppercase[place % 26] + str(place // 26 or "") for place in range(len(self.runs))]

    def read(self, name: str, **parameters: object) -> Rows:
        return self.log.select(query(name), parameters)


def query(name: str) -> str:
    return sql_file(f"report/{name}.sql")

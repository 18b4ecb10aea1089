"""Named queries: the files in store/queries/, where a project's own come before the bundled ones."""

import re
from pathlib import Path
from typing import NamedTuple

from harness.errors import HarnessError, InputError
from harness.paths import BUNDLED, relative


class NamedQuery(NamedTuple):
    name: str
    sql: str

    @property
    def description(self) -> str:
        """Its first line, if that is a comment."""
        first = self.sql.partition("\n")[0]
        return first.removeprefix("--").strip() if first.startswith("--") else ""


def variables_in(sql: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"(?i)getvariable\(\s*'([^']+)'\s*\)", sql)))


def named_queries() -> list[NamedQuery]:
    return [named_query(name) for name in sorted(_files())]


def named_query(name: str) -> NamedQuery:
    files = _files()
    if name not in files:
        raise HarnessError(f"There is no query named {name!r}. Choose from {', '.join(sorted(files))}.")
    try:
        return NamedQuery(name, files[name].read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {relative(files[name])} as UTF-8 text: {error}") from None


def _files() -> dict[str, Path]:
    return {file.stem: file for root in (BUNDLED, Path.cwd()) for file in (root / "store" / "queries").glob("*.sql")}

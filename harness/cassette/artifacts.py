"""Writes what a run produced as files."""

import re
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from harness.cassette.writer import write_atomically
from harness.encoding import text_hash
from harness.errors import HarnessError
from harness.log.reading import Log

_ARTIFACTS = """
    SELECT name, case_id, repeat, content, count(DISTINCT (case_id, repeat)) OVER (PARTITION BY name) > 1 AS shared
    FROM artifacts WHERE run_id = $run AND NOT list_contains($replaced::VARCHAR[], name)
    ORDER BY name, case_id, repeat, position
"""


def export_artifacts(log: Log, run_id: str, folder: Path) -> list[Path]:
    """A .jsonl name gathers a line from each artifact. Another name that several cases share goes in a folder a case.

    The suite's own `exports` take the place of artifacts with the same name.
    """
    exports = log.info(run_id).recipe.exports
    written: list[Path] = []

    def write(name: str, chunks: Iterator[str]) -> None:
        path = folder.joinpath(*map(_file_name, re.split(r"[/\\]", name)))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, (chunk.encode() for chunk in chunks))
        except OSError as error:
            raise HarnessError(f"Cannot write {path}: {error.strerror}.") from error
        written.append(path)

    artifacts = log.stream(_ARTIFACTS, {"run": run_id, "replaced": list(exports)})
    for name, rows in groupby(artifacts, key=itemgetter("name")):
        if name.endswith(".jsonl"):
            write(name, (row["content"].rstrip("\n") + "\n" for row in rows))
            continue
        for (case_id, repeat), versions in groupby(rows, key=itemgetter("case_id", "repeat")):
            *_, last = versions
            case_folder = _file_name(case_id) + (f".repeat-{repeat}" if repeat else "")
            write(f"{case_folder}/{name}" if last["shared"] else name, iter([last["content"]]))
    for name, sql in exports.items():
        write(name, (f"{row[0]}\n" for row in log.query(sql, run=run_id).rows))
    return written


def _file_name(text: str) -> str:
    """Names come from users, models and other people's cassettes, and must stay inside the folder."""
    safe = re.sub(r"[^\w.@+=, -]|^\.+$|^$", "_", text)[:120]
    return safe if safe == text else f"{text_hash(text)[:6]}-{safe}"

"""Opens the runs that a user names, whether they are in the log or in cassettes."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.storage import database
from harness.storage.cassette import Cassette
from harness.storage.fold import fold_into
from harness.storage.history import versions
from harness.storage.importing import cassette_events, write_journal
from harness.storage.journal import new_run_id, now_us
from harness.storage.log import Log

_OWN = "run_id IN (SELECT unnest($runs))"
ROWS_OF_RUNS = {
    "events": _OWN,
    "long_values": f"hash IN (SELECT unnest([expected_hash, actual_hash]) FROM events WHERE {_OWN})",
    "answers": f"response_hash IN (SELECT response_hash FROM events WHERE {_OWN})",
    "bodies": f"hash IN (SELECT unnest([request_hash, response_hash, content_hash]) FROM events WHERE {_OWN})",
}
"""For each table of the log, the condition on the rows that belong to the runs in $runs."""


def is_cassette(run: str) -> bool:
    return run.lower().endswith(".json")


def is_reserved(label: str) -> bool:
    """Whether a command would take it for `latest` or for a cassette."""
    return label.startswith("latest") or is_cassette(label)


@contextlib.contextmanager
def open_runs(store: Path, runs: Sequence[str], *, history_of: str | None = None) -> Iterator[tuple[Log, list[str]]]:
    """A log that holds the runs, and their ids. With a cassette among them it is in memory, and `store` is not changed.

    history_of: one of the runs. If it is a cassette, the log holds its versions in git too.
    """
    if not any(map(is_cassette, runs)):
        with Log.open(store) as log:
            yield log, [log.resolve(run) for run in runs]
        return
    ids: dict[str, str] = {}
    with Log(database.in_memory(), "the cassettes") as log:
        with tempfile.TemporaryDirectory() as folder:
            if logged := [run for run in runs if not is_cassette(run)]:
                ids = _copy_from_log(store, logged, log, Path(folder))
            scratch = Path(folder, "log")
            taken = set(ids.values())
            for run in dict.fromkeys(filter(is_cassette, runs)):
                with Cassette(Path(run)) as latest:
                    for cassette, at_us in versions(latest, now_us()) if run == history_of else [(latest, None)]:
                        recorded_id = cassette.header.origin.run_id
                        ids[run] = new_run_id() if recorded_id in taken else recorded_id
                        taken.add(ids[run])
                        label = run if cassette is latest else str(cassette.path)
                        write_journal(scratch, ids[run], cassette_events(cassette, label), clock_us=at_us)
            fold_into(log.connection, scratch)
        yield log, [ids[run] for run in runs]


def _copy_from_log(store: Path, runs: Sequence[str], memory: Log, folder: Path) -> dict[str, str]:
    # Through files: attaching the log to a second DuckDB instance would sidestep its lock.
    with Log.open(store) as log:
        ids = {run: log.resolve(run) for run in runs}
        for table, theirs in ROWS_OF_RUNS.items():
            file = str(folder / f"{table}.parquet")
            copy = f"COPY (FROM {table} WHERE {theirs}) TO $file"
            log.connection.execute(copy, {"runs": list(ids.values()), "file": file})
            memory.connection.execute(f"INSERT INTO {table} BY NAME FROM read_parquet(?)", [file])
    return ids

"""Puts a cassette in the log as a run, with none of its suite's code: one of ours, or another project's."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterator
from datetime import UTC
from pathlib import Path

from harness.errors import LogError
from harness.events import (
    Event,
    RunFinished,
    RunInfo,
    RunStarted,
    ServiceIdentified,
    run_digest,
    worst,
)
from harness.project import relative
from harness.storage.cassette import Cassette, ForeignCassette
from harness.storage.journal import Journal, new_run_id, now_us
from harness.storage.log import Log
from harness.tables.source import is_gzipped


def import_cassette(
    cassette: Cassette, store: Path, *, label: str | None = None, backdate: bool = False, ask_the_log: bool = True
) -> tuple[str, bool]:
    """Returns the run's id, and whether it is new to the log. It keeps its recorded id where that is free.

    With `backdate`, the run takes its place in the log by when it was recorded, so it does not become `latest`.
    """
    origin = cassette.header.origin
    run_id = new_run_id()
    # A log that is held cannot be asked, and a second copy does no harm.
    with contextlib.suppress(LogError):
        copies = _copies(store, origin.run_id) if ask_the_log else {}
        if ask_the_log and origin.run_id not in copies:
            run_id = origin.run_id
        elif copies and label is None:
            digest = next(event.outcome_hash for event in cassette_events(cassette) if isinstance(event, RunFinished))
            if same := next((copy for copy in copies if copies[copy] == digest), None):
                return same, False
    recorded_us = int(origin.started_at.replace(tzinfo=UTC).timestamp() * 1e6)
    if not 0 < recorded_us < now_us():
        recorded_us = 1  # Its clock was wrong, and all that is known is that it came earlier.
    write_journal(store, run_id, cassette_events(cassette, label), clock_us=recorded_us if backdate else None)
    return run_id, True


def write_journal(store: Path, run_id: str, events: Iterator[Event], *, clock_us: int | None = None) -> None:
    """Writes a whole run, or none of it."""
    journal = Journal(store, run_id, clock_us=clock_us)
    try:
        for event in events:
            journal.append(event)
        journal.flush()
        journal.check()
    except BaseException:
        journal.discard()
        raise
    journal.close()


def cassette_events(cassette: Cassette, label: str | None = None) -> Iterator[Event]:
    cassette.check_is_one_run()
    header = cassette.header
    yield RunStarted(
        data=RunInfo(
            mode="import",
            label=label or header.origin.label,
            cassette=relative(cassette.path),
            cases=len(cassette.own_cases()),
            recipe=header.recipe,
            origin=header.origin,
        )
    )
    yield from (ServiceIdentified(name=name, data=facts) for name, facts in header.services.items())
    digests, statuses = [], set()
    for key in cassette:
        events, finished = cassette.events(key)
        digests.append(finished.outcome_hash)
        statuses.add(finished.status)
        yield from events
        yield finished
    yield RunFinished(status=worst(statuses), outcome_hash=run_digest(digests))


def _copies(store: Path, run_id: str) -> dict[str, str | None]:
    """The digests of the run and of its imports, by id."""
    if not Log.exists(store):
        return {}
    with Log.open(store, patience=1) as log:
        sql = """
            SELECT run_id, outcome_hash
            FROM (SELECT run_id FROM events WHERE seq = 0 AND (data ->> '$.origin.run_id') = $run)
            LEFT JOIN (SELECT run_id, outcome_hash FROM events WHERE type = 'RunFinished') USING (run_id)
        """
        return dict(log.select(sql, {"run": run_id}).rows)


def opened_as(path: Path, content: Callable[[], bytes]) -> Cassette:
    """A file of another kind, read as the JSON that `content` makes of it."""
    return Cassette(path, lambda _: io.BytesIO(content()))


class Importer:
    def __init__(self, store: Path, label: str | None) -> None:
        self._store = store
        self._label = label

    def add(self, path: Path) -> tuple[str, bool]:
        """Returns the run's id, and whether it is new to the log."""
        if not is_gzipped(path):
            with contextlib.suppress(ForeignCassette), Cassette(path) as cassette:
                return import_cassette(cassette, self._store, label=self._label)
        from harness.storage.foreign import ForeignRun
        from harness.storage.stock_yaml import as_json, read_document

        document = read_document(path)
        match document:
            case {"metadata": {"harness": _}}:
                with opened_as(path, lambda: as_json(document).encode()) as cassette:
                    return import_cassette(cassette, self._store, label=self._label)
        run = ForeignRun(path, document)
        is_known = run.run_id in self._logged
        if is_known and self._label is None:
            return run.run_id, False
        run_id = new_run_id() if is_known else run.run_id
        write_journal(self._store, run_id, run.events(self._label))
        self._logged.add(run_id)
        return run_id, True

    @functools.cached_property
    def _logged(self) -> set[str]:
        """Asked once, however many files there are. Folding one run twice is harmless, so a held log can go unasked."""
        if Log.exists(self._store):
            with contextlib.suppress(LogError), Log.open(self._store, patience=1) as log:
                return {run_id for (run_id,) in log.select("SELECT run_id FROM events WHERE seq = 0").rows}
        return set()

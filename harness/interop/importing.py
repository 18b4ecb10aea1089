"""Puts any cassette in the log: one of ours as JSON or YAML, or another project's."""

import contextlib
import functools
import tempfile
from pathlib import Path

from harness.cassette.importing import import_cassette, write_journal
from harness.cassette.reader import DAMAGE, Cassette, ForeignCassette, describe
from harness.errors import CassetteError, LogError
from harness.log.journal import new_run_id
from harness.log.reading import Log


class Importer:
    def __init__(self, store: Path, label: str | None) -> None:
        self._store = store
        self._label = label

    def add(self, path: Path) -> tuple[str, bool]:
        """Returns the run's id, and whether it is new to the log."""
        with contextlib.suppress(ForeignCassette), Cassette(path) as cassette:
            return import_cassette(cassette, self._store, label=self._label)
        from harness.interop.foreign import ForeignRun
        from harness.interop.stock_yaml import read_document

        document = read_document(path)
        match document:
            case {"metadata": {"harness": _}}:
                return self._add_exported(path, document)
        run = ForeignRun(path, document)
        is_known = run.run_id in self._logged
        if is_known and self._label is None:
            return run.run_id, False
        run_id = new_run_id() if is_known else run.run_id
        write_journal(self._store, run_id, run.events(self._label))
        self._logged.add(run_id)
        return run_id, True

    def _add_exported(self, path: Path, document: dict[str, object]) -> tuple[str, bool]:
        from harness.interop.stock_yaml import as_json

        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "cassette.json")
            try:
                copy.write_text(as_json(document), encoding="utf-8")
                cassette = Cassette(copy)
            except DAMAGE as error:
                raise CassetteError(f"The cassette {path} is damaged: {describe(error)}.") from error
            except CassetteError as error:
                raise CassetteError(str(error).replace(str(copy), str(path))) from error
            with cassette:
                cassette.path = path
                return import_cassette(cassette, self._store, label=self._label)

    @functools.cached_property
    def _logged(self) -> set[str]:
        """Asked once, however many files there are. Folding one run twice is harmless, so a held log can go unasked."""
        if Log.exists(self._store):
            with contextlib.suppress(LogError), Log.open(self._store, patience=1) as log:
                return {run_id for (run_id,) in log.select("SELECT run_id FROM events WHERE seq = 0").rows}
        return set()

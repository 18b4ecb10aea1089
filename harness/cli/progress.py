"""A progress bar, on a terminal only."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from harness.run.execute import Watcher
from harness.run.result import CaseResult

if TYPE_CHECKING:
    from rich.progress import Progress


class Bar:
    def __init__(self, progress: "Progress") -> None:
        self._progress = progress
        self._task = progress.add_task("", total=None)
        self._counts: Counter[str] = Counter()

    def started(self, total: int) -> None:
        self._progress.update(self._task, total=total)

    def case_finished(self, case: CaseResult) -> None:
        self._counts[case.finished.status] += 1
        counts = ", ".join(f"{count} {status}" for status, count in self._counts.items())
        self._progress.update(self._task, advance=1, description=counts)


@contextlib.contextmanager
def progress_bar() -> Iterator[list[Watcher]]:
    if not sys.stderr.isatty():
        yield []
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn(), "{task.description}"
    # What a suite prints passes through it, and stays text.
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as shown:
        yield [Bar(shown)]

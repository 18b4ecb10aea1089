"""Runs suites from Python. Each function takes its command's options, and works under a running event loop too."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Unpack

from harness.loading import load_suite
from harness.run.execute import execute
from harness.run.plan import RunOptions, plan_record, plan_replay, plan_resume
from harness.run.result import RunResult
from harness.suite import Suite


def record(
    suite: Suite | str | Path,
    *,
    reuse: bool = False,
    on_outage: Literal["block", "replay"] = "block",
    only: Sequence[str] = (),
    shard: tuple[int, int] | None = None,
    seed: int = 0,
    repeat: int = 1,
    **options: Unpack[RunOptions],
) -> RunResult:
    """Runs live, logs, and writes the cassette."""
    loaded = load_suite(suite)
    return execute(
        plan_record(
            loaded, reuse=reuse, on_outage=on_outage, only=only, shard=shard, seed=seed, repeat=repeat, **options
        )
    )


def replay(
    suite: Suite | str | Path,
    *,
    only: Sequence[str] = (),
    shard: tuple[int, int] | None = None,
    live: Sequence[str] = (),
    **options: Unpack[RunOptions],
) -> RunResult:
    """Runs from the cassette alone, but for the services named in `live`."""
    return execute(plan_replay(load_suite(suite), only=only, shard=shard, live=live, **options))


def resume(run: str | None = None, *, suite: Suite | None = None, **options: Unpack[RunOptions]) -> RunResult:
    """Finishes a blocked, interrupted or killed run. Give `suite` if it is not in a file of its own."""
    return execute(plan_resume(run, lambda reference: load_suite(suite or reference), **options))

"""What the processes of one session share: its name, a folder, and work that must be done once or in turn."""

import contextlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

CONTROLLER = 1
"""Its number as a writer of the run. Workers have higher ones."""

_SHARED = pytest.StashKey[dict[str, Any]]()
_COUNTERS = pytest.StashKey[dict[str, Iterator[int]]]()
_WORKERS = "the workers"


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def shared(config: pytest.Config) -> dict[str, Any]:
    """What the controller settles before any worker starts. The folder is only named here."""
    if is_worker(config):
        given: dict[str, Any] = vars(config)["workerinput"]["harness"]
        return given
    if _SHARED not in config.stash:
        folder = Path(tempfile.gettempdir(), f"harness-{os.urandom(12).hex()}")
        config.stash[_SHARED] = {"folder": str(folder), "writer": 0}
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    return config.stash[_SHARED]


def introduce(config: pytest.Config, worker_input: dict[str, Any]) -> None:
    worker_input["harness"] = shared(config) | {"writer": CONTROLLER + 1 + count(config, _WORKERS)}


def file_for(config: pytest.Config, name: str) -> Path:
    from harness.encoding import text_hash

    folder = Path(shared(config)["folder"])
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / text_hash(name)


def in_turn(config: pytest.Config, name: str) -> contextlib.AbstractContextManager[object]:
    if not is_worker(config):
        return contextlib.nullcontext()
    from filelock import FileLock

    return FileLock(file_for(config, name).with_suffix(".lock"), thread_local=False)


def count(config: pytest.Config, name: str) -> int:
    """How often any worker has counted this name before."""
    counter = config.stash.setdefault(_COUNTERS, {}).setdefault(name, itertools.count())
    for number in counter if is_worker(config) else ():
        with contextlib.suppress(FileExistsError):
            file_for(config, name).with_suffix(f".{number}").touch(exist_ok=False)
            return number
    return next(counter)


def once[T](config: pytest.Config, name: str, work: Callable[[], T]) -> T:
    """The first worker to ask does the work, and the others wait for its result, which must suit JSON."""
    if not is_worker(config):
        return work()
    from harness.encoding import dumps
    from harness.storage.writer import write_atomically

    file = file_for(config, name)
    with in_turn(config, name):
        if not file.exists():
            write_atomically(file, [dumps(work()).encode()])
    result: T = json.loads(file.read_bytes())
    return result

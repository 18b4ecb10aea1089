"""Lets the workers of one xdist session share a piece of work, so that it is done once."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pytest

T = TypeVar("T")

_FOLDER = pytest.StashKey[Path]()


def introduce(config: pytest.Config, worker_input: dict[str, Any]) -> None:
    """On the controller. The folder is only named here: the first worker that needs it makes it."""
    if _FOLDER not in config.stash:
        folder = config.stash[_FOLDER] = Path(tempfile.gettempdir(), f"harness-{os.urandom(12).hex()}")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    worker_input["harness_folder"] = str(config.stash[_FOLDER])


def once(config: pytest.Config, name: str, work: Callable[[], T]) -> T:
    """The first worker to ask does the work, and the others wait for its result, which must suit JSON."""
    if not hasattr(config, "workerinput"):
        return work()
    from filelock import FileLock

    from harness.encoding import dumps, text_hash
    from harness.storage.writer import write_atomically

    folder = Path(config.workerinput["harness_folder"])
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = folder / text_hash(name)
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            write_atomically(file, [dumps(work()).encode()])
    result: T = json.loads(file.read_bytes())
    return result

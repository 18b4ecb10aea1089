"""Ends the tools of a harness that was killed, and removes their folders.

It runs as a program of its own, and so imports nothing of the harness. Each line of its input is JSON: a folder, and
the id of the tool that runs there, 0 for one about to start, or null once both are gone. However the harness dies, the
system closes that input.
"""

import contextlib
import json
import os
import shutil
import signal
import sys

import psutil


def kill_family(pid: int, *, is_running: bool = True) -> None:
    """Ends its descendants, and its process group, which holds those whose parent has already exited."""
    if is_running:
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(pid)
            for member in [parent, *parent.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    member.kill()
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def main() -> None:
    tools: dict[str, int] = {}
    for folder, pid in map(json.loads, sys.stdin):
        if pid is None:
            del tools[folder]
        else:
            tools[folder] = pid
    for folder, pid in tools.items():
        if pid:
            kill_family(pid)
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()

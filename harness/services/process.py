"""Runs one program in an empty folder, and leaves neither files nor processes behind."""

import asyncio
import contextlib
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from harness.encoding import MAX_REPLY_BYTES, MAX_TOOL_OUTPUT_BYTES, MEGABYTE
from harness.errors import Refused

_POLL_SECONDS = 0.05


class Finished(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool
    files: dict[str, bytes]


async def run_process(
    command: Sequence[str],
    *,
    files: Mapping[str, bytes],
    stdin: bytes,
    environment: Mapping[str, str],
    timeout: float,
    cwd: Path | None,
    private_home: bool,
    collect: str | None,
) -> Finished:
    with tempfile.TemporaryDirectory(prefix="harness-", ignore_cleanup_errors=True) as temporary:
        root = Path(temporary).resolve()
        work, home = root / "work", root / "home"
        work.mkdir()
        for name, content in files.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_bytes(content)
        if private_home:
            home.mkdir()
            inherited = {name: value for name, value in environment.items() if not name.startswith("XDG_")}
            environment = inherited | dict.fromkeys(("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"), str(home))
        (root / "stdin").write_bytes(stdin)
        outputs = root / "stdout", root / "stderr"
        # Files, not pipes: a grandchild that keeps a pipe open would hang the run.
        with (root / "stdin").open("rb") as given, outputs[0].open("wb") as out, outputs[1].open("wb") as err:
            process = await asyncio.create_subprocess_exec(
                # Its own session, so that Ctrl-C cannot make it exit with what looks like an answer.
                *command,
                stdin=given,
                stdout=out,
                stderr=err,
                cwd=cwd or work,
                env=environment,
                start_new_session=True,
            )
        try:
            timed_out = await _watch(process, outputs, time.monotonic() + timeout)
        finally:
            await _end(process)
        places = {work: ".", home: "~", root: "<tmp>", Path.cwd(): "<project>", Path.home(): "~"}
        stdout, stderr = (without_paths(path.read_bytes().decode(errors="surrogateescape"), places) for path in outputs)
        made = [path for path in sorted(work.glob(collect)) if path.is_file()] if collect else []
        if sum(path.stat().st_size for path in made) > MAX_REPLY_BYTES:
            raise Refused(f"Its files are over the limit of {MAX_REPLY_BYTES // MEGABYTE} MB.")
        collected = {path.relative_to(work).as_posix(): path.read_bytes() for path in made}
        return Finished(-1 if timed_out else process.returncode or 0, stdout, stderr, timed_out, collected)


def without_paths(text: str, places: Mapping[Path, str]) -> str:
    """Replaces this machine's folders, longest first, where they begin a path."""
    for folder in sorted(places, key=lambda folder: len(str(folder)), reverse=True):
        if folder.name and str(folder) in text:
            text = re.sub(rf"(?<![\w.~-]){re.escape(str(folder))}(?![\w-]|\.\w)", places[folder], text)
    return text


async def _watch(process: asyncio.subprocess.Process, outputs: Sequence[Path], deadline: float) -> bool:
    """Returns whether the deadline came first."""
    while True:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                await process.wait()
        if sum(path.stat().st_size for path in outputs) > MAX_TOOL_OUTPUT_BYTES:
            raise Refused(f"It printed more than the limit of {MAX_TOOL_OUTPUT_BYTES // MEGABYTE} MB.")
        if process.returncode is not None or time.monotonic() > deadline:
            return process.returncode is None


async def _end(process: asyncio.subprocess.Process) -> None:
    """Ends its descendants, and its process group, which holds those whose parent has already exited."""
    if process.returncode is None:
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            for member in [parent, *parent.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    member.kill()
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    await process.wait()

"""Runs one program in an empty folder, and leaves neither files nor processes behind."""

import asyncio
import atexit
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from harness.clock import monotonic
from harness.encoding import MAX_REPLY_BYTES, MAX_TOOL_OUTPUT_BYTES, MEGABYTE
from harness.errors import Refused
from harness.services import janitor
from harness.services.secrets import Secrets

_POLL_SECONDS = 0.05


class Finished(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool
    files: dict[str, bytes]


class _Janitor:
    """Our end of janitor.py. One serves every tool of this process, from the first on."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._mutex = threading.Lock()
        atexit.register(self._dismiss)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._disown)

    def tell(self, folder: Path, pid: int | None) -> None:
        with self._mutex:
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", janitor.__file__],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=Secrets().child_environment(),
                # So that it outlives a kill of our whole group.
                start_new_session=True,
            )
            assert self._process.stdin
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(json.dumps([str(folder), pid]).encode() + b"\n")

    def _dismiss(self) -> None:
        if self._process:
            self._process.communicate()

    def _disown(self) -> None:
        """A forked child that kept the pipe open would hide our death."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
        self._process, self._mutex = None, threading.Lock()


_JANITOR = _Janitor()


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    with contextlib.ExitStack() as afterwards:
        folder = tempfile.TemporaryDirectory(prefix="harness-", ignore_cleanup_errors=True)
        root = Path(folder.name).resolve()
        with folder:
            _JANITOR.tell(root, 0)
            afterwards.callback(_JANITOR.tell, root, None)
            yield root


class Attached:
    """A program on this process's terminal. It shares our process group, so its descendants must be sought."""

    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        self._child = child
        self._descendants: list[psutil.Process] = []

    def wait(self) -> int:
        """For the program, and for those of its descendants that were told to end."""
        exit_code = self._child.wait()
        while any(map(_is_alive, self._descendants)):
            time.sleep(_POLL_SECONDS)
        return exit_code

    def tell_to_end(self, number: int | None) -> None:
        """A shell script does not pass a signal on. With None, they have all had it from the terminal."""
        with contextlib.suppress(psutil.Error):
            self._descendants = psutil.Process(self._child.pid).children(recursive=True)
        if number is not None:
            self._child.send_signal(number)
            for member in self._descendants:
                with contextlib.suppress(psutil.Error):
                    member.send_signal(number)

    def kill(self) -> None:
        if self._child.returncode is None:
            janitor.kill_family(self._child.pid)
        for member in filter(_is_alive, self._descendants):
            janitor.kill_family(member.pid)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@contextlib.contextmanager
def attached(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[Attached]:
    """Starts a program in this process's folder. It ends with the block, or with this process."""
    # With its descriptors, such as those of the shell's `<(...)`. Python's own are never inherited.
    with _scratch_folder() as root, subprocess.Popen(command, env=environment, close_fds=False) as child:
        program = Attached(child)
        try:
            _JANITOR.tell(root, child.pid)
            yield program
        finally:
            program.kill()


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
    with _scratch_folder() as root:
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
                *command,
                stdin=given,
                stdout=out,
                stderr=err,
                cwd=cwd or work,
                env=environment,
                # So that Ctrl-C cannot make it exit with what looks like an answer.
                start_new_session=True,
            )
        try:
            _JANITOR.tell(root, process.pid)
            timed_out = await _watch(process, outputs, monotonic() + timeout)
        finally:
            janitor.kill_family(process.pid, is_running=process.returncode is None)
            await process.wait()
        # Raises on a full disk, where what the tool wrote may be cut short and is no answer.
        (root / "space").write_bytes(b" ")
        places = {work: ".", home: "~", root: "<tmp>", Path.cwd(): "<project>", Path.home(): "~"}
        stdout, stderr = (
            _without_paths(path.read_bytes().decode(errors="surrogateescape"), places) for path in outputs
        )
        made = [path for path in sorted(work.glob(collect)) if path.is_file()] if collect else []
        if sum(path.stat().st_size for path in made) > MAX_REPLY_BYTES:
            raise Refused(f"Its files are over the limit of {MAX_REPLY_BYTES // MEGABYTE} MB.")
        collected = {path.relative_to(work).as_posix(): path.read_bytes() for path in made}
        return Finished(-1 if timed_out else process.returncode or 0, stdout, stderr, timed_out, collected)


def _without_paths(text: str, places: Mapping[Path, str]) -> str:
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
        if process.returncode is not None or monotonic() > deadline:
            return process.returncode is None

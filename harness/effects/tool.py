"""Subprocess calls."""

import asyncio
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from harness.calls import Request, Response
from harness.effects.caller import Caller
from harness.effects.inputs import described_path
from harness.effects.service import Service
from harness.encoding import dumps
from harness.errors import Blocked, Refused
from harness.events import Facts
from harness.limits import MEGABYTE
from harness.live.attempts import Attempts
from harness.live.world import World
from harness.paths import leaves_its_folder
from harness.redaction import SECRET_NAME, Secrets

Files = Mapping[str, str | bytes | Path]
"""Names in the working folder, and their content. A Path is read."""

_INLINE_BYTES = MEGABYTE
_UNSPEAKABLE = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


@dataclass(frozen=True, slots=True)
class ExecResult:
    exit_code: int
    stdout: str
    """Bytes that are not UTF-8 are surrogates: `.encode(errors="surrogateescape")` gives them back."""
    stderr: str
    timed_out: bool = False
    files: dict[str, bytes] = field(default_factory=dict)
    """What `Tool.run` was asked to collect."""


def hung_or_crashed(result: ExecResult) -> str | None:
    if result.timed_out:
        return "timed out"
    return f"was ended by signal {-result.exit_code}" if result.exit_code < 0 else None


class Tool(Service):
    """A program under an alias. Calls carry the alias, so the program can move or be absent in a replay."""

    kind = "exec"

    def __init__(
        self,
        name: str,
        command: Sequence[str] | Callable[[], Sequence[str]] | None = None,
        *,
        prove: Callable[["Tool"], Awaitable[str]] | None = None,
        fault: Callable[[ExecResult], str | None] | None = hung_or_crashed,
        timeout: float = 60,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        private_home: bool = False,
        reuse: bool = True,
    ) -> None:
        """
        command: the program and its first arguments, or a function that finds them. By default, `name` on PATH.
        prove: checks the tool through `run` before a live run, and returns its version or raises Refused.
        fault: says how a result shows that the tool itself failed, which blocks the case. None accepts every result.
        cwd: a working folder in place of the empty one.
        env: variables to add. Those that look secret are otherwise withheld.
        """
        super().__init__(name, reuse=reuse)
        if isinstance(command, str):
            raise TypeError("give a tool's command as a list of words")
        self._command = command or [name]
        self._prove = prove
        self._fault = fault
        self._timeout = timeout
        self._cwd = cwd
        self._env = dict(env or {})
        self._private_home = private_home

    @classmethod
    def for_program(cls, program: str | Path) -> "Tool":
        # The interpreter's file is python, python3 or python3.12, by the machine and by how it was started.
        name = "python" if str(program) == sys.executable else PurePath(program).name.removesuffix(".exe")
        tool = cls(name, [str(program)])
        tool.key = (tool.kind, name, str(program))
        return tool

    def command(self) -> list[str]:
        program, *arguments = self._command() if callable(self._command) else self._command
        if (found := shutil.which(program)) is None:
            raise Refused(f"The tool {self.name!r} was not found: {PurePath(program).name} is not a program on PATH.")
        return [str(Path(found).absolute()), *arguments]

    async def identify(self, world: World, attempts: Attempts, recorded: Facts | None) -> Facts:
        if self._prove:
            return {"version": await self._prove(self)}
        variables = [f"{name}={value}" for name, value in sorted(self._env.items()) if not SECRET_NAME.search(name)]
        return {"version": await asyncio.to_thread(_content_version, [*self.command(), *variables], self._cwd)}

    async def run(
        self,
        args: Sequence[str] = (),
        *,
        files: Files | None = None,
        stdin: str | bytes = "",
        timeout: float | None = None,
        collect: str | None = None,
        secrets: Secrets | None = None,
    ) -> ExecResult:
        """Runs it now, unrecorded: for `prove`, or inside a function given to `ctx.call`. `collect` is a glob."""
        from harness.live.process import run_process

        secrets = secrets or Secrets()
        command = [*self.command(), *args]
        try:
            finished = await run_process(
                command,
                files={name: _bytes(content) for name, content in _checked(files).items()},
                stdin=_bytes(stdin),
                environment=secrets.child_environment() | self._env,
                timeout=timeout or self._timeout,
                cwd=self._cwd,
                private_home=self._private_home,
                collect=collect,
            )
        except (OSError, Refused) as error:
            raise Refused(f"Cannot run the tool {self.name!r}. {getattr(error, 'strerror', None) or error}") from error
        # A key that the suite hands to this tool alone is known to no one else.
        secrets = secrets.including(value for name, value in self._env.items() if SECRET_NAME.search(name))
        result = ExecResult(
            *finished._replace(stdout=secrets.remove(finished.stdout), stderr=secrets.remove(finished.stderr))
        )
        if self._fault and (fault := self._fault(result)):
            last_words = secrets.remove_from_message(result.stderr).strip()[-300:]
            raise Blocked(f"The tool {self.name!r} {fault}, which is no verdict on its input. {last_words}".strip())
        return result


async def execute(
    caller: Caller,
    tool: Tool,
    args: Sequence[str | Path],
    files: Files | None,
    stdin: str | bytes,
    timeout: float | None,
) -> ExecResult:
    if isinstance(args, str):
        raise TypeError("give a tool's arguments as a list of words")
    # Checked before the call, so that a replay meets the same error.
    if any(_UNSPEAKABLE.search(str(word)) for word in (*args, *(files or ()))):
        raise ValueError("an argument or a file name holds NUL or a lone surrogate: pass such text in a file or stdin")
    world, given = caller.board.world, _checked(files)
    described: dict[str, Any] = {"args": [_described_argument(argument) for argument in args]}
    if given:
        described["files"] = {name: _described(given[name]) for name in sorted(given)}
    if stdin:
        described["stdin"] = _described(stdin)

    async def send(_: Request, attempts: Attempts) -> Response:
        words = [str(argument.absolute() if isinstance(argument, Path) else argument) for argument in args]
        async with world.processors:
            attempts.begin()
            result = await tool.run(words, files=given, stdin=stdin, timeout=timeout, secrets=world.secrets)
        outcome = {"exit_code": result.exit_code, "stdout": result.stdout, "stderr": result.stderr}
        return Response(200, dumps(outcome | {"timed_out": True} if result.timed_out else outcome))

    response = await caller.perform(tool, Request("exec", tool.name, "POST /", dumps(described)), send)
    return ExecResult(**json.loads(response.body))


def _checked(files: Files | None) -> dict[str, str | bytes]:
    for name in files or ():
        if leaves_its_folder(name):
            raise ValueError(f"the file name {name!r} leaves the tool's folder")
    return {name: _read(content) if isinstance(content, Path) else content for name, content in (files or {}).items()}


def _read(path: Path) -> str | bytes:
    try:
        # Reading as text evens out line endings, so a Windows checkout makes the same request.
        return path.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        return path.read_bytes()


def _bytes(content: str | bytes) -> bytes:
    if not isinstance(content, str):
        return content
    try:
        # One tool's binary output reaches the next as the bytes that it was.
        return content.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return content.encode(errors="surrogatepass")


def _described(content: str | bytes) -> str | dict[str, str]:
    if isinstance(content, str) and len(content) <= _INLINE_BYTES:
        return content
    return {"sha256": hashlib.sha256(_bytes(content)).hexdigest()}


def _described_argument(argument: str | Path) -> object:
    if not isinstance(argument, Path) and not str(argument).startswith(f"{Path.cwd()}{os.sep}"):
        return str(argument)
    return described_path(Path(argument))


def _content_version(command: Sequence[str], cwd: Path | None) -> str:
    """A tool with no version of its own is known by its program, fixed arguments, scripts and variables."""
    digest = hashlib.sha256()
    for word in command:
        path = (cwd or Path()) / word
        digest.update(path.read_bytes() if os.path.isfile(path) else word.encode())  # noqa: PTH113 (never raises)
    return f"sha256:{digest.hexdigest()[:16]}"

"""Subprocess calls."""

import asyncio
import functools
import hashlib
import os
import re
import shutil
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from harness.encoding import MEGABYTE, dumps
from harness.errors import Blocked, Refused
from harness.events import Facts
from harness.project import leaves_its_folder, relative
from harness.services.retry import Attempts
from harness.services.secrets import SECRET_NAME, Secrets, holds_secret
from harness.services.service import Declared, Registry, Request, Response, Service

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

    @property
    def crash(self) -> str | None:
        """Such as "was ended by SIGSEGV"."""
        return crash_in(self.exit_code)


def crash_in(exit_code: int) -> str | None:
    # Windows has no signals. A program that crashes there exits with the status of its exception.
    if 0xC000_0000 <= exit_code < 0xD000_0000:
        return f"crashed with the status 0x{exit_code:X}"
    if exit_code >= 0:
        return None
    name = next((known.name for known in signal.Signals if known == -exit_code), f"signal {-exit_code}")
    return f"was ended by {name}"


def hung_or_crashed(result: ExecResult) -> str | None:
    return "timed out" if result.timed_out else result.crash


class Tool(Declared):
    """A program under an alias. Calls carry the alias, so the program can move or be absent in a replay."""

    def __init__(
        self,
        name: str,
        command: Sequence[str] | Callable[[], Sequence[str]] | None = None,
        *,
        prove: Callable[[Tool], Awaitable[str]] | None = None,
        fault: Callable[[ExecResult], str | None] | None = hung_or_crashed,
        timeout: float = 60,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        private_home: bool = False,
        version: str | None = None,
        reuse: bool = True,
    ) -> None:
        """
        command: the program and its first arguments, or a function that finds them. By default, `name` on PATH.
        prove: checks the tool through `run` before a live run, and returns its version or raises Refused.
        fault: says how a result shows that the tool itself failed, which blocks the case. None accepts every result.
        version: changes whenever its answers may. With this or `prove`, `record --reuse` serves its recorded answers.
        timeout: seconds, after which the process and its children are ended.
        cwd: a working folder in place of the empty one.
        env: variables to add. Those that look secret are otherwise withheld.
        private_home: gives it an empty HOME.
        """
        self.name = name
        self.reuse = reuse
        self.version = version or prove
        if isinstance(command, str):
            raise TypeError("give a tool's command as a list of words")
        self._command = command or [name]
        self._prove = prove
        self._fault = fault
        self._timeout = timeout
        self._cwd = cwd
        self._env = dict(env or {})
        self._private_home = private_home
        # Each way of running it is a service of its own, so that none answers for another.
        program = getattr(command, "__code__", command) if callable(command) else tuple(map(str, self._command))  # type: ignore[arg-type]
        self.key = ("tool", name, program, cwd, *self._env.items())

    @classmethod
    def for_program(cls, program: str | Path) -> Tool:
        # The interpreter's file is python, python3 or python3.12, by the machine and by how it was started.
        name = "python" if str(program) == sys.executable else PurePath(program).name.removesuffix(".exe")
        return cls(name, [str(program)])

    def command(self) -> list[str]:
        program, *arguments = self._command() if callable(self._command) else self._command
        if (found := shutil.which(program)) is None:
            raise Refused(f"The tool {self.name!r} was not found: {PurePath(program).name} is not a program on PATH.")
        return [str(Path(found).absolute()), *arguments]

    async def current_version(self) -> str:
        """Proves the tool, or raises Refused."""
        if self._prove:
            proven = await self._prove(self)
            return self.version if isinstance(self.version, str) else proven
        if isinstance(self.version, str):
            self.command()
            return self.version
        variables = [f"{name}={value}" for name, value in sorted(self._env.items()) if not SECRET_NAME.search(name)]
        return await asyncio.to_thread(_content_version, [*self.command(), *variables], self._cwd)

    def keys(self) -> list[str]:
        """Those that the suite hands to this tool alone."""
        return [value for name, value in self._env.items() if SECRET_NAME.search(name) or holds_secret(name, value)]

    async def run(
        self,
        args: Sequence[str] = (),
        *,
        files: Files | None = None,
        stdin: str | bytes = "",
        timeout: float | None = None,
        collect: str | None = None,
    ) -> ExecResult:
        """Runs it now, unrecorded: for `prove`, or inside a function given to `ctx.call`. `collect` is a glob."""
        secrets = Secrets()
        secrets.add_all(self.keys())
        result = await self.execute(Command(self, args, _checked(files), stdin, timeout), secrets, collect)
        return replace(result, stdout=secrets.remove(result.stdout), stderr=secrets.remove(result.stderr))

    def environment(self, secrets: Secrets) -> dict[str, str]:
        return secrets.child_environment() | self._env

    async def execute(
        self, command: Command, secrets: Secrets, collect: str | None = None, variables: Mapping[str, str] = {}
    ) -> ExecResult:
        from harness.services.process import run_process

        words = [str(word.absolute() if isinstance(word, Path) else word) for word in command.args]
        program = self.command()
        try:
            finished = await run_process(
                [*program, *words],
                files={name: _bytes(content) for name, content in command.files.items()},
                stdin=_bytes(command.stdin),
                environment={**self.environment(secrets), **variables},
                timeout=command.timeout or self._timeout,
                cwd=self._cwd,
                private_home=self._private_home,
                collect=collect,
            )
        except (OSError, Refused) as error:
            cause = getattr(error, "strerror", None) or error
            raise Refused(f"Cannot run the tool {self.name!r}. {cause}", stops_run=False) from error
        result = ExecResult(*finished)
        if self._fault and (fault := self._fault(result)):
            last_words = secrets.remove_from_message(result.stderr).strip()[-300:]
            raise Blocked(f"The tool {self.name!r} {fault}, which is no verdict on its input. {last_words}".strip())
        return result


class Command(NamedTuple):
    tool: Tool
    args: Sequence[str | Path]
    files: dict[str, str | bytes]
    stdin: str | bytes
    timeout: float | None


def exec_request(
    tool: Tool, args: Sequence[str | Path], files: Files | None, stdin: str | bytes, timeout: float | None
) -> Request:
    if isinstance(args, str):
        raise TypeError("give a tool's arguments as a list of words")
    # Checked before the call, so that a replay meets the same error.
    if any(_UNSPEAKABLE.search(str(word)) for word in (*args, *(files or ()))):
        raise ValueError("an argument or a file name holds NUL or a lone surrogate: pass such text in a file or stdin")
    given, words = _checked(files), [_described_argument(argument) for argument in args]
    described: dict[str, Any] = {"args": words}
    if given:
        described["files"] = {name: _described(given[name]) for name in sorted(given)}
    if stdin:
        described["stdin"] = _described(stdin)
    shows_its_input = all(isinstance(word, str) or word["sha256"] is not None for word in words)
    command = Command(tool, args, given, stdin, timeout)
    return Request("exec", tool.name, "POST /", dumps(described), command, reusable=shows_its_input)


class ToolService(Service):
    kind = "exec"

    def __init__(self, declared: Tool, registry: Registry) -> None:
        super().__init__(declared, registry)
        registry.secrets.add_all(declared.keys())

    async def identify(self, attempts: Attempts, recorded: Facts | None) -> Facts:
        return {"version": await self.declared.current_version()}

    async def send(self, request: Request, attempts: Attempts) -> Response:
        command: Command = request.outgoing
        async with _processors(asyncio.get_running_loop()):
            attempts.begin()
            result = await command.tool.execute(command, self.registry.secrets)
        outcome = {"exit_code": result.exit_code, "stdout": result.stdout, "stderr": result.stderr}
        self.registry.secrets.add_body(result.stdout.strip(), issued=True)
        return Response(200, dumps(outcome | {"timed_out": True} if result.timed_out else outcome))


@functools.cache
def _processors(loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    """Taken by each subprocess, so that a busy machine does not look like a hung tool."""
    # In a container, this process may use far fewer than the machine has.
    return asyncio.Semaphore(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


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


def _described_argument(argument: str | Path) -> str | dict[str, object]:
    """A path goes by its place in the project and its content, not by this machine's folders or line endings."""
    if not isinstance(argument, Path) and not str(argument).startswith(f"{Path.cwd()}{os.sep}"):
        return str(argument)
    path = Path(argument)
    content = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else None
    return {"path": relative(path), "sha256": content and hashlib.sha256(content).hexdigest()}


def _content_version(command: Sequence[str], cwd: Path | None) -> str:
    """A tool with no version of its own is known by its program, fixed arguments, scripts and variables."""
    digest = hashlib.sha256()
    for word in command:
        path = (cwd or Path()) / word
        digest.update(path.read_bytes() if os.path.isfile(path) else word.encode())  # noqa: PTH113 (never raises)
    return f"sha256:{digest.hexdigest()[:16]}"

"""A command, or the proxy alone, as a suite of one case. So each has all that a suite's run has."""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import Any

from harness.context import Context
from harness.encoding import text_hash
from harness.errors import HarnessError
from harness.events import worst
from harness.integrations.place import current, standing_at
from harness.integrations.proxy import HOW_TO_POINT, Proxy
from harness.run.case import Case
from harness.run.ending import mistake
from harness.run.signals import on_first_signal
from harness.run.trace import open_for_replay
from harness.services.process import attached
from harness.services.secrets import MASK, Secrets
from harness.services.tool import crash_in
from harness.suite import COMMAND, SERVE, Suite, is_a_program

CASE = "program"
"""Holds the calls that name no case of their own."""
GRACE_SECONDS = 10
"""How long a program has to end after a signal."""

_SMALL_FILE = 1 << 20
_LONGEST_STEM = 40
_CREDENTIAL = re.compile(
    r"(?i)(authorization: ?bearer|api[-_]?key[=:]|[?&]key=|\0--?[\w-]*(?:api-?key|token|secret|password)[=\0])"
    r" ?[^\s\0'\"&]*"
)
"""Where a key stands in a command, even an empty one, as on a machine that only replays."""


def command_suite(command: Sequence[str], cassette: Path | None = None) -> Suite:
    if not command:
        raise HarnessError("Give a command after --, as in `harness record -- node app.js`.")
    secrets = Secrets()
    _learn_secrets(command, secrets)
    words = [secrets.remove(_from_here(word)) for word in command]
    if shutil.which(command[0]) is None:
        cause = "is not executable" if Path(command[0]).is_file() else "is not a program here or on PATH"
        advice = " Give the command as separate words, or through `sh -c`." if " " in command[0] else ""
        raise HarnessError(f"Cannot run the command: {words[0]!r} {cause}.{advice}")
    if shutil.which(program := PurePath(command[0]).name) == command[0]:
        words[0] = program
    data = {"id": CASE, "command": list(command), "files": _small_files(command)}
    return _suite(_name_in(cassette) or name_of(words), COMMAND + shlex.join(words), data, _run_command)


def serving_suite(port: int, cassette: Path | None = None) -> Suite:
    return _suite(_name_in(cassette) or "serve", f"{SERVE}{port}", {"id": CASE, "port": port}, _serve)


def suite_from(reference: str) -> Suite:
    """The suite that a run of a command, or of the proxy alone, was made from."""
    if reference.startswith(SERVE):
        return serving_suite(int(reference.removeprefix(SERVE)))
    if MASK in reference:
        raise HarnessError("The command holds a secret, so the log lacks it. Run `harness resume RUN -- COMMAND`.")
    return command_suite(shlex.split(reference.removeprefix(COMMAND)))


def name_of(words: Sequence[str]) -> str:
    """Names a command's cassette: the same wherever its program is installed, and whatever key it is given."""
    program = re.sub(r"^(python)[\d.]*$", r"\1", PurePath(words[0]).name.removesuffix(".exe"))
    text = _CREDENTIAL.sub(r"\1", "\0".join([program, *(word.removeprefix("./") for word in words[1:])]))
    stem = "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:_LONGEST_STEM].rstrip("-")
    return f"{stem or 'command'}-{text_hash(text)[:8]}"


def _suite(name: str, reference: str, data: dict[str, Any], function: Callable[[Context, Any], Any]) -> Suite:
    suite = Suite(name, cases=[data])
    # Repeats share a terminal or a port.
    suite.function, suite.reference, suite.folder, suite.is_serial = function, reference, Path.cwd(), True
    return suite


def _name_in(cassette: Path | None) -> str | None:
    """A cassette that the user names serves any command, so that it outlives a change of arguments."""
    if cassette is None or not cassette.exists():
        return None
    with open_for_replay(cassette, "") as held:
        return held.header.recipe.suite if is_a_program(held.header.recipe.suite_path) else None


def _learn_secrets(command: Sequence[str], secrets: Secrets) -> None:
    secrets.add_command(list(command))
    secrets.add_shapes(" ".join(command), from_the_code=True)
    for word in command:
        secrets.add_body(word)
        for url in re.findall(r"\w+://[^\s'\"]+", word):
            secrets.add_url(url)


def _from_here(word: str) -> str:
    return word.replace(f"{Path.cwd()}{os.sep}", "./") if Path.cwd().name else word


def _small_files(command: Sequence[str]) -> list[str]:
    """The text of those that the command names, also as in `--input=FILE` and curl's `@FILE`."""
    texts = []
    for name in dict.fromkeys(name for word in command for name in (word, re.sub(r"^.*[=@]", "", word))):
        with contextlib.suppress(OSError, ValueError):
            if (path := Path(name)).is_file() and path.stat().st_size <= _SMALL_FILE and not name.startswith("/dev/"):
                texts.append(path.read_text(encoding="utf-8"))
    return texts


class _Cases:
    """The program's own case, and those that its requests name. They end together."""

    def __init__(self) -> None:
        place = current.get()
        assert place is not None
        self.own = place.case
        self._by_id = {CASE: self.own}

    def join(self, case_id: str) -> Case:
        if case_id not in self._by_id:
            run, repeat = self.own.run, self.own.repeat
            self._by_id[case_id] = run.open_case(case_id, repeat, self.own.data)
            run.plan.joined.add((case_id, repeat))
            run.result.total += 1
        return self._by_id[case_id]

    def judge(self, exit_code: int) -> None:
        stops = [stop for case in self._by_id.values() for stop in case.stops[:1]]
        if not stops and (crash := crash_in(exit_code)):
            stops = [mistake(f"The program {crash}, so it gave no verdict.")]
        gravest = worst(stop.status for stop in stops)
        for case in self._by_id.values():
            if exit_code and not case.stops:
                # The program may have failed only for want of another case's answer.
                case.stops += [stop for stop in stops if stop.status == gravest][:1]
            case.gave_up_on = case.gave_up_on or self.own.gave_up_on
            Context(case).verdict("exit code", expected=0, actual=exit_code)

    def close(self) -> None:
        for case in self._by_id.values():
            if case is not self.own and not case.run.stopping:
                case.run.close_case(case, None)


async def _run_command(_: Context, data: dict[str, Any]) -> None:
    cases = _Cases()
    _learn_secrets(data["command"], cases.own.run.secrets)
    async with Proxy(cases.own, join=cases.join) as proxy:
        exit_code = await _run_attached(data["command"], {**os.environ, **proxy.variables})
    if not proxy.calls and not crash_in(exit_code) and not cases.own.run.plan.policy.replay:
        raise mistake(f"The program exited with code {exit_code} and made no call through the proxy. {HOW_TO_POINT}")
    cases.judge(exit_code)
    cases.close()


async def _run_attached(command: Sequence[str], environment: dict[str, str]) -> int:
    """A signal goes on to the program, and interrupts the run however the program then exits."""
    with standing_at(None), contextlib.ExitStack() as stack:
        try:
            child = stack.enter_context(attached(command, environment))
        except OSError as error:
            raise mistake(f"Cannot run the command: {error.strerror}.") from None

        def forward(number: int) -> None:
            child.tell_to_end(None if number == signal.SIGINT and _has_the_terminal() else number)

        stack.enter_context(on_first_signal(forward, passes_on=True))
        ended = asyncio.ensure_future(asyncio.to_thread(child.wait))
        try:
            return await asyncio.shield(ended)
        except asyncio.CancelledError:
            await asyncio.wait([ended], timeout=GRACE_SECONDS)
            raise


async def _serve(_: Context, data: dict[str, Any]) -> None:
    cases, loop, ended = _Cases(), asyncio.get_running_loop(), asyncio.Event()
    is_replay = cases.own.run.plan.policy.replay
    with on_first_signal(lambda _: loop.call_soon_threadsafe(ended.set)):
        async with Proxy(cases.own, port=data["port"], join=cases.join) as proxy:
            settings = (
                f"OPENAI_BASE_URL={proxy.url}/v1 ANTHROPIC_BASE_URL={proxy.url} GOOGLE_GEMINI_BASE_URL={proxy.url}"
            )
            doing = "Replaying" if is_replay else "Recording"
            print(f"{doing} at {proxy.url} until SIGTERM or Ctrl-C. Set {settings}", file=sys.stderr, flush=True)
            await ended.wait()
    if not proxy.calls and not is_replay:
        raise mistake(f"No call came through the proxy. Start the program with {settings}")
    cases.close()


def _has_the_terminal() -> bool:
    """Then Ctrl-C has reached the program already, and a second one would cut its clean-up short."""
    try:
        with Path("/dev/tty").open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return sys.platform == "win32"

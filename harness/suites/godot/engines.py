"""The two real engines: finding them, proving them, and reading what they say."""

import asyncio
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from harness import Blocked, ExecResult, Refused, Tool

SCRIPT = "check.gd"
CHECK_SECONDS = 30.0

_GOOD = "extends Node\n\nfunc _ready():\n\tprint(1)\n"
_BAD = "extends Node\n\nfunc _ready(:\n"
_VERSION = re.compile(r"^(?:Godot Engine v)?((\d+)\.\d\S*)", re.MULTILINE)
_ERROR = re.compile(
    r"^(?:SCRIPT ERROR: |.*?(?=(?:Parse|Compile) Error: ))(.*)(?:\n\s*[Aa]t: .*?((?:res://.*)?\.gd):(\d+))?",
    re.MULTILINE,
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_UNDECLARED = re.compile(r"""Identifier not found|dentifier "[A-Z]\w*" (?:isn't|not) declared""")
_ERRORS_SHOWN = 5


class EngineError(NamedTuple):
    text: str
    file: str
    line: int | None


def errors_in(output: str) -> list[EngineError]:
    found = _ERROR.findall(_COLOUR.sub("", output))
    return [EngineError(text.strip(), file, int(line) if line else None) for text, file, line in found]


def shown(errors: Iterable[EngineError]) -> list[str]:
    lines = (error.text if error.line is None else f"line {error.line}: {error.text}" for error in errors)
    return list(dict.fromkeys(lines))[:_ERRORS_SHOWN]


def diagnostic(result: ExecResult) -> str | None:
    """The objections to a script that was checked alone. Exit codes mislead, so what the engine printed decides."""
    said = "\n".join(shown(errors_in(f"{result.stderr}\n{result.stdout}")))
    if _UNDECLARED.search(said):
        said += "\nThe script is checked alone, without autoloads or other scripts' classes."
    return said or None


def _fault(result: ExecResult) -> str | None:
    if result.timed_out:
        return "timed out"
    if result.crash or "handle_crash" in result.stderr:
        return "crashed"
    if result.exit_code and not diagnostic(result):
        return f"exited with {result.exit_code} and named no error in the script"
    return None


class Engine(Tool):
    def __init__(self, major: int, windowless: str) -> None:
        name = f"godot{major}"
        super().__init__(name, self._find, prove=lambda _: self.prove(), fault=_fault, private_home=True)
        self.major = major
        self.variable = f"GODOT{major}_BIN"
        self.check_args = [windowless, "--check-only", "--script", SCRIPT]
        self.proven_version: str | None = None
        self._windowless = windowless
        # Some Godot 3 builds exit non-zero after --version and --doctool.
        self._any_exit_code = Tool(name, self._find, private_home=True)
        self._any_ending = Tool(name, self._find, fault=None, private_home=True)

    async def prove(self) -> str:
        """Returns its version, once it has accepted a good script and rejected a bad one."""
        self.proven_version = None
        said = await self._any_exit_code.run([self._windowless, "--version"], timeout=CHECK_SECONDS)
        found = _VERSION.search(said.stdout)
        if not found or int(found[2]) != self.major:
            answer = f"is version {found[1]}" if found else "names no version"
            raise Refused(f"The program found for Godot {self.major} {answer}. Point {self.variable} at the right one.")
        good, bad = map(diagnostic, await asyncio.gather(self.check(_GOOD), self.check(_BAD)))
        if good or not bad:
            wrong = f"rejects a valid script ({good})" if good else "accepts a broken script"
            raise Refused(f"Godot {found[1]} {wrong}, so it cannot judge code. Point {self.variable} at another build.")
        self.proven_version = found[1]
        return found[1]

    async def check(self, code: str) -> ExecResult:
        """Unrecorded. A suite gives `check_args` to `ctx.exec`."""
        return await self.run(self.check_args, files={SCRIPT: code}, timeout=CHECK_SECONDS)

    async def class_reference(self) -> list[bytes]:
        """One XML document for each class that the engine has."""
        dumped = await self._any_exit_code.run([self._windowless, "--doctool", "."], collect="**/*.xml", timeout=180)
        if not dumped.files:
            raise Refused(f"Godot {self.major} wrote nothing for --doctool. Point {self.variable} at an editor build.")
        return list(dumped.files.values())

    async def properties(self, candidates: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
        """Each class and property that the engine has registered, and each of the candidates that it takes."""
        listed = "".join(f"[{owner}]\n{name}=0\n" for owner, name in candidates if name.isidentifier())
        said = await self.drive("properties.gd", {"candidates.cfg": listed})
        if "harness ends" not in said.stdout:
            raise Blocked(f"Godot {self.major} stopped while it listed its properties. {said.stderr.strip()[-300:]}")
        return set(re.findall(r"^property (\w+) (\w+)\r?$", said.stdout, re.MULTILINE))

    async def drive(self, driver: str, files: dict[str, str], timeout: float = 180) -> ExecResult:
        """Runs one of our own scripts in a folder that holds the files. What it printed shows how far it got."""
        own = {f".harness/{driver}": Path(__file__).with_name(driver).read_text(encoding="utf-8")}
        return await self._any_ending.run([self._windowless, "--script", *own], files=files | own, timeout=timeout)

    def _find(self) -> list[str]:
        from platformdirs import user_data_path

        if stated := os.environ.get(self.variable):
            if found := shutil.which(Path(stated).expanduser()):
                return [str(found)]
            raise Refused(f"{self.variable} names {Path(stated).name}, which is missing or is not a program.")
        folder = user_data_path("replay-harness", appauthor=False) / "godot"
        names = [self.name, "godot3-server" if self.major == 3 else "godot"]
        for candidate in [shutil.which(self.name, path=folder), *map(shutil.which, names)]:
            if candidate:
                return [candidate]
        raise Refused(
            f"Godot {self.major} was not found. Set {self.variable}, or put it on PATH as {self.name}. "
            "On Debian, tools/get-godot installs both engines."
        )


GODOT3 = Engine(3, "--no-window")
GODOT4 = Engine(4, "--headless")
ENGINES = {3: GODOT3, 4: GODOT4}

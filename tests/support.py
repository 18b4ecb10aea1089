"""A user's project, driven as a user drives it."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner

import harness
from harness.cli import cli
from harness.storage.cassette import Cassette

ROOT = Path(__file__).parents[1]
HARNESS = [sys.executable, "-m", "harness"]

ECHO_SUITE = """
    from harness import Suite

    suite = Suite("echo", cases=[{"id": f"c{n:02}", "word": f"word {n}"} for n in range(12)])

    @suite.case
    async def echo(ctx, case):
        with ctx.step("ask"):
            reply = await ctx.chat(f"say {case['word']}")
        ctx.verdict("echoed", expected=f"SAY {case['word'].upper()}", actual=reply.text)
"""


def suite_of(function, cases=1):
    suite = harness.Suite("property", cases=[{"id": number} for number in range(cases)])
    suite.case(function)
    return suite


def recorded_in(cassette):
    """What a cassette holds, whichever run wrote it and in whichever format."""
    with Cassette(Path(cassette)) as opened:
        return opened.header.services, [opened.lines(key)[:5] for key in opened]


def need(variable, what):
    """Skips without the setting, unless TEST_REQUIRE_ALL says that nothing may be skipped."""
    if not os.environ.get(variable):
        (pytest.fail if os.environ.get("TEST_REQUIRE_ALL") else pytest.skip)(f"needs {what}: set {variable}")
    return os.environ[variable]


class Outcome(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).removeprefix("\n"), encoding="utf-8")
        return path

    def read(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    def edit(self, name, old, new):
        assert old in self.read(name)
        (self.folder / name).write_text(self.read(name).replace(old, new), encoding="utf-8")

    def harness(self, *args, expect=0):
        """Runs the command in this process, and checks its exit code unless `expect` is None."""
        result = CliRunner().invoke(cli, list(map(str, args)), catch_exceptions=False)
        return _checked(Outcome(result.exit_code, result.stdout, result.stderr), expect)

    def spawn(self, *args, expect=0, env=None):
        """As `harness`, in a process of its own."""
        command, environment = [*HARNESS, *map(str, args)], os.environ | (env or {})
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, encoding="utf-8", timeout=300
        )
        return _checked(Outcome(done.returncode, done.stdout, done.stderr), expect)

    def run(self, *args, expect=0):
        """The summary of a record, replay or resume."""
        [summary] = self.harness(*args, "--format", "json", expect=expect).json
        return summary

    def sql(self, query, *args):
        return self.harness("sql", query, "--format", "json", *args).json

    def value(self, query, *args):
        [row] = self.sql(query, *args)
        [value] = row.values()
        return value


def _checked(outcome, expect):
    assert "Traceback" not in outcome.stderr, outcome.stderr
    assert "a fault in harness" not in outcome.stderr, outcome.stderr
    assert expect is None or outcome.exit_code == expect, outcome.output
    return outcome

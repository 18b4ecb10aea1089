"""A case's status as a test's outcome: a failed verdict is a failure, and whatever left no verdict is an error."""

import os
import shlex
from collections.abc import Generator
from pathlib import Path
from typing import NoReturn

import pytest

from harness.encoding import for_terminal
from harness.pytest_plugin.layout import name_in_file
from harness.services.secrets import Secrets

Node = pytest.Item | pytest.Collector


class Unjudged(pytest.fail.Exception):  # type: ignore[name-defined, misc]
    """The test was blocked, diverged or could not run, so it says nothing about the model."""


def stop(status: str, reason: str, advice: str = "") -> NoReturn:
    message = Secrets().remove_from_message(f"{status}: {reason}\n{advice}".strip())
    raise Unjudged(for_terminal(message), pytrace=False) from None


def fail(reason: str) -> NoReturn:
    pytest.fail(for_terminal(reason), pytrace=False)


def advice(status: str, node: Node) -> str:
    """What to do about a replay that ended so."""
    is_cured_by_recording = status in ("diverged", "blocked") and node.config.getoption("harness") == "replay"
    return how_to_record(node) if is_cured_by_recording else ""


def missing(cassette: Path, node: Node) -> str:
    return f"There is no cassette at {_from_start(cassette, node)}."


def how_to_record(node: Node) -> str:
    capture = ["--harness-capture"] if node.config.getoption("harness_capture") else []
    test = f"{_from_start(node.path, node)}::{name_in_file(node)}"
    return "To record it:  " + shlex.join(["pytest", "--harness=reuse", *capture, test])


def _from_start(path: Path, node: Node) -> str:
    return os.path.relpath(path, node.config.invocation_params.dir)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.excinfo and isinstance(call.excinfo.value, Unjudged):
        # pytest, JUnit and other plugins know an error only as a failure outside the call. No xfail mark excuses it.
        report.outcome, report.longrepr = "failed", str(call.excinfo.value)
        report.when = "setup" if report.when == "call" else report.when
        vars(report).pop("wasxfail", None)
    return report

import os
import subprocess
import sys
from typing import NamedTuple

import pytest
from junitparser import Error, Failure, JUnitXml, Skipped

_OUTCOMES = {Failure: "failed", Error: "error", Skipped: "skipped"}


class Session(NamedTuple):
    output: str
    outcomes: dict[str, str]
    """By test name, as a CI system reads them from pytest's JUnit file."""

    def named(self, outcome):
        return sorted(name for name in self.outcomes if self.outcomes[name] == outcome)


@pytest.fixture
def run_pytest(project, tmp_path_factory):
    """Runs pytest on the project in a process of its own, with this plugin and those named."""
    project.write("pyproject.toml", "")
    report = tmp_path_factory.mktemp("reports") / "junit.xml"

    def run(*args, expect=0, folder=".", plugins=()):
        loaded = [word for plugin in ("harness", *plugins) for word in ("-p", plugin)]
        report.unlink(missing_ok=True)
        done = subprocess.run(
            [sys.executable, "-P", "-m", "pytest", *loaded, f"--junitxml={report}", *args],
            cwd=project.folder / folder,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"},
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert done.returncode == expect, done.stdout + done.stderr
        cases = [case for suite in JUnitXml.fromfile(str(report)) for case in suite] if report.exists() else []
        outcomes = {case.name: _OUTCOMES[type(case.result[0])] if case.result else "passed" for case in cases}
        return Session(done.stdout + done.stderr, outcomes)

    return run

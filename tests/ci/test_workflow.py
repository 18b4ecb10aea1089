"""The workflow of docs/ci.md and the examples of docs/pytest.md, as the pages give them."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, need

PAGE = (ROOT / "docs/ci.md").read_text(encoding="utf-8")
[WORKFLOW] = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)


def test_the_workflow_passes_actionlint(project):
    actionlint = Path(need("TEST_ACTIONLINT", "the path of actionlint"))
    # With shellcheck beside it, actionlint checks the commands too.
    environment = os.environ | {"PATH": f"{actionlint.parent}{os.pathsep}{os.environ['PATH']}"}
    file = project.write("ci.yml", WORKFLOW)
    done = subprocess.run([actionlint, file], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def job(project, tmp_path_factory):
    """Runs a job's own commands as GitHub's bash shell would, and gives the exit code and the job summary."""
    workflow = yaml.safe_load(WORKFLOW)

    def run(name):
        [script] = [step["run"] for step in workflow["jobs"][name]["steps"] if "name" in step]
        scratch = tmp_path_factory.mktemp("runner")
        runner = {"RUNNER_TEMP": str(scratch), "GITHUB_STEP_SUMMARY": str(scratch / "summary.md")}
        runner["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | workflow["env"] | runner
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=environment, capture_output=True)
        return done.returncode, (scratch / "summary.md").read_text(encoding="utf-8")

    return run


def commit():
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Change"]):
        subprocess.run(["git", *command], check=True, capture_output=True)


def test_a_pull_request_is_replayed_against_the_base_branch(project, server, job):
    project.harness("init")
    commit()
    server.script = lambda asked: "Paris, Rome, Tokyo"
    project.harness("record", "capitals.py")
    commit()
    assert job("replay")[0] == 0

    project.edit("prompts/capital.j2", "What", "Which city")
    commit()
    code, summary = job("replay")
    assert code == 4
    assert "harness record capitals.py --reuse" in summary

    server.script = lambda asked: "Paris, Rome, Kyoto"
    project.harness("record", "capitals.py", "--reuse", expect=1)
    commit()
    code, summary = job("replay")
    assert code == 1
    assert "## Regression" in summary
    assert "prompts/capital" in summary


def test_the_nightly_job_detects_drift_and_spares_the_cassette(project, server, job):
    project.harness("init")
    server.script = lambda asked: "Paris, Rome, Kyoto"
    project.harness("record", "capitals.py", expect=1)
    committed = project.read("cassettes/capitals.json")
    assert job("drift")[0] == 0
    server.script = lambda asked: "Paris, Milan, Kyoto"
    code, summary = job("drift")
    assert (code, "1 regressed" in summary) == (1, True)
    assert project.read("cassettes/capitals.json") == committed


def test_the_pages_tests_and_queries_work(project, server, run_pytest):
    page = (ROOT / "docs/pytest.md").read_text(encoding="utf-8")
    project.write("tests/test_chat.py", re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    capturing, comparing = (
        [shlex.split(line, comments=True)[1:] for line in block.splitlines()]
        for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    )
    for options in capturing:
        assert run_pytest(*options).named("passed") == ["test_farewell", "test_greeting"]
    diff, show, export, gate = comparing
    assert "3 unchanged" in project.harness(*diff).stdout
    assert "SAY HELLO." in project.harness(*show).stdout
    project.harness(*export)
    assert "--harness-baseline passed" in run_pytest(*gate).output

"""What `harness report` writes, and what it refuses."""

import pytest

from tests.support import ECHO_SUITE


@pytest.fixture
def recorded(project, server):
    project.write("echo.py", ECHO_SUITE)
    return project.run("record", "echo.py")


def test_it_writes_the_latest_run_to_one_file_that_names_no_address(project, recorded):
    outcome = project.harness("report")
    assert outcome.stdout == "report.html\n"
    assert "scripted answers, not a model" in outcome.stderr
    html = project.read("report.html")
    assert recorded["run_id"] in html
    assert "default-src 'none'" in html
    assert "://" not in html
    assert str(project.folder) not in html


def test_the_same_run_gives_the_same_file(project, recorded):
    project.harness("report")
    project.spawn("report", "-o", "site/again.html")
    assert project.read("site/again.html") == project.read("report.html")


def test_it_replaces_a_report_but_no_other_file(project, recorded):
    cassette = project.read("cassettes/echo.json")
    assert "is not a harness report" in project.harness("report", "-o", "cassettes/echo.json", expect=2).stderr
    assert project.read("cassettes/echo.json") == cassette
    project.write("report.html", "<html>Another tool's</html>")
    project.harness("report", expect=2)
    project.harness("report", "--force")
    project.harness("report")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nothing"], "No run 'nothing'"),
        (["latest", "latest"], "are the same run"),
        (["-o", "echo.py/report.html"], "Cannot write echo.py/report.html"),
        (["--store", "none.duckdb"], "There is no log at none.duckdb"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(project, recorded, args, message):
    assert message in project.harness("report", *args, expect=2).stderr
    assert not (project.folder / "report.html").exists()

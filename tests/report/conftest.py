import contextlib

import pytest

from harness.scripted import ScriptedServer
from tests.report.browser import chromium, opened
from tests.report.story import SUITE, Author
from tests.support import Project, need


@pytest.fixture(scope="module")
def browser():
    # Not for the session: Playwright leaves an event loop running in this thread, which other tests must not find.
    with chromium(need("TEST_CHROMIUM", "Chromium")) as running:
        yield running


@pytest.fixture(scope="session")
def story(tmp_path_factory):
    """A project with the runs `before` and `after`, and their reports: before.html and pair.html."""
    project = Project(tmp_path_factory.mktemp("story"))
    project.write("scripts.py", SUITE)
    runs = {"before": (Author(), "Write"), "after": (Author(["adder, strict", "인사, plain"]), "Compose")}
    for name, (author, verb) in runs.items():
        with ScriptedServer(author) as server:
            settings = {"HARNESS_BASE_URL": server.url, "HARNESS_BACKOFF": "0.01"}
            project.spawn("record", "scripts.py", "--name", name, "--set", f"verb={verb}", env=settings, expect=2)
    project.spawn("report", "before", "-o", "before.html")
    project.spawn("report", "before", "after", "-o", "pair.html")
    return project


@pytest.fixture
def view(browser):
    """Opens a report."""
    with contextlib.ExitStack() as pages:
        yield lambda *args, **options: pages.enter_context(opened(browser, *args, **options))


@pytest.fixture
def single(view, story):
    return view(story.folder / "before.html")


@pytest.fixture
def pair(view, story):
    return view(story.folder / "pair.html")


@pytest.fixture
def record(project):
    """Records a suite, given its cases and the body of its function."""

    def run(cases, body, *options, summary="{}"):
        lines = "\n".join(f"    {line}" for line in body)
        suite = f"suite = Suite('odd', cases=[{{'id': id}} for id in {cases}], summary={summary})"
        project.write("odd.py", f"from harness import Suite\n{suite}\n@suite.case\nasync def f(ctx, case):\n{lines}")
        project.spawn("record", "odd.py", *options, expect=None)

    return run


@pytest.fixture
def report(project, view):
    def write_and_open(*args):
        project.harness("report", *args)
        return view(project.folder / "report.html")

    return write_and_open

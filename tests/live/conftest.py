import textwrap

import pytest

import harness
from tests.support import ECHO_SUITE


@pytest.fixture
def echo(project):
    """Twelve cases of one call each, in echo.py."""
    project.write("echo.py", ECHO_SUITE)


@pytest.fixture
def one_case(project):
    """Writes one.py, a suite whose single case has the given body."""

    def write(body, declared=""):
        head = f"""
            import asyncio, os, sys
            from harness import *
            suite = Suite("one", cases=[{{"id": "only"}}], {declared})
            @suite.case
            async def case(ctx, case):
        """
        project.write("one.py", textwrap.dedent(head).rstrip(" ") + textwrap.indent(textwrap.dedent(body), "    "))

    return write


@pytest.fixture
def outcome(project):
    """Records one case, and gives back what its function returned or raised."""

    def run(function, **options):
        suite, outcomes = harness.Suite("one", cases=[{"id": "only"}]), []

        @suite.case
        async def case(ctx, case):
            try:
                outcomes.append(await function(ctx))
            except (Exception, harness.Blocked, harness.Refused) as error:
                outcomes.append(error)

        harness.record(suite, **options)
        return outcomes[0]

    return run

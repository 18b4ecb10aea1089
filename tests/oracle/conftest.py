import shutil

import pytest

from harness.suites.oracle.settings import EXAMPLE
from tools.record_oracle import answer


@pytest.fixture
def model(server):
    """A scripted generator, extractor and chatbot for the car-insurance example, with no faults."""
    server.script = answer
    return server


@pytest.fixture
def insurer(project):
    """A project with its own copy of the example."""
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    return project

import json
import shutil

import pytest

from harness.suites.oracle.oracle import EXAMPLE
from tools.record_oracle import answer


def exported(project, name="golden.jsonl", run="latest"):
    project.harness("export", run, "--artifacts", "out")
    return [json.loads(line) for line in project.read(f"out/{name}").splitlines()]


def is_generator(asked):
    return asked.prompt.startswith("Write one message")


def message(asked):
    """What the extractor is asked to read."""
    return asked.prompt.rpartition("Message: ")[2]


def quoted(**claims):
    """An extractor's reply, from a value and a quotation for each argument, or None."""
    return {name: {"value": one[0], "quote": one[1]} if one else "not stated" for name, one in claims.items()}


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

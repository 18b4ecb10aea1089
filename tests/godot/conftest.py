import asyncio
import json
import shutil

import pytest

from harness.suites.godot.engines import ENGINES
from harness.suites.godot.items import SHIPPED, read_items
from harness.suites.godot.reference import load_references
from tests.support import ROOT, Project, need
from tools.godot_script import GodotScript

TOPICS = {item.id: item.topic for item in read_items(SHIPPED)}


class Flow:
    """A run of the godot suite, read back from its log."""

    def __init__(self, project, *options):
        self.project = project
        self.options = options

    def rows(self, view, where="true", order="case_id, position"):
        latest = "run_id = (SELECT arg_max(run_id, started_at) FROM runs)"
        return self.project.sql(f"FROM {view} WHERE {latest} AND ({where}) ORDER BY {order}", *self.options)

    def calls(self, case, step, kind="chat"):
        rows = self.rows("calls", f"case_id = '{case}' AND step LIKE '{step}' AND kind = '{kind}'")
        return [json.loads(row["request"]) for row in rows]

    def prompts(self, case, step):
        return ["\n".join(each["content"] for each in request["messages"]) for request in self.calls(case, step)]

    def rejections(self, case):
        return [(row["rejected_by"], row["reason"]) for row in self.rows("rejections", f"case_id = '{case}'")]

    def cells(self, case, *columns):
        """By "name slot version": the columns that are asked for."""
        return {
            " ".join([row["name"], *row["dimensions"].values()]): " ".join(str(row[column]) for column in columns)
            for row in self.rows("verdicts", f"case_id = '{case}'")
        }

    def record(self, *cases, expect=0, **settings):
        words = [word for case in cases for word in ("--only", case)]
        words += [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
        return self.project.harness("record", "godot", *words, expect=expect)


@pytest.fixture(scope="session")
def engines():
    return {major: need(f"GODOT{major}_BIN", f"Godot {major}, which tools/get-godot installs") for major in (3, 4)}


@pytest.fixture(scope="session")
def references(engines):
    for engine in ENGINES.values():
        asyncio.run(engine.prove())
    return asyncio.run(load_references())


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """The shipped recording, replayed through today's code. It needs no engine."""
    project = Project(tmp_path_factory.mktemp("shipped"))
    store = ("--store", project.folder / "events.duckdb")
    project.spawn("replay", "godot", "--cassette", ROOT / "cassettes/godot.json", *store)
    return Flow(project, *store)


@pytest.fixture
def offline(project):
    """A project that holds the shipped recordings."""
    shutil.copytree(ROOT / "cassettes", "cassettes", ignore=lambda _, names: [n for n in names if "godot" not in n])
    return Flow(project)


@pytest.fixture
def model(server):
    """The scripted model. A test replaces the method of one stage."""
    server.script = GodotScript()
    return server.script


@pytest.fixture
def live(engines, project, model):
    return Flow(project)


@pytest.fixture
def altered(model):
    """Changes fields of the records that the model writes for a table, on every attempt."""

    def alter(table, positive, **fields):
        usual = model.record
        model.record = lambda topic, name, version, is_positive, is_first: (
            usual(topic, name, version, is_positive, False)
            | (fields if (name, is_positive) == (table, positive) else {})
        )

    return alter

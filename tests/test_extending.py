"""A project adds views, labels and commands as the bundled suites do, with the files of docs/extending.md."""

import re
import shutil
import subprocess
import sys

import duckdb
import pytest

import harness
from harness.cli import api
from harness.storage import project_views
from tests.support import ROOT

PAGE = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
QUIZ = """
    from harness import Suite

    suite = Suite(
        "quiz",
        cases=[{"id": "history/1066"}, {"id": "history/1789"}, {"id": "maths/pi"}],
        summary={"Topics": "SELECT topic, passed FROM quiz_topics WHERE run_id = getvariable('run') ORDER BY 1"},
    )

    @suite.case
    async def ask(ctx, case):
        reply = await ctx.chat(case["id"])
        ctx.verdict("said", expected=case["id"].upper(), actual=reply.text)
"""
TOPICS = [{"topic": "history", "passed": 2, "cases": 2}, {"topic": "maths", "passed": 1, "cases": 1}]


@pytest.fixture
def quiz(project, server):
    project_views._warn_once.cache_clear()
    for name, language in {"pyproject.toml": "toml", "views.sql": "sql", "commands.py": "python"}.items():
        project.write(name, re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1])
    project.write("quiz.py", QUIZ)
    assert re.search(r"Topics\n(.*\n)+.*history +2", project.harness("record", "quiz.py").stdout)
    return project


def append(project, name, text):
    project.write(name, project.read(name) + text)


def test_a_project_adds_a_view_a_label_and_a_command(quiz):
    assert quiz.sql("SELECT * EXCLUDE (run_id) FROM quiz_topics ORDER BY 1") == TOPICS
    assert harness.query("SELECT topic_of('a/b') AS topic") == [{"topic": "a"}]
    for run in ("latest", "cassettes/quiz.json"):
        assert quiz.harness("topics", run, "--format", "json").json == TOPICS
        assert re.search(r"history .*2/2", quiz.harness("matrix", run, "--rows", "topic").stdout)
    assert "Count the passes of each topic." in quiz.harness("--help").stdout
    quiz.harness("report")
    assert "This table is left out" not in quiz.read("report.html")


def test_labels_are_one_text_for_each_case_and_the_bundled_ones_stay(quiz):
    quiz.edit("views.sql", "topic_of(case_id) AS value FROM cases", "unnest([2, 1, 1, NULL]) AS value FROM cases")
    assert quiz.value("SELECT value FROM case_labels WHERE case_id = 'maths/pi'") == "1, 2"
    quiz.harness("matrix", ROOT / "cassettes/oracle-eval.json", "--rows", "style")


def test_a_project_names_a_suite_and_adds_a_demo_that_work_from_a_subfolder(quiz, server, monkeypatch):
    append(quiz, "pyproject.toml", '[tool.harness.suites]\nquiz = "quiz.py:suite"\n[tool.harness.demos]\n')
    append(quiz, "pyproject.toml", 'tour = {suite = "quiz.py", cassettes = ["quiz"], then = ["topics demo-quiz"]}')
    server.stop()
    monkeypatch.chdir(quiz.write("below/file", "").parent)
    assert quiz.run("replay", "quiz", "--cassette", "../cassettes/quiz.json")["status"] == "passed"
    assert re.search(r"maths +1 +1\s+The recordings reproduce", quiz.harness("demo", "tour").stdout)
    assert "paraphrase, tour" in quiz.harness("demo", "other", expect=2).stderr


def test_doctor_loads_the_manifest_and_tries_optional_tools(quiz, monkeypatch):
    def checks():
        return {row["check"]: row for row in quiz.harness("doctor", "--format", "json", expect=None).json}

    for variable in ("GODOT3_BIN", "GODOT4_BIN"):
        monkeypatch.setenv(variable, "absent")
    quiz.write("linter.py", "from harness import Tool\nlinter = Tool('no-such-linter')")
    append(quiz, "pyproject.toml", '[tool.harness.optional-tools]\nLINTER_BIN = "linter.py:linter"')
    assert [checks()[name]["status"] for name in ("manifest", "no-such-linter")] == ["passed", "skipped"]
    monkeypatch.setenv("LINTER_BIN", "set")
    quiz.edit("views.sql", "count(*) AS cases", "count(nothing) AS cases")
    found = checks()
    assert [found[name]["status"] for name in ("manifest", "no-such-linter")] == ["error", "error"]
    assert found["manifest"]["detail"].startswith("views.sql, line 3: ")


def test_help_and_replay_import_no_command_and_help_nothing_heavy(quiz):
    quiz.write("commands.py", "raise ValueError('imported')")
    quiz.harness("replay", "quiz.py")
    assert "topics" in quiz.harness("--help").stdout
    assert "commands.topics: Cannot load" in quiz.harness("topics", expect=2).stderr
    quiz.write("pyproject.toml", "[tool.harness]\nmodel = 'm'")
    script = "import sys; before = set(sys.modules); from harness.cli import cli; cli(['-h'], standalone_mode=False);"
    script += "print({'tomllib', 'pydantic', 'duckdb', 'harness.suites.godot'} & (set(sys.modules) - before))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")


def test_two_projects_share_a_log_without_writing_to_it(quiz, tmp_path_factory, monkeypatch):
    other, store = tmp_path_factory.mktemp("other"), quiz.folder / "store/events.duckdb"
    (other / "pyproject.toml").write_text('[tool.harness]\nviews = ["own.sql"]')
    (other / "own.sql").write_text("\ufeffcreate or replace temp view quiz_topics as select 99 as cases\r\n", "utf-8")
    quiz.harness("runs")
    before = store.read_bytes()
    for folder, most in [(other, 99), (quiz.folder, 2), (other, 99)]:
        monkeypatch.chdir(folder)
        assert quiz.value("SELECT max(cases) FROM quiz_topics", "--store", store) == most
    assert store.read_bytes() == before


def test_a_stranger_reads_the_cassette_without_its_projects_views_or_code(quiz, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("stranger"))
    shutil.copy(quiz.folder / "cassettes/quiz.json", "quiz.json")
    quiz.harness("import", "quiz.json")
    for run in ("quiz.json", "latest"):
        for command in ("show", "matrix"):
            shown = quiz.harness(command, run)
            assert "maths/pi" in shown.stdout
            assert "'Topics' is left out" in shown.stderr
    quiz.harness("report")


def test_another_client_has_the_bundled_views_and_labels_in_any_projects_log(quiz):
    quiz.harness("import", ROOT / "cassettes/oracle-eval.json", ROOT / "cassettes/paraphrase.json")
    with duckdb.connect("store/events.duckdb", read_only=True) as plain:
        labels = {label for (label,) in plain.sql("SELECT label FROM case_labels").fetchall()}
        assert labels == {"style", "group", "lang"}
        assert plain.sql("FROM oracle_faults").fetchall() and plain.sql("FROM paraphrase_runs").fetchall()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("views.sql", "count(*) AS cases", "count(nothing) AS cases", "views.sql, line 3: Binder Error"),
        ("views.sql", "FROM cases GROUP", "FROM FROM GROUP", "views.sql, line 5: Parser Error"),
        ("views.sql", "CREATE VIEW quiz_labels", "-- Mine\nCREATE VIEW Verdicts", "line 8: the name Verdicts is taken"),
        ("views.sql", "MACRO topic_of", "MACRO is_pass", "line 1: the name is_pass is taken"),
        ("views.sql", "VIEW quiz_topics", "VIEW main.verdicts", "line 3: only CREATE VIEW name"),
        ("views.sql", "CREATE VIEW quiz_l", "DELETE FROM events; CREATE VIEW quiz_l", "line 7: only CREATE VIEW"),
        ("views.sql", "AS label", "AS lable", "labels: quiz_labels must give run_id, case_id, label and value"),
        ("pyproject.toml", '"quiz_labels"', '"case_labels"', "labels: case_labels is where labels go"),
        ("pyproject.toml", '"views.sql"', '"gone.sql"', "gone.sql: cannot read the file"),
        ("pyproject.toml", '["views.sql"]', '"views.sql"', "pyproject.toml: [tool.harness] views: give a list"),
        ("pyproject.toml", "function", "funtion", "commands.topics.funtion: there is no such key"),
        ("pyproject.toml", "commands.topics", "commands.godot", "commands.godot: a bundled suite has that name"),
    ],
)
def test_a_mistake_is_named_and_costs_neither_a_run_nor_the_log(quiz, caplog, file, old, new, message):
    quiz.edit(file, old, new)
    run = quiz.run("record", "quiz.py")
    assert quiz.value(f"SELECT count(*) FROM verdicts WHERE run_id = '{run['run_id']}'") == 3
    quiz.harness("matrix")
    assert caplog.text.count(message) == 1


def test_a_label_that_fails_on_the_rows_is_named(quiz):
    quiz.edit("views.sql", "topic_of(case_id) AS value", "case_id::INTEGER AS value")
    for command in (["matrix", "--rows", "topic"], ["report"]):
        assert "pyproject.toml: [tool.harness] labels: quiz_labels" in quiz.harness(*command, expect=2).stderr
    quiz.harness("show")


def test_a_faulty_command_is_named_and_the_help_survives(quiz):
    quiz.edit("commands.py", "log.query(TOPICS, run=run_id)", "1 / 0")
    assert "ZeroDivisionError: division by zero (commands.py, line 16)" in quiz.harness("topics", expect=2).stderr
    quiz.edit("pyproject.toml", "py:topics", "py:TOPICS")
    assert "commands.py:TOPICS is not a click.Command" in quiz.harness("topics", expect=2).stderr
    quiz.edit("pyproject.toml", "commands.topics", "commands.replay")
    shown = quiz.harness("--help")
    assert "commands.replay: the harness has a command of that name" in shown.stderr and "doctor" in shown.stdout


def test_every_public_name_for_commands_is_documented():
    assert [name for name in api.__all__ if f"`{name}" not in PAGE] == []

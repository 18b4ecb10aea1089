"""Named queries, and rows written to files."""

import csv
import json

import duckdb
import pytest

from tests.analysis.quiz import DOWN


@pytest.fixture
def named(project):
    return lambda name, *options: project.harness("sql", "--query", name, *options, "--format", "json").json


def pick(rows, *columns):
    return [tuple(row[column] for column in columns) for row in rows]


def test_every_named_query_is_described_and_runs(quiz, project, named):
    quiz.record("a")
    listed = project.harness("sql", "--list", "--format", "json").json
    assert len(listed) >= 12
    for query in listed:
        assert query["description"]
        assert isinstance(named(query["name"]), list)
    assert "Choose from attempts" in project.harness("sql", "--query", "nope", expect=2).stderr
    assert "takes case=VALUE" in project.harness("sql", "--query", "history", "--set", "cas=1", expect=2).stderr


def test_a_verdicts_history_and_the_run_in_which_it_broke(quiz, named):
    answers = ["no", "yes", "yes", "no", "no"]
    runs = [quiz.record(f"r{n}", c1=answer, c7=DOWN if n == 3 else answer) for n, answer in enumerate(answers)]
    history = named("history", "--set", "case=c1")
    assert pick(history, "run_id", "change") == list(zip(runs, [None, "fixed", None, "regressed", None], strict=True))
    assert all("scripted" in row["answered_by"] for row in history)
    assert pick(named("first-broke"), "case_id", "last_passed_in", "broke_in") == [
        ("c7", runs[2], runs[4]),
        ("c1", runs[2], runs[3]),
    ]
    assert pick(named("first-broke", "--run", "r0"), "last_passed_in", "broke_in") == [(None, runs[0])] * 2
    assert pick(named("flips"), "case_id", "flips", "runs") == [("c1", 2, 5), ("c7", 2, 4)]
    assert pick(named("pass-rates"), "passed", "decided") == [(6, 8), (8, 8), (8, 8), (6, 7), (6, 8)]
    assert pick(named("outages"), "run_id", "status_code", "blocked_cases") == [(runs[3], 502, 1)]


def test_attempts_rejections_and_diagnostics(quiz, named):
    quiz.edit("import Suite", "import Rejected, Suite")
    quiz.add(
        "tries = iter(range(1, 9))",
        "async def attempt(_):",
        "    if (number := next(tries)) < {'c0': 9, 'c1': 2, 'c2': 2}.get(case['id'], 1):",
        "        await ctx.exec('sh', ['-c', f'echo banner; echo x.gd:{number}: Parse Error: no >&2; exit 1'])",
        "        raise Rejected('does not parse', by='parser')",
        "    await ctx.exec('sh', ['-c', 'echo banner'])",
        "with ctx.step('code'): await ctx.regenerate(attempt)",
    )
    quiz.record("a")
    assert pick(named("attempts"), "step", "outcome", "attempts", "cases") == [
        ("code", "accepted", 1, 5),
        ("code", "accepted", 2, 2),
        ("code", "exhausted", 3, 1),
    ]
    assert pick(named("rejections"), "step", "rejected_by", "rejections", "cases") == [("code", "parser", 5, 3)]
    assert pick(named("diagnostics", "--run", "a.json"), "diagnostic", "calls") == [("x.gd:N: Parse Error: no", 5)]


def test_usage_and_what_replay_saved(quiz, project, named):
    quiz.record("a")
    project.harness("replay", "quiz.py", "--cassette", "a.json")
    [usage], [saved] = named("usage", "--run", "a"), named("savings")
    assert pick([usage], "step", "model", "calls", "prompt_tokens") == [("ask", "scripted", 8, 8 * 8)]
    assert 0 < usage["p50_ms"] <= usage["p95_ms"] <= usage["p99_ms"]
    assert pick([saved], "live_calls", "saved_calls", "saved_tokens") == [(8, 8, 8 * 9)]
    assert saved["saved_seconds"] == pytest.approx(project.value("SELECT sum(duration_ms) / 1000 FROM calls"))


def test_a_project_adds_queries_of_its_own(quiz, project, named):
    quiz.record("a", c3="no")
    project.write("store/queries/said.sql", "-- Who said it.\nFROM verdicts WHERE actual = getvariable('word');\n")
    assert pick(named("said", "--set", "word=no"), "case_id") == [("c3",)]
    assert "Who said it." in project.harness("sql").stdout


def test_a_query_is_written_as_parquet_csv_or_jsonl(quiz, project):
    quiz.record("a", c0='=1+1, "안녕"\n둘')
    query = "SELECT actual, 'nan'::DOUBLE AS odd FROM verdicts WHERE case_id = 'c0'"
    for ending in ("parquet", "csv", "JSONL"):
        project.harness("sql", query, "-o", f"out/it's.{ending}")
    assert duckdb.execute("SELECT actual FROM read_parquet(?)", ["out/it's.parquet"]).fetchall() == [
        ('=1+1, "안녕"\n둘',)
    ]
    assert list(csv.reader(project.read("out/it's.csv").splitlines(True)))[1][0] == '\'=1+1, "안녕"\n둘'
    assert json.loads(project.read("out/it's.JSONL")) == {"actual": '=1+1, "안녕"\n둘', "odd": None}


def test_an_export_loses_nothing(quiz, project):
    quiz.record("a")
    project.write("rows.csv", "mine")
    assert "--force" in project.harness("sql", "SELECT 1", "-o", "rows.csv", expect=2).stderr
    assert "nothing" in project.harness("sql", "FROM nothing", "-o", "rows.csv", "--force", expect=2).stderr
    assert "log itself" in project.harness("export", "a", "-o", "store/events.duckdb", "--force", expect=2).stderr
    assert ".parquet" in project.harness("sql", "SELECT 1", "-o", "rows.xlsx", expect=2).stderr
    for query in ("DELETE FROM events", "FROM read_text('rows.csv')"):
        project.harness("sql", query, "-o", "rows.parquet", expect=2)
    assert [path.name for path in project.folder.glob("rows.*")] == ["rows.csv"]
    assert project.read("rows.csv") == "mine"


def test_a_run_is_written_as_a_table(quiz, project):
    run_id = quiz.record("a")
    quiz.record("b")
    project.harness("export", "a", "-o", "run.parquet")
    events = project.value(f"SELECT count(*) FROM events WHERE run_id = '{run_id}'")
    assert duckdb.sql("SELECT count(*), count(response) FROM 'run.parquet'").fetchall() == [(events, 8)]
    project.harness("export", "a.json", "--table", "verdicts", "-o", "verdicts.jsonl")
    assert [json.loads(line)["case_id"] for line in project.read("verdicts.jsonl").splitlines()] == [
        f"c{n}" for n in range(8)
    ]
    assert "Choose from" in project.harness("export", "a", "--table", "x", "-o", "x.csv", expect=2).stderr

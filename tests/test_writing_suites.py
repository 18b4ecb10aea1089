"""What a suite's author meets: `ctx`, settings, prompts and mistakes."""

import asyncio
from pathlib import Path

import pytest
from pydantic import BaseModel

import harness
from harness.scripted import Raw


def record(function, expect="passed", **options):
    suite = harness.Suite("s", cases=[{"id": "one"}])
    suite.case(function)
    result = harness.record(suite, **options)
    assert result.status == expect, result.problems
    assert harness.replay(suite).digest == result.digest
    return result


def test_the_public_names_all_load():
    assert all(getattr(harness, name).__name__ == name for name in harness.__all__)


def test_regenerate_hands_each_rejection_to_the_next_attempt_with_a_new_seed(project, server):
    async def case(ctx, _):
        async def attempt(rejected):
            reply = await ctx.chat(f"after {rejected and rejected.reason}", temperature=0)
            if "SECOND" not in reply.text:
                raise harness.Rejected("second" if rejected else "first", output=reply.text, by="style")
            return reply.text

        ctx.verdict("text", expected="AFTER SECOND", actual=await ctx.regenerate(attempt))

    record(case)
    assert len({asked.body["seed"] for asked in server.asked}) == 3
    assert [asked.body["temperature"] for asked in server.asked] == [0, 0.7, 0.7]
    transcript = project.harness("show", "latest", "one").stdout
    story = ["user: after None", "reply: AFTER NONE", "rejected by style", "[attempt-2] chat", "verdict text: passed"]
    assert sorted(story, key=transcript.index) == story


@pytest.mark.parametrize(
    ("answer", "status", "cell"), [("maybe", "failed", "unreached"), (Raw(502), "blocked", "blocked")]
)
def test_planned_cells_show_when_the_case_ends_early(project, server, answer, status, cell):
    server.script = lambda asked: answer

    async def case(ctx, _):
        ctx.plan("judged", expected="yes", side="left")
        ctx.not_applicable("judged", side="right")
        await ctx.regenerate(lambda _: ctx.chat("?", choices=["yes", "no"]))

    record(case, expect=status)
    cells = project.sql("SELECT DISTINCT dimensions['side'] AS side, status FROM verdicts ORDER BY side")
    assert cells == [{"side": "left", "status": cell}, {"side": "right", "status": "not_applicable"}]


def test_true_is_not_one_but_a_tuple_is_a_list(project):
    async def case(ctx, _):
        assert ctx.verdict("list", expected=(1, 2.0), actual=[1, 2])
        assert not ctx.verdict("truth", expected={"a": [True]}, actual={"a": [1]})

    assert record(case, expect="failed").verdicts == {"passed": 1, "failed": 1}


def test_a_pydantic_schema_gives_an_instance(project, server):
    class City(BaseModel):
        name: str

    server.script = lambda asked: {"name": "Paris"}

    async def case(ctx, _):
        ctx.verdict("city", expected=City(name="Paris"), actual=(await ctx.chat("?", schema=City)).data)

    record(case)


def test_a_functions_exception_replays_and_its_lost_connection_blocks(project):
    def divide(n):
        if n < 0:
            raise ConnectionResetError("gone")
        return 1 / n

    async def case(ctx, _):
        with pytest.raises(harness.FunctionFailed, match="ZeroDivisionError"):
            await ctx.call(divide, 0)
        await ctx.call(divide, -1)

    record(case, expect="blocked")


def test_what_is_costly_is_built_once_and_never_in_a_replay(project):
    built = []
    search = harness.Function("search", build=lambda: built.append(1) or str.upper)

    async def case(ctx, _):
        ctx.verdict(
            "found", expected=["A", "B"], actual=await asyncio.gather(ctx.call(search, "a"), ctx.call(search, "b"))
        )

    record(case)
    assert built == [1]


def test_a_prompt_file_is_named_in_the_log_and_a_mistake_in_it_by_line(project, server):
    async def case(ctx, _):
        await ctx.chat(ctx.prompt("ask", word="{{ 1 + 1 }}"))

    project.write("prompts/ask.j2", "Say {{ word }}.\n")
    record(case)
    assert server.asked[0].prompt == "Say {{ 1 + 1 }}."
    assert project.value("SELECT DISTINCT prompt FROM calls") == "prompts/ask"
    project.write("prompts/ask.j2", "Say\n{{ word }.\n")
    suite = harness.Suite("s", cases=[{"id": "one"}])
    suite.case(case)
    assert "prompts/ask.j2, line 2" in next(iter(harness.replay(suite).problems["error"]))


def test_the_api_works_under_a_running_event_loop(project, server):
    async def case(ctx, _):
        ctx.verdict("echo", expected="HI", actual=(await ctx.chat("hi")).text)

    async def notebook():
        return record(case)

    assert asyncio.run(notebook()).calls["live"] == 1


SETTINGS = """
    from pathlib import Path
    from pydantic import BaseModel
    from harness import Suite

    class Settings(BaseModel):
        count: int = 1
        words: list[str] = []
        file: Path | None = None

    suite = Suite("s", settings=Settings, cases=lambda settings: [{"id": n} for n in range(settings.count)])

    @suite.case
    async def case(ctx, case):
        ctx.artifact("seen.jsonl", [ctx.settings.words, str(ctx.settings.file)])
"""


def test_settings_are_typed_stored_relative_and_replayed_from_the_cassette(project):
    project.write("s.py", SETTINGS)
    project.run("record", "s.py", "--set", "count=2", "--set", "words=a,b", "--set", f"file={project.folder}/in/x.csv")
    assert project.run("replay", "s.py")["cases"] == 2
    project.harness("export", "latest", "--artifacts", "out")
    assert project.read("out/seen.jsonl") == '[["a","b"],"in/x.csv"]\n' * 2
    assert (
        "Its settings are count, words, file" in project.harness("record", "s.py", "--set", "cont=2", expect=2).stderr
    )
    assert "The setting count" in project.harness("record", "s.py", "--set", "count=two", expect=2).stderr


def test_artifacts_stay_inside_their_folder_whatever_a_case_is_called(project):
    suite = harness.Suite("s", cases=[{"id": "../up"}, {"id": "plain"}])

    @suite.case
    async def case(ctx, case):
        ctx.artifact("notes.txt", case["id"])

    harness.record(suite)
    project.harness("export", "latest", "--artifacts", "out/inner")
    written = {path.read_text(): path.parent.parent for path in Path("out").rglob("notes.txt")}
    assert written == {"../up": Path("out/inner"), "plain": Path("out/inner")}


def export(project, sql, expect=0):
    suite = harness.Suite("s", cases=[{"id": "one"}], exports={"lines.txt": sql})

    @suite.case
    async def case(ctx, case):
        ctx.artifact("lines.txt", "replaced by the export")
        ctx.artifact("notes.txt", "kept")

    harness.record(suite)
    return project.harness("export", "latest", "--artifacts", "out", expect=expect)


def test_a_suites_export_is_written_whole_or_leaves_the_earlier_file(project):
    export(project, "SELECT case_id || n FROM cases, range(3000) t(n) WHERE run_id = getvariable('run') ORDER BY n")
    whole = "".join(f"one{n}\n" for n in range(3000))
    assert (project.read("out/lines.txt"), project.read("out/notes.txt")) == (whole, "kept")

    fails_late = "SELECT if(n = 900000, error('too late'), n) FROM range(1000000) t(n)"
    assert "too late" in export(project, fails_late, expect=2).stderr
    assert "The query failed" in export(project, "FROM read_text('out/notes.txt')", expect=2).stderr
    assert project.read("out/lines.txt") == whole


def test_an_export_that_needs_more_than_the_frugal_memory_is_still_written(project):
    listed = export(project, "SELECT len(list(n)) FROM range(30000000) t(n)").stdout.split()
    assert listed == ["out/notes.txt", "out/lines.txt"]
    assert project.read("out/lines.txt") == "30000000\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "has no suites"),
        ("x = (", "SyntaxError"),
        ("import nothing_of_the_kind", "(s.py, line 2)"),
        ("suite = Suite('s', cases=[{'id': 1}])", "has no case function"),
        ("suite = Suite('s', cases=[{'id': 1}]); suite.case(lambda ctx, case: 0)", "must be `async def`"),
        ("suite = Suite('s', cases=[{'id': 1}, {'id': '1'}]); suite.case(idle)", "two cases with the id '1'"),
        ("suite = Suite('s', cases=[{'name': 1}]); suite.case(idle)", 'needs an "id"'),
        ("suite = Suite('s', cases=[]); suite.case(idle)", "has no cases"),
        ("suite = Suite('s', cases='absent.csv'); suite.case(idle)", "absent.csv"),
        ("suite = Suite('../s', cases=[])", "names its cassette"),
    ],
)
def test_a_mistake_in_a_suite_is_named_before_anything_runs(project, source, message):
    project.write("s.py", f"from harness import Suite; from asyncio import sleep as idle\n{source}\n")
    assert message in project.harness("record", "s.py", expect=2).stderr
    assert not Path("store").exists()


def test_what_a_suite_prints_stays_out_of_the_result(project):
    project.write(
        "s.py", SETTINGS.replace("class Settings", "print('loading')\n    class Settings") + "        print('running')"
    )
    outcome = project.spawn("record", "s.py", "--format", "json")
    assert outcome.json[0]["passed"] == 1
    assert outcome.stderr.startswith("loading\nrunning\n")


def test_a_cookie_that_a_service_issues_is_not_stored_by_way_of_an_artifact(project, server):
    server.script = lambda asked: Raw(200, {}, {"set-cookie": "session=canary-cookie-000001; Path=/"})

    async def case(ctx, _):
        ctx.artifact("cookie.txt", (await ctx.http("POST", "/login", endpoint="default")).headers["set-cookie"])

    record(case)
    assert "canary" not in project.read("cassettes/s.json")


def test_a_file_that_the_suite_leaves_open_is_flushed_at_exit_as_python_would(project):
    project.write(
        "noting.py",
        """
        from harness import Suite
        suite = Suite("noting", cases=[{"id": "a"}])
        notes = open("notes.txt", "w")

        @suite.case
        async def notes_down(ctx, case):
            assert notes.write("kept")
        """,
    )
    project.spawn("record", "noting.py")
    assert project.read("notes.txt") == "kept"

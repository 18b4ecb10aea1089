"""A fork replays a case up to a call and goes on from there, as a run of its own."""

import re

import pytest

import harness
from harness.scripted import Raw
from tests.support import suite_of

SUITE = """
    import openai
    from harness import Suite

    suite = Suite("s", cases=[{"id": "a"}, {"id": "b"}])

    def look_up(city):
        return {"city": city, "degrees": 20}

    @suite.case
    async def case(ctx, case):
        city = (await ctx.chat("Name a city")).text
        weather = await ctx.call(look_up, city)
        try:
            messages = [{"role": "user", "content": f"Advise on {weather}"}]
            reply = await ctx.openai().chat.completions.create(model="", messages=messages)
            advice = reply.choices[0].message.content
        except openai.InternalServerError:
            advice = "no advice"
        as_recorded = "RECORDED Advise on {'city': 'RECORDED Name a city', 'degrees': 20}"
        ctx.verdict("advice", expected=as_recorded, actual=advice)
"""
ADVICE = "SELECT actual FROM verdicts WHERE run_id = (SELECT arg_max(run_id, started_at) FROM runs)"


@pytest.fixture(autouse=True)
def parent(project, server):
    project.write("s.py", SUITE)
    server.script = lambda asked: f"RECORDED {asked.prompt}"
    project.harness("record", "s.py")
    cassette = project.read("cassettes/s.json")
    server.script, server.asked = lambda asked: f"LIVE {asked.prompt}", []
    yield
    assert project.read("cassettes/s.json") == cassette


def fork(project, *options, expect=1):
    return project.harness("replay", "s.py", "--only", "a", *options, expect=expect)


def test_show_numbers_the_calls(project):
    shown = project.harness("show", "latest", "a").stdout
    assert re.findall(r"(\w+) \S+ \(call (\d)", shown) == [("chat", "1"), ("call", "2"), ("chat", "3")]


@pytest.mark.parametrize(("number", "live", "city"), [(1, 3, "LIVE"), (2, 2, "RECORDED"), (3, 1, "RECORDED")])
def test_it_goes_live_from_the_nth_call(project, number, live, city):
    said = fork(project, "--live-from", number)
    assert "fork, failed" in said.stdout
    assert f"calls: {live} live, {3 - live} from a recording" in said.stdout
    assert project.value(ADVICE).startswith(f"LIVE Advise on {{'city': '{city}")
    command = re.search(r"with its parent:  harness (.*)", said.stderr)[1]
    assert "1 regressed" in project.harness(*command.split(), expect=1).stdout


def test_an_edit_before_the_fork_diverges_and_one_after_it_is_asked_live(project, server):
    project.edit("s.py", 'f"Advise', 'f"Counsel')
    fork(project, "--live-from", 3)
    project.edit("s.py", '("Name a city', '("Name a town')
    fork(project, "--live-from", 3, expect=4)
    assert len(server.asked) == 1


@pytest.mark.parametrize(
    ("number", "text", "advice"),
    [
        (1, "Oslo\n", "LIVE Advise on {'city': 'Oslo', 'degrees': 20}"),
        (2, '{"degrees": -5}', "LIVE Advise on {'degrees': -5}"),
        (3, '{"stay": "in"}', '{"stay": "in"}'),
        (3, '{"choices": [{"message": {"content": "Whole."}, "finish_reason": "stop"}]}', "Whole."),
    ],
)
def test_an_override_puts_in_another_answer_and_says_so(project, number, text, advice):
    project.write("answer.txt", text)
    assert "answered by an override, not a service" in fork(project, "--override", f"{number}=answer.txt").stdout
    assert project.value(ADVICE) == advice
    assert f"call {number}, overridden" in project.harness("show", "latest", "a").stdout


def test_a_secret_in_an_override_is_masked_in_the_log(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "Zx81canary77Qp0123")
    project.write("answer.txt", "Use Zx81canary77Qp0123")
    fork(project, "--override", "3=answer.txt")
    assert project.value(ADVICE) == "Use [redacted]"
    assert project.sql("SELECT text FROM bodies WHERE text LIKE '%canary%'") == []


def test_overrides_need_no_server_if_nothing_new_is_asked(project, monkeypatch):
    monkeypatch.delenv("HARNESS_BASE_URL")
    project.write("weather.json", '{"degrees": -5}')
    fork(project, "--override", "2=weather.json", "--override", "3=500")
    assert project.value(ADVICE) == "no advice"
    assert harness.replay("s.py", only=["a"], overrides={1: 502}).status == "blocked"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--only", "b", "--live-from", 1], "A fork is of one case"),
        (["--live-from", 1, "--cluster", "127.0.0.1:9"], "--cluster does not go with a fork"),
        (["--live-from", 5], "has 3 calls, so none is number 5"),
        (["--override", "4=500"], "has 3 calls, so none is number 4"),
        (["--override", "1=200"], "from 400 to 599"),
        (["--override", "1=absent.txt"], "absent.txt"),
        (["--override", "first=500"], "not the number of a call"),
    ],
)
def test_a_fork_that_cannot_be_is_refused_before_it_runs(project, server, options, cause):
    assert cause in fork(project, *options, expect=2).stderr
    assert server.asked == []


def test_a_text_file_takes_the_place_of_a_binary_download(project, server):
    async def case(ctx, _):
        ctx.artifact("size.txt", len((await ctx.http("GET", f"{server.url}/file")).content))

    server.script = lambda _: Raw(200, b"\xff\xfe")
    harness.record(suite_of(case))
    fork = harness.replay(suite_of(case), overrides={1: project.write("other.txt", "three")})
    assert project.value(f"SELECT content FROM artifacts WHERE run_id = '{fork.run_id}'") == "5"

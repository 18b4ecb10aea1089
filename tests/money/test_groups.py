"""Models and settings are compared as a group of ordinary runs."""

import random
import shlex
import shutil
import signal
import subprocess
import threading

import pytest
from junitparser import JUnitXml
from scipy.stats import binomtest, ttest_rel
from statsmodels.stats.multitest import multipletests

import harness
from harness.scripted import Raw
from tests.money.test_costs import priced
from tests.support import HARNESS

QUIZ = """
    from pydantic import BaseModel
    from harness import Suite

    class Settings(BaseModel):
        style: str = "plain"

    suite = Suite("quiz", cases=[{"id": n} for n in range(20)], settings=Settings)

    @suite.case
    async def ask(ctx, case):
        reply = await ctx.chat(f"{ctx.settings.style} {case['id']}")
        ctx.verdict("right", expected="yes", actual=reply.text)
"""
SKILL = {"small": 8, "Org/Large:Q4": 20, "medium": 13}
"""How many of the cases each scripted model gets right."""
MODELS = [word for model in SKILL for word in ("--model", model)]


def answer(asked):
    return "yes" if int(asked.prompt.split()[-1]) < SKILL[asked.body["model"]] else "no"


@pytest.fixture
def quiz(project, server):
    project.write("quiz.py", QUIZ)
    server.script = answer
    return project


def test_three_models_are_recorded_compared_replayed_and_reused_together(quiz, server):
    priced(quiz, "small = { input = 1000, output = 1000 }")
    recorded = quiz.harness("record", "quiz.py", *MODELS, expect=1)
    assert "+60.0" in recorded.stdout
    assert "corrected for 2 comparisons" in recorded.stdout
    assert "Org/Large:Q4 (scripted answers, not a model)" in recorded.stdout.partition("p95 ms")[2]
    rows = quiz.harness("compare", "--format", "json").json
    assert [(row["name"], row["rate"]) for row in rows] == [(model, SKILL[model] / 20) for model in SKILL]
    assert [row["cost"] for row in rows] == [pytest.approx(0.06), None, None]
    assert harness.compare() == rows

    assert quiz.harness("diff", "small", "medium").stdout.startswith("No regression")
    assert [row["cost"] for row in harness.diff("small", "medium").costs] == [pytest.approx(0.06), None]
    quiz.edit("quiz.py", "range(20)", "range(21)")
    advice = quiz.harness("replay", "quiz.py", expect=4).stderr.rpartition("To record what changed:  harness ")[2]
    assert [run["live_calls"] for run in quiz.harness(*shlex.split(advice), "--format", "json", expect=1).json] == [
        1
    ] * 3
    assert [
        run["live_calls"] for run in quiz.harness("record", "quiz.py", "--reuse", "--format", "json", expect=1).json
    ] == [0] * 3

    server.stop()
    shutil.rmtree("store")
    quiz.harness("replay", "quiz.py", "--junit", "junit.xml", "--fail-under", "30%")
    assert [(suite.name, suite.tests) for suite in JUnitXml.fromfile("junit.xml")] == [
        (f"quiz[{model}]", 22) for model in SKILL
    ]
    assert [row["cost"] for row in harness.compare()] == [pytest.approx(0.063), None, None]
    assert quiz.run("replay", "quiz.py", "--model", "medium", expect=1)["passed"] == 13


def test_a_replay_misses_a_cassette_of_the_group(quiz):
    quiz.harness("record", "quiz.py", *MODELS, expect=1)
    (quiz.folder / "cassettes/quiz.small.json").unlink()
    assert "no cassette at cassettes/quiz.small.json" in quiz.harness("replay", "quiz.py", expect=2).stderr


def test_settings_are_crossed_with_models(quiz, server):
    quiz.harness("record", "quiz.py", *MODELS[:4], "--vary", 'style=["a, b","A, B"]', "--name", "try", expect=1)
    assert len({(asked.body["model"], asked.prompt) for asked in server.asked}) == 4 * 20
    assert len({path.name.lower() for path in quiz.folder.glob("cassettes/*.json")}) == 4
    quiz.harness("record", "quiz.py", "--model", "medium", "--cassette", "other.json", expect=1)
    assert [row["name"] for row in harness.compare("try")][:2] == ["try/small,style=a, b", "try/small,style=A, B"]


def test_a_group_resumes_after_an_outage_in_its_first_run(quiz, server):
    server.script = lambda asked: Raw(502) if asked.body["model"] == "small" and "19" in asked.prompt else answer(asked)
    blocked = quiz.harness("record", "quiz.py", *MODELS, expect=3)
    assert "blocked, so its rate covers only 19 decided verdicts" in blocked.stdout
    assert "paired on just the 19 verdicts" in blocked.stdout
    server.script = answer
    assert quiz.run("resume", expect=1)["live_calls"] == 1
    assert [row["decided"] for row in harness.compare()] == [20] * 3
    assert "nothing to resume" in quiz.harness("resume", expect=1).stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_group_that_is_stopped_resumes_the_runs_that_never_began(quiz, server, stop):
    reached, release = threading.Event(), threading.Event()

    def hang(asked):
        if asked.body["model"] != "small" and asked.prompt.endswith(" 5"):
            reached.set()
            release.wait(60)
        return answer(asked)

    server.script = hang
    with subprocess.Popen([*HARNESS, "record", "quiz.py", *MODELS, "--concurrency", "1"]) as process:
        assert reached.wait(60)
        process.send_signal(stop)
    release.set()
    assert process.returncode in (130, -signal.SIGKILL)
    assert [run["live_calls"] for run in quiz.harness("resume", "--format", "json", expect=1).json] == [15, 20]
    assert [row["passed"] for row in harness.compare()] == list(SKILL.values())


def test_a_group_has_one_budget(quiz, server):
    quiz.edit("quiz.py", "['id']}\")", "['id']}\", max_tokens=1)")
    priced(quiz, "default = { input = 0, output = 1e6 }")
    quiz.harness("record", "quiz.py", *MODELS, "--budget", 30, expect=3)
    assert len(server.asked) == 30
    priced(quiz, "small = { input = 0, output = 1 }")
    assert (
        "a price for the model 'Org/Large:Q4'"
        in quiz.harness("record", "quiz.py", *MODELS, "--budget", 9, expect=2).stderr
    )
    assert len(server.asked) == 30


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("--model a --model a", "names a value twice"),
        ("--vary style", "is not KEY=A,B"),
        ("--vary colour=a,b", "has no setting 'colour'"),
        ("--vary style=a,b --set style=c", "both set and varied"),
        ("--vary style=a,b --shard 1/2", "is of one run"),
        ("--vary style=a,sk-proj-Zx81kQ0aLm3nB7vC2xT9yU4iO6pA5sD1fG8hJ0kL", "cannot hold a secret"),
        (f"--vary style={','.join(map(str, range(101)))}", "at most 100"),
    ],
)
def test_a_group_that_cannot_be_made_is_refused_before_any_call(quiz, server, words, says):
    assert says in quiz.harness("record", "quiz.py", *words.split(), expect=2).stderr
    assert not server.asked
    assert not (quiz.folder / "cassettes").exists()


def test_a_command_that_takes_one_model_refuses_two(quiz):
    assert "takes one model" in quiz.harness("resume", "--model", "a", "--model", "b", expect=2).stderr


def test_the_corrections_are_holms_and_bonferronis(project, server):
    project.write("quiz.py", QUIZ)
    draw = random.Random(7)
    right = {f"m{n}": [draw.random() < 0.2 + n / 7 for _ in range(20)] for n in range(5)}
    server.script = lambda asked: "yes" if right[asked.body["model"]][int(asked.prompt.split()[-1])] else "no"
    project.harness("record", "quiz.py", *(word for model in right for word in ("--model", model)), expect=1)
    _, *rows = harness.compare(*(f"cassettes/quiz.{model}.json" for model in right))
    moves = [[b - a for a, b in zip(right["m0"], right[model], strict=True) if a != b] for model in list(right)[1:]]
    plain = [binomtest(moved.count(1), len(moved)).pvalue for moved in moves]
    assert [row["p_corrected"] for row in rows] == pytest.approx(list(multipletests(plain, method="holm")[1]))
    assert min(plain) < 0.05
    interval = ttest_rel(list(map(int, right["m4"])), list(map(int, right["m0"]))).confidence_interval(1 - 0.05 / 4)
    assert (rows[-1]["difference_low"], rows[-1]["difference_high"]) == pytest.approx(interval, abs=1e-4)


def test_prune_spares_a_group_only_if_it_was_named(quiz):
    quiz.harness("record", "quiz.py", *MODELS[:4], "--name", "kept", expect=1)
    quiz.harness("replay", "quiz.py", expect=1)
    quiz.harness("prune", "--suite", "quiz", "--keep", 0, "--yes")
    assert quiz.sql("SELECT DISTINCT group_name FROM runs") == [{"group_name": "kept"}]


def test_the_judge_is_left_out_of_the_figures_and_a_model_that_graded_itself_is_named(quiz, server):
    quiz.edit(
        "quiz.py",
        'ctx.verdict("right", expected="yes", actual=reply.text)',
        'await ctx.judge("right", reply, rubric="Yes.")',
    )
    server.script = lambda asked: {"reason": "So.", "verdict": "pass"} if "rubric" in asked.prompt else answer(asked)
    assert quiz.harness("record", "quiz.py", *MODELS[:4]).stdout.count("; it graded its own answers") == 1
    assert [(row["calls"], row["judge_calls"], row["graded_itself"]) for row in harness.compare()] == [
        (20, 20, True),
        (20, 20, False),
    ]

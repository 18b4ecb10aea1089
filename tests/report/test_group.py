"""Reading a group of runs, and what they cost, in a browser."""

import pytest

from harness.scripted import ScriptedServer
from tests.report.browser import attributes, case_ids, open_case, printed_pages, row, texts
from tests.support import Project

QUIZ = """
    from harness import Suite

    capitals = {"France": "Paris", "Australia": "Canberra", "Bolivia": "Sucre", "Peru": "Lima"}
    suite = Suite("quiz", cases=[{"id": country, "capital": city} for country, city in capitals.items()])

    @suite.case
    async def ask(ctx, case):
        reply = await ctx.chat(f"What is the capital of {case['id']}")
        if "Sydney" in reply.text:
            await ctx.chat("Are you sure? Think of Australia")
        ctx.verdict("capital", expected=case["capital"], actual=reply.text, passed=case["capital"] in reply.text)
"""
KNOWN = {"France": "Paris", "Australia": "Canberra", "Bolivia": "La Paz", "Peru": "Lima"}
ANSWERS = {"small": KNOWN | {"Australia": "Sydney"}, "large": KNOWN, "local": KNOWN | {"Peru": "Cusco"}}
PRICES = """
    [tool.harness.prices]
    small = { input = 100, output = 100 }
    large = { input = 1000, output = 1000 }
"""


def answer(asked):
    return f"I believe that it is {ANSWERS[asked.body['model']][asked.prompt.split()[-1]]}."


@pytest.fixture(scope="module")
def quiz(tmp_path_factory):
    """A project whose latest runs are the group `trio`, of which `local` has no price."""
    project = Project(tmp_path_factory.mktemp("quiz"))
    project.write("quiz.py", QUIZ)
    project.write("pyproject.toml", PRICES)
    models = [word for model in ANSWERS for word in ("--model", model)]
    with ScriptedServer(answer) as server:
        for name, chosen in (("duo", models[:4]), ("trio", models)):
            project.spawn("record", "quiz.py", *chosen, "--name", name, env={"HARNESS_BASE_URL": server.url}, expect=1)
    project.spawn("report", "-o", "group.html")
    return project


@pytest.fixture
def group(view, quiz):
    return view(quiz.folder / "group.html")


@pytest.fixture
def report_of(view, quiz, monkeypatch):
    monkeypatch.chdir(quiz.folder)

    def write_and_open(*runs):
        quiz.harness("report", *runs)
        return view(quiz.folder / "report.html")

    return write_and_open


def test_it_leads_with_what_compare_prints(group, quiz):
    printed = " ".join(quiz.spawn("compare").stdout.split())
    assert texts(group, ".comparison strong") == ["trio/small", "trio/large", "trio/local"]
    for line in group.locator(".comparison tbody tr").all():
        assert " ".join(" ".join(line.locator(".figure").all_inner_texts()).split()) in printed
    assert texts(group, ".comparison .badge")[:2] == ["✓2 passed", "✗2 failed"]
    assert all(line in printed for line in texts(group, ".comparison li"))
    assert len(texts(group, ".comparison .scripted")) == 3


def test_pass_rate_is_plotted_against_cost_and_an_unknown_cost_is_not_zero(group, quiz):
    small, large, _ = quiz.spawn("compare", "--format", "json").json
    assert attributes(group, ".value circle", "cx") == [f"{small['cost'] / large['cost']:.3%}", "100.000%"]
    assert attributes(group, ".value circle", "cy") == ["50.000%", "25.000%"]
    assert texts(group, ".value + .key > span")[2].endswith("trio/local: not plotted, cost unknown")
    assert texts(group, f"{row('Peru')} .score") == ["$0.0012", "$0.012", "unknown"]
    assert texts(group, "tfoot .score") == ["$0.0061", "$0.049", "unknown"]
    group.click(".chip.runs_disagree")
    assert texts(group, "tfoot .score") == ["$0.0036", "$0.024", "unknown"]


def test_each_row_has_every_runs_answer_and_disagreements_come_first(group):
    assert case_ids(group) == ["Australia", "Peru", "Bolivia", "France"]
    assert [text.split()[-1] for text in texts(group, f"{row('Peru')} .cell")] == ["Lima.", "Lima.", "Cusco."]
    assert texts(group, "#chips .chip:visible") == ["✓passed1", "✗failed3", "runs disagree2"]
    assert texts(group, "tfoot td")[:3] == ["2/4", "3/4", "2/4"]
    group.click("thead button:text-is('B trio/large')")
    assert case_ids(group) == ["Bolivia"]
    assert "Cusco" not in "".join(printed_pages(group.pdf()))
    group.click("#clear")
    assert "Cusco" in "".join(printed_pages(group.pdf()))


def test_a_case_has_its_question_once_and_the_answers_side_by_side(group):
    open_case(group, "Australia")
    assert texts(group, ".question .text") == ["What is the capital of Australia"]
    replies = group.locator(".question + .sides .answer").all()
    assert [reply.inner_text().split()[-1] for reply in replies] == ["Sydney.", "Canberra.", "Canberra."]
    assert len({reply.bounding_box()["y"] for reply in replies}) == 1
    assert [notes.rpartition(" · ")[2] for notes in texts(group, ".question + .sides .muted")] == [
        "cost $0.0012",
        "cost $0.012",
        "cost unknown",
    ]
    assert texts(group, "#sides .cost") == ["cost $0.0024", "cost $0.012", "cost unknown"]
    # The call that only the first run made does not put the verdicts out of line.
    assert group.locator(".absent").count() == 2
    assert group.locator(".moment:has(.verdict) .verdict").count() == 3
    assert group.locator(".moment:has(.verdict)").count() == 1


@pytest.mark.parametrize(
    ("runs", "page", "first"),
    [
        (["duo"], "several", "duo/small"),
        (["trio/large", "duo/small", "latest"], "several", "trio/large"),
        ([f"cassettes/quiz.{model}.json" for model in ANSWERS], "several", "quiz.small.json"),
        (["trio/small", "trio/large"], "pair", "trio/small"),
        (["latest"], "single", "trio/local"),
    ],
)
def test_the_runs_named_choose_the_page(report_of, runs, page, first):
    opened = report_of(*runs)
    assert opened.get_attribute("body", "class") == page
    assert texts(opened, ".comparison strong, .run h2")[0].endswith(first)


def test_one_run_and_a_pair_give_their_cost(report_of):
    page = report_of("trio/local")
    assert texts(page, ".run .cost") == ["Cost unknown: no price for 4 of 4 model calls"]
    assert "$" not in page.inner_text("main")
    page = report_of("cassettes/quiz.small.json", "trio/large")
    assert texts(page, ".run .cost") == ["Cost $0.0061 when recorded, and $0.00 in this run", "Cost $0.049"]
    assert texts(page, f"{row('Peru')} .score") == ["$0.0012 → $0.012"]

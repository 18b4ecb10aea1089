"""Matchers on the ways in which answers are written. A wrong reading is worse than none."""

import re
import subprocess
import sys
from decimal import Decimal
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import harness
from harness.match import Choice, Contains, Matcher, Near, Regex, Schema, Similar, Subset, ToolCalls
from harness.services.protocols.base import ToolCall
from tests.support import suite_of

NUMBERS = {
    12: [
        "12", "12.", " **12**\n", "$12.00", "12 legs", "12kg", "12%", "+12", "Twelve.", "Answer: twelve", "１２",  # noqa: RUF001
        "12 m²", "There are 12 left over.", "3 * 4 = 12", "3*4=12", "Half of 24 is 12.", "The answer is 3 x 4 = 12.",
        "3 cats, 4 legs each.\nAnswer:\n12", "3 by 4.\n\n**Final Answer:** $12", r"3 and 4 give $\boxed{12}$.",
        r"\[ \boxed{12 \text{ legs}} \]", "She makes 3*4 = $<<3*4=12>>12.\n#### 12", "<think>7?</think>12",
        "The answer is 12, because 3 cats have 4 each.", "Answer: 12 (3 x 4)", '{"steps": 2, "answer": 12}',
        "1. Count 3 cats.\n2. Give each 4 legs.\nSo there are 12 legs.", "3마리는 4개씩입니다. 정답은 12입니다.",
        "The answer is 11. Wait, let me count again. Final answer: 12",
    ],
    -5: ["-5", "\u22125", "-$5", "$-5", "It is minus 5 degrees.", "3 - 8 = -5", "영하 5도"],
    2_500_000: ["2,500,000", "2.5 million", "2.5e6", r"2.5 \times 10^{6}", r"\boxed{2{,}500{,}000}"],
    0.5: ["1/2", ".5", r"$\frac{1}{2}$", r"\boxed{\dfrac{1}{2}}", "0.50"],
}  # fmt: skip
NO_NUMBER = [
    "", "I don't know.", "No one knows.", "That is a hard one", "It is not 12.", "It isn't 12", "12 or 13", "11-12",
    "More than 12.", "at least 12", "over 12", "<12", "Is it 12?", "12 ± 3", "1,2", "1.200,5", "12 000", "12:30",
    "1/2/2024", "1.2.3", "12k", "12 M", "12만", "12 dozen", "12 and a half", "12½", "12²", "12^2", "2**3", "√12",
    r"\sqrt{12}", r"12\pi", "12x", "12*pi",
    "x - 12", "x + 12", "x/12", "B12", "GPT-12", "3 * 3", "3 1/2", "12/0", "- 12",
    "12 below zero", "12 cats have forty legs.", "She makes $18. That is from 12 eggs.", "x = 3 and y = 12",
    "Answer: 12 (or 13)", "The answer is 12. The answer is 13.", "The answer is 12. Wait, it is 13.",
    "The answer is 12. No, the answer is really 13.", "The wrong answer is 12.", "The answer is 12 if cats have legs.",
    "12. Actually, no.", "#### 12. Setting up\nTake 3 cats.", "<think>It is 12", "12가 아닙니다", "1e9999", "9" * 5000,
    "Answer: 12\n\nHowever, the correct value is 13.", "Final answer: 12\nThe answer is 13", "It is 12 - x", "-(12)",
    "Step 12: compute", "It is version **12.fixed**.", "Answer: 12 " * 200,
    "I can't answer question 12.", None, True, [12], float("nan"), float("inf"),
]  # fmt: skip


@pytest.mark.parametrize(("number", "text"), [(number, text) for number in NUMBERS for text in NUMBERS[number]])
def test_a_number_is_read_however_it_is_written(number, text):
    assert Near(number).decide(text) == (None, "Near")
    assert Near(number + 1).decide(text)[0].startswith("It gives")


@pytest.mark.parametrize("answer", NO_NUMBER, ids=lambda answer: repr(answer)[:40])
def test_a_number_in_doubt_is_unreadable(answer):
    assert Near(12).decide(answer)[1] == "unreadable"


@pytest.mark.parametrize(
    ("answer", "decided"),
    [
        ("So, 4 pens * $3 per pen = $12. Therefore, 4 pens would cost you $12.", (None, "Near")),
        ("A pen is $3 and we buy 4. That makes $12.", (None, "Near")),
        ("So 4 pens cost $7.", ("It gives 7, which is 5 from 12.", "Near")),
        ("So it is 12 times 4.", "unreadable"),
        ("Since 3 * 4 = 12, it would be 3 * 3", "unreadable"),
        ("So it is 12 - 4.", "unreadable"),
        ("Take 12. So 4 pens cost $3.", "unreadable"),
        ("The answer is 4. The answer is 12.", "unreadable"),
    ],
)
def test_an_answer_may_repeat_the_numbers_of_its_question(answer, decided):
    found = Near(12, question="A pen costs $3. How much do 4 pens cost?").decide(answer)
    assert decided in (found, found[1])


def test_tolerances_are_exact_at_their_edge():
    assert Near(0.3, abs=0.1) == 0.4 and Near(0.3, abs=0.1) != 0.4001
    assert Near(-200, rel=0.01) == "-198" and Near(-200, rel=0.01) != "-197"
    assert Near(0.3) == 0.1 + 0.2 and Near("1,200") == Decimal(1200)
    assert Near(10**20) != 10**20 + 1 and Near(10**13) != f"{10**13}.5" and Near(0) != 1e-30


CITIES = ["Rome", "Paris", "Oslo", "Vitamin A"]
CHOSE_B = [
    "B", "b", "B.", "(b)", "**B**", "[B]", "b) Paris", "B. Paris", "B: Paris", "Option B", "ANSWER: B", "Answer: $B$",
    "A city on the Seine. The answer is B.", "The correct option is **B) Paris**, as it is the capital.",
    "A. Rome is in Italy.\nB. Paris is in France.\nAnswer: B", "The answer to this question is (B).", r"\boxed{B}",
    r"$\boxed{\text{B}}$", '{"answer": "B"}', "정답은 B입니다.", "B\n\nI know that Rome is not in France.",
    "The answer is B because it lies in France.", "<think>The answer is A.</think>B", "Answer:\nB",
    "The answer is **B**.\n\nWhy:\n- A) Rome is in Italy\n- C) Oslo is in Norway", "Answer: B. Option A is incorrect.",
    "The answer is B. A city like Rome is not in France.",
]  # fmt: skip
NO_CHOICE = [
    "", "I don't know.", "A city, I think.", "The answer is a city.", "The answer is A big city", "Both", "B or C",
    "B, C", "B/C", "B and C", "(B) or (C)", "B. Or C.", "Answer: B or c", "BC", "B-52", "B.C. is in Canada", "B cells",
    "A. Rome\nB. Paris\nC. Oslo", "B. Paris\nC. Oslo", "B) Paris C) Oslo", "Not B", "The answer is not B.", "B?",
    "Answer: B?", "B is wrong.", "B. Paris is incorrect.", "(B) is not correct", "The wrong answer is B.",
    "I don't think the answer is B.", "Answer: B\nAnswer: C", "The answer is B. No, the answer is really C.",
    "The answer is B. Wait, it is C.", "B) Paris\n\nThis is incorrect.", "Answer: X", "Answer:\nB. Paris\nC. Oslo",
    "B. Paris\n\nHowever, the correct one is C.", "B: wrong. C: right", "B. No, C.", "B. Or is it C?",
    "If it is France, the answer is B.", "Answer: B\nC\nD", "b\nc", None, 1,
]  # fmt: skip


@pytest.mark.parametrize("options", [(), CITIES])
@pytest.mark.parametrize("text", CHOSE_B)
def test_a_choice_is_read_however_it_is_written(text, options):
    assert [Choice(letter, options).decide(text)[0] for letter in "AB"] == ["It chose B.", None]


@pytest.mark.parametrize("options", [(), CITIES])
@pytest.mark.parametrize("answer", NO_CHOICE)
def test_a_choice_in_doubt_is_unreadable(answer, options):
    assert Choice("B", options).decide(answer)[1] == "unreadable"


def test_the_texts_of_the_options_settle_a_choice_or_put_it_in_doubt():
    assert Choice("B", CITIES) == "The answer is paris." and Choice("D", CITIES) == "D) Vitamin A"
    assert Choice("B", CITIES).decide("B. Oslo")[0] == "Unreadable: it gives the letter B, with the text of C."
    assert Choice("B", CITIES) != "Paris\nOslo" and Choice("A", ["B", "A"]) != "B"


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"AB12.,/-()*e^ \n", "Answer: ", "####", r"\boxed{", "}", "So "])).map("".join))
def test_no_text_crashes_a_reader_or_matches_two_answers(text):
    assert not (Choice("A") == text and Choice("B") == text)
    assert not (Near(1, question="2") == text and Near(12, question="2") == text)


class City(BaseModel):
    name: str
    people: int


PARIS = '{"name": "Paris", "people": 2, "tags": [{"a": true, "b": 1}]}'
SEARCH, BOOK = ToolCall("1", "search", {"q": "Rome"}), ToolCall("2", "book", {"city": "Rome", "nights": 2})


@pytest.mark.parametrize(
    ("matcher", "right", "wrong", "reason"),
    [
        (Contains("Paris", "Seine"), "Paris, on the Seine", "paris, on the Seine", "It lacks 'Paris'."),
        (Contains("no", ignore_case=True, whole_words=True), "No.", "I know", "It lacks 'no'."),
        (Contains("café"), "cafe\u0301", ["café"], "Unreadable: it is list, not text."),
        (Regex(r"^\d{4}$", re.MULTILINE), "In\n1789", "17890", "The pattern is nowhere in it."),
        (Similar("The Eiffel Tower"), "the  eifel tower.", "The Louvre", "under 0.8."),
        (Similar("The refund is $100."), "The refund is $100", "The refund is $900.", "but for its numbers"),
        (Similar("This drug is safe to use."), "This drug is safe to use", "This drug is not safe to use.", "negation"),
        (Subset({"tags": [{"a": True}]}), f"```json\n{PARIS}\n```", {"tags": [{"a": 1}]}, "tags[0].a is 1, not True."),
        (Subset({"people": Near(2)}), City(name="Paris", people=2), {"people": 3}, "people: It gives 3"),
        (Subset('{"x": null}'), {"x": None, "y": 1}, PARIS, "It lacks x."),
        (Subset([1]), (1,), [1, 2], "It has a length of 2, not 1."),
        (Subset({"name": "Paris"}), PARIS, f"Not {PARIS}", "Unreadable: it is not valid JSON"),
        (Schema(City), PARIS, {"name": "Paris", "people": "2"}, "people: Input should be a valid integer"),
        (Schema({"type": "number"}), "1.5", "NaN", "Unreadable"),
        (ToolCalls(["search", "book"]), [SEARCH, BOOK], [BOOK, SEARCH], "in another order"),
        (ToolCalls(["search", "book"], in_order=False), [BOOK, SEARCH], [BOOK, SEARCH, BOOK], "It also calls book({"),
        (ToolCalls(["book", "book"], at_least=True), [BOOK, SEARCH, BOOK], [SEARCH, BOOK], "no further call of book."),
        (ToolCalls([("book", Subset({"nights": 2}))]), [BOOK], [SEARCH], "There is no call of book(Subset("),
        (ToolCalls([{"name": "search", "arguments": {}}]), [SEARCH._replace(arguments={})], [SEARCH], "search({})"),
        (ToolCalls([]), [], "", "Unreadable"),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, Matcher) else "",
)  # fmt: skip
def test_each_matcher_works_in_an_assert_and_says_why_not(matcher, right, wrong, reason):
    assert right == matcher and wrong != matcher
    assert reason in matcher.decide(wrong)[0]


def test_a_loose_call_does_not_take_the_one_that_a_strict_call_needs():
    other = SEARCH._replace(arguments={"q": "Oslo"})
    for wanted in permutations(["search", ("search", {"q": "Rome"})]):
        assert [SEARCH, other] == ToolCalls(wanted, in_order=False) == [other, SEARCH]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Contains(""), lambda: Contains(), lambda: Regex(""), lambda: Similar("a", 0), lambda: Subset({}),
        lambda: Schema({}), lambda: ToolCalls([], at_least=True), lambda: ToolCalls("search"), lambda: Choice(""),
        lambda: Choice("E", CITIES), lambda: Choice(1), lambda: Near(""), lambda: Near(1, abs=-1),
        lambda: Near(1, rel=float("inf")),
    ],
)  # fmt: skip
def test_a_matcher_that_could_check_nothing_is_refused(make):
    with pytest.raises(ValueError):
        make()


def test_a_run_that_uses_no_matcher_imports_none():
    script = "import sys, harness.cli.running; print({'harness.match', 'rapidfuzz', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


class Fits(Matcher):
    def __init__(self, check, words):
        self.check, self.words = check, words

    def problem(self, actual):
        return self.check(actual, self.words)


def is_listed(actual, words):
    return None if actual in words else "It is not listed."


def test_verdicts_show_the_matcher_and_its_reason_the_same_in_every_run(project):
    async def case(ctx, _):
        ctx.plan("letter", expected=Choice("B"))
        ctx.verdict("letter", expected=Choice("B"), actual="Hard to say.")
        ctx.verdict("own", expected=Fits(is_listed, {"b", "a"}), actual="c")
        ctx.verdict("nested", expected={"n": Near(2, abs=0.5)}, actual={"n": 2.25})

    live = harness.record(suite_of(case))
    assert [
        tuple(row.values()) for row in project.sql("SELECT expected, status, decided_by, message FROM verdicts")
    ] == [
        ("Choice('B')", "failed", "unreadable", "Unreadable: it picks no option."),
        ("Fits(is_listed, {'a', 'b'})", "failed", "Fits", "It is not listed."),
        ('{"n":"Near(2 ± 0.5)"}', "passed", None, None),
    ]
    [reason] = live.problems["failed"]
    assert "got 'Hard to say.'. Unreadable: it picks no option." in reason


@pytest.mark.parametrize(
    "arguments", [{"expected": Fits(lambda *_: False, ())}, {"expected": "a", "passed": Contains("b")}]
)
def test_a_matcher_that_is_misused_is_an_error(project, arguments):
    async def case(ctx, _):
        ctx.verdict("checked", actual="a", **arguments)

    assert harness.record(suite_of(case)).status == "error"

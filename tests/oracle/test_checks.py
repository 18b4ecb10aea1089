"""What keeps a wrong label out of the data set. The models are scripted, to make the mistakes that real ones made."""

import json
import re

import pytest

from harness.suites.language import codes_in, other_language
from harness.suites.oracle import wording
from tests.oracle.conftest import exported, is_generator, message, quoted
from tools.record_oracle import answer

TABLE = ("record", "oracle-inject", "--set", "domain=domain.yaml", "--set", "draw=table", "--set", "attempts=1")
NO_COVER = "im 23, got a black box, how much for a year"
AGE, BOX = (23, "im 23"), (True, "got a black box")


@pytest.fixture
def outcome(insurer, model):
    """Of one case, for 23, Premium and a black box, given what the generator writes and the extractor reads."""

    def run(utterance, extractor=answer, style="en-terse"):
        insurer.write("table.csv", f"age,coverage,blackbox,style\n23,Premium,Y,{style}\n")
        model.script = lambda asked: {"utterance": utterance} if is_generator(asked) else extractor(asked)
        insurer.run(*TABLE, "--set", "audits=0", expect=None)
        golden, held = exported(insurer), exported(insurer, "quarantine.jsonl")
        assert len(golden + held) == 1
        return held[0]["reason"] if held else "golden"

    return run


def reads(cover, age=AGE):
    return lambda _: quoted(customer_age=age, coverage_type=cover, has_blackbox_event=BOX)


def forget_words(insurer):
    insurer.write("domain.yaml", re.sub(r"(?s)words:.*?(?=  blackbox)", "words:\n", insurer.read("domain.yaml")))


@pytest.mark.parametrize("quote", ["Premium", "", "...", "how much for a year", NO_COVER])
def test_a_lucky_guess_is_quarantined_whatever_it_quotes(insurer, outcome, quote):
    forget_words(insurer)
    assert "by quotation: coverage_type reads as Premium, but" in outcome(NO_COVER, reads(("Premium", quote)))


def test_an_utterance_without_the_domains_words_costs_no_extraction(model, outcome):
    assert "by words: coverage_type needs one of Premium" in outcome(NO_COVER)
    assert len(model.asked) == 1
    # As a real model wrote it. Its extractor read this as Premium, and quoted "premium".
    assert "by words" in outcome("I'm 21 years old and I want the premium for a car with a black box insurance.")


def test_other_words_for_a_value_count_if_the_reading_depends_on_them(insurer, model, outcome):
    def extractor(asked):
        return reads(("Premium", "your TOP plan") if "top plan" in message(asked) else None)(asked)

    utterance = f"{NO_COVER} on your top plan?"
    assert "needs one of Premium cover" in outcome(utterance, extractor)
    forget_words(insurer)
    assert outcome(utterance, extractor) == "golden"
    assert message(model.asked[-1]) == f"{NO_COVER} on ?"


def test_a_quotation_must_name_one_value_and_be_whole_words(outcome):
    assert "should name it alone" in outcome(
        f"{NO_COVER}, basic or premium cover", reads(("Premium", "basic or premium cover"))
    )
    utterance = "my car is a 2023, got a black box, premium cover please"
    assert "is not in the utterance" in outcome(utterance, reads(("Premium", "premium"), age=(23, "23")))


@pytest.mark.parametrize(
    ("utterance", "is_golden"),
    [
        ("I'm 23 years old and want premium cover. Does that include a dashcam in the car?", False),
        ("23 years old, premium cover. Is it cheaper with a dashcam, and by how much?", False),
        ("23 years old, premium cover, cheaper with a dashcam?", False),
        ("23 years old, premium cover, got a dashcam, price?", True),
        ("I have a dashcam. Is premium cover cheaper with a dashcam? I'm 23 years old", True),
    ],
)
def test_a_question_is_no_yes(outcome, utterance, is_golden):
    assert ("golden" if is_golden else "is part of a question") in outcome(utterance)


def test_a_brothers_age_does_not_spoil_a_year_of_birth(outcome):
    def extractor(asked):
        age = (23, "born in 2001") if "2001" in message(asked) else (26, "brother is 26")
        return reads(("Premium", "premium"), age)(asked)

    assert outcome("my brother is 26, i was born in 2001, got a black box, premium cover?", extractor) == "golden"


@pytest.mark.parametrize(
    ("utterance", "style", "reason"),
    [
        ("Age: 23 years old, cover: Premium (프리미엄), with a dashcam (블랙박스)", "ko-slang", "written in English"),
        ("만 23세, 블박 있음, 풀옵션 얼마?", "en-terse", "written in Korean"),
        ("J'ai 23 ans et une dashcam, quel est le prix de la formule Premium ?", "en-terse", "written in French"),
        ("23세 Premium plan 블박 있음", "ko-slang", "golden"),
        ("23 years old, premium cover, a dashcam, that is 1,500,000 right?", "en-terse", "holds the answer, 1500000"),
        ("23 years old, premium cover, a dashcam. the price is $1200", "en-terse", "an amount of money, $1200"),
        ("만 23세, 블박 있음, 풀옵션은 150만원", "ko-slang", "an amount of money, 150만원"),
        ("23 years old, premium cover, a dashcam, my 2019 won't start", "en-terse", "golden"),
    ],
)
def test_the_wrong_language_and_a_leaked_answer_are_quarantined(outcome, utterance, style, reason):
    assert reason in outcome(utterance, style=style)


def test_an_answer_that_only_equals_an_argument_is_no_leak(insurer, outcome):
    insurer.write("rates.py", "def quote(age, **_): return {'final_premium_amount': age}")
    assert outcome("23 years old, premium cover, a dashcam") == "golden"


def test_new_rules_that_make_a_number_the_answer_quarantine_it_with_no_model_call(insurer, model, outcome):
    assert outcome("23 years old, premium cover, a dashcam, 1800000 km driven") == "golden"
    model.stop()
    insurer.edit("rates.csv", "Premium,21,25,1250000", "Premium,21,25,1500000")
    insurer.run("replay", "oracle-inject", "--live", "oracle", expect=1)
    assert "holds the answer" in exported(insurer, "quarantine.jsonl")[0]["reason"]


def test_guessing_and_style_are_measured_and_exported_beside_the_records(insurer, model):
    def script(asked):
        if asked.prompt.startswith("Style:"):
            return "no" if "few words" in asked.prompt else "yes"
        said = answer(asked)
        return said | quoted(coverage_type=("Basic", "Basic")) if said.get("coverage_type") == "not stated" else said

    model.script = script
    settings = ("--set", "draw=random", "--set", "count=40", "--set", "styles=en-terse,ko-polite", "--set", "audits=9")
    shown = insurer.harness("record", "oracle-inject", *settings).stdout
    assert "Guesses of the extractor" in shown and "Style adherence" in shown

    exported(insurer)
    checks = json.loads(insurer.read("out/golden.checks.json"))
    guessing = {row["field"]: row for row in checks["guessing"]}
    assert {name: row["rate"] for name, row in guessing.items()} == {
        "coverage_type": 1,
        "customer_age": 0,
        "has_blackbox_event": 0,
    }
    assert sum(row["left_out"] for row in guessing.values()) == 18
    assert checks["guessing_rate"] == round(guessing["coverage_type"]["left_out"] / 18, 3)
    assert [(row["style"], row["judged"], row["rate"]) for row in checks["style_adherence"]] == [
        ("en-terse", 9, 0),
        ("ko-polite", 9, 1),
    ]


def test_a_model_graded_on_records_that_it_filtered_is_told_so(insurer, model, monkeypatch):
    def summary(name):
        graded = ("record", "oracle-eval", "--set", "golden=out/golden.jsonl", "--model", name)
        return " ".join(insurer.harness(*graded).stdout.split())

    monkeypatch.setenv("HARNESS_EXTRACTOR_MODEL", "reader")
    insurer.run(*TABLE, "--model", "writer")
    exported(insurer)
    assert "also filtered" in summary("reader")
    assert "flattered" not in summary("writer")
    (insurer.folder / "out/golden.checks.json").unlink()
    assert "No .checks.json" in summary("writer")


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("23 premium no dashcam", "English"),
        ("1.9 kg, europe, express", "en-GB"),
        ("mvcc 동작 원리", "Korean and English"),
        ("プレミアムはいくら", "any"),
    ],
)
def test_a_few_words_are_given_the_benefit_of_the_doubt(text, language):
    assert other_language(text, codes_in(language)) is None


def test_numbers_are_read_as_either_convention_writes_them():
    assert list(map(str, wording.numbers("1,500,000 or 15,94 or 1.900g, v1.2.3"))) == [
        "1500000",
        "15.94",
        "1.900",
        "1900",
    ]

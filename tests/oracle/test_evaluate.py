import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.scripted import Raw, ScriptedServer
from harness.suites.oracle.values import equal, to_json
from tools.record_oracle import answer

EVAL = ("record", "oracle-eval", "--set", "domain=domain.yaml", "--set", "golden=golden.jsonl")
RIGHT = {"customer_age": 23, "coverage_type": "Premium", "has_blackbox_event": True}
UTTERANCE = "23 years old, premium, got a dashcam, price?"


def line(trace_id, utterance=UTTERANCE, arguments=RIGHT, value="1500000"):
    truth = {"expected_parsed_arguments": arguments, "expected_deterministic_final_value": "@"}
    record = {"test_trace_id": trace_id, "input_chaos_utterance": utterance, "oracle_injected_truth": truth}
    return json.dumps(record).replace('"@"', value) + "\n"


def grade(project, answers, *options, truth="1500000"):
    """Gives each answer, as JSON text, to a record of its own. Returns each one's fault and failed verdicts."""
    project.write("golden.jsonl", "".join(line(name, name, value=truth) for name in answers))
    with ScriptedServer(lambda asked: Raw(200, answers[asked.body["utterance"]])) as system:
        project.run(*EVAL, "--set", f"system={system.url}/chat", *options, expect=None)
    assert {tuple(asked.body) for asked in system.asked} == {("utterance",)}
    rows = project.sql("""
        SELECT case_id, fault, string_agg(name, ' ' ORDER BY name) FILTER (verdicts.status = 'failed') AS failed
        FROM oracle_faults JOIN verdicts USING (case_id) GROUP BY ALL""")
    return {row["case_id"]: (row["fault"], row["failed"]) for row in rows}


def said(value=1500000, **changed):
    arguments = {name: value for name, value in (RIGHT | changed).items() if value is not ...}
    return f'{{"arguments": {json.dumps(arguments)}, "final_value": {value}}}'


def test_extraction_errors_are_told_from_calculation_errors(insurer):
    answers = {
        "right": said(),
        "misread": said(1200000, customer_age=32),
        "misread within the band": said(customer_age=22),
        "miscalculated": said(1562500),
        "both": said(1, customer_age=32),
        "refused by the oracle": said(1, customer_age=17),
        "prose": "About a million.",
    }
    assert grade(insurer, answers) == {
        "right": ("none", None),
        "misread": ("extraction", "customer_age final_value"),
        "misread within the band": ("extraction", "customer_age"),
        "miscalculated": ("calculation", "final_value"),
        "both": ("both", "customer_age final_value"),
        "refused by the oracle": ("extraction", "customer_age final_value"),
        "prose": ("no answer", "coverage_type customer_age final_value has_blackbox_event"),
    }
    commonest = insurer.sql("FROM oracle_confusions WHERE field = 'customer_age' ORDER BY cases DESC")[0]
    assert (commonest["expected"], commonest["actual"], commonest["cases"]) == ("23", "32", 2)
    [age] = insurer.sql("FROM oracle_accuracy_by_value WHERE field = 'customer_age'")
    assert (age["band"], age["value"], age["graded"], age["read_right"], age["final_right"]) == (
        "21 to 25",
        "23",
        7,
        2,
        2,
    )


def test_types_count(insurer):
    answers = {
        "one": said(has_blackbox_event=1),
        "null": said(has_blackbox_event=None),
        "missing": said(has_blackbox_event=...),
        "text": said(customer_age="23"),
        "invented": said(colour="red"),
        "fraction": said("1500000.00", customer_age=23.0),
        "money as text": said('"1500000.00"'),
        "huge": said("1e999999999"),
    }
    assert {name: failed for name, (_, failed) in grade(insurer, answers).items()} == {
        **dict.fromkeys(["one", "null", "missing"], "has_blackbox_event"),
        "text": "customer_age",
        "invented": "other_arguments",
        "huge": "final_value",
        **dict.fromkeys(["fraction", "money as text"]),
    }
    assert {row["actual"] for row in insurer.sql("FROM oracle_confusions")} >= {"1", "null", "(missing)", '"23"'}


@pytest.mark.parametrize(("tolerance", "passing"), [("0", {"10"}), ("0.01", {"10", "09", "11"})])
def test_money_compares_as_decimals_past_what_a_float_holds(insurer, tolerance, passing):
    answers = {cents: said(f"12345678901234567.{cents}") for cents in ("09", "10", "11", "111")}
    graded = grade(insurer, answers, "--set", f"tolerance={tolerance}", truth="12345678901234567.1")
    assert {cents for cents, (fault, _) in graded.items() if fault == "none"} == passing


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.decimals(-(10**40), 10**40, places=6))
def test_a_written_amount_reads_back_as_itself(amount):
    read = json.loads(to_json(amount), parse_float=Decimal)
    assert read == amount and equal(amount, read) and not equal(amount, True)


def test_a_record_that_the_rules_have_left_behind_is_not_blamed_on_the_system(insurer):
    assert grade(insurer, {"old": said()}, truth="1400000") == {"old": ("stale truth", "final_value")}


def test_grading_can_do_without_the_oracle(insurer):
    (insurer.folder / "rates.py").unlink()
    graded = grade(insurer, {"a": said(1), "b": said(1, customer_age=32)}, "--set", "ask_oracle=false")
    assert (graded["a"][0], graded["b"][0]) == ("calculation", "extraction")


def test_a_service_can_answer_in_its_own_shape(insurer):
    options = ("--set", "arguments_at=", "--set", "final_value_at=quote.won")
    assert grade(insurer, {"flat": json.dumps(RIGHT | {"quote": {"won": 1500000}})}, *options) == {
        "flat": ("none", None)
    }


@pytest.mark.parametrize(("system", "faults"), [("chat", {"extraction", "calculation"}), ("tool", {"extraction"})])
def test_a_model_is_graded_on_the_utterance_alone(insurer, model, system, faults):
    model.script = lambda asked: answer(asked, faults=True)
    insurer.run(*EVAL, "--set", f"system={system}", expect=1)

    assert {row["fault"] for row in insurer.sql("FROM oracle_faults")} == {"none", *faults}
    for_all = {json.dumps(asked.body | {"messages": asked.body["messages"][:-1], "seed": 0}) for asked in model.asked}
    assert len(for_all) == 1
    utterances = {json.loads(text)["input_chaos_utterance"] for text in insurer.read("golden.jsonl").splitlines()}
    assert {asked.body["messages"][-1]["content"] for asked in model.asked} == utterances
    worst = insurer.value("SELECT arg_min(style, accuracy) FROM oracle_accuracy_by_style")
    assert worst == "ko-slang"


def test_a_reply_that_breaks_the_schema_fails_only_the_wrong_field(insurer, model):
    insurer.write("golden.jsonl", line("a"))
    model.script = lambda _: said(has_blackbox_event=1)
    insurer.run(*EVAL, expect=1)
    assert insurer.value("SELECT name FROM verdicts WHERE status = 'failed'") == "has_blackbox_event"


def test_an_outage_lowers_no_accuracy_and_shrinks_no_count(insurer, model):
    insurer.write("golden.jsonl", line("a") + line("b", "down"))
    model.script = lambda asked: Raw(502) if asked.prompt.endswith("down") else answer(asked)
    insurer.run(*EVAL, expect=3)
    rows = insurer.sql("SELECT DISTINCT cases, graded, accuracy FROM oracle_accuracy_by_field")
    assert rows == [{"cases": 2, "graded": 1, "accuracy": 1}]


def test_a_replay_needs_neither_the_system_nor_the_oracle(insurer):
    insurer.write("golden.jsonl", line("a"))
    bot = insurer.write("bot.py", f"def answer(utterance): return {{'arguments': {RIGHT}, 'final_value': 1}}")
    recorded = insurer.run(*EVAL, "--set", "system=bot.py:answer", expect=1)
    bot.unlink()
    (insurer.folder / "rates.py").unlink()
    assert insurer.run("replay", "oracle-eval", expect=1)["digest"] == recorded["digest"]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (line("b")[:-9] + "\n", "not valid JSON"),
        (line("a"), "already on line 1"),
        (line("b", " "), "input_chaos_utterance"),
        (line("b", value="null"), "expected_deterministic_final_value"),
        (line("b", value="true"), "true is not a number"),
        (line("b", value='"1,500"'), "1,500 is not a number"),
        (line("b", arguments={"kg": 1}), "no argument 'kg'"),
        (line("b", arguments=RIGHT | {"has_blackbox_event": 1}), "has_blackbox_event: 1 is not one of"),
        (line("b", arguments={"customer_age": 23}), "required"),
        (line("b").replace('"input_', '"note": 1, "input_'), "note: unknown field"),
    ],
)
def test_a_bad_golden_line_is_named_before_any_call(insurer, model, bad, message):
    insurer.write("golden.jsonl", line("a") + bad)
    error = insurer.harness(*EVAL, expect=2).stderr
    assert "golden.jsonl, line 2" in error and message in error
    assert model.asked == []


def test_an_oracle_outage_is_no_wrong_final_value(insurer):
    with ScriptedServer(lambda asked: Raw(422) if asked.body["age"] == 23 else Raw(502)) as oracle:
        graded = grade(insurer, {"a": said(), "b": said(1, customer_age=32)}, "--set", f"oracle={oracle.url}/quote")
    assert (graded["a"][0], graded["b"][0]) == ("none", "blocked")
    rows = insurer.sql("SELECT DISTINCT cases, graded, read_right, final_right FROM oracle_accuracy_by_value")
    assert rows == [{"cases": 2, "graded": 1, "read_right": 1, "final_right": 1}]


def test_a_broken_oracle_in_the_tools_place_is_not_blamed_on_the_model(insurer, model):
    insurer.write("golden.jsonl", insurer.read("golden.jsonl").splitlines()[0])
    insurer.write("closed.py", "def quote(**_): raise ValueError('closed')")
    shown = insurer.harness(*EVAL, "--set", "system=tool", "--set", "oracle=closed.py:quote", expect=2).stdout
    assert "no answer for the right arguments: closed" in shown
    assert insurer.value("SELECT fault FROM oracle_faults") == "error"


def test_a_system_that_gives_no_answer_is_told_why_and_confuses_nothing(insurer):
    insurer.write("golden.jsonl", line("a"))
    insurer.write("bot.py", "def answer(text): ...")
    shown = insurer.harness(*EVAL, "--set", "system=bot.py:answer", expect=1).stdout
    assert "Why the system gave no answer" in shown and "TypeError" in shown
    assert insurer.sql("FROM oracle_confusions") == []


def test_a_mistyped_address_is_an_error_and_no_score(insurer):
    grade(insurer, {"one": json.dumps({"parsed_arguments": RIGHT, "final_value": 1500000})})
    before = insurer.read("cassettes/oracle-eval.json")
    with ScriptedServer(lambda asked: Raw(404, "no such page")) as system:
        outcome = insurer.harness(*EVAL, "--set", f"system={system.url}/caht", expect=2)
    assert "is not at that address" in outcome.stdout
    assert insurer.read("cassettes/oracle-eval.json") == before

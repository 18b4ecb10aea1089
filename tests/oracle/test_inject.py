import json

import pytest

from harness.scripted import Raw, Said, ScriptedServer
from tests.oracle.conftest import exported, is_generator, quoted
from tools.record_oracle import answer

INJECT = ("record", "oracle-inject", "--set", "domain=domain.yaml")
TABLE = (*INJECT, "--set", "draw=table", "--set", "audits=0")


def truths(project):
    return sorted(record["oracle_injected_truth"]["expected_deterministic_final_value"] for record in exported(project))


def outcomes(project):
    return {row["outcome"]: row["reason"] for row in project.sql("SELECT outcome, reason FROM oracle_records")}


def test_a_record_pairs_the_utterance_with_the_oracles_answer(insurer, model):
    insurer.run(*TABLE)

    [record] = [record for record in exported(insurer) if record["test_trace_id"].endswith("-en-terse")]
    assert record == {
        "test_trace_id": "TC-SYN-BDDB9FEB928B4F-en-terse",
        "input_chaos_utterance": "23 years old, premium cover, got a dashcam, price?",
        "oracle_injected_truth": {
            "expected_parsed_arguments": {"customer_age": 23, "coverage_type": "Premium", "has_blackbox_event": True},
            "expected_deterministic_final_value": 1500000,
        },
    }
    answers = insurer.sql("""SELECT DISTINCT response FROM calls WHERE service = 'oracle' AND request LIKE '%:23,%'""")
    assert [json.loads(row["response"]) for row in answers] == [{"final_premium_amount": 1500000, "is_waived": False}]


def test_no_model_sees_the_truth_and_the_extractor_sees_no_value(insurer, model):
    insurer.run(*TABLE)

    assert not any("1500000" in asked.prompt for asked in model.asked)
    extractions = [asked.body for asked in model.asked if not is_generator(asked)]
    [task] = {json.dumps([body["messages"][:-1], body["response_format"]]) for body in extractions}
    # The year of birth is read a second time, with its quotation cut out.
    assert len(extractions) == 4 and "2024-12-31" in task and "minimum" not in task


def test_an_utterance_that_is_a_year_off_is_written_again(insurer, model):
    model.script = lambda asked: answer(asked, faults=True)
    insurer.run(*TABLE)

    assert insurer.value("SELECT reason FROM rejections") == "customer_age reads as 22, not 23"
    [slang] = [record for record in exported(insurer) if record["test_trace_id"].endswith("ko-slang")]
    assert "01년생" in slang["input_chaos_utterance"]
    assert {asked.body["temperature"] for asked in model.asked if not is_generator(asked)} == {0}


@pytest.mark.parametrize(
    ("said", "reason", "misread"),
    [
        ({"utterance": "02년생, 블박 있음, 풀옵션"}, "customer_age reads as 22, not 23", ["customer_age"]),
        ({"utterance": "블박 있음, 풀옵션"}, "customer_age reads as (missing), not 23", ["customer_age"]),
        ({"utterance": "01년생, 풀옵션"}, "has_blackbox_event needs one of dashcam", []),
        ({"utterance": "customer_age: 23"}, "copies the field name customer_age", []),
        ({"utterance": " "}, "blank", []),
        ('{"utterance": "half \\ud83d"}', "broken character", []),
        (Said({"content": '{"utter'}, "length"), "truncated", []),
    ],
)
def test_an_utterance_that_never_says_its_parameters_is_quarantined(insurer, model, said, reason, misread):
    model.script = lambda asked: said if "slang" in asked.prompt else answer(asked)
    insurer.run(*TABLE, expect=1)

    assert len(exported(insurer)) == 2
    [held] = exported(insurer, "quarantine.jsonl")
    assert "Rejected 3 times" in held["reason"] and reason in held["reason"]
    rates = insurer.sql("SELECT style, rate FROM oracle_quarantine_by_style ORDER BY style")
    assert [tuple(row.values()) for row in rates] == [("en-terse", 0), ("ko-polite", 0), ("ko-slang", 1)]
    rows = insurer.sql("FROM oracle_quarantine_by_parameter WHERE quarantined > 0 ORDER BY field")
    assert [(row["band"], row["rate"]) for row in rows] == [("Premium", 0.5), ("21 to 25", 0.5), ("true", 0.333)]
    assert [row["field"] for row in rows if row["misread"]] == misread


def test_an_extractor_that_gives_no_reading_confirms_nothing(insurer, model):
    model.script = lambda asked: answer(asked) if is_generator(asked) else "Sure!"
    insurer.run(*TABLE, "--set", "attempts=1", expect=1)

    assert exported(insurer) == []
    assert "the extractor gave no reading" in outcomes(insurer)["quarantined"]


def test_duplicates_are_kept_once_and_coverage_counts_what_is_kept(insurer, model):
    insurer.write("table.csv", "age,coverage,blackbox\n23,Basic,Y\n23,Basic,Y\n40,Basic,N\n50,Basic,N\n")
    both = "I am 40 or 50, basic, no dashcam"
    wordings = iter(["I am 23, Basic, a dashcam", "i am  23, basic, a dashcam", both, both])
    ages = iter([23, 23, 40, 50])

    def script(asked):
        if is_generator(asked):
            return {"utterance": next(wordings)}
        age = next(ages)
        return quoted(
            customer_age=(age, str(age)), coverage_type=("Basic", "basic"), has_blackbox_event=(age == 23, "dashcam")
        )

    model.script = script
    insurer.run(*TABLE, "--set", "styles=en-terse", "--concurrency", 1)

    assert truths(insurer) == [720000]
    assert outcomes(insurer).keys() == {"golden", "duplicate", "ambiguous"}
    rows = insurer.sql("SELECT fields, possible, drawn, golden FROM oracle_coverage")
    coverage = {row.pop("fields"): tuple(row.values()) for row in rows}
    assert coverage["customer_age"] == (63, 3, 1)
    assert coverage["coverage_type x customer_age"] == (11, 2, 1)


def test_each_repeat_has_an_id_of_its_own(insurer, model):
    def script(asked):
        said = answer(asked)
        return {"utterance": f"{said['utterance']} #{asked.body['seed']}"} if is_generator(asked) else said

    model.script = script
    insurer.run(*TABLE, "--repeat", 2)
    assert len({record["test_trace_id"] for record in exported(insurer)}) == 6


def test_an_oracle_that_refuses_fails_or_wavers_yields_no_record(insurer, model):
    insurer.write("table.csv", "age,coverage,blackbox\n" + "".join(f"{age},Basic,Y\n" for age in range(30, 36)))
    rules = """
        import itertools
        ticks = itertools.count()
        def quote(age, coverage, blackbox):
            if age == 31:
                raise ValueError("referred to an underwriter")
            if age == 35:
                return {"error": "no such product"}
            amount = {30: 5, 33: next(ticks), 34: float("nan")}[age]
            return {"final_premium_amount": amount, "request_id": next(ticks)}
    """
    insurer.write("rates.py", rules)
    insurer.run(*TABLE, "--set", "recheck=1", expect=1)

    assert truths(insurer) == [5]
    rows = insurer.sql("SELECT outcome || ': ' || reason AS line FROM oracle_records WHERE truth IS NULL ORDER BY 1")
    starts = ["failed: KeyError: 32", "failed: its answer", "refused: no such", "refused: referred", "unstable: it"]
    assert all(row["line"].startswith(f"oracle {start}") for row, start in zip(rows, starts, strict=True))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rates.py:quote", "rats.py:quote", "no file"),
        ("rates.py:quote", "rates.py:RATES", "is not a function"),
        ("rates.py:quote", "rates.py", "should be FILE.py:FUNCTION"),
        ("rates.py:quote", "math:sqrt", "TypeError"),
        ("rates.py:quote", "cmd:no-such-program", "not a program"),
        ("final_value: final_premium_amount", "final_value: premium", "has no number at 'premium'"),
    ],
)
def test_an_oracle_that_cannot_work_is_named_before_any_model_call(insurer, model, old, new, message):
    line = insurer.read("domain.yaml").splitlines().index("oracle: rates.py:quote") + 1
    insurer.edit("domain.yaml", old, new)

    output = insurer.harness(*INJECT, expect=2).output
    assert message in output and f"domain.yaml, line {line}" in output
    assert model.asked == []


def test_new_rules_rerun_only_the_oracle_and_diff_shows_what_moved(insurer, model):
    insurer.run(*TABLE, "--name", "old")
    model.stop()
    insurer.edit("rates.csv", "Premium,21,25,1250000", "Premium,21,25,1500000")

    insurer.run("replay", "oracle-inject", "--live", "oracle", "--name", "new")
    assert truths(insurer) == [0, 1800000, 1800000]
    diff = insurer.harness("diff", "old", "new").stdout
    assert "drift in oracle" in diff and "set-up changed" not in diff
    moved = diff.partition("Truths that moved")[2].splitlines()
    assert [line.split()[:3] for line in moved if "TC-SYN" in line] == [["1500000", "1800000", "2"]]


def test_reuse_never_serves_an_old_truth(insurer, model):
    insurer.run(*TABLE)
    model.asked.clear()
    insurer.edit("rates.csv", "0.04,yes", "0.04,no")

    insurer.run(*TABLE, "--reuse")
    assert truths(insurer) == [662400, 1500000, 1500000]
    assert model.asked == []


def test_rules_that_start_or_stop_refusing_need_no_model_call(insurer, model):
    insurer.edit("rates.csv", "Basic,65,80", "Basic,65,69")
    insurer.run(*TABLE, expect=1)
    assert truths(insurer) == [1500000, 1500000]
    model.stop()

    insurer.edit("rates.csv", "Basic,65,69", "Basic,65,80")
    insurer.edit("rates.csv", "Premium,21,25", "Premium,24,25")
    insurer.run("replay", "oracle-inject", "--live", "oracle", expect=1)
    assert truths(insurer) == [0]


def test_a_replay_needs_no_oracle(insurer, model):
    recorded = insurer.run(*TABLE)
    (insurer.folder / "rates.py").unlink()
    assert insurer.run("replay", "oracle-inject")["digest"] == recorded["digest"]


def test_money_from_a_service_keeps_every_digit(insurer, model):
    amount = "12345678901234567890123456789.01"
    with ScriptedServer(lambda _: Raw(200, f'{{"final_premium_amount": {amount}}}')) as engine:
        insurer.run(*TABLE, "--set", f"oracle={engine.url}/quote")
    assert engine.asked[0].body == {"age": 23, "coverage": "Premium", "blackbox": "Y"}

    insurer.run("replay", "oracle-inject")
    exported(insurer)
    assert insurer.read("out/golden.jsonl").count(f'"expected_deterministic_final_value": {amount}}}') == 3


def test_an_outage_is_not_a_quarantine_and_resume_finishes_the_run(insurer, model):
    model.script = lambda asked: Raw(502) if "Formal" in asked.prompt else answer(asked)
    insurer.run(*TABLE, "--concurrency", 1, expect=3)
    assert outcomes(insurer).keys() == {"golden", "blocked"}

    model.script = answer
    model.asked.clear()
    insurer.run("resume")
    assert len(model.asked) == 2 and len(exported(insurer)) == 3


def test_an_export_leaves_nothing_stale_and_an_outage_replaces_no_data_set(insurer, model):
    record = ("record", "oracle-inject", "--set", "draw=table")
    insurer.write("data/quarantine.jsonl", "from an earlier export")
    insurer.run(*record)
    insurer.harness("export", "latest", "--artifacts", "data")
    whole = insurer.read("data/golden.jsonl")
    assert whole and insurer.read("data/quarantine.jsonl") == ""

    model.script = lambda _: Raw(502)
    insurer.run(*record, expect=3)
    assert "status is blocked" in insurer.harness("export", "latest", "--artifacts", "data", expect=2).stderr
    assert insurer.read("data/golden.jsonl") == whole
    insurer.harness("export", "latest", "--artifacts", "elsewhere")
    insurer.harness("export", "latest", "--artifacts", "data", "--force")
    assert insurer.read("data/golden.jsonl") == ""

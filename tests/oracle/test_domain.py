import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import InputError
from harness.suites.oracle.inject import Settings, cases
from harness.suites.oracle.values import to_json
from tests.oracle.conftest import quoted

INJECT = ("record", "oracle-inject", "--set", "domain=domain.yaml")
NO_AUDITS = ("--set", "audits=0")

LOANS = """
    name: loans
    description: A customer asks about a loan.
    reference_date: 2025-01-01
    oracle: rules.py:decide
    final_type: string
    styles: {plain: Plain words.}
    parameters:
      $defs:
        Purpose: {enum: [car, home]}
      required: [amount, purpose, start, guarantor]
      properties:
        amount: {type: number, exclusiveMinimum: 0, maximum: 19.99, multipleOf: 0.01}
        purpose: {$ref: "#/$defs/Purpose"}
        start: {type: string, format: date, formatMinimum: 2025-01-01, formatMaximum: 2025-12-31}
        guarantor: {anyOf: [{type: string, examples: [Kim]}, {type: "null"}]}
        months: {type: integer, minimum: 12, maximum: 36, multipleOf: 12}
      if: {properties: {purpose: {const: home}}}
      then: {required: [months]}
    thresholds: {amount: [10], start: [2025-07-01]}
"""


def drawn(**settings):
    return [case["parameters"] for case in cases(Settings(**settings))]


def test_boundary_sets_hold_both_ends_of_every_band():
    assert {values["age"] for values in drawn(draw=["boundary"])} >= {18, 20, 21, 25, 26, 64, 65, 80}


@pytest.mark.parametrize(
    "rule", ['age >= 21 or coverage != "Premium"', 'age < 65 or (coverage, blackbox) == ("Basic", "Y")']
)
def test_pairwise_sets_cover_every_allowed_pair_in_fewer_rows(insurer, rule):
    def pairs(rows):
        return {pair for row in rows for pair in itertools.combinations(enumerate(row), 2)}

    insurer.edit("domain.yaml", 'age >= 21 or coverage != "Premium"', rule)
    settings = Settings(domain="domain.yaml", draw=["pairwise"])
    rows = [(*case["parameters"].values(), case["style"]) for case in cases(settings)]
    levels = [18, 20, 21, 25, 26, 64, 65, 80], ["Basic", "Standard", "Premium"], "YN", settings.loaded.file.styles
    names = "age", "coverage", "blackbox", "style"
    allowed = [row for row in itertools.product(*levels) if eval(rule, dict(zip(names, row, strict=True)))]
    assert pairs(rows) == pairs(allowed)
    assert len(rows) < len(allowed) / 3


def test_random_sets_reach_every_allowed_set_and_no_other():
    sets = {tuple(values.values()) for values in drawn(draw=["random"], count=12_000)}
    everything = itertools.product(range(18, 81), ["Basic", "Standard", "Premium"], "YN")
    assert sets == {row for row in everything if row[0] >= 21 or row[1] != "Premium"}


def test_more_draws_keep_the_earlier_ids_and_another_seed_changes_them():
    def ids(**settings):
        return [case["id"] for case in cases(Settings(draw=["random"], **settings))]

    assert ids(count=50)[:10] == ids(count=10) != ids(count=10, draw_seed=1)


def test_draws_are_the_same_under_any_hash_seed():
    code = "from harness.suites.oracle.inject import *; print(list(cases(Settings())))"
    for seed in ("1", "2"):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
        assert printed.strip() == str(list(cases(Settings())))


def test_decimals_dates_nulls_and_optional_parameters_are_drawn(project):
    sets = drawn(domain=project.write("loans.yaml", LOANS))

    assert {to_json(values["amount"]) for values in sets} >= {"0.01", "9.99", "10", "19.99"}
    assert all(values["amount"] == round(values["amount"], 2) for values in sets)
    assert {values["start"] for values in sets} >= {"2025-01-01", "2025-06-30", "2025-07-01", "2025-12-31"}
    assert {values["guarantor"] for values in sets} == {"Kim", None}
    months = {(values["purpose"], values.get("months", "left out")) for values in sets}
    assert months == {("car", "left out"), *itertools.product(["car", "home"], [12, 24, 36])}


def test_a_table_is_read_by_the_parameters_types(project):
    domain = project.write("loans.yaml", LOANS)
    header = "Amount;Purpose;Start;Guarantor;Months\n"
    table = project.write("rows.csv", f"{header}19.99;CAR;2025-02-01;;\n5.00;home;2025-02-01;007;2.4E+01\n")
    assert drawn(domain=domain, table=table) == [
        {"amount": 19.99, "purpose": "car", "start": "2025-02-01", "guarantor": None},
        {"amount": 5, "purpose": "home", "start": "2025-02-01", "guarantor": "007", "months": 24},
    ]
    for row, message in [("1.005;car;2025-02-01;;", "multipleOf"), ("1;car;01/02/2025;;", "YYYY-MM-DD")]:
        with pytest.raises(InputError, match=rf"rows.csv, line 2: .*{message}"):
            drawn(domain=domain, table=project.write("rows.csv", header + row))


def test_a_missing_argument_and_a_null_one_survive_both_suites(project, server):
    project.write("loans.yaml", LOANS)
    project.write("rules.py", "def decide(amount, purpose, start, guarantor, months=None): return '1.10'")
    arguments = {"amount": 19.99, "purpose": "car", "start": "2025-08-01", "guarantor": None}
    project.write("rows.jsonl", json.dumps(arguments))
    said = ["19.99", "for a car", "from 2025-08-01", "with no guarantor"]
    reading = quoted(**dict(zip(arguments, zip(arguments.values(), said, strict=True), strict=True)), months=None)
    replies = iter([{"utterance": " ".join(said)}, reading, reading | {"guarantor": "not stated"}])
    server.script = lambda _: next(replies)
    project.run("record", "oracle-inject", "--set", "domain=loans.yaml", "--set", "table=rows.jsonl", *NO_AUDITS)
    project.harness("export", "latest", "--artifacts", ".")
    truth = json.loads(project.read("golden.jsonl"))["oracle_injected_truth"]
    assert truth == {"expected_parsed_arguments": arguments, "expected_deterministic_final_value": "1.10"}

    swapped = {name: value for name, value in arguments.items() if value} | {"months": None}
    server.script = lambda _: {"arguments": swapped, "final_value": "1.1"}
    project.run("record", "oracle-eval", "--set", "domain=loans.yaml", "--set", "golden=golden.jsonl", expect=1)
    rows = project.sql("SELECT field, expected, actual FROM oracle_confusions ORDER BY field")
    assert [tuple(row.values()) for row in rows] == [
        ("final_value", '"1.10"', '"1.1"'),
        ("guarantor", "null", "(missing)"),
        ("months", "(missing)", "null"),
    ]
    assert (
        project.value("SELECT band FROM oracle_accuracy_by_value WHERE field = 'start'") == "2025-07-01 to 2025-12-31"
    )


@pytest.mark.parametrize(
    ("old", "new", "at", "message"),
    [
        ("2024-12-31", "86400", "reference_date", "YYYY-MM-DD"),
        ("constraints:", "constrains:", "constrains", "Did you mean 'constraints'"),
        ("type: integer", "type: int", "type: int", "not valid"),
        ("maximum: 80", "maximun: 80", "    age:", "needs an enum"),
        ("maximum: 80", "maximum: 8", "    age:", "no value lies between"),
        ("maximum: 80", "maximum: 1e30", "    age:", "more than 15 digits"),
        ("type: integer", "$ref: other.json", "parameters:", "must name a part of this schema"),
        ("[21, 26, 65]", "[21, 260]", "    age:", "threshold 260 is outside"),
        ("required: [age,", "required: [aeg,", "aeg", "none of the parameters"),
        ("age: customer_age", "aeg: customer_age", "aeg", "none of the parameters"),
        ("coverage: coverage_type", "coverage: customer_age", "coverage: customer_age", "is taken"),
        ("Y: true, N: false", "Y: true", "    blackbox:", "must map exactly Y, N"),
        ("Y: true, N: false", "Y: true, N: true", "    blackbox:", "map to one"),
        ("age >= 21", "age = 21", "age = 21", "not an expression"),
        ('"Premium"', "Premium", "age >= 21", "Put text in quotes"),
        ("age >= 21", "coverage > 21", "coverage > 21", "cannot be worked out"),
        ("age >= 21", "age", "- age or", "neither true nor false"),
        ("age >= 21", "age.__class__ == 1", "__class__", "cannot be worked out"),
        ('age >= 21 or coverage != "Premium"', "age > 80", "constraints:", "meets the constraints"),
        ("language: Korean", "language: Klingon", "Klingon", "cannot be checked for"),
        ("Basic: [Basic,", "Basik: [Basic,", "    coverage:", "none of its listed values"),
        ("  blackbox: [dashcam", "  box: [dashcam", "box: [dashcam", "none of the parameters"),
        ("oracle: rates", "final_type: object\noracle: rates", "final_type", "give the type of each field"),
        ("ko-slang:", "ko slang:", "ko slang", "letters and digits"),
    ],
)
def test_a_bad_domain_is_named_by_line_before_any_call(insurer, model, old, new, at, message):
    insurer.edit("domain.yaml", "table: table.csv\n", "")
    if "maximun" in new:
        insurer.edit("domain.yaml", "thresholds:\n  age: [21, 26, 65]\n", "")
    insurer.edit("domain.yaml", old, new)
    line = next(number for number, text in enumerate(insurer.read("domain.yaml").splitlines(), 1) if at in text)

    error = insurer.harness(*INJECT, expect=2).stderr
    assert f"domain.yaml, line {line}:" in error and message in error
    assert model.asked == [] and not Path("cassettes/oracle-inject.json").exists()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("17,Basic,Y,", "less than the minimum"),
        ("23.5,Basic,Y,", "valid integer"),
        ("23,Gold,Y,", "'Basic', 'Standard' or 'Premium'"),
        ("23,Basic,,", "blackbox: a value is required"),
        ("19,Premium,Y,", "breaks the constraint"),
        ("23,Basic,Y,shouting", "ko-slang"),
    ],
)
def test_a_bad_table_row_is_named_by_line(insurer, row, message):
    insurer.write("table.csv", f"{insurer.read('table.csv')}{row}\n")
    error = insurer.harness(*INJECT, expect=2).stderr
    assert "table.csv, line 5" in error and message in error

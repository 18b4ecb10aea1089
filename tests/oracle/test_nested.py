"""Objects, lists and dates as parameters, and an object as the truth."""

import itertools
import json
from datetime import date

import pytest

from harness import InputError
from harness.scripted import Raw, ScriptedServer
from harness.suites.oracle.inject import Settings, cases
from tests.oracle.conftest import exported, is_generator, quoted

TRIPS = """
    name: trips
    description: A traveller asks what travel insurance costs.
    reference_date: 2025-01-01
    oracle: rules.py:quote
    final_type: {amount: number, is_waived: boolean}
    styles: {plain: Plain words.}
    parameters:
      required: [trip, extras, bags]
      properties:
        trip:
          type: object
          properties:
            start: {type: string, format: date, formatMinimum: 2025-01-01, formatMaximum: 2025-01-20}
            end: {type: string, format: date, formatMinimum: 2025-01-01, formatMaximum: 2025-01-31}
        extras: {type: array, uniqueItems: true, maxItems: 3, items: {enum: [ski, golf, dive]}}
        bags:
          type: array
          maxItems: 2
          items: {properties: {kg: {type: number, minimum: 0.1, maximum: 30, multipleOf: 0.1}}}
        child:
          properties:
            age: {type: integer, minimum: 0, maximum: 17}
    thresholds:
      child.age: [2]
      bags.*.kg: [23]
      trip.start: [2025-01-10]
    constraints:
      - 0 <= trip.end - trip.start <= 14
      - trip.start >= today + 1
      - sum(bag.kg for bag in bags) <= 50
"""
ROW = {"trip": {"start": "2025-01-05", "end": "2025-01-09"}, "extras": ["ski", "golf"], "bags": [{"kg": 19.9}]}
UTTERANCE = "I go from 2025-01-05 to 2025-01-09 for golf and ski, with one bag of 19.9 kg. How much?"


@pytest.fixture
def trips(project):
    project.write("trips.yaml", TRIPS)
    project.write("rules.py", "def quote(**_): return {'amount': '12.30', 'is_waived': False, 'request_id': 7}")
    project.write("rows.jsonl", json.dumps(ROW))
    return project


def drawn(method, **settings):
    return [case["parameters"] for case in cases(Settings(domain="trips.yaml", draw=[method], **settings))]


@pytest.mark.parametrize("method", ["boundary", "pairwise", "random"])
def test_nested_values_are_drawn_within_their_schema_and_constraints(trips, method):
    sets = drawn(method, count=600)

    for values in sets:
        start, end = map(date.fromisoformat, values["trip"].values())
        assert 0 <= (end - start).days <= 14 and start > date(2025, 1, 1)
        assert len(set(values["extras"])) == len(values["extras"])
        assert sum(bag["kg"] for bag in values["bags"]) <= 50
    assert {len(values["extras"]) for values in sets} == {0, 1, 2, 3}
    assert {values.get("child", {}).get("age") for values in sets} >= {None, 0, 1, 2, 17}
    if method != "random":
        assert {bag["kg"] for values in sets for bag in values["bags"]} >= {0.1, 22.9, 23, 30}


def test_pairwise_sets_pair_nested_fields_where_both_are_present(trips):
    sets = [values for values in drawn("pairwise") if values["bags"] and "child" in values]
    pairs = {(values["bags"][0]["kg"], values["child"]["age"]) for values in sets}
    assert pairs == set(itertools.product([0.1, 22.9, 23, 30], [0, 1, 2, 17]))


@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        ('trip.start == "2025-01-05" and trip["end"] - 4 == trip.start', True),
        ('trip.end - date("2024-12-31") == 9 and trip.start.weekday() == 6 and trip.end.month == 1', True),
        ('years("2000-01-06", trip.start) == 24 and years("2000-01-05", trip.start) == 25', True),
        ("child != null and child.age > 1", False),
    ],
)
def test_constraints_work_with_dates_and_fields(trips, rule, holds):
    trips.edit("trips.yaml", "trip.start >= today + 1", rule)
    assert (Settings(domain="trips.yaml").loaded.problem_with(ROW) is None) == holds


def test_mistakes_in_nested_parts_are_named(trips):
    trips.write("rows.jsonl", json.dumps(ROW | {"bags": [{"kg": 1.25}]}))
    with pytest.raises(InputError, match=r"line 1: bags\.\*\.kg: 1.25 does not fit its multipleOf"):
        drawn("table", table="rows.jsonl")
    trips.edit("trips.yaml", "bags.*.kg", "bags.kg")
    with pytest.raises(InputError, match=r"line 25: 'bags.kg' is none of .*bags\.\*\.kg"):
        drawn("random")


def inject(trips, server, end="2025-01-09"):
    trip = quoted(start=("2025-01-05", "from 2025-01-05"), end=("2025-01-09", end))
    extras = list(quoted(a=("golf", "golf"), b=("ski", "ski")).values())
    bags = list(quoted(a=(quoted(kg=(19.9, "19.9 kg")), "one bag")).values())
    reading = quoted(trip=(trip, ""), extras=(extras, ""), bags=(bags, ""), child=None)
    server.script = lambda asked: {"utterance": UTTERANCE} if is_generator(asked) else reading
    settings = ("--set", "domain=trips.yaml", "--set", "table=rows.jsonl", "--set", "audits=0")
    trips.run("record", "oracle-inject", *settings, expect=None)
    return exported(trips)


def test_each_nested_value_needs_its_own_quotation(trips, server):
    assert inject(trips, server, end="until Friday") == []
    assert "trip.end reads as 2025-01-09, but" in exported(trips, "quarantine.jsonl")[0]["reason"]


def test_a_golden_date_in_another_form_is_refused_and_not_graded(trips, server):
    inject(trips, server)
    trips.edit("out/golden.jsonl", '"end": "2025-01-09"', '"end": "09/01/2025"')
    settings = ("--set", "domain=trips.yaml", "--set", "golden=out/golden.jsonl")
    assert "trip.end: 09/01/2025 is not a date" in trips.harness("record", "oracle-eval", *settings, expect=2).stderr


def test_an_object_is_the_truth_and_each_field_has_a_verdict(trips, server):
    [record] = inject(trips, server)
    assert record["oracle_injected_truth"] == {
        "expected_parsed_arguments": ROW,
        "expected_deterministic_final_value": {"amount": 12.3, "is_waived": False},
    }

    def graded(final_value, **changed):
        with ScriptedServer(lambda _: Raw(200, {"arguments": ROW | changed, "final_value": final_value})) as system:
            settings = (
                "--set",
                "domain=trips.yaml",
                "--set",
                "golden=out/golden.jsonl",
                "--set",
                f"system={system.url}/x",
            )
            run = trips.run("record", "oracle-eval", *settings, "--set", "tolerance=0.01", expect=None)["run_id"]
        failed = trips.sql(f"SELECT name, decided_by FROM verdicts WHERE run_id = '{run}' AND status = 'failed'")
        return {row["name"]: row["decided_by"] for row in failed}

    right = {"amount": "12.31", "is_waived": False, "note": "ignored"}
    assert graded(right, extras=["golf", "ski"]) == {}
    assert graded(right | {"is_waived": 0}) == dict.fromkeys(["final_value", "final_value.is_waived"], "calculation")
    assert graded(12.3).keys() == {"final_value", "final_value.amount", "final_value.is_waived"}
    assert graded(right, extras=["golf", "ski", "ski"]) == {"extras": "extraction"}
    assert graded(right, trip=ROW["trip"] | {"end": "2025-01-10"}) == {"trip": "extraction", "trip.end": "extraction"}
    bands = trips.sql("SELECT DISTINCT band FROM oracle_accuracy_by_value WHERE field = 'trip.start'")
    assert bands == [{"band": "2025-01-01 to 2025-01-09"}]

"""`harness agreement`, against statsmodels. The judge is scripted."""

import numpy as np
import pytest
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.proportion import proportion_confint

from harness.storage import database

SUITE = """
    from harness import Suite

    suite = Suite("labelled", cases="cases.csv")

    @suite.case
    async def judge(ctx, case):
        await ctx.judge("is polite", case["answer"], rubric="It is polite.")
"""
TABLE = {("yes", "pass"): 11, ("YES", "fail"): 2, ("no", "pass"): 3, ("0", "fail"): 7, ("", "pass"): 1}


@pytest.fixture
def judged(project, server):
    server.script = lambda asked: {"reason": "So it is.", "verdict": "fail" if "> fail" in asked.prompt else "pass"}
    rows = [f"{verdict} {n},{label}" for (label, verdict), count in TABLE.items() for n in range(count)]
    project.write("cases.csv", "\n".join(["answer,Is Polite", *rows, ",no"]))
    project.write("s.py", SUITE)
    project.harness("record", "s.py", expect=1)
    return project


def test_the_figures_and_the_differences_from_labels_in_the_cases_own_file(judged):
    rows = {row["figure"]: row for row in judged.harness("agreement", "cases.csv", "--format", "json").json}
    for figure, (count, of) in {"agreement": (18, 23), "false yes": (3, 10), "false no": (2, 13)}.items():
        row = rows[figure]
        assert (row["count"], row["cases"], row["value"]) == (count, of, pytest.approx(count / of))
        assert (row["low"], row["high"]) == pytest.approx(proportion_confint(count, of, method="wilson"))
    table = np.array([[11, 2], [3, 7]])
    smoothed = cohens_kappa(table + 0.5)
    assert [rows["kappa"][column] for column in ("value", "low", "high")] == pytest.approx(
        [cohens_kappa(table).kappa, smoothed.kappa_low, smoothed.kappa_upp]
    )
    differences = judged.harness("agreement", "cases.csv", "--differences", "--format", "json").json
    assert sorted((row["error"], row["answer"][:4]) for row in differences) == [
        *[("false no", "fail")] * 2,
        *[("false yes", "pass")] * 3,
    ]
    shown = judged.harness("agreement", "cases.csv", "cassettes/labelled.json").stdout
    assert "So it is." in shown and "Left out: 1 label" in shown and "scripted answers" in shown


def test_labels_of_one_kind_give_no_kappa(judged):
    passed = judged.value("SELECT min(case_id) FROM verdicts WHERE status = 'passed'")
    judged.write("labels.jsonl", f'{{"case_id": "{passed}", "label": true}}')
    rows = judged.harness("agreement", "labels.jsonl", "--id", "case_id", "--format", "json").json
    assert [row["value"] for row in rows] == [1, None, None, 0]


def test_labels_that_cannot_be_used_are_named(judged):
    for text, message in {
        "id,label\na,maybe": "labels.csv, line 2: label: 'maybe' is no label",
        "id,kind\na,yes": "a column named 'is polite' or 'label'",
        "name,label\na,yes": "name it with --id",
    }.items():
        judged.write("labels.csv", text)
        assert message in judged.harness("agreement", "labels.csv", expect=2).stderr
    assert "no verdict from ctx.judge" in judged.harness("agreement", "cases.csv", "--repeat", 1, expect=2).stderr


@pytest.mark.parametrize("cases", [20, 100])
@pytest.mark.parametrize("shares", [(0.48, 0.02, 0.02, 0.48), (0.8, 0.05, 0.05, 0.1), (0.3, 0.2, 0.2, 0.3)])
def test_kappas_interval_holds_the_true_value_about_as_often_as_it_says(shares, cases):
    true = cohens_kappa(np.reshape(shares, (2, 2))).kappa
    tables = np.random.default_rng(0).multinomial(cases, shares, size=1000)
    with database.in_memory() as connection:
        connection.execute(
            """CREATE TABLE drawn AS SELECT measure, cell < 2 AS label, cell % 2 = 0 AS judged,
            unnest(range((?::JSON::INT[])[4 * measure + cell + 1])) FROM range(1000) t(measure), range(4) u(cell)""",
            [str(tables.ravel().tolist())],
        )
        [(covered,)] = connection.execute(
            f"SELECT avg(({true} BETWEEN low AND high)::INT) FROM kappas('drawn')"
        ).fetchall()
    assert covered > 0.92

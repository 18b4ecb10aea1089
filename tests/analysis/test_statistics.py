"""The SQL statistics, against scipy and statsmodels."""

from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint

from harness.storage import database
from harness.storage.log import Log
from tests.analysis.quiz import DOWN, INVALID


@pytest.fixture(scope="module")
def log():
    with Log(database.in_memory(), "memory") as opened:
        yield opened


def estimate(log, macro, values, cases, measures=None):
    measures = np.zeros(len(values), int) if measures is None else measures
    log.connection.register("samples", {"measure": measures, "case_id": cases, "value": values.astype(float)})
    return log.select(f"FROM {macro}('samples') ORDER BY measure").dicts()


def noisy(random, difficulty, verdicts):
    """A case's verdicts rest on one generated output, so they mostly agree."""
    good = random.random(difficulty.shape) < difficulty
    return (random.random((*difficulty.shape, verdicts)) < np.where(good, 0.97, 0.1)[..., None]).astype(int)


def test_t_percentiles(log):
    for df, found in log.select("SELECT df, t_975(df) FROM (SELECT unnest(range(1, 200) || [5000]) AS df)").rows:
        assert found == pytest.approx(stats.t.ppf(0.975, df), abs=2e-5)


@pytest.mark.parametrize(("ups", "downs"), [(0, 1), (0, 5), (6, 0), (3, 3), (2, 11), (2400, 2600), (1, 400)])
def test_the_sign_test_is_the_exact_binomial_test(log, ups, downs):
    [(p_value,)] = log.select("SELECT sign_test(?, ?)", [ups, downs]).rows
    assert p_value == pytest.approx(stats.binomtest(ups, ups + downs).pvalue, rel=1e-9)


@pytest.mark.parametrize(("passed", "total"), [(0, 7), (7, 7), (1, 1), (10, 12), (1, 500), (250, 500)])
def test_independent_verdicts_get_the_wilson_interval(log, passed, total):
    [rate] = estimate(log, "clustered_rates", np.arange(total) < passed, np.arange(total))
    assert (rate["low"], rate["high"]) == pytest.approx(proportion_confint(passed, total, method="wilson"), abs=1e-6)


def test_verdicts_that_always_agree_count_as_one_a_case(log):
    [rate] = estimate(log, "clustered_rates", np.repeat(np.arange(30) < 24, 12), np.repeat(np.arange(30), 12))
    assert (rate["low"], rate["high"]) == pytest.approx(proportion_confint(24, 30, method="wilson"), abs=1e-6)


def test_a_failure_does_not_buy_a_narrower_interval_than_a_clean_run_has(log):
    cases = np.repeat(np.arange(30), 12)
    lows = [estimate(log, "clustered_rates", np.arange(360) >= failed, cases)[0]["low"] for failed in range(14)]
    assert max(lows[1:]) < lows[0] + 0.005


@pytest.mark.parametrize("seed", range(4))
def test_the_paired_interval_is_clustered_by_case(log, seed):
    random = np.random.default_rng(seed)
    cases = np.repeat(np.arange(4 + 9 * seed), random.integers(1, 12, 4 + 9 * seed))
    moves = random.normal(size=cases.max() + 1)[cases] + random.normal(size=len(cases))
    fit = sm.OLS(moves, np.ones(len(moves))).fit(cov_type="cluster", cov_kwds={"groups": cases}, use_t=True)
    [found] = estimate(log, "paired_differences", moves, cases)
    assert [found["difference"], found["low"], found["high"]] == pytest.approx(
        [*fit.params, *fit.conf_int()[0]], abs=1e-5
    )


@pytest.mark.parametrize(("cases", "verdicts"), [(12, 1), (30, 12), (200, 3)])
def test_identical_noisy_systems_seldom_raise_an_alarm(log, cases, verdicts):
    random, trials = np.random.default_rng(1), 2000
    difficulty = random.beta(4, 2, (trials, cases))
    moves = noisy(random, difficulty, verdicts) - noisy(random, difficulty, verdicts)
    trial, case, _ = np.indices(moves.shape).reshape(3, -1)
    found = estimate(log, "paired_differences", moves.ravel(), case, trial)
    assert np.mean([row["p_value"] < 0.05 for row in found]) <= 0.05
    assert np.mean([row["low"] is not None and not row["low"] <= 0 <= row["high"] for row in found]) <= 0.065


def test_rate_intervals_cover_the_truth_and_a_real_drop_is_found(log):
    random = np.random.default_rng(2)
    before, after = (noisy(random, np.full((1000, 60), chance), 12) for chance in (0.9, 0.5))
    trial, case, _ = np.indices(before.shape).reshape(3, -1)
    rates = estimate(log, "clustered_rates", before.ravel(), case, trial)
    assert np.mean([row["low"] <= 0.9 * 0.97 + 0.1 * 0.1 <= row["high"] for row in rates]) >= 0.93
    drops = estimate(log, "paired_differences", (after - before).ravel(), case, trial)
    assert np.mean([row["p_value"] < 0.05 for row in drops]) >= 0.8


def test_a_diff_of_one_verdict_a_case_is_mcnemars_test(quiz):
    quiz.edit("range(8)", "range(20)")
    quiz.record("a", c0="no", c1="no")
    quiz.record("b", **{f"c{n}": "no" for n in range(1, 11)})
    [found] = quiz.table("stats")
    assert found["p_value"] == pytest.approx(mcnemar([[9, 9], [1, 1]], exact=True).pvalue)
    assert (found["low_b"], found["high_b"]) == pytest.approx(proportion_confint(10, 20, method="wilson"), abs=1e-6)
    paired = stats.ttest_1samp([1] + [-1] * 9 + [0] * 10, 0).confidence_interval()
    assert (found["low"], found["high"]) == pytest.approx(paired, abs=1e-5)
    assert "9 cases worse, 1 better; p = 0.021, unlikely to be noise" in quiz.diff(expect=1).stdout


def test_repeats_give_flaky_verdicts_and_pass_at_k(quiz, project):
    quiz.edit("range(8)", "range(4)")
    answers = {"c1": ["yes", "no", "no", "yes"], "c2": ["no", INVALID, "yes", "no"], "c3": ["yes", "yes", "yes", DOWN]}
    quiz.record("a", "--repeat", 4, **answers)
    flaky = project.harness("sql", "--query", "flaky", "--format", "json").json
    assert [(row["case_id"], row["passed"], row["repeats"]) for row in flaky] == [("c1", 2, 4), ("c2", 1, 4)]
    samples = [[1, 1, 1, 1], [1, 0, 0, 1], [0, 0, 1, 0], [1, 1, 1]]
    found = project.harness("sql", "--query", "pass-at-k", "--format", "json").json
    assert [row["k"] for row in found] == [1, 2, 3, 4]
    for row in found:
        draws = [list(combinations(sample, row["k"])) for sample in samples if len(sample) >= row["k"]]
        counted = [np.mean([np.mean(list(map(rule, each))) for each in draws]) for rule in (any, all)]
        assert [row["pass_at_k"], row["pass_hat_k"]] == pytest.approx(counted)
    assert "2 flaky verdicts" in project.harness("matrix").stdout

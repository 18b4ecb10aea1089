-- The percentile of Student's t that is z in a normal distribution, by Fisher's series. It needs 5 degrees of freedom.
CREATE OR REPLACE MACRO t_for(z, df) AS
z + (z ^ 3 + z) / 4 / df + (5 * z ^ 5 + 16 * z ^ 3 + 3 * z) / 96 / df ^ 2
    + (3 * z ^ 7 + 19 * z ^ 5 + 17 * z ^ 3 - 15 * z) / 384 / df ^ 3
    + (79 * z ^ 9 + 776 * z ^ 7 + 1482 * z ^ 5 - 1920 * z ^ 3 - 945 * z) / 92160 / df ^ 4;

-- The 97.5th percentile of Student's t: tabled up to 9 degrees of freedom.
CREATE OR REPLACE MACRO t_975(df) AS
CASE WHEN df > 9 THEN t_for(1.959964::DOUBLE, df)
ELSE [12.706205, 4.302653, 3.182446, 2.776445, 2.570582, 2.446912, 2.364624, 2.306004, 2.262157][df]::DOUBLE END;

-- The two-sided p-value of the exact sign test.
CREATE OR REPLACE MACRO sign_test(ups, downs) AS
least(1, 2 * list_sum([
    exp(lgamma(ups + downs + 1) - lgamma(k + 1) - lgamma(ups + downs - k + 1) - (ups + downs) * ln(2))
    FOR k IN range(least(ups, downs) + 1)
]));

-- Each measure's mean and its variance clustered by case, given the name of a table (measure, case_id, value).
CREATE OR REPLACE MACRO clustered_means(samples) AS TABLE
WITH by_case AS (
    SELECT measure, count(*) AS size, fsum(value::DOUBLE) AS total
    FROM query_table(samples) WHERE isfinite(value::DOUBLE) GROUP BY measure, case_id
), centred AS (
    SELECT *, fsum(total) OVER measured / sum(size) OVER measured AS centre
    FROM by_case WINDOW measured AS (PARTITION BY measure)
)
SELECT
    measure, sum(size)::BIGINT AS n, count(*) AS cases, any_value(centre) AS mean,
    fsum((total - centre * size) ^ 2) / sum(size) ^ 2 AS variance,
    count(*) FILTER (total > 1e-12) AS above, count(*) FILTER (total < -1e-12) AS below
FROM centred GROUP BY measure;

-- Each measure's rate with a 95% Wilson interval, widened for cases whose verdicts agree. Takes the same table.
CREATE OR REPLACE MACRO clustered_rates(outcomes) AS TABLE
WITH sized AS (
    -- One imagined case, whose verdicts all go against the rest, stands for those that a small sample has missed.
    SELECT
        *, greatest(1, (variance * n ^ 2 + (n / cases) ^ 2) / (n * mean * (1 - mean) + n / cases)) AS design_effect,
        1.959964 ^ 2 * design_effect / n AS pull
    FROM clustered_means(outcomes)
), bounded AS (
    SELECT *, (mean + pull / 2) / (1 + pull) AS middle, sqrt(pull * (mean * (1 - mean) + pull / 4)) / (1 + pull) AS reach
    FROM sized
)
SELECT
    measure, round(mean * n)::BIGINT AS passed, n AS decided, cases, mean AS rate,
    greatest(middle - reach, 0) AS low, least(middle + reach, 1) AS high
FROM bounded;

-- Each measure's mean paired difference, with a 95% interval and a sign test, both by case. Takes the same table.
CREATE OR REPLACE MACRO paired_differences(differences) AS TABLE
WITH reached AS (
    SELECT
        *, CASE WHEN cases > 1 AND variance > 1e-24
            THEN t_975(cases - 1) * sqrt(variance * cases / (cases - 1)) END AS reach
    FROM clustered_means(differences)
)
SELECT
    measure, n AS pairs, cases, mean AS difference, mean - reach AS low, mean + reach AS high,
    above AS cases_up, below AS cases_down, sign_test(above, below) AS p_value
FROM reached;

-- The pass rate of each run in a list, with its 95% interval. It leaves out the `undecided` cells, and the cases
-- that passed `without_verdict`. Its `unit` is the verdict, or the case in a run that gave no verdict at all.
CREATE OR REPLACE MACRO pass_rates(run_ids) AS TABLE
WITH rated AS (
    SELECT run_id, case_id, status, name = '(case)' AS whole, bool_and(whole) OVER (PARTITION BY run_id) AS by_case
    FROM cells(run_ids)
), run_outcomes AS (
    SELECT run_id AS measure, case_id, is_pass(status) AS value FROM rated WHERE by_case OR NOT (whole AND status = 'passed')
), beside AS (
    SELECT
        run_id, CASE WHEN by_case THEN 'case' ELSE 'verdict' END AS unit,
        count(*) FILTER (status IN ('blocked', 'diverged', 'error')) AS undecided,
        count(*) FILTER (whole AND status = 'passed' AND NOT by_case) AS without_verdict
    FROM rated GROUP BY run_id, by_case
)
FROM (SELECT * RENAME (measure AS run_id) FROM clustered_rates('run_outcomes')) JOIN beside USING (run_id);

-- Each verdict of a run across its repeats. It is flaky if it both passed and failed.
CREATE OR REPLACE MACRO stability(run) AS TABLE
WITH judged AS (FROM cells([run])),
-- A repeat that was rejected before it came to a verdict failed that verdict.
samples AS (
    SELECT
        case_id, verdict, nth, ended.repeat,
        coalesce(judged.status, CASE WHEN ended.status = 'failed' AND ended.message IS NOT NULL THEN 'unreached' END,
            CASE WHEN name = '(case)' THEN ended.status END) AS status
    FROM (
        SELECT DISTINCT case_id, name, verdict, nth FROM judged
        QUALIFY name <> '(case)' OR bool_and(name = '(case)') OVER (PARTITION BY case_id)
    )
    JOIN (SELECT case_id, repeat, status, message FROM cases WHERE run_id = run) AS ended USING (case_id)
    LEFT JOIN (SELECT * EXCLUDE (name) FROM judged) AS judged USING (case_id, repeat, verdict, nth)
)
SELECT
    case_id, verdict, nth, count(*) FILTER (status = 'passed') AS passed, count(is_pass(status)) AS decided,
    passed BETWEEN 1 AND decided - 1 AS flaky
FROM samples GROUP BY case_id, verdict, nth HAVING decided > 0;

-- For each k, the chance that a case passes in at least one of k repeats (pass@k), and in all of them (pass^k).
CREATE OR REPLACE MACRO pass_at_k(run) AS TABLE
WITH sampled AS (
    SELECT count(is_pass(status)) AS n, count(*) FILTER (status = 'passed') AS c
    FROM cases WHERE run_id = run AND NOT starts_with(case_id, 'shared:') GROUP BY case_id
), drawn AS (
    SELECT n, c, count(*) AS alike, unnest(range(1, n + 1)) AS k FROM sampled GROUP BY n, c
), chances AS (
    SELECT
        k, alike,
        1 - product(greatest(n - c - k + 1, 0) / (n - k + 1)) OVER draws AS any_passes,
        product(greatest(c - k + 1, 0) / (n - k + 1)) OVER draws AS all_pass
    FROM drawn WINDOW draws AS (PARTITION BY n, c ORDER BY k)
)
SELECT
    k, sum(alike)::BIGINT AS cases,
    weighted_avg(any_passes, alike) AS pass_at_k, weighted_avg(all_pass, alike) AS pass_hat_k
FROM chances GROUP BY k ORDER BY k;

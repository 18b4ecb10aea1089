-- A row for each of $runs. The table against_first holds the `diff_stats` of the first run and each other.
-- Both corrections keep the chance that noise alone sets any run apart under 5%: Holm's for p, and Bonferroni's for the
-- intervals, whose normal percentile is $z.
WITH tested AS (
    SELECT
        *, p_value * (len($runs) - row_number() OVER (ORDER BY p_value, run_id)) AS scaled,
        greatest(high - difference, difference - low)
            * CASE WHEN len($runs) = 2 THEN 1 WHEN cases > 5 THEN t_for($z, cases - 1) / t_975(cases - 1) END AS reach
    FROM against_first
), corrected AS (
    SELECT
        run_id, pairs, difference,
        CASE WHEN reach IS NOT NULL THEN greatest(difference - reach, -1) END AS difference_low,
        CASE WHEN reach IS NOT NULL THEN least(difference + reach, 1) END AS difference_high,
        cases_better, cases_worse, p_value, least(1, max(scaled) OVER (ORDER BY p_value)) AS p_corrected
    FROM tested
), asked AS (
    SELECT *, service = 'judge' OR prompt IS NOT DISTINCT FROM 'prompts/harness/judge' AS judges FROM call_costs
), spent AS (
    -- The judge is the same for all, and no part of what a model would cost in use.
    SELECT
        run_id, count(*) AS calls, list(DISTINCT model) AS models,
        sum(prompt_tokens)::BIGINT AS prompt_tokens, sum(completion_tokens)::BIGINT AS completion_tokens,
        total_cost(cost) AS cost, quantile_cont(latency_ms, 0.5) AS p50_ms, quantile_cont(latency_ms, 0.95) AS p95_ms
    FROM asked WHERE NOT judges GROUP BY run_id
), judged AS (
    SELECT run_id, count(*) AS judge_calls, total_cost(cost) AS judge_cost, list(DISTINCT model) AS judge_models
    FROM asked WHERE judges GROUP BY run_id
)
SELECT
    run_id, coalesce(label, run_id) AS name, suite, status, answered_by, runs.cases,
    rates.passed, decided, undecided, rate, low, high, corrected.* EXCLUDE (run_id), spent.* EXCLUDE (run_id, models),
    judge_calls, judge_cost, coalesce(list_has_any(models, judge_models), false) AS graded_itself
FROM runs
LEFT JOIN pass_rates($runs) AS rates USING (run_id)
LEFT JOIN corrected USING (run_id)
LEFT JOIN spent USING (run_id)
LEFT JOIN judged USING (run_id)
WHERE list_contains($runs, run_id) ORDER BY list_position($runs, run_id)

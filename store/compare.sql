-- A row for each of $runs. The table against_first holds the `diff_stats` of the first run and each other.
WITH tested AS (
    SELECT *, p_value * (len($runs) - row_number() OVER (ORDER BY p_value, run_id)) AS scaled FROM against_first
), corrected AS (
    -- Holm's method: the chance that any run differs from the first by noise alone stays under the level that is read.
    SELECT
        run_id, pairs, difference, low AS difference_low, high AS difference_high, cases_better, cases_worse, p_value,
        least(1, max(scaled) OVER (ORDER BY p_value)) AS p_corrected
    FROM tested
), spent AS (
    -- The judge is the same for all, and no part of what a model would cost in use.
    SELECT
        run_id, count(*) AS calls,
        sum(prompt_tokens)::BIGINT AS prompt_tokens, sum(completion_tokens)::BIGINT AS completion_tokens,
        total_cost(cost) AS cost, quantile_cont(latency_ms, 0.5) AS p50_ms, quantile_cont(latency_ms, 0.95) AS p95_ms
    FROM call_costs WHERE service <> 'judge' GROUP BY run_id
), judged AS (
    SELECT run_id, count(*) AS judge_calls, total_cost(cost) AS judge_cost
    FROM call_costs WHERE service = 'judge' GROUP BY run_id
)
SELECT
    run_id, coalesce(label, run_id) AS name, suite, status, answered_by, runs.cases,
    rates.passed, decided, undecided, rate, low, high, corrected.* EXCLUDE (run_id), spent.* EXCLUDE (run_id),
    judge_calls, judge_cost
FROM runs
LEFT JOIN pass_rates($runs) AS rates USING (run_id)
LEFT JOIN corrected USING (run_id)
LEFT JOIN spent USING (run_id)
LEFT JOIN judged USING (run_id)
WHERE list_contains($runs, run_id) ORDER BY list_position($runs, run_id)

-- The pass rate, with its 95% interval, of the 30 runs of a suite that end with a run.
WITH recent AS (
    SELECT earlier.* FROM runs AS earlier JOIN runs AS given USING (suite)
    WHERE given.run_id = getvariable('run') AND earlier.started_at <= given.started_at
    ORDER BY earlier.started_at DESC LIMIT 30
)
SELECT
    run_id, label, started_at, mode, status, rates.passed, decided, unit, rate, low, high,
    error + blocked + diverged AS undecided_cases, answered_by
FROM recent LEFT JOIN pass_rates((SELECT list(run_id) FROM recent)) AS rates USING (run_id) ORDER BY started_at

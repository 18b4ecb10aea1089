-- These runs, in their order, each with its pass rate and its cost.
SELECT
    runs.*,
    -- A cassette is labelled with its path as typed, and a file that is passed around needs no one's home folder.
    coalesce(if(label ~ '(?i)(/|[a-z]:).*[.]json', parse_filename(label), label), run_id) AS name,
    rates.passed AS verdicts_passed, decided, unit, undecided, without_verdict, rate, low, high,
    calls AS model_calls, unpriced_calls, cost, paid
FROM runs
LEFT JOIN pass_rates($runs) AS rates USING (run_id)
LEFT JOIN (FROM run_costs WHERE run_id IN (SELECT unnest($runs))) USING (run_id)
WHERE run_id IN (SELECT unnest($runs)) ORDER BY list_position($runs, run_id)

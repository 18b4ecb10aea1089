-- Calls, tokens and latency by step, with a step's regenerations counted as one. Only a live call has a duration.
WITH totals AS (
    SELECT
        run_id,
        if(starts_with(case_id, 'shared:'), case_id,
            ltrim(regexp_replace(step, '(^|/)attempt-\d+', '', 'g'), '/')) AS step,
        kind, service, count(*) AS calls,
        sum(prompt_tokens) + coalesce(sum(completion_tokens), 0) AS tokens,
        quantile_cont(duration_ms, [0.05, 0.25, 0.5, 0.75, 0.95]) AS milliseconds,
        sum(duration_ms) AS spent
    FROM calls WHERE run_id IN (SELECT unnest($runs)) GROUP BY 1, 2, 3, 4
)
SELECT *, count(*) OVER () AS steps, sum(spent) OVER alike AS all_spent, sum(calls) OVER alike AS all_calls
FROM totals WINDOW alike AS (PARTITION BY step, kind, service)
ORDER BY all_spent DESC NULLS LAST, all_calls DESC, step, kind, service, list_position($runs, run_id)
LIMIT $most

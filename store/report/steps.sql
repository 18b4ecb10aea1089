-- Calls, tokens and latency by step, with a step's regenerations counted as one. Only a live call has a duration.
SELECT
    run_id, regexp_replace(step, '(^|/)attempt-\d+', '', 'g').ltrim('/') AS step, kind, service,
    count(*) AS calls,
    sum(prompt_tokens) + coalesce(sum(completion_tokens), 0) AS tokens,
    quantile_cont(duration_ms, [0.05, 0.25, 0.5, 0.75, 0.95]) AS milliseconds,
    count(*) OVER (PARTITION BY run_id) AS steps
FROM calls WHERE run_id = $run
GROUP BY 1, 2, 3, 4
ORDER BY sum(duration_ms) DESC NULLS LAST, calls DESC, 2, 3, 4
LIMIT $most

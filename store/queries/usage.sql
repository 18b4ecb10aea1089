-- Calls, tokens and latency percentiles by step and model. Only live calls have a latency.
SELECT
    regexp_replace(step, '(^|/)attempt-\d+', '', 'g') AS step, kind, service, coalesce(answered, model) AS model,
    count(*) AS calls, count(*) FILTER (source = 'live') AS live,
    sum(prompt_tokens)::BIGINT AS prompt_tokens, sum(completion_tokens)::BIGINT AS completion_tokens,
    quantile_cont(duration_ms, 0.5) AS p50_ms, quantile_cont(duration_ms, 0.95) AS p95_ms,
    quantile_cont(duration_ms, 0.99) AS p99_ms
FROM (SELECT * RENAME (name AS service, model AS answered) FROM events WHERE type = 'CallFinished') LEFT JOIN services USING (run_id, service)
WHERE run_id = getvariable('run') GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4

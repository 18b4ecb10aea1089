-- The calls, tokens and waiting that recordings saved, by suite and kind. Time counts where the log has the live call.
WITH paid AS (
    SELECT request_hash, avg(duration_ms) AS took_ms
    FROM events WHERE type = 'CallFinished' AND source = 'live' GROUP BY request_hash
), by_run AS (
    SELECT
        run_id, kind, count(*) FILTER (source = 'live') AS live, count(*) FILTER (source = 'recording') AS saved,
        sum(prompt_tokens + coalesce(completion_tokens, 0)) FILTER (source = 'recording') AS tokens,
        sum(took_ms) FILTER (source = 'recording') AS saved_ms
    FROM events LEFT JOIN paid USING (request_hash) WHERE type = 'CallFinished' GROUP BY run_id, kind
)
SELECT
    suite, kind, sum(live)::BIGINT AS live_calls, sum(saved)::BIGINT AS saved_calls, sum(tokens)::BIGINT AS saved_tokens,
    sum(saved_ms) / 1000 AS saved_seconds, string_agg(DISTINCT answered_by, '; ' ORDER BY answered_by) AS answered_by
FROM by_run JOIN runs USING (run_id) WHERE mode <> 'import' GROUP BY suite, kind ORDER BY suite, kind

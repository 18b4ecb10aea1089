-- The calls, tokens and waiting that recordings saved, by suite and kind. Time counts where the log has the live call.
WITH paid AS (
    SELECT request_hash, avg(duration_ms) AS took_ms FROM calls WHERE source = 'live' GROUP BY request_hash
)
SELECT
    suite, kind, count(*) FILTER (source = 'live') AS live_calls, count(*) FILTER (source = 'recording') AS saved_calls,
    sum(prompt_tokens + coalesce(completion_tokens, 0)) FILTER (source = 'recording')::BIGINT AS saved_tokens,
    sum(took_ms) FILTER (source = 'recording') / 1000 AS saved_seconds,
    string_agg(DISTINCT answered_by, '; ' ORDER BY answered_by) AS answered_by
FROM calls JOIN runs USING (run_id) LEFT JOIN paid USING (request_hash)
WHERE mode <> 'import' GROUP BY suite, kind ORDER BY suite, kind

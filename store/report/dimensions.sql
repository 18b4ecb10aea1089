-- The runs' dimensions. One that never has two values in a case, such as a language, describes cases and not columns.
WITH given AS (
    SELECT run_id, case_id, type, unnest(map_keys(dimensions)) AS dimension, unnest(map_values(dimensions)) AS value
    FROM events WHERE run_id IN (SELECT unnest($runs)) AND type IN ('VerdictRecorded', 'ScoreRecorded')
        AND NOT starts_with(case_id, 'shared:')
    UNION ALL
    SELECT run_id, case_id, NULL, label, value FROM case_labels WHERE run_id IN (SELECT unnest($runs))
), by_case AS (
    SELECT dimension, case_id, run_id, min(value) AS low, max(value) AS high,
        bool_or(type = 'VerdictRecorded') AS judged
    FROM given GROUP BY ALL
)
SELECT
    dimension, bool_or(judged) AS judged,
    if(bool_and(low = high) AND min(low) < max(low), list((case_id, low) ORDER BY run_id = $runs[-1]), NULL) AS by_case
FROM by_case GROUP BY dimension ORDER BY dimension

-- The events of the cases in a JSON list, in its order. A long case keeps its beginning and its end.
WITH wanted AS (
    FROM unnest($cases::JSON::VARCHAR[]) WITH ORDINALITY AS listed(case_id, rank)
), numbered AS (
    SELECT
        *,
        row_number() OVER (PARTITION BY run_id, case_id, repeat ORDER BY position, seq) AS nth,
        count(*) OVER (PARTITION BY run_id, case_id, repeat) AS case_events
    FROM timeline JOIN wanted USING (case_id)
    LEFT JOIN (
        SELECT run_id, case_id, repeat, position, 'CallFinished' AS type, true AS has_a_cost, cost
        FROM call_costs WHERE run_id IN (SELECT unnest($runs))
    ) USING (run_id, case_id, repeat, position, type)
    WHERE run_id IN (SELECT unnest($runs))
)
FROM numbered WHERE $most::BIGINT IS NULL OR least(nth, case_events - nth + 1) <= $most::BIGINT // 2
ORDER BY rank, repeat, nth

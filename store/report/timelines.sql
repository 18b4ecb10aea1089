-- The events of the cases in a JSON list, in its order. A long case keeps its beginning and its end.
-- Calls are numbered before the middle goes, since a fork names a call by its number in the whole case.
WITH wanted AS (
    FROM unnest($cases::JSON::VARCHAR[]) WITH ORDINALITY AS listed(case_id, rank)
), numbered AS (
    SELECT
        *,
        row_number() OVER so_far AS nth,
        count(*) FILTER (type = 'CallFinished') OVER so_far AS call_number,
        count(*) OVER (PARTITION BY run_id, case_id, repeat) AS case_events
    FROM timeline JOIN wanted USING (case_id)
    LEFT JOIN (
        SELECT run_id, case_id, repeat, position, 'CallFinished' AS type, true AS has_a_cost, cost
        FROM call_costs WHERE run_id IN (SELECT unnest($runs))
    ) USING (run_id, case_id, repeat, position, type)
    WHERE run_id IN (SELECT unnest($runs))
    WINDOW so_far AS (PARTITION BY run_id, case_id, repeat ORDER BY position, seq)
)
FROM numbered WHERE $most::BIGINT IS NULL OR least(nth, case_events - nth + 1) <= $most::BIGINT // 2
ORDER BY rank, repeat, nth

-- The runs in the report, and the latest others of their suite, oldest first.
WITH started AS (
    SELECT run_id, logged_at, data ->> '$.recipe.suite' AS suite FROM events WHERE seq = 0
), chosen AS (
    FROM started WHERE suite IN (SELECT suite FROM started WHERE run_id IN $runs)
    ORDER BY run_id IN $runs DESC, logged_at DESC LIMIT $most
)
SELECT run_id FROM chosen ORDER BY logged_at, run_id

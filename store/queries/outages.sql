-- Live attempts that got no answer, by run, service and HTTP status, beside the cases that ended blocked.
WITH failures AS (
    SELECT
        run_id, service, status_code, count(*) AS failed_attempts, min(logged_at) AS first_at, max(logged_at) AS last_at,
        arg_min(message, logged_at) AS message
    FROM attempts WHERE NOT answered GROUP BY run_id, service, status_code
)
SELECT
    run_id, label, suite, answered_by, service, status_code, failed_attempts, blocked AS blocked_cases,
    first_at, last_at, message
FROM failures JOIN runs USING (run_id) ORDER BY first_at DESC

-- Each case that the runs began, with the gravest status among its repeats.
SELECT
    case_id, run_id,
    coalesce(arg_max_null(status, gravity) FILTER (type = 'CaseFinished'), 'unfinished') AS status,
    arg_max_null(message, gravity) FILTER (type = 'CaseFinished') AS message,
    coalesce(list(decided_by ORDER BY decided_by) FILTER (type = 'OutputRejected'), []) AS rejected_by,
    coalesce(list_sort(list_distinct(list(decided_by) FILTER (type = 'VerdictRecorded' AND status = 'failed'))), [])
        AS failed_by,
    count(*) FILTER (type = 'AttemptFailed') AS failed_attempts,
    least(count(*), $most::BIGINT * count(DISTINCT repeat)) AS events_shown
FROM (
    SELECT *, list_position(['passed', 'failed', 'blocked', 'diverged', 'error'], status) AS gravity
    FROM events WHERE run_id IN (SELECT unnest($runs)) AND case_id <> ''
)
GROUP BY case_id, run_id

-- Each verdict's status, run by run, for one case or for all.
WITH past AS (
    FROM history(getvariable('run'), case_ids := if(getvariable('case') IS NULL, NULL, [getvariable('case')]))
    WHERE contains(verdict, coalesce(getvariable('verdict'), ''))
), followed AS (
    SELECT *, lag(is_pass(status) IGNORE NULLS) OVER (
        PARTITION BY case_id, repeat, verdict, nth ORDER BY run_number
    ) AS passed_before
    FROM past
)
SELECT
    case_id, repeat, verdict, run_id, label, started_at, git_commit, git_dirty, status,
    CASE WHEN is_pass(status) <> passed_before THEN if(passed_before, 'regressed', 'fixed') END AS change,
    actual, (SELECT string_agg(DISTINCT answered_by, '; ') FROM services WHERE services.run_id = followed.run_id) AS answered_by
FROM followed ORDER BY case_id, repeat, verdict, nth, run_number

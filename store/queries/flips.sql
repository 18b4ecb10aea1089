-- Verdicts that changed between passing and failing more than once over the runs of a suite.
WITH troubled AS (
    SELECT DISTINCT case_id FROM events WHERE type IN ('VerdictRecorded', 'CaseFinished') AND status IN ('failed', 'unreached')
), followed AS (
    SELECT *, is_pass(status) <> lag(is_pass(status)) OVER (
        PARTITION BY case_id, repeat, verdict, nth ORDER BY run_number
    ) AS flipped
    FROM history(getvariable('run'), case_ids := (SELECT coalesce(list(case_id), []) FROM troubled))
    WHERE is_pass(status) IS NOT NULL
)
SELECT case_id, repeat, verdict, count(*) FILTER (flipped) AS flips, count(*) FILTER (status = 'passed') AS passed, count(*) AS runs
FROM followed GROUP BY case_id, repeat, verdict, nth HAVING flips > 1 ORDER BY flips DESC, case_id, repeat, verdict, nth

-- For each verdict that fails in a run: the last run in which it passed, and the run in which it broke.
WITH failing AS (
    SELECT case_id, repeat, verdict, nth FROM cells([getvariable('run')]) WHERE NOT is_pass(status)
), past AS (
    SELECT *, max(run_number) FILTER (status = 'passed') OVER (PARTITION BY case_id, repeat, verdict, nth) AS last_pass
    FROM history(getvariable('run'), case_ids := (SELECT coalesce(list(DISTINCT case_id), []) FROM failing))
    SEMI JOIN failing USING (case_id, repeat, verdict, nth)
    WHERE is_pass(status) IS NOT NULL
), breaks AS (
    SELECT
        case_id, repeat, verdict, nth, any_value(run_id) FILTER (run_number = last_pass) AS last_passed_in,
        arg_min({run_id: run_id, label: label, started_at: started_at, git_commit: git_commit}, run_number)
            FILTER (run_number > coalesce(last_pass, 0)) AS broke,
        count(*) FILTER (run_number > coalesce(last_pass, 0)) AS failures_since
    FROM past GROUP BY case_id, repeat, verdict, nth
)
SELECT
    case_id, repeat, verdict, last_passed_in, broke.run_id AS broke_in, broke.label, broke.started_at, broke.git_commit,
    failures_since, (SELECT string_agg(DISTINCT answered_by, '; ') FROM services WHERE run_id = broke.run_id) AS answered_by
FROM breaks ORDER BY last_passed_in IS NULL, broke.started_at DESC, case_id, repeat, verdict, nth

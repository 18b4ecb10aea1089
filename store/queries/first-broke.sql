-- For each verdict that fails in a run: the last run in which it passed, and the run and commit in which it broke.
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
        list(
            {run_id: run_id, label: label, started_at: started_at, git_commit: git_commit, git_dirty: git_dirty}
            ORDER BY run_number
        ) FILTER (run_number > coalesce(last_pass, 0)) AS failures
    FROM past GROUP BY case_id, repeat, verdict, nth
), blamed AS (
    -- A change that was tried on a dirty tree came with the first commit whose cassette holds one of those tries.
    SELECT *, failures[1] AS broke, list_any_value([
        getvariable('commits')::JSON ->> run.run_id
        FOR run IN failures IF failures[1].git_dirty AND run.git_commit = failures[1].git_commit
    ]) AS committed_in
    FROM breaks
)
SELECT
    case_id, repeat, verdict, last_passed_in, broke.run_id AS broke_in, broke.label, broke.started_at,
    coalesce(committed_in, broke.git_commit) AS git_commit, broke.git_dirty AND committed_in IS NULL AS git_dirty,
    len(failures) AS failures_since,
    (SELECT string_agg(DISTINCT answered_by, '; ') FROM services WHERE run_id = broke.run_id) AS answered_by
FROM blamed ORDER BY last_passed_in IS NULL, broke.started_at DESC, case_id, repeat, verdict, nth

-- How a run was set up, as groups of names and values.
WITH run AS (FROM runs WHERE run_id = $run), facts AS (
    SELECT
        'Run' AS part,
        unnest(['id', 'digest', 'git commit', 'seed', 'repeats', 'cassette', 'resumes']) AS name,
        unnest([
            run_id, digest, git_commit, seed::VARCHAR, repeats::VARCHAR, parse_filename(cassette), resumes
        ]) AS value
    FROM run
    UNION ALL
    SELECT 'Settings', setting.key, setting.value ->> '$' FROM run, json_each(settings) AS setting
    UNION ALL (
        SELECT 'Models, engines and prompts', service, nullif(concat_ws(', ', model, dialect, version), '')
        FROM services WHERE run_id = $run ORDER BY starts_with(service, 'prompts/'), service
    )
)
FROM facts WHERE value IS NOT NULL

-- The events of the cases in a JSON list, with their bodies, a case at a time. With $paid, only the live calls of a chain
-- of resumed runs and how its cases ended, less those of a tool or function that has changed since.
WITH outdated AS (
    SELECT run_id, service AS name
    FROM services WHERE run_id IN (SELECT unnest($runs)) AND NOT starts_with(version, 'source:')
    QUALIFY version <> first(version) OVER (PARTITION BY service ORDER BY list_position($runs, run_id) DESC)
), picked AS MATERIALIZED (
    SELECT * EXCLUDE (format, data)
    FROM whole_events ANTI JOIN outdated USING (run_id, name)
    WHERE run_id IN (SELECT unnest($runs)) AND case_id IN (SELECT unnest($cases::JSON::VARCHAR[]))
        AND if($paid, source = 'live' OR type = 'CaseFinished', type NOT IN ('AttemptFailed', 'ValueRenamed'))
), texts AS MATERIALIZED (
    FROM bodies WHERE rowid IN (
        SELECT rowid FROM bodies WHERE hash IN (SELECT unnest([request_hash, response_hash, content_hash]) FROM picked)
    )
)
SELECT
    picked.* EXCLUDE (run_id, seq, logged_at),
    requests.text AS request, responses.text AS response, contents.text AS content
FROM picked
LEFT JOIN texts AS requests ON requests.hash = request_hash
LEFT JOIN texts AS responses ON responses.hash = response_hash
LEFT JOIN texts AS contents ON contents.hash = content_hash
ORDER BY case_id, repeat, list_position($runs, run_id), seq

-- The live calls of a chain of resumed runs, less those of a tool or function that has changed since.
WITH chain AS (
    FROM services WHERE run_id IN (SELECT unnest($runs::VARCHAR[]))
), outdated AS (
    SELECT run_id, service AS name
    FROM chain
    QUALIFY version <> first(version) OVER (PARTITION BY service ORDER BY list_position($runs, run_id) DESC)
)
SELECT
    events.* EXCLUDE (run_id, seq, logged_at, format, data), requests.text AS request, responses.text AS response
FROM events
ANTI JOIN outdated USING (run_id, name)
JOIN bodies AS requests ON requests.hash = request_hash
JOIN bodies AS responses ON responses.hash = response_hash
WHERE run_id IN (SELECT unnest($runs::VARCHAR[])) AND type = 'CallFinished' AND source = 'live'
ORDER BY case_id, repeat, logged_at

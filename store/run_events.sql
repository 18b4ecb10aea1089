-- The case events of some runs, with their bodies, a case at a time.
SELECT
    events.* EXCLUDE (run_id, seq, logged_at, format, data),
    requests.text AS request, responses.text AS response, contents.text AS content
FROM events
LEFT JOIN bodies AS requests ON requests.hash = request_hash
LEFT JOIN bodies AS responses ON responses.hash = response_hash
LEFT JOIN bodies AS contents ON contents.hash = content_hash
WHERE run_id = $run AND position IS NOT NULL AND type <> 'AttemptFailed'
ORDER BY case_id, repeat, seq

-- Closes runs whose process died, so that they do not look as if they were still running.
INSERT INTO events (run_id, seq, logged_at, format, type, status)
SELECT run_id, max(seq) + 1, make_timestamp($now::BIGINT), max(format), 'RunFinished', 'interrupted'
FROM events
WHERE run_id IN (SELECT unnest(string_split($runs, ',')))
GROUP BY run_id
HAVING count(*) FILTER (type = 'RunFinished') = 0

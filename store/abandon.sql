-- Closes a run whose process died, so that it does not look as if it were still running.
INSERT INTO events (run_id, seq, logged_at, format, type, status)
SELECT $run, max(seq) + 1, make_timestamp($now::BIGINT), max(format), 'RunFinished', 'interrupted'
FROM events
WHERE run_id = $run
HAVING count(*) > 0 AND count(*) FILTER (type = 'RunFinished') = 0

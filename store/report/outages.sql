-- Why attempts got no answer, and how many calls were given up on. A replay has only the second.
SELECT name AS service, type = 'CallFailed' AS given_up, min(message) AS message, count(*) AS times
FROM events
WHERE run_id = $run AND (type = 'AttemptFailed' OR (type = 'CallFailed' AND status = 'blocked'))
GROUP BY service, given_up, status_code
ORDER BY given_up, times DESC, service, message

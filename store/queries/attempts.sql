-- How many attempts each regenerated step needed until its output was accepted.
WITH tried AS (
    SELECT case_id, repeat, type, step, unnest(regexp_extract(step, '^(?:(.*)/)?attempt-(\d{1,9})(/.*)?$', ['loop', 'number', 'inside']))
    FROM events WHERE run_id = getvariable('run') AND contains(step, 'attempt-') AND type <> 'AttemptFailed'
), loops AS (
    SELECT
        loop, max(number::INTEGER) AS attempts,
        CASE
            WHEN max(number::INTEGER) FILTER (type = 'CallFailed') = attempts THEN 'unanswered'
            WHEN max(number::INTEGER) FILTER (type = 'OutputRejected' AND inside = '') = attempts THEN 'exhausted'
            ELSE 'accepted'
        END AS outcome
    FROM tried WHERE number <> '' GROUP BY case_id, repeat, loop
)
SELECT loop AS step, outcome, attempts, count(*) AS cases, count(*) / sum(count(*)) OVER (PARTITION BY loop) AS share
FROM loops GROUP BY loop, outcome, attempts ORDER BY loop, outcome, attempts

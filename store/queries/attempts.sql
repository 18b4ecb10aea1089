-- How many attempts each regenerated step needed until its output was accepted, or its case ended undecided.
WITH tried AS (
    SELECT case_id, repeat, position, type, step, unnest(regexp_extract(step, '^(?:(.*)/)?attempt-(\d{1,9})(/.*)?$', ['loop', 'number', 'inside']))
    FROM events WHERE run_id = getvariable('run') AND contains(step, 'attempt-') AND type <> 'AttemptFailed'
), progress AS (
    -- How far each case is known to have come: to its end, or else to the last thing that it did.
    SELECT case_id, repeat, max(CASE type WHEN 'CaseFinished' THEN '~' ELSE position END) AS reached
    FROM events
    WHERE run_id = getvariable('run') AND (type NOT IN ('CaseFinished', 'VerdictRecorded') OR is_pass(status) IS NOT NULL)
    GROUP BY case_id, repeat
), loops AS (
    SELECT
        loop, max(number::INTEGER) AS attempts,
        CASE
            WHEN max(number::INTEGER) FILTER (type = 'CallFailed') = attempts THEN 'unanswered'
            WHEN max(number::INTEGER) FILTER (type = 'OutputRejected' AND inside = '') = attempts THEN 'exhausted'
            WHEN any_value(reached) > max(position) THEN 'accepted'
            ELSE 'undecided'
        END AS outcome
    FROM tried LEFT JOIN progress USING (case_id, repeat) WHERE number <> '' GROUP BY case_id, repeat, loop
)
SELECT loop AS step, outcome, attempts, count(*) AS cases, count(*) / sum(count(*)) OVER (PARTITION BY loop) AS share
FROM loops GROUP BY loop, outcome, attempts ORDER BY loop, outcome, attempts

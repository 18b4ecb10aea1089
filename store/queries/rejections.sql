-- Which checks rejected outputs, and how often.
SELECT
    regexp_replace(step, '(^|/)attempt-\d+', '', 'g') AS step, rejected_by, count(*) AS rejections,
    count(DISTINCT case_id) AS cases, min(case_id) AS example_case, arg_min(reason, (case_id, repeat, position)) AS example
FROM rejections WHERE run_id = getvariable('run') GROUP BY 1, 2 ORDER BY rejections DESC, 1, 2

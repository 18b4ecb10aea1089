-- Each score's mean over each run's decided cases, overall and by case, without the dimensions that describe cases.
WITH labelled AS (
    SELECT run_id, case_id, position, value, label_of(name, map_from_entries(
        [entry FOR entry IN map_entries(dimensions) IF NOT list_contains($facets::VARCHAR[], entry.key)]
    )) AS score
    FROM scores SEMI JOIN (FROM cases WHERE is_pass(status) IS NOT NULL) USING (run_id, case_id, repeat)
    WHERE run_id IN (SELECT unnest($runs)) AND NOT starts_with(case_id, 'shared:')
), means AS (
    SELECT score, run_id, case_id, favg(value) AS mean, count(*) AS size, min(position) AS position
    FROM labelled GROUP BY GROUPING SETS ((score, run_id, case_id), (score, run_id))
), commonest AS (
    SELECT score, count(*) AS cases, min(position) AS first, count(*) OVER () AS scores
    FROM means GROUP BY score ORDER BY cases DESC, first, score LIMIT $most
)
SELECT score, scores, run_id, case_id, mean, size FROM means JOIN commonest USING (score)
ORDER BY cases DESC, first, score

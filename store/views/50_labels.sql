-- What describes a whole case of a bundled suite: its style, or its group, lang and difficulty. They are matrix axes.
CREATE OR REPLACE VIEW case_labels AS
-- As dimensions of verdicts, they would scatter the matrix, and a relabelled case could not be compared.
SELECT run_id, case_id, 'style' AS label, style AS value
FROM oracle_verdicts WHERE field IN ('oracle', 'final_value') AND repeat = 0
UNION ALL
SELECT run_id, case_id, label, dimensions[label]
FROM events, (VALUES ('group'), ('lang'), ('difficulty')) AS known(label)
WHERE type = 'ArtifactProduced' AND name = 'golden-queries.jsonl' AND repeat = 0 AND dimensions[label] IS NOT NULL;

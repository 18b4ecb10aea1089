-- A godot run's score on all cells and on those that its judge decided, beside what a constant judge would score.
-- Blocked, diverged and errored cells are `undecided`, and in no other count.
CREATE OR REPLACE VIEW godot_scores AS
SELECT
    run_id,
    cells,
    count(is_pass(status)) AS total,
    count(*) FILTER (status = 'passed') AS passed,
    count(*) FILTER (CASE WHEN judged THEN expected = 'yes' ELSE status = 'passed' END) AS always_yes,
    count(*) FILTER (CASE WHEN judged THEN expected = 'no' ELSE status = 'passed' END) AS always_no,
    count(*) FILTER (judged AND expected = 'no' AND actual = 'yes') AS false_yes,
    count(*) FILTER (judged AND expected = 'yes' AND actual = 'no') AS false_no,
    count(*) - total AS undecided
FROM (
    SELECT
        run_id, status, expected, actual, decided_by IN ('model', 'validator') AND is_pass(status) IS NOT NULL AS judged
    FROM events
    WHERE type = 'VerdictRecorded' AND name IN ('docs', 'map', 'label') AND dimensions['slot'] IS NOT NULL
        AND status <> 'not_applicable'
), (VALUES ('all'), ('judged')) AS kinds(cells)
WHERE cells = 'all' OR judged
GROUP BY run_id, cells;

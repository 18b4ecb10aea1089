-- A verdict's or score's name and dimensions as one text, such as `judge engine=4 kind=docs`.
CREATE OR REPLACE MACRO label_of(name, dimensions) AS
concat_ws(' ', name, nullif(array_to_string([entry.key || '=' || entry.value FOR entry IN map_entries(dimensions)], ' '), ''));

-- A verdict's status as an outcome: true for a pass, false for a failure, NULL where it says nothing about the model.
CREATE OR REPLACE MACRO is_pass(status) AS
CASE status WHEN 'passed' THEN true WHEN 'failed' THEN false WHEN 'unreached' THEN false END;

-- The verdicts of a list of runs, and a row named `(case)` for each case whose outcome its verdicts do not show.
-- A list of `case_ids` keeps to those cases.
CREATE OR REPLACE MACRO cells(run_ids, case_ids := NULL) AS TABLE
WITH judged AS (
    SELECT
        run_id, case_id, repeat, name, dimensions,
        row_number() OVER (PARTITION BY run_id, case_id, repeat, name, dimensions ORDER BY position) AS nth,
        position, step, status, expected, actual, decided_by, message
    FROM verdicts WHERE run_id IN (SELECT unnest(run_ids)) AND NOT starts_with(case_id, 'shared:')
        AND (case_ids IS NULL OR case_id IN (SELECT unnest(case_ids::VARCHAR[])))
), unshown AS (
    SELECT run_id, case_id, repeat, '(case)' AS name, 1 AS nth, '~' AS position, '' AS step, status, message
    FROM cases AS finished
    ANTI JOIN judged
        ON (judged.run_id, judged.case_id, judged.repeat) = (finished.run_id, finished.case_id, finished.repeat)
        AND finished.status IN ('passed', replace(judged.status, 'unreached', 'failed'))
    WHERE run_id IN (SELECT unnest(run_ids)) AND NOT starts_with(case_id, 'shared:')
        AND (case_ids IS NULL OR case_id IN (SELECT unnest(case_ids::VARCHAR[])))
)
SELECT *, label_of(name, dimensions) AS verdict FROM (FROM judged UNION ALL BY NAME FROM unshown);

-- The cells of a list of runs, counted by two lists of axes: `case`, `verdict`, `name`, a dimension, a case label and so on.
CREATE OR REPLACE MACRO matrix(run_ids, down := ['case'], across := ['verdict']) AS TABLE
WITH labelled AS (
    SELECT run_id, case_id, map(list(label), list(value)) AS labels
    FROM case_labels WHERE run_id IN (SELECT unnest(run_ids)) AND list_contains(down || across, label) GROUP BY ALL
), placed AS (
    SELECT
        *,
        row_number() OVER (PARTITION BY run_id, case_id, repeat ORDER BY position) AS place,
        [
            CASE axis WHEN 'case' THEN case_id WHEN 'verdict' THEN verdict ELSE coalesce(dimensions[axis], CASE axis
                WHEN 'name' THEN name WHEN 'repeat' THEN repeat::VARCHAR WHEN 'step' THEN step
                WHEN 'expected' THEN expected WHEN 'actual' THEN actual WHEN 'decided_by' THEN decided_by
            END, labels[axis], CASE WHEN name = '(case)' THEN name END) END
            FOR axis IN down || across
        ] AS keys
    FROM cells(run_ids) LEFT JOIN labelled USING (run_id, case_id)
)
SELECT
    run_id,
    keys[:len(down)] AS row_key,
    keys[len(down) + 1:] AS column_key,
    arg_max(status, list_position(
        ['not_applicable', 'passed', 'unreached', 'failed', 'blocked', 'diverged', 'error'], status
    )) AS status,
    count(*) FILTER (status = 'passed') AS passed,
    count(is_pass(status)) AS decided,
    count(*) FILTER (status <> 'not_applicable') AS applicable,
    count(*) FILTER (status IN ('blocked', 'diverged', 'error')) AS undecided,
    CASE WHEN count(*) = 1 THEN any_value(expected) END AS expected,
    CASE WHEN count(*) = 1 THEN any_value(actual) END AS actual,
    CASE WHEN count(*) = 1 THEN any_value(message) END AS message,
    min(place) AS place,
    any_value(name) AS name,
    any_value(dimensions) AS dimensions
FROM placed GROUP BY run_id, keys;

-- The cells of every run of a run's suite, up to that run, oldest first by `run_number`. `case_ids` is as in `cells`.
CREATE OR REPLACE MACRO history(run, case_ids := NULL) AS TABLE
WITH begun AS (
    SELECT run_id, logged_at AS started_at, data ->> 'label' AS label, data ->> '$.recipe.suite' AS suite,
        data ->> '$.origin.git_commit' AS git_commit, (data ->> '$.origin.git_dirty') IS NOT NULL AS git_dirty
    FROM events WHERE seq = 0
), lineage AS (
    SELECT earlier.*, row_number() OVER (ORDER BY earlier.started_at, earlier.run_id) AS run_number
    FROM begun AS earlier JOIN begun AS given USING (suite)
    WHERE given.run_id = run AND earlier.started_at <= given.started_at
)
SELECT run_number, run_id, label, started_at, git_commit, git_dirty,
    case_id, repeat, verdict, nth, status, expected, actual
FROM cells((SELECT list(run_id) FROM lineage), case_ids := case_ids) JOIN lineage USING (run_id);

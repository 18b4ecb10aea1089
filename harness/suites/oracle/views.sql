-- The verdicts of the two oracle suites. `field` is an argument's name, final_value, oracle or utterance.
CREATE OR REPLACE VIEW oracle_verdicts AS
SELECT
    run_id, suite, case_id, repeat, name AS field,
    coalesce(nullif(regexp_extract(case_id, '^TC-SYN-[^-]+-(.+)', 1), ''), 'unknown') AS style,
    expected, actual, status, decided_by, message, status IN ('passed', 'failed') AS is_graded
FROM verdicts
JOIN (SELECT run_id, data ->> '$.recipe.suite' AS suite FROM events WHERE seq = 0) USING (run_id)
WHERE suite IN ('oracle-inject', 'oracle-eval');

-- The verdicts on arguments, each with the band that its true value falls in.
CREATE OR REPLACE VIEW oracle_arguments AS
SELECT
    run_id, case_id, repeat, field, expected, status, is_graded,
    coalesce(list_filter(bands, lambda band: coalesce(
        TRY_CAST(expected AS DOUBLE) BETWEEN TRY_CAST(band[1] AS DOUBLE) AND TRY_CAST(band[2] AS DOUBLE),
        expected BETWEEN band[1] AND band[2]
    ))[1][3], expected) AS band
FROM oracle_verdicts
LEFT JOIN (
    SELECT
        run_id, dimensions['of'] AS field,
        list([dimensions['low'], dimensions['high'], dimensions['low'] || ' to ' || dimensions['high']]) AS bands
    FROM scores WHERE name = 'values in band' GROUP BY ALL
) USING (run_id, field)
WHERE split_part(field, '.', 1) NOT IN ('oracle', 'utterance', 'final_value', 'other_arguments');

-- What became of each oracle-inject case. One wording is kept once, and not at all if it stands for two truths.
CREATE OR REPLACE VIEW oracle_records AS
WITH judged AS (
    SELECT
        run_id, case_id, repeat, style,
        any_value(actual) FILTER (field = 'oracle' AND status = 'passed') AS truth,
        min(CASE WHEN status = 'failed' THEN CASE WHEN field = 'oracle' THEN 'oracle ' || actual ELSE actual END END) AS setback,
        arg_min(message, field) AS reason,
        min(status) FILTER (NOT is_graded) AS stop
    FROM oracle_verdicts WHERE field IN ('oracle', 'utterance') GROUP BY ALL
), produced AS NOT MATERIALIZED (
    SELECT run_id, case_id, repeat, content_hash, dimensions['wording'] AS wording, dimensions['meaning'] AS meaning
    FROM events WHERE type = 'ArtifactProduced' AND name = 'golden.jsonl'
), shared_wordings AS (
    SELECT run_id, wording, min(case_id || ' ' || repeat) AS keeper, min(meaning) != max(meaning) AS conflicts
    FROM produced GROUP BY run_id, wording HAVING count(*) > 1
)
SELECT
    run_id, case_id, repeat, style,
    CASE
        WHEN stop IS NOT NULL THEN stop
        WHEN content_hash IS NULL THEN coalesce(setback, CASE WHEN finished THEN 'error' ELSE 'unfinished' END)
        WHEN conflicts THEN 'ambiguous'
        WHEN keeper != case_id || ' ' || repeat THEN 'duplicate'
        ELSE 'golden'
    END AS outcome,
    truth, reason, content_hash AS record_hash
FROM judged
LEFT JOIN produced USING (run_id, case_id, repeat)
LEFT JOIN (SELECT run_id, case_id, repeat, true AS finished FROM cases) USING (run_id, case_id, repeat)
LEFT JOIN shared_wordings USING (run_id, wording);

-- How often each style needed a second try, and how often no try said its parameters.
CREATE OR REPLACE VIEW oracle_quarantine_by_style AS
SELECT
    run_id, style, count(*) AS cases, count(*) FILTER (value > 1) AS regenerated,
    count(*) FILTER (status = 'failed') AS quarantined, round(quarantined / cases, 3) AS rate
FROM oracle_verdicts
JOIN (SELECT run_id, case_id, repeat, value FROM scores WHERE name = 'attempts') USING (run_id, case_id, repeat)
WHERE field = 'utterance' AND is_graded GROUP BY run_id, style;

-- For each band of each parameter: its cases, those quarantined, and those in which it was itself misread.
CREATE OR REPLACE VIEW oracle_quarantine_by_parameter AS
SELECT
    run_id, field, band, count(*) AS cases, count(*) FILTER (utterance = 'failed') AS quarantined,
    round(quarantined / cases, 3) AS rate, count(*) FILTER (status = 'failed') AS misread
FROM oracle_arguments
JOIN (SELECT run_id, case_id, repeat, status AS utterance FROM verdicts WHERE name = 'utterance')
    USING (run_id, case_id, repeat)
WHERE utterance IN ('passed', 'failed') GROUP BY run_id, field, band;

-- For each parameter: the audited utterances from which it was cut, and how often the extractor gave it all the same.
CREATE OR REPLACE VIEW oracle_guessing AS
SELECT
    run_id, dimensions['of'] AS field, count(*) AS left_out, count(*) FILTER (value = 1) AS guessed,
    round(guessed / left_out, 3) AS rate,
    count(*) FILTER (dimensions['with_real_quotation'] = 'true') AS with_real_quotation
FROM scores WHERE name = 'guessed' AND starts_with(case_id, 'TC-SYN-') GROUP BY run_id, field;

-- For each style: its audited utterances that passed, those that the extractor's model finds in style, and their length.
CREATE OR REPLACE VIEW oracle_style_adherence AS
SELECT
    run_id, regexp_extract(case_id, '^TC-SYN-[^-]+-(.+)', 1) AS style, count(*) FILTER (name = 'in style') AS judged,
    count(*) FILTER (name = 'in style' AND value = 1) AS in_style, round(in_style / judged, 3) AS rate,
    median(value) FILTER (name = 'words') AS median_words
FROM scores WHERE name IN ('in style', 'words') AND starts_with(case_id, 'TC-SYN-') GROUP BY run_id, style;

-- How many of each parameter's values, and of each two parameters' pairs of bands, were drawn and reached golden.jsonl.
CREATE OR REPLACE VIEW oracle_coverage AS
WITH points AS (
    SELECT
        run_id, bool_or(outcome = 'golden') AS is_golden,
        CASE WHEN a.field = b.field THEN 'values' ELSE 'pairs of bands' END AS unit,
        CASE WHEN a.field = b.field THEN a.field ELSE a.field || ' x ' || b.field END AS fields,
        CASE WHEN a.field = b.field THEN a.expected ELSE a.band END AS one,
        CASE WHEN a.field = b.field THEN '' ELSE b.band END AS other
    FROM oracle_arguments AS a
    JOIN oracle_arguments AS b USING (run_id, case_id, repeat)
    JOIN oracle_records USING (run_id, case_id, repeat)
    WHERE a.field <= b.field GROUP BY ALL
), counted AS (
    SELECT run_id, fields, unit, count(*) AS drawn, count(*) FILTER (is_golden) AS golden FROM points GROUP BY ALL
)
SELECT
    run_id, fields, unit, CASE WHEN size IS NOT NULL THEN greatest(size, drawn) END AS possible, drawn, golden,
    round(golden / possible, 3) AS coverage
FROM counted
LEFT JOIN (
    SELECT run_id, dimensions['of'] AS fields, value::BIGINT AS size FROM scores WHERE starts_with(name, 'possible ')
) USING (run_id, fields);

-- Each oracle-eval case's fault: none, extraction, calculation, both, stale truth, no answer, or why it is ungraded.
CREATE OR REPLACE VIEW oracle_faults AS
SELECT
    run_id, case_id, repeat, style, CASE WHEN is_graded THEN coalesce(decided_by, 'none') ELSE status END AS fault,
    expected, actual, status, is_graded, message
FROM oracle_verdicts WHERE field = 'final_value';

-- Accuracy of each argument and of the final value. `cases` less `graded` were blocked or diverged.
CREATE OR REPLACE VIEW oracle_accuracy_by_field AS
SELECT
    run_id, field, count(*) AS cases, count(*) FILTER (is_graded) AS graded,
    count(*) FILTER (status = 'passed') AS passed, round(passed / nullif(graded, 0), 3) AS accuracy
FROM oracle_verdicts WHERE suite = 'oracle-eval' AND field != 'other_arguments' GROUP BY run_id, field;

-- For each style: cases with every argument right, with the final value right, and the share with both.
CREATE OR REPLACE VIEW oracle_accuracy_by_style AS
SELECT
    run_id, style, count(*) AS cases, count(*) FILTER (is_graded) AS graded,
    count(*) FILTER (fault IN ('none', 'calculation', 'stale truth')) AS read_right,
    count(*) FILTER (status = 'passed') AS final_right,
    round(count(*) FILTER (fault = 'none') / nullif(graded, 0), 3) AS accuracy
FROM oracle_faults GROUP BY run_id, style;

-- For each true value of each argument: how often it was read right, and how often the final value was right.
CREATE OR REPLACE VIEW oracle_accuracy_by_value AS
SELECT
    run_id, field, band, expected AS value, count(*) AS cases, count(is_pass(final)) AS graded,
    count(is_pass(final)) FILTER (status = 'passed') AS read_right, count(*) FILTER (final = 'passed') AS final_right,
    round(read_right / nullif(graded, 0), 3) AS accuracy
FROM oracle_arguments
JOIN (SELECT run_id, case_id, repeat, status AS final FROM verdicts WHERE name = 'final_value')
    USING (run_id, case_id, repeat)
GROUP BY run_id, field, band, expected;

-- What a system gave in place of each true value.
CREATE OR REPLACE VIEW oracle_confusions AS
SELECT run_id, field, expected, actual, count(*) AS cases, min(case_id) AS example
FROM oracle_verdicts WHERE suite = 'oracle-eval' AND status = 'failed' AND decided_by <> 'no answer'
GROUP BY run_id, field, expected, actual;

-- Each oracle case's style, as a case label.
CREATE OR REPLACE VIEW oracle_labels AS
-- As a dimension of verdicts, it would scatter the matrix, and a relabelled case could not be compared.
SELECT run_id, case_id, 'style' AS label, style AS value
FROM oracle_verdicts WHERE field IN ('oracle', 'final_value') AND repeat = 0;

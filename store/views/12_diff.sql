-- Runs are picked by `IN (SELECT unnest(...))`: DuckDB checks that during the scan, and a plain IN list only after it.

-- The bodies with a list of hashes. Finding their rows first spares a large log from decompressing the others.
CREATE OR REPLACE MACRO bodies_of(hashes) AS TABLE
FROM bodies WHERE rowid IN (SELECT rowid FROM bodies WHERE hash IN (SELECT unnest(hashes)));

-- Each case of either run with its status in both. `compared` is false where --only, --shard or --repeat left it out of one.
CREATE OR REPLACE MACRO diff_cases(a, b) AS TABLE
WITH ended AS (
    SELECT run_id, case_id, repeat, status, message, digest
    FROM cases WHERE run_id IN (SELECT unnest([a, b])) AND NOT starts_with(case_id, 'shared:')
), plans AS (
    SELECT
        run_id,
        any_value((data -> '$.recipe.only')::VARCHAR[]) FILTER (seq = 0) AS named,
        any_value((data -> '$.recipe.shard')::BIGINT[]) FILTER (seq = 0) AS shard,
        any_value((data ->> '$.recipe.repeat')::INTEGER) FILTER (seq = 0) AS repeats,
        any_value((data ->> 'cases')::BIGINT) FILTER (seq = 0) AS planned,
        bool_or(seq > 0 AND status <> 'interrupted') AS closed
    FROM events WHERE run_id IN (SELECT unnest([a, b])) AND type IN ('RunStarted', 'RunFinished') GROUP BY run_id
), chosen AS (
    SELECT
        run_id, case_id, repeat, status, message, digest, closed, planned,
        status IS NOT NULL OR (
            repeat < repeats AND (takes_all OR (run_id, case_id) IN (SELECT run_id, unnest(named) FROM plans))
            AND (shard IS NULL OR ('0x' || sha256(case_id)[:12])::BIGINT % shard[2] + 1 = shard[1])
        ) AS selected
    FROM (SELECT DISTINCT case_id, repeat FROM ended)
    CROSS JOIN (SELECT * EXCLUDE (named), named = [] AS takes_all FROM plans)
    LEFT JOIN ended USING (run_id, case_id, repeat)
), sides AS (
    SELECT *, coalesce(status, CASE
        WHEN selected AND (NOT closed OR count(status) OVER (PARTITION BY run_id) < planned) THEN 'not_run'
    END) AS outcome
    FROM chosen
)
SELECT
    case_id, repeat, bool_and(selected) AS compared,
    any_value(outcome) FILTER (run_id = a) AS status_a, any_value(outcome) FILTER (run_id = b) AS status_b,
    any_value(message) FILTER (run_id = a) AS message_a, any_value(message) FILTER (run_id = b) AS message_b,
    any_value(digest) FILTER (run_id = a) IS DISTINCT FROM any_value(digest) FILTER (run_id = b) AS differs
FROM sides GROUP BY case_id, repeat;

-- What a verdict that a case lacks counts as: NULL if the case ran to its end, and otherwise why it did not.
CREATE OR REPLACE MACRO cut_short(case_status, case_message) AS
CASE case_status
    WHEN 'passed' THEN NULL WHEN 'failed' THEN CASE WHEN case_message IS NOT NULL THEN 'unreached' END ELSE case_status
END;

-- Each verdict of the compared cases, with its `change` from run a to run b. One that `fails_gate` has regressed, is new
-- and fails, or was removed from a case that is left with no verdict.
CREATE OR REPLACE MACRO diff_verdicts(a, b) AS TABLE
WITH both_ran AS (
    SELECT * RENAME (status_a AS case_a, status_b AS case_b, message_a AS reason_a, message_b AS reason_b)
    FROM diff_cases(a, b) WHERE compared
), judged AS (
    SELECT
        run_id, case_id, repeat, name, coalesce(dimensions, MAP {}) AS dimensions, status, expected, actual, message,
        row_number() OVER (PARTITION BY run_id, case_id, repeat, name, dimensions ORDER BY position) AS nth
    FROM verdicts WHERE run_id IN (SELECT unnest([a, b]))
), paired AS (
    SELECT
        case_id, repeat, name, dimensions, nth,
        coalesce(x.status, CASE WHEN y.status = 'not_applicable' THEN NULL ELSE cut_short(case_a, reason_a) END) AS status_a,
        coalesce(y.status, CASE WHEN x.status = 'not_applicable' THEN NULL ELSE cut_short(case_b, reason_b) END) AS status_b,
        x.expected AS expected_a, y.expected AS expected_b, x.actual AS actual_a, y.actual AS actual_b,
        coalesce(y.message, CASE WHEN y.actual IS NULL THEN reason_b END) AS message
    FROM (FROM judged WHERE run_id = a) AS x
    FULL JOIN (FROM judged WHERE run_id = b) AS y USING (case_id, repeat, name, dimensions, nth)
    JOIN both_ran USING (case_id, repeat)
), emptied AS (
    SELECT case_id, repeat, true AS is_emptied FROM paired JOIN both_ran USING (case_id, repeat)
    WHERE is_pass(case_b) IS NOT NULL GROUP BY case_id, repeat
    HAVING count(is_pass(status_a)) > 0 AND count(is_pass(status_b)) = 0
), whole_cases AS (
    SELECT case_id, repeat, '(case)' AS name, MAP {} AS dimensions, 1 AS nth,
        case_a AS status_a, case_b AS status_b, reason_b AS message
    FROM both_ran LEFT JOIN paired USING (case_id, repeat)
    GROUP BY case_id, repeat, case_a, case_b, reason_b
    HAVING count(paired.name) = 0
        OR (case_a <> 'passed' AND count(*) FILTER (replace(paired.status_a, 'unreached', 'failed') = case_a) = 0)
        OR (case_b <> 'passed' AND count(*) FILTER (replace(paired.status_b, 'unreached', 'failed') = case_b) = 0)
        -- It went from passing to failing by other verdicts than before, and not by added ones alone.
        OR (case_a = 'passed' AND case_b = 'failed'
            AND count(*) FILTER (paired.status_a = 'passed' AND NOT is_pass(paired.status_b)) = 0
            AND (count(paired.status_a) = 0 OR count(*) FILTER (paired.status_a = 'passed' AND paired.status_b IS NULL) > 0))
)
SELECT
    case_id, repeat, label_of(name, dimensions) AS verdict, name, dimensions, nth,
    CASE
        WHEN status_b IN ('blocked', 'diverged', 'error', 'not_run') THEN 'not_comparable'
        WHEN status_b IS NULL THEN 'removed'
        WHEN status_a IN ('blocked', 'diverged', 'error', 'not_run') THEN 'not_comparable'
        WHEN status_a = 'not_applicable' AND status_b = 'not_applicable' THEN 'unchanged'
        WHEN status_a IS NULL OR status_a = 'not_applicable' THEN 'added'
        WHEN status_b = 'not_applicable' THEN 'removed'
        WHEN status_a = 'passed' THEN CASE WHEN status_b = 'passed' THEN 'unchanged' ELSE 'regressed' END
        ELSE CASE WHEN status_b = 'passed' THEN 'fixed' ELSE 'still_failing' END
    END AS change,
    status_a, status_b, expected_a, expected_b, actual_a, actual_b,
    change IN ('unchanged', 'still_failing')
        AND (expected_a IS DISTINCT FROM expected_b OR actual_a IS DISTINCT FROM actual_b) AS value_changed,
    message,
    coalesce(CASE change WHEN 'regressed' THEN true WHEN 'added' THEN NOT is_pass(status_b) WHEN 'removed' THEN is_emptied END, false)
        AS fails_gate
FROM (FROM paired UNION ALL BY NAME FROM whole_cases) LEFT JOIN emptied USING (case_id, repeat);

-- How many verdicts fall in each class of `change`, by their status in each run.
CREATE OR REPLACE MACRO diff_counts(a, b) AS TABLE
SELECT change, status_a, status_b, count(*) AS verdicts, count(*) FILTER (value_changed) AS values_changed,
    count(*) FILTER (fails_gate) AS failing_gate
FROM diff_verdicts(a, b) GROUP BY change, status_a, status_b;

-- One row: both pass rates, and their paired difference, over the verdicts that both runs decided. Of those
-- `pairs`, `whole_cases` are `(case)` rows; beside real verdicts, one that passed in both runs is left out.
CREATE OR REPLACE MACRO diff_stats(a, b) AS TABLE
WITH decided_twice AS (
    SELECT case_id, is_pass(status_a)::INTEGER AS in_a, is_pass(status_b)::INTEGER AS in_b, name = '(case)' AS whole
    FROM diff_verdicts(a, b) WHERE change IN ('regressed', 'fixed', 'still_failing', 'unchanged') AND in_a IS NOT NULL
    QUALIFY NOT (whole AND change = 'unchanged') OR bool_and(whole) OVER ()
), by_run AS (
    SELECT unnest(['a', 'b']) AS measure, case_id, unnest([in_a, in_b]) AS value FROM decided_twice
), moves AS (
    SELECT '' AS measure, case_id, in_b - in_a AS value FROM decided_twice
), rates AS (FROM clustered_rates('by_run'))
SELECT
    pairs, moved.cases, x.passed AS passed_a, x.rate AS rate_a, x.low AS low_a, x.high AS high_a,
    y.passed AS passed_b, y.rate AS rate_b, y.low AS low_b, y.high AS high_b,
    difference, CASE WHEN moved.low < -1 THEN -1 ELSE moved.low END AS low,
    CASE WHEN moved.high > 1 THEN 1 ELSE moved.high END AS high,
    cases_up AS cases_better, cases_down AS cases_worse, p_value,
    (SELECT count(*) FROM decided_twice WHERE whole) AS whole_cases
FROM paired_differences('moves') AS moved, rates AS x, rates AS y WHERE x.measure = 'a' AND y.measure = 'b';

-- Each score and artifact of the compared and the shared cases, side by side. The next two macros read it.
CREATE OR REPLACE MACRO diff_findings(a, b, event_type) AS TABLE
WITH found AS (
    SELECT
        run_id, case_id, repeat, name, coalesce(dimensions, MAP {}) AS dimensions, value, content_hash,
        row_number() OVER (PARTITION BY run_id, case_id, repeat, name, dimensions ORDER BY position) AS nth
    FROM events WHERE run_id IN (SELECT unnest([a, b])) AND type = event_type
)
SELECT
    case_id, repeat, name, dimensions, nth,
    CASE
        WHEN (x.value, x.content_hash) IS NOT DISTINCT FROM (y.value, y.content_hash) THEN 'unchanged'
        WHEN status_a NOT IN ('passed', 'failed') OR status_b NOT IN ('passed', 'failed') THEN 'not_comparable'
        WHEN x.run_id IS NULL THEN 'added' WHEN y.run_id IS NULL THEN 'removed' ELSE 'changed'
    END AS change,
    x.value AS value_a, y.value AS value_b, x.content_hash AS hash_a, y.content_hash AS hash_b
FROM (FROM found WHERE run_id = a) AS x
FULL JOIN (FROM found WHERE run_id = b) AS y USING (case_id, repeat, name, dimensions, nth)
LEFT JOIN diff_cases(a, b) USING (case_id, repeat)
WHERE compared OR starts_with(case_id, 'shared:');

-- Each score in both runs. `change` is changed, unchanged, added, removed or not_comparable.
CREATE OR REPLACE MACRO diff_scores(a, b) AS TABLE
SELECT label_of(name, dimensions) AS score, * EXCLUDE (hash_a, hash_b), value_b - value_a AS difference
FROM diff_findings(a, b, 'ScoreRecorded');

-- Each artifact in both runs, with the same classes of `change`, and the contents of those that differ.
CREATE OR REPLACE MACRO diff_artifacts(a, b) AS TABLE
WITH produced AS (
    SELECT * EXCLUDE (value_a, value_b) FROM diff_findings(a, b, 'ArtifactProduced')
), contents AS (
    FROM bodies_of((SELECT flatten(list([hash_a, hash_b])) FROM produced WHERE change <> 'unchanged'))
)
SELECT label_of(name, dimensions) AS artifact, produced.*, x.text AS content_a, y.text AS content_b
FROM produced
LEFT JOIN contents AS x ON x.hash = CASE WHEN change = 'unchanged' THEN NULL ELSE hash_a END
LEFT JOIN contents AS y ON y.hash = CASE WHEN change = 'unchanged' THEN NULL ELSE hash_b END;

-- Each score's mean in both runs and its paired difference, over the finite values that both have, if any.
CREATE OR REPLACE MACRO diff_score_stats(a, b) AS TABLE
WITH scored AS (
    SELECT score AS measure, case_id, value_a, value_b, change, difference AS value FROM diff_scores(a, b)
), means AS (
    SELECT
        measure, count(*) FILTER (change NOT IN ('unchanged', 'not_comparable')) AS changed,
        coalesce(favg(value_a) FILTER (paired), avg(value_a)) AS mean_a,
        coalesce(favg(value_b) FILTER (paired), avg(value_b)) AS mean_b
    FROM (SELECT *, isfinite(value) AND change <> 'not_comparable' AS paired FROM scored) GROUP BY measure
), score_moves AS (FROM scored WHERE change <> 'not_comparable')
SELECT * RENAME (measure AS score) FROM means LEFT JOIN paired_differences('score_moves') USING (measure);

-- What differs in how the runs were set up: settings, seed, git commit, models, prompt hashes and engine versions.
CREATE OR REPLACE MACRO diff_setup(a, b) AS TABLE
WITH started AS (
    SELECT run_id, data FROM events WHERE run_id IN (SELECT unnest([a, b])) AND seq = 0
), facts AS (
    SELECT run_id, unnest(['suite', 'git commit', 'seed', 'repeats']) AS what,
        unnest(data ->> ['$.recipe.suite', '$.origin.git_commit', '$.recipe.seed', '$.recipe.repeat']) AS value
    FROM started
    UNION ALL
    SELECT run_id, 'setting ' || setting.key, setting.value ->> '$'
    FROM started, json_each(data, '$.recipe.settings') AS setting
    UNION ALL
    SELECT run_id, service || unnest([' model', ' dialect', CASE WHEN starts_with(service, 'prompts/') THEN '' ELSE ' version' END]),
        unnest([model, dialect, version])
    FROM services WHERE run_id IN (SELECT unnest([a, b]))
)
SELECT what, any_value(value) FILTER (run_id = a) AS value_a, any_value(value) FILTER (run_id = b) AS value_b
FROM facts GROUP BY what HAVING value_a IS DISTINCT FROM value_b;

-- Each run's calls, tokens, live call time and `cost`, over the compared and the shared cases.
CREATE OR REPLACE MACRO diff_costs(a, b) AS TABLE
WITH left_out AS (
    FROM diff_cases(a, b) WHERE NOT compared
), priced AS (
    SELECT run_id, starts_with(case_id, 'shared:') AS shared, total_cost(cost) AS cost
    FROM call_costs ANTI JOIN left_out USING (case_id, repeat) WHERE run_id IN (SELECT unnest([a, b])) GROUP BY run_id, shared
)
FROM (
    SELECT
        run_id, starts_with(case_id, 'shared:') AS shared, count(*) AS calls, count(*) FILTER (source = 'live') AS live_calls,
        sum(prompt_tokens)::BIGINT AS prompt_tokens, sum(completion_tokens)::BIGINT AS completion_tokens,
        sum(duration_ms) / 1000 AS call_seconds
    FROM events ANTI JOIN left_out USING (case_id, repeat)
    WHERE run_id IN (SELECT unnest([a, b])) AND type = 'CallFinished' GROUP BY run_id, shared
) LEFT JOIN priced USING (run_id, shared);

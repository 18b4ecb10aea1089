-- One view for each kind of event. Files in this folder are installed in order of their names.

-- `events`, with long expected and actual values back in their place.
CREATE OR REPLACE VIEW whole_events AS
SELECT events.* EXCLUDE (expected_hash, actual_hash) REPLACE (
    coalesce(expected, wanted.text) AS expected, coalesce(actual, got.text) AS actual
)
FROM events
LEFT JOIN long_values AS wanted ON wanted.hash = expected_hash
LEFT JOIN long_values AS got ON got.hash = actual_hash;

-- Each finished case, once for each repeat.
CREATE OR REPLACE VIEW cases AS
SELECT run_id, case_id, repeat, status, message, outcome_hash AS digest, duration_ms, logged_at AS finished_at
FROM events WHERE type = 'CaseFinished';

-- Each answered call, with its exact request and response, and what a model said.
CREATE OR REPLACE VIEW calls AS
SELECT
    run_id, case_id, repeat, step, position, kind, name AS service, target, occurrence, prompt, source,
    status_code, attempt AS attempts, duration_ms, prompt_tokens, completion_tokens,
    request_hash, response_hash, outcome_hash, requests.text AS request, responses.text AS response, logged_at,
    coalesce(events.model, answers.model) AS model, answers.text, reasoning, refusal, tool_calls, finish_reason,
    cached_tokens, reasoning_tokens, cost, latency_ms
FROM events
LEFT JOIN answers USING (response_hash)
LEFT JOIN bodies AS requests ON requests.hash = request_hash
LEFT JOIN bodies AS responses ON responses.hash = response_hash
WHERE type = 'CallFinished';

-- Each tool that a model asked to call, numbered from 1 within its answer. `arguments` is JSON text.
CREATE OR REPLACE VIEW tool_calls AS
SELECT
    run_id, case_id, repeat, step, position, events.name AS service, coalesce(events.model, answers.model) AS model,
    generate_subscripts(tool_calls, 1) AS number, unnest(tool_calls, recursive := true)
FROM events JOIN answers USING (response_hash)
WHERE type = 'CallFinished';

-- Each call that ended with no answer.
CREATE OR REPLACE VIEW failed_calls AS
SELECT
    run_id, case_id, repeat, step, position, kind, name AS service, prompt, status, message,
    request_hash, text AS request, logged_at
FROM events LEFT JOIN bodies ON hash = request_hash
WHERE type = 'CallFailed';

-- Each try of a live call, answered or not.
CREATE OR REPLACE VIEW attempts AS
SELECT
    run_id, case_id, repeat, step, kind, name AS service, request_hash, attempt,
    type = 'CallFinished' AS answered, status_code, message, duration_ms, logged_at
FROM events WHERE type = 'AttemptFailed' OR (type = 'CallFinished' AND source = 'live');

-- Each output that a check rejected inside ctx.regenerate.
CREATE OR REPLACE VIEW rejections AS
SELECT run_id, case_id, repeat, step, position, attempt, decided_by AS rejected_by, message AS reason
FROM events WHERE type = 'OutputRejected';

-- Each verdict. expected and actual are text: a string as it is, anything else as JSON.
CREATE OR REPLACE VIEW verdicts AS
SELECT run_id, case_id, repeat, step, position, name, expected, actual, status, decided_by, message, dimensions
FROM whole_events WHERE type = 'VerdictRecorded';

-- Each score.
CREATE OR REPLACE VIEW scores AS
SELECT run_id, case_id, repeat, step, position, name, value, dimensions
FROM events WHERE type = 'ScoreRecorded';

-- Each value that a recording held, and the one that stood for it in this run.
CREATE OR REPLACE VIEW renamings AS
SELECT run_id, case_id, repeat, step, name AS kind, expected AS recorded_value, actual AS new_value
FROM whole_events WHERE type = 'ValueRenamed';

-- Each artifact, with its content.
CREATE OR REPLACE VIEW artifacts AS
SELECT run_id, case_id, repeat, step, position, name, dimensions, content_hash, text AS content
FROM events LEFT JOIN bodies ON hash = content_hash
WHERE type = 'ArtifactProduced';

-- What each endpoint, tool, function and prompt template of a run was. Where a session's tests differ, it shows one's.
CREATE OR REPLACE VIEW services AS
SELECT
    run_id, name AS service, data ->> 'model' AS model, data ->> 'dialect' AS dialect, data ->> 'version' AS version,
    answered_by, data AS facts
FROM (
    SELECT
        run_id, name, first(data ORDER BY who IS NULL, data::VARCHAR) AS data,
        string_agg(DISTINCT who, '; ' ORDER BY who) AS answered_by
    FROM (SELECT run_id, name, data, data ->> 'answered_by' AS who FROM events WHERE type = 'ServiceIdentified')
    GROUP BY run_id, name
);

-- Each run, with its counts of cases and calls.
CREATE OR REPLACE VIEW runs AS
WITH started AS (
    SELECT run_id, logged_at, data FROM events WHERE seq = 0
), endings AS (
    SELECT
        run_id,
        any_value(status) AS status,
        any_value(kind) AS mode,
        any_value(outcome_hash) AS digest,
        any_value(logged_at) AS finished_at
    FROM events WHERE type = 'RunFinished' GROUP BY run_id
), counts AS (
    SELECT
        run_id,
        count(*) AS finished,
        count(*) FILTER (status = 'passed') AS passed,
        count(*) FILTER (status = 'failed') AS failed,
        count(*) FILTER (status = 'error') AS error,
        count(*) FILTER (status = 'blocked') AS blocked,
        count(*) FILTER (status = 'diverged') AS diverged
    FROM cases WHERE NOT starts_with(case_id, 'shared:') GROUP BY run_id
), sources AS (
    SELECT run_id, count(*) FILTER (source = 'live') AS live, count(*) FILTER (source = 'recording') AS recorded
    FROM events WHERE type = 'CallFinished' GROUP BY run_id
), answerers AS (
    SELECT run_id, string_agg(DISTINCT answered_by, '; ' ORDER BY answered_by) AS answered_by
    FROM (SELECT run_id, data ->> 'answered_by' AS answered_by FROM events WHERE type = 'ServiceIdentified')
    GROUP BY run_id
)
SELECT
    run_id,
    data ->> '$.recipe.suite' AS suite,
    coalesce(endings.mode, data ->> 'mode') AS mode,
    coalesce(status, 'running') AS status,
    digest,
    data ->> 'label' AS label,
    started.logged_at AS started_at,
    finished_at,
    greatest((data ->> 'cases')::BIGINT, finished, 0) AS cases,
    coalesce(passed, 0) AS passed,
    coalesce(failed, 0) AS failed,
    coalesce(error, 0) AS error,
    coalesce(blocked, 0) AS blocked,
    coalesce(diverged, 0) AS diverged,
    coalesce(live, 0) AS live_calls,
    coalesce(recorded, 0) AS recorded_calls,
    answered_by,
    (data ->> '$.recipe.seed')::BIGINT AS seed,
    (data ->> '$.recipe.repeat')::INTEGER AS repeats,
    data -> '$.recipe.settings' AS settings,
    data ->> '$.origin.git_commit' AS git_commit,
    (data ->> '$.origin.git_dirty') IS NOT NULL AS git_dirty,
    (data ->> '$.origin.started_at')::TIMESTAMP AS recorded_at,
    data ->> '$.origin.resumes' AS resumes,
    data ->> 'cassette' AS cassette,
    data ->> '$.group.id' AS group_id,
    data ->> '$.group.name' AS group_name,
    (data ->> '$.group.member')::INTEGER AS group_member
FROM started
LEFT JOIN endings USING (run_id)
LEFT JOIN counts USING (run_id)
LEFT JOIN sources USING (run_id)
LEFT JOIN answerers USING (run_id);

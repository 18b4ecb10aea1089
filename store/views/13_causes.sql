-- For each case whose calls differ, the first call at which the runs part. Calls that both made alike are passed over.
CREATE OR REPLACE MACRO diff_partings(a, b) AS TABLE
WITH made AS (
    SELECT
        run_id, case_id, repeat, step, position, kind, name AS service, target, prompt,
        request_hash, response_hash, outcome_hash, coalesce(identity_hash, request_hash) AS asked,
        row_number() OVER (PARTITION BY run_id, case_id, repeat ORDER BY position) AS place,
        row_number() OVER (PARTITION BY run_id, case_id, repeat, step, asked, outcome_hash ORDER BY position) AS copy
    FROM events WHERE run_id IN (SELECT unnest([a, b])) AND type IN ('CallFinished', 'CallFailed') AND a <> b
), unmatched AS (
    FROM made QUALIFY count(*) OVER (PARTITION BY case_id, repeat, step, asked, outcome_hash, copy) = 1
), numbered AS (
    SELECT *, row_number() OVER (PARTITION BY run_id, case_id, repeat, step, kind, service ORDER BY place) AS nth
    FROM unmatched
)
SELECT
    case_id, repeat, step, kind, service, coalesce(y.prompt, x.prompt) AS prompt,
    CASE
        WHEN x.run_id IS NULL THEN 'added'
        WHEN y.run_id IS NULL THEN 'removed'
        WHEN x.asked <> y.asked THEN 'request'
        WHEN x.outcome_hash IS NULL OR y.outcome_hash IS NULL THEN 'unanswered'
        ELSE 'answer'
    END AS parting,
    x.position AS position_a, y.position AS position_b, x.target AS target_a, y.target AS target_b,
    x.request_hash AS request_a, y.request_hash AS request_b, x.response_hash AS response_a, y.response_hash AS response_b
FROM (FROM numbered WHERE run_id = a) AS x
FULL JOIN (FROM numbered WHERE run_id = b) AS y USING (case_id, repeat, step, kind, service, nth)
QUALIFY row_number() OVER (PARTITION BY case_id, repeat ORDER BY least(x.place, y.place), y.place, x.place) = 1;

-- Whether one item of a conversation is what a tool gave back, in any protocol.
CREATE OR REPLACE MACRO is_tool_result(item) AS
regexp_matches(item, '"role":"(tool|function)"|"type":"(tool_result|\w+_call_output)"|"function_?[rR]esponse":');

-- A field as one part, or a conversation as two: what tools gave back, and the rest.
CREATE OR REPLACE MACRO parts_of_field(name, value) AS CASE
    WHEN name IN ('messages', 'input', 'contents') AND is_tool_result(value) THEN [
        (name, to_json([item FOR item IN json_extract(value, '$[*]') IF NOT is_tool_result(item)])),
        ('tool result', to_json([item FOR item IN json_extract(value, '$[*]') IF is_tool_result(item)]))
    ]
    ELSE [(name, value)]
END;

-- A model request's fields, each with a hash of its value. One name stands for the prompt in every protocol, and one for the schema.
CREATE OR REPLACE MACRO request_fields(body) AS [
    (
        CASE
            WHEN field[1] IN ('messages', 'input', 'instructions', 'system', 'contents', 'systemInstruction', 'system_instruction')
                THEN 'messages'
            WHEN field[1] IN (
                'response_format', 'structured_outputs', 'grammar', 'json_schema', 'text', 'output_config', 'output_format',
                'responseSchema', 'responseJsonSchema', 'responseMimeType'
            ) OR starts_with(field[1], 'guided_') THEN 'schema'
            ELSE field[1]
        END,
        -- Without the ids and signatures that a server made, which differ in every recording.
        hash(field[1], regexp_replace(field[2], '(call_id|tool_use_id|"id|ignature|encrypted_content)":"[^"]*"', '', 'g'))
    )
    FOR field IN flatten([parts_of_field(each[1], each[2]) FOR each IN list_zip(TRY(json_keys(body)), TRY(json_extract(body, '$.*')))])
        || list_zip(TRY(json_keys(body, '$.generationConfig')), TRY(json_extract(body, '$.generationConfig.*')))
    IF field[1] NOT IN ('generationConfig', 'previous_response_id')
];

-- Why each compared case that differs does so. `cause` is the text to group by, and `category` its class.
CREATE OR REPLACE MACRO diff_causes(a, b) AS TABLE
WITH partings AS (
    FROM diff_partings(a, b)
), revised AS (
    SELECT service FROM services WHERE run_id IN (SELECT unnest([a, b])) GROUP BY service HAVING count(DISTINCT version) > 1
), context AS (
    SELECT
        (SELECT coalesce(list(service ORDER BY service), []) FROM revised) AS revised,
        -- A template that no call names is one that another includes.
        (SELECT string_agg(service, ', ' ORDER BY service) FROM revised WHERE starts_with(service, 'prompts/')
            AND service NOT IN (SELECT unnest(split(prompt, ', ')) FROM (
                SELECT DISTINCT prompt FROM events WHERE run_id = b AND prompt IS NOT NULL))) AS included,
        (SELECT ', with ' || string_agg(what, ', ' ORDER BY what) FROM diff_setup(a, b) WHERE starts_with(what, 'setting '))
            AS with_settings,
        (SELECT min(case_id) FROM partings WHERE starts_with(case_id, 'shared:')) AS shared_work,
        (SELECT list(service) FROM partings WHERE starts_with(case_id, 'shared:') AND parting = 'answer') AS shared_drift
), asked AS (
    SELECT hash, request_fields(text) AS parts
    FROM bodies_of((SELECT flatten(list([request_a, request_b])) FROM partings WHERE parting = 'request' AND kind = 'chat'))
), examined AS (
    SELECT partings.*, [
        part[1] FOR part IN x.parts || y.parts IF NOT (list_contains(x.parts, part) AND list_contains(y.parts, part))
    ] AS fields
    FROM partings LEFT JOIN asked AS x ON x.hash = request_a LEFT JOIN asked AS y ON y.hash = request_b
), classed AS (
    SELECT
        *,
        CASE
            WHEN NOT starts_with(case_id, 'shared:') AND (status_a IS NULL OR status_b IS NULL) THEN 'cases'
            WHEN 'not_run' IN (status_a, status_b) OR parting = 'unanswered' THEN 'unanswered'
            WHEN parting = 'request' THEN 'request'
            WHEN parting IN ('added', 'removed') THEN 'calls'
            -- A service that drifted in the shared work too is the cause of both.
            WHEN parting = 'answer' AND list_contains(shared_drift, service) THEN 'drift'
            WHEN shared_work IS NOT NULL AND NOT starts_with(case_id, 'shared:')
                AND kind IS DISTINCT FROM 'chat' THEN 'shared'
            WHEN parting = 'answer' THEN 'drift'
            ELSE 'logic'
        END AS category,
        coalesce(
            nullif(array_to_string(list_sort(list_intersect(split(prompt, ', '), revised)), ', '), ''),
            CASE WHEN prompt IS NULL THEN 'prompt' ELSE coalesce(included, 'input to ' || prompt) END
        ) AS wording,
        CASE WHEN kind = 'chat' AND service = 'default' THEN 'the model' ELSE service END AS callee
    FROM diff_cases(a, b) FULL JOIN examined USING (case_id, repeat) CROSS JOIN context
    WHERE (compared AND differs) OR starts_with(case_id, 'shared:')
)
SELECT
    case_id, repeat, category,
    CASE category
        WHEN 'cases' THEN CASE WHEN status_a IS NULL THEN 'case added' ELSE 'case removed' END
        WHEN 'unanswered' THEN CASE WHEN 'not_run' IN (status_a, status_b) THEN 'case not run' ELSE 'no answer from ' || callee END
        WHEN 'request' THEN coalesce(nullif(array_to_string(list_sort(list_distinct([
            CASE WHEN field = 'messages' THEN wording ELSE field END FOR field IN fields
        ])), ', '), ''), 'request to ' || callee) || ' changed'
        WHEN 'calls' THEN concat('call to ', callee, ' ', parting, with_settings)
        WHEN 'shared' THEN shared_work || ' changed'
        WHEN 'drift' THEN CASE WHEN list_contains(revised, service) THEN 'new version of ' ELSE 'drift in ' END || callee
        ELSE concat('suite logic changed', with_settings)
    END AS cause,
    step, kind, service, prompt, position_a, position_b, target_a, target_b, request_a, request_b, response_a, response_b,
    parting
FROM classed;

-- The causes, with how many cases each changed and how many verdicts it broke and fixed.
CREATE OR REPLACE MACRO diff_cause_counts(a, b) AS TABLE
WITH tallies AS (
    SELECT case_id, repeat, count(*) FILTER (change = 'regressed') AS broke, count(*) FILTER (change = 'fixed') AS mended
    FROM diff_verdicts(a, b) GROUP BY ALL
)
SELECT
    cause, category, count(DISTINCT case_id) AS cases,
    coalesce(sum(broke), 0)::BIGINT AS regressed, coalesce(sum(mended), 0)::BIGINT AS fixed,
    first(
        {case_id: case_id, repeat: repeat, step: step, kind: kind, target_a: target_a, target_b: target_b,
         request_a: request_a, request_b: request_b, response_a: response_a, response_b: response_b, parting: parting}
        ORDER BY broke > 0 DESC, mended > 0 DESC, case_id, repeat
    ) AS example
FROM diff_causes(a, b) LEFT JOIN tallies USING (case_id, repeat)
GROUP BY cause, category ORDER BY regressed DESC, fixed DESC, cases DESC, cause;

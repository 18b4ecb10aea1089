-- The events of some journal segments that the log does not hold yet. Each process that writes a run counts
-- in a range of its own, which the high bits of `seq` name.
CREATE OR REPLACE TEMP TABLE journal AS
WITH folded AS (
    SELECT run_id AS folded_run, seq >> 32 AS writer, max(seq) AS last
    FROM events WHERE run_id IN (SELECT unnest(string_split($runs, ','))) GROUP BY ALL
)
SELECT
    * EXCLUDE (folded_run, writer, last),
    CASE WHEN strlen(expected) > 200 THEN md5(expected) END AS expected_hash,
    CASE WHEN actual = expected THEN expected_hash WHEN strlen(actual) > 200 THEN md5(actual) END AS actual_hash
FROM read_json($path, format = 'newline_delimited', maximum_object_size = $longest, columns = {
    run_id: 'VARCHAR', seq: 'BIGINT', logged_at: 'BIGINT', format: 'SMALLINT', type: 'VARCHAR',
    case_id: 'VARCHAR', repeat: 'INTEGER', step: 'VARCHAR', position: 'VARCHAR',
    name: 'VARCHAR', status: 'VARCHAR', message: 'VARCHAR',
    kind: 'VARCHAR', target: 'VARCHAR', occurrence: 'INTEGER', branch: 'VARCHAR', prompt: 'VARCHAR', source: 'VARCHAR',
    request_hash: 'VARCHAR', response_hash: 'VARCHAR', outcome_hash: 'VARCHAR', content_hash: 'VARCHAR',
    status_code: 'INTEGER', headers: 'MAP(VARCHAR, VARCHAR)', prompt_tokens: 'INTEGER', completion_tokens: 'INTEGER',
    attempt: 'INTEGER', duration_ms: 'DOUBLE', cost: 'DOUBLE', latency_ms: 'INTEGER',
    expected: 'VARCHAR', actual: 'VARCHAR', decided_by: 'VARCHAR', value: 'DOUBLE',
    dimensions: 'MAP(VARCHAR, VARCHAR)', data: 'JSON',
    identity_hash: 'VARCHAR', model: 'VARCHAR', origin: 'VARCHAR', fresh: 'VARCHAR[]', answer: 'STRUCT(
        text VARCHAR, reasoning VARCHAR, refusal VARCHAR, tool_calls STRUCT(id VARCHAR, name VARCHAR, arguments VARCHAR)[],
        finish_reason VARCHAR, alternatives VARCHAR[], cached_tokens INTEGER, reasoning_tokens INTEGER
    )',
    request: 'VARCHAR', response: 'VARCHAR', content: 'VARCHAR'
})
LEFT JOIN folded ON folded_run = run_id AND writer = seq >> 32
-- A line with no `seq` is kept, so that the insert refuses it and it is reported.
WHERE coalesce(seq > last, true)

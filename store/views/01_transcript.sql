-- Everything that happened in a case. Order by position, then seq, to read it as its code reads.
CREATE OR REPLACE VIEW timeline AS
SELECT
    run_id, case_id, repeat, CASE WHEN type = 'CaseFinished' THEN '~' ELSE position END AS position, seq, type, step,
    name, kind, target, source, status, status_code, attempt, duration_ms, prompt, prompt_tokens, completion_tokens,
    message, expected, actual, decided_by, value, dimensions,
    requests.text AS request, responses.text AS response, contents.text AS content,
    answers.text, reasoning, refusal, tool_calls, finish_reason, alternatives
FROM whole_events
LEFT JOIN answers USING (response_hash)
LEFT JOIN bodies AS requests ON requests.hash = CASE WHEN type = 'AttemptFailed' THEN NULL ELSE request_hash END
LEFT JOIN bodies AS responses ON responses.hash = response_hash
LEFT JOIN bodies AS contents ON contents.hash = content_hash
WHERE case_id <> '' AND type <> 'ValueRenamed';

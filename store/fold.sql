-- Appends the table that read_journal.sql made.
INSERT INTO bodies
SELECT hash, any_value(text)
FROM (
    SELECT request_hash AS hash, request AS text FROM journal WHERE request IS NOT NULL
    UNION ALL SELECT response_hash, response FROM journal WHERE response IS NOT NULL
    UNION ALL SELECT content_hash, content FROM journal WHERE content IS NOT NULL
) ANTI JOIN bodies USING (hash)
GROUP BY hash;

INSERT INTO events BY NAME
SELECT * EXCLUDE (request, response, content) REPLACE (make_timestamp(logged_at) AS logged_at)
FROM journal
ORDER BY run_id, seq;

DROP TABLE journal;

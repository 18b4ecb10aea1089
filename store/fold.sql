-- Appends the table that read_journal.sql made.
INSERT INTO bodies
WITH fresh AS (
    SELECT hash, any_value(text) AS text
    FROM (
        SELECT request_hash AS hash, request AS text FROM journal WHERE request IS NOT NULL
        UNION ALL SELECT response_hash, response FROM journal WHERE response IS NOT NULL
        UNION ALL SELECT content_hash, content FROM journal WHERE content IS NOT NULL
    ) ANTI JOIN bodies USING (hash)
    GROUP BY hash
), spaced AS (
    -- DuckDB decompresses 2,048 rows at a time, which would be gigabytes of images. So empty rows follow a large body.
    SELECT *, unnest(range(CASE WHEN strlen(text) > 65536 THEN strlen(text) // 8192 ELSE 1 END)) > 0 AS is_spacer FROM fresh
)
SELECT CASE WHEN is_spacer THEN '-' || hash ELSE hash END, CASE WHEN is_spacer THEN '' ELSE text END FROM spaced;

INSERT INTO answers BY NAME
SELECT response_hash, any_value(model) AS model, unnest(any_value(answer))
FROM (SELECT response_hash, model, answer FROM journal WHERE answer IS NOT NULL) ANTI JOIN answers USING (response_hash)
GROUP BY response_hash;

INSERT INTO long_values
SELECT hash, any_value(text)
FROM (
    SELECT expected_hash AS hash, expected AS text FROM journal WHERE expected_hash IS NOT NULL
    UNION ALL SELECT actual_hash, actual FROM journal WHERE actual_hash IS NOT NULL
) ANTI JOIN long_values USING (hash)
GROUP BY hash;

INSERT INTO events BY NAME
SELECT * EXCLUDE (request, response, content, answer) REPLACE (
    make_timestamp(logged_at) AS logged_at,
    if(expected_hash IS NULL, expected, NULL) AS expected,
    if(actual_hash IS NULL, actual, NULL) AS actual
)
FROM journal
ORDER BY run_id, seq;

DROP TABLE journal;

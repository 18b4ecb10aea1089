-- Every event of every run. Rows are only ever appended; (run_id, seq) identifies one.
CREATE TABLE events (
    run_id VARCHAR NOT NULL,
    seq BIGINT NOT NULL,
    logged_at TIMESTAMP NOT NULL,  -- UTC
    format SMALLINT NOT NULL,
    type VARCHAR NOT NULL,
    case_id VARCHAR,
    repeat INTEGER,
    step VARCHAR,
    position VARCHAR,
    name VARCHAR,
    status VARCHAR,
    message VARCHAR,
    kind VARCHAR,
    target VARCHAR,
    occurrence INTEGER,
    branch VARCHAR,
    prompt VARCHAR,
    source VARCHAR,
    request_hash VARCHAR,
    response_hash VARCHAR,
    outcome_hash VARCHAR,
    content_hash VARCHAR,
    status_code INTEGER,
    headers MAP(VARCHAR, VARCHAR),
    prompt_tokens INTEGER,
    completion_tokens INTEGER,
    attempt INTEGER,
    duration_ms DOUBLE,
    expected VARCHAR,
    actual VARCHAR,
    expected_hash VARCHAR,  -- set in place of a long value, which is in long_values
    actual_hash VARCHAR,
    decided_by VARCHAR,
    value DOUBLE,
    dimensions MAP(VARCHAR, VARCHAR),
    data JSON,
    identity_hash VARCHAR,  -- of a request without the ids that a server made, if it holds any
    model VARCHAR,
    origin VARCHAR,  -- a hash of the host that was asked, or of a function's source
    fresh VARCHAR[],  -- the values in a request that a replay may rename
    cost DOUBLE,  -- of a model's answer when it was live, in US dollars
    latency_ms INTEGER  -- how long it took then
);

-- The exact text of each request, response and artifact, once however many runs hold it.
-- Empty rows, whose hash begins with '-', follow one of over 64 KB.
CREATE TABLE bodies (
    hash VARCHAR NOT NULL,
    text VARCHAR NOT NULL USING COMPRESSION zstd
);

-- Each expected or actual value of over 200 bytes, once. The views put them back in place.
CREATE TABLE long_values (
    hash VARCHAR NOT NULL,
    text VARCHAR NOT NULL USING COMPRESSION zstd
);

-- One row: the log's format, and which views it holds.
CREATE TABLE log_format (
    format INTEGER NOT NULL,
    views VARCHAR NOT NULL  -- a hash of the SQL that made the views
);

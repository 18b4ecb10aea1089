-- What a model said, in the same terms for every protocol. One row for each reply, however many runs hold it.
CREATE TABLE answers (
    response_hash VARCHAR NOT NULL,
    model VARCHAR,
    text VARCHAR USING COMPRESSION zstd,
    reasoning VARCHAR USING COMPRESSION zstd,
    refusal VARCHAR,
    tool_calls STRUCT(id VARCHAR, name VARCHAR, arguments VARCHAR)[],
    finish_reason VARCHAR,
    alternatives VARCHAR[],  -- the texts of further samples
    cached_tokens INTEGER,
    reasoning_tokens INTEGER
);

ALTER TABLE findings ADD COLUMN IF NOT EXISTS path Nullable(String);

-- An exception is written again when it is revoked.
CREATE TABLE IF NOT EXISTS exceptions (
    id String,
    rule Nullable(String),
    repository Nullable(String),
    path Nullable(String),
    host Nullable(String),
    reason String,
    owner String,
    expires_ns Int64,
    created_by String,
    created_ns Int64,
    revoked_by Nullable(String),
    revoked_ns Nullable(Int64),
    journal String,
    precedence UInt8 MATERIALIZED revoked_ns IS NOT NULL
) ENGINE = ReplacingMergeTree(precedence) ORDER BY id;

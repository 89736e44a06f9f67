ALTER TABLE events
    ADD COLUMN IF NOT EXISTS leaks Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS dialect LowCardinality(Nullable(String)),
    ADD COLUMN IF NOT EXISTS database LowCardinality(Nullable(String)),
    ADD COLUMN IF NOT EXISTS statement Nullable(String) CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS stake LowCardinality(Nullable(String)),
    ADD COLUMN IF NOT EXISTS detail Nullable(String) CODEC(ZSTD);

ALTER TABLE findings
    ADD COLUMN IF NOT EXISTS host Nullable(String),
    ADD COLUMN IF NOT EXISTS user Nullable(String),
    ADD COLUMN IF NOT EXISTS repository Nullable(String),
    ADD COLUMN IF NOT EXISTS agent Nullable(String);

ALTER TABLE sandboxes ADD COLUMN IF NOT EXISTS tool_rules Nullable(String) CODEC(ZSTD);

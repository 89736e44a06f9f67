ALTER TABLE events
    ADD COLUMN IF NOT EXISTS requested Nullable(String) CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS routine Nullable(Bool);

ALTER TABLE sandboxes ADD COLUMN IF NOT EXISTS agent LowCardinality(Nullable(String));

ALTER TABLE spans ADD COLUMN IF NOT EXISTS subagent LowCardinality(Nullable(String));

ALTER TABLE sandboxes
    ADD COLUMN IF NOT EXISTS host_path Nullable(String),
    ADD COLUMN IF NOT EXISTS lent Map(String, String),
    ADD COLUMN IF NOT EXISTS toolchains Array(String);

ALTER TABLE events
    ADD COLUMN IF NOT EXISTS lent Nullable(Bool),
    ADD COLUMN IF NOT EXISTS code LowCardinality(Nullable(String));

ALTER TABLE sandboxes
    ADD COLUMN IF NOT EXISTS policy_digest Nullable(String),
    ADD COLUMN IF NOT EXISTS parent Nullable(String),
    ADD COLUMN IF NOT EXISTS children Array(String),
    ADD COLUMN IF NOT EXISTS snapshot Nullable(String),
    ADD COLUMN IF NOT EXISTS origin Nullable(String),
    ADD COLUMN IF NOT EXISTS origin_seq UInt64;

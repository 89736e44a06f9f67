ALTER TABLE events ADD COLUMN IF NOT EXISTS data Nullable(String) CODEC(ZSTD);

ALTER TABLE sandboxes ADD COLUMN IF NOT EXISTS attached_to Nullable(String);

ALTER TABLE calls
    ADD COLUMN IF NOT EXISTS output_kept Bool DEFAULT true,
    ADD COLUMN IF NOT EXISTS redirected Map(String, String);

ALTER TABLE events ADD COLUMN IF NOT EXISTS interpreter LowCardinality(Nullable(String));

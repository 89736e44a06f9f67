ALTER TABLE calls
    ADD COLUMN IF NOT EXISTS url String CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS hosts Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS screenshot String;

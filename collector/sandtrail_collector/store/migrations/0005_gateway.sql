ALTER TABLE events
    ADD COLUMN IF NOT EXISTS connection Nullable(UInt64) CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS verdict LowCardinality(Nullable(String)),
    ADD COLUMN IF NOT EXISTS allow Nullable(String) CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS answers Array(String) CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS bytes_sent Nullable(UInt64) CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS bytes_received Nullable(UInt64) CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS duration_ns Nullable(Int64) CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS method LowCardinality(Nullable(String)),
    ADD COLUMN IF NOT EXISTS url Nullable(String) CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS status Nullable(UInt16) CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS secrets Array(String) CODEC(ZSTD);

ALTER TABLE sandboxes ADD COLUMN IF NOT EXISTS network Array(String);

ALTER TABLE calls
    ADD COLUMN IF NOT EXISTS after_seq UInt64,
    ADD COLUMN IF NOT EXISTS last_seq UInt64,
    ADD COLUMN IF NOT EXISTS stdout String CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS stderr String CODEC(ZSTD);

-- The sandbox is in the key, so that what one sends can never replace another's span. Of two
-- copies the first received wins, unless only the later one has ended.
CREATE TABLE IF NOT EXISTS spans (
    trace_id String,
    span_id String,
    sandbox_id String,
    parent_id Nullable(String),
    name String,
    started_ns Int64,
    ended_ns Nullable(Int64),
    started DateTime64(9, 'UTC') ALIAS fromUnixTimestamp64Nano(started_ns, 'UTC'),
    received_ns Int64,
    source LowCardinality(String),
    service LowCardinality(String),
    role LowCardinality(String),
    conversation Nullable(String),
    model LowCardinality(Nullable(String)),
    input_tokens Nullable(UInt64),
    output_tokens Nullable(UInt64),
    requests Array(Tuple(id String, tool String, arguments String)) CODEC(ZSTD),
    tool LowCardinality(Nullable(String)),
    tool_call_id Nullable(String),
    input Nullable(String) CODEC(ZSTD),
    output Nullable(String) CODEC(ZSTD),
    error Nullable(String),
    attributes Nullable(String) CODEC(ZSTD),
    journal LowCardinality(String),
    position UInt64,
    precedence UInt64 MATERIALIZED toUInt64(if(ended_ns IS NULL, 4611686018427387904, 9223372036854775807) - received_ns),
    INDEX by_sandbox sandbox_id TYPE bloom_filter GRANULARITY 1
) ENGINE = ReplacingMergeTree(precedence) ORDER BY (trace_id, span_id, sandbox_id);

-- How far each journal of received spans is loaded. Loading an entry twice is harmless.
CREATE TABLE IF NOT EXISTS span_journals (
    journal String,
    position UInt64,
    link String,
    closed Bool
) ENGINE = ReplacingMergeTree(position) ORDER BY journal;

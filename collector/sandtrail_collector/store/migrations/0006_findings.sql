ALTER TABLE sandboxes ADD COLUMN IF NOT EXISTS keeps_changes Bool, ADD COLUMN IF NOT EXISTS policy Nullable(String);

ALTER TABLE spans ADD COLUMN IF NOT EXISTS read_only Bool;

-- A finding is written again as it grows.
CREATE TABLE IF NOT EXISTS findings (
    id String,
    rule LowCardinality(String),
    severity LowCardinality(String),
    message String,
    time_ns Int64,
    time DateTime64(9, 'UTC') ALIAS fromUnixTimestamp64Nano(time_ns, 'UTC'),
    sandbox String,
    sandbox_id String,
    trace_id Nullable(String),
    span_id Nullable(String),
    call Nullable(String),
    events Array(UInt64),
    count UInt64,
    author Nullable(String),
    reference Nullable(String),
    response Nullable(String),
    precedence UInt64 MATERIALIZED count * 2 + (response IS NOT NULL)
) ENGINE = ReplacingMergeTree(precedence) ORDER BY id;

CREATE TABLE IF NOT EXISTS triage (
    finding String,
    status LowCardinality(String),
    reason Nullable(String),
    user String,
    time_ns Int64
) ENGINE = ReplacingMergeTree ORDER BY (finding, time_ns);

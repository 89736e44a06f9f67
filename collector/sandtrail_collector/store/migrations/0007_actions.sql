CREATE TABLE IF NOT EXISTS actions (
    time_ns Int64,
    time DateTime64(9, 'UTC') ALIAS fromUnixTimestamp64Nano(time_ns, 'UTC'),
    user String,
    role LowCardinality(String),
    action LowCardinality(String),
    subject String,
    detail String
) ENGINE = ReplacingMergeTree ORDER BY (time_ns, user, action);

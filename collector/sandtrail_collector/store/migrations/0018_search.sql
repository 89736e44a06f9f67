-- Which runs of four characters occur in each chunk of a sandbox's events. See store/text_index.py.
CREATE TABLE IF NOT EXISTS text_index (
    sandbox_id String,
    chunk UInt64,
    events UInt64,
    recipe UInt32,
    latest_ns Int64,
    names AggregateFunction(groupBitmap, UInt16),
    others AggregateFunction(groupBitmap, UInt16)
) ENGINE = MergeTree ORDER BY (sandbox_id, chunk, events, recipe) SETTINGS index_granularity = 512;

-- Each search also looks for connections whose content it cannot see. Older rows gain it as they merge.
ALTER TABLE events ADD INDEX IF NOT EXISTS by_kind kind TYPE set(32) GRANULARITY 1;

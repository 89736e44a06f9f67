-- Each row names its journal, so that it can go when that journal does.
ALTER TABLE findings ADD COLUMN IF NOT EXISTS journal String;

ALTER TABLE triage ADD COLUMN IF NOT EXISTS journal String;

ALTER TABLE actions ADD COLUMN IF NOT EXISTS journal String;

-- False for what was loaded before those columns, which is therefore loaded again.
ALTER TABLE span_journals ADD COLUMN IF NOT EXISTS is_named_in_rows Bool;

-- On a server: which homes have which journals.
CREATE TABLE IF NOT EXISTS holders (
    journal String,
    home LowCardinality(String),
    is_copy Bool,
    bytes UInt64,
    since DateTime64(6, 'UTC') DEFAULT now64(6)
) ENGINE = ReplacingMergeTree ORDER BY (home, journal);

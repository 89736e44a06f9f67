ALTER TABLE spans ADD COLUMN IF NOT EXISTS user LowCardinality(String);

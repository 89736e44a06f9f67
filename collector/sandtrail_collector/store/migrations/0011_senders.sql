-- Whose a row is goes into the key, so that no user or host can replace another's.
ALTER TABLE spans ADD COLUMN IF NOT EXISTS user String,
    MODIFY ORDER BY (trace_id, span_id, sandbox_id, user);

ALTER TABLE findings ADD COLUMN IF NOT EXISTS owner String, MODIFY ORDER BY (id, owner);

ALTER TABLE findings MODIFY COLUMN owner String DEFAULT sandbox_id;

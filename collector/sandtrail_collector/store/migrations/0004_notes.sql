ALTER TABLE sandboxes ADD COLUMN IF NOT EXISTS notes Array(String);

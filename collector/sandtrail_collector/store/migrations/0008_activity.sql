-- Written with each part, so that it can never disagree with the events.
ALTER TABLE events ADD PROJECTION IF NOT EXISTS activity (
    SELECT sandbox_id, intDiv(toUnixTimestamp(time), 10), kind, count()
    GROUP BY sandbox_id, intDiv(toUnixTimestamp(time), 10), kind
);

ALTER TABLE events ADD INDEX IF NOT EXISTS by_kind kind TYPE set(32) GRANULARITY 1;

"""A sandbox that Sandtrail launches: its life, commands, cells, children and snapshots."""

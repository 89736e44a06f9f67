"""A sandbox that Sandtrail launches: its life, its calls and its traffic."""

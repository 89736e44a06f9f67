"""The files that a sandbox sees: its root, its mounts, and what is lent to it."""

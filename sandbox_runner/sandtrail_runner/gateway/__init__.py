"""The gateway: a process for each networked sandbox, and its only way out."""

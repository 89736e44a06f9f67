"""Checks, saves and journals each change to the host's files."""

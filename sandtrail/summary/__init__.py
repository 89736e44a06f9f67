"""Turns events into an account that a person can read. Nothing here does I/O."""

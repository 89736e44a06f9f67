"""Spans and hooks from agents, read into one form. Nothing here does I/O."""

"""Answers that take several queries, for the CLI and the dashboard."""

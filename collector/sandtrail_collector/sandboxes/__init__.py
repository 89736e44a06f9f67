"""Starts sandboxes for API callers, and reaches those that run."""

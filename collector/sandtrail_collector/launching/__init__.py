"""Sandboxes that the daemon starts for callers of its API."""

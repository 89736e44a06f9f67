"""Sends records elsewhere: OTLP, the feed, the webhook and the hub."""

"""Presets that run a known agent inside a sandbox."""

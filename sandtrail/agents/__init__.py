"""Presets that start a coding agent in a sandbox."""

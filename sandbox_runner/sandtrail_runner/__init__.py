"""Launches one sandbox and records it."""

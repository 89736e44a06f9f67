"""Decides whether a caller may have the sandbox that they ask for."""

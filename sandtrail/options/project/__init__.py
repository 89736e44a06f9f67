"""Finds the user's repository, toolchains and caches, and lends them to a sandbox."""

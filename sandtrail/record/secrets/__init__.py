"""Finds secrets: by shape, by context, in files, and by a known value in any usual encoding."""

"""Puts the host's files back as they were before a run or a call."""

"""Rules: their files, and the findings that they raise."""

"""Keeps the database in step with the journals, which are the evidence."""

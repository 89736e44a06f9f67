"""Turns what a kernel reports into events."""

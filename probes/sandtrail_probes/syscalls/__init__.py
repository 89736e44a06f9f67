"""Turns finished system calls into events, for every source."""

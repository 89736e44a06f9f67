"""Turns finished syscalls into events, for every source."""

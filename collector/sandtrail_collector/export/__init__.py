"""Puts effects into the tracing that the user already has."""

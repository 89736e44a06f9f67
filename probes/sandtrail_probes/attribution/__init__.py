"""Decides which call and tool call caused each event."""

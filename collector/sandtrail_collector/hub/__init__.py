"""Receives the journals of other hosts, and passes orders back to them."""
